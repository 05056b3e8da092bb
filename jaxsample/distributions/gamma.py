import abc
import math
from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxsample.distributions.density import Bounds, PowerTail
from jaxsample.distributions.gamma_formulas import compute_samples
from jaxsample.distributions.integrated import IntegratedFamily
from jaxsample.distributions.points import LogPoint, Point
from jaxsample.numerics.arguments import Real, as_parameter
from jaxsample.numerics.curves import GammaCurve
from jaxsample.numerics.derivatives import divide
from jaxsample.numerics.products import product_minus
from jaxsample.numerics.requirements import Requirement, positive
from jaxsample.numerics.special import log_quotient
from jaxsample.numerics.stirling import log_gamma_height
from jaxsample.numerics.uniforms import level_of_words


class _GammaFamily(IntegratedFamily):
    concentration: Array
    rate: Array

    low: ClassVar[float] = 0.0
    high: ClassVar[float] = math.inf
    _point: ClassVar[type[Point]] = LogPoint
    _has_partial_formula: ClassVar[bool] = True
    _exponent: ClassVar[int]  # the sample is (variate / rate)**exponent

    def __init__(self, concentration: ArrayLike, rate: ArrayLike = 1.0) -> None:
        self.concentration = as_parameter("concentration", concentration)
        self.rate = as_parameter("rate", rate)

    def _requirements(self) -> list[Requirement]:
        return [positive("concentration", self.concentration), positive("rate", self.rate)]

    @abc.abstractmethod
    def _curve(self, point: Point) -> GammaCurve: ...

    def _can_compute_samples(self, bounds: Bounds) -> bool:
        return all(bound is None for bound in bounds)

    def _compute_samples(
        self, bounds: Bounds, words: list[Array], perturbed_mask: tuple[bool, ...]
    ) -> tuple[Array, list[Any]]:
        level = level_of_words(words)
        return compute_samples(self.concentration, self.rate, self._exponent, bounds, level, perturbed_mask)

    def _log_density(self, point: Point) -> Array:
        curve = self._curve(point)
        return log_gamma_height(curve.shape, curve.log_x, curve.slope)


class Gamma(_GammaFamily):
    """Gamma(concentration, rate), with density proportional to x**(concentration - 1) * exp(-rate * x)."""

    _exponent: ClassVar[int] = 1

    def _mode(self) -> Point:
        return LogPoint.at_quotient(self.concentration, self.rate)

    def _moments(self) -> tuple[Real, Real]:
        mean = divide(self.concentration, self.rate)
        return mean, divide(mean, self.rate)

    def _end_powers(self) -> tuple[Real, Real]:
        return self.concentration - 1, math.inf

    def _curve(self, point: Point) -> GammaCurve:
        x, shape = point.origin, self.concentration
        log_x = 2 * jnp.log(jnp.sqrt(self.rate) * jnp.sqrt(x))
        return GammaCurve(shape, self.rate * x, log_x, product_minus(self.rate, x, shape)).moved(point.step)


class InverseGamma(_GammaFamily):
    """InverseGamma(concentration, rate): 1 / X, where X is Gamma(concentration, rate)."""

    _exponent: ClassVar[int] = -1

    def _mode(self) -> Point:
        return LogPoint.at_quotient(self.rate, self.concentration)

    def _moments(self) -> tuple[Real, Real]:
        a = self.concentration
        mean = divide(self.rate, jnp.where(a > 1, a - 1, 1))
        variance = mean * divide(mean, jnp.where(a > 2, a - 2, 1))
        return jnp.where(a > 1, mean, math.inf), jnp.where(a > 2, variance, math.inf)

    def _power_tail(self) -> PowerTail:
        return PowerTail(self.concentration, drift=self.rate)

    def _heading(self, direction: Real, like: Array) -> Array:
        return -super()._heading(direction, like)

    def _curve(self, point: Point) -> GammaCurve:
        x, shape = point.origin, self.concentration
        slope = -divide(product_minus(shape, x, self.rate), x)
        return GammaCurve(shape, divide(self.rate, x), log_quotient(self.rate, x), slope).moved(-point.step)
