from typing import ClassVar

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxsample.distributions.composed import ComposedFamily
from jaxsample.distributions.integrated import IntegratedFamily
from jaxsample.distributions.points import LogitPoint, Point
from jaxsample.numerics.arguments import Real, as_parameter
from jaxsample.numerics.backend import clamp_max, end_kernel
from jaxsample.numerics.curves import BetaCurve
from jaxsample.numerics.derivatives import divide
from jaxsample.numerics.elementary import exp_finite
from jaxsample.numerics.gamma_quantile import invert_gamma_cdf
from jaxsample.numerics.products import share_minus
from jaxsample.numerics.requirements import Requirement, positive
from jaxsample.numerics.special import log_of_ratio, log_quotient
from jaxsample.numerics.stirling import log_beta_height
from jaxsample.numerics.uniforms import Level

# With exp of twice this in the odds, the sample rounds to 1.
_MAX_LOG_ROOT = 43


class Beta(ComposedFamily, IntegratedFamily):
    """Beta(a, b), with density proportional to x**(a - 1) * (1 - x)**(b - 1)."""

    concentration1: Array
    concentration0: Array

    low: ClassVar[float] = 0.0
    high: ClassVar[float] = 1.0
    _point: ClassVar[type[Point]] = LogitPoint

    def __init__(self, concentration1: ArrayLike, concentration0: ArrayLike) -> None:
        self.concentration1 = as_parameter("concentration1", concentration1)
        self.concentration0 = as_parameter("concentration0", concentration0)

    def _requirements(self) -> list[Requirement]:
        return [
            positive("concentration1", self.concentration1),
            positive("concentration0", self.concentration0),
        ]

    def _compose_samples(self, first: Level, second: Level) -> Array:
        """X / (X + Y) for gamma variates X and Y, either of which may underflow."""
        top, log_top = invert_gamma_cdf(self.concentration1, first)
        bottom, log_bottom = invert_gamma_cdf(self.concentration0, second)
        root = exp_finite(clamp_max((log_top - log_bottom) / 2, _MAX_LOG_ROOT))
        odds = end_kernel(clamp_max(divide(top * root, bottom) * root, 1e30))
        complement = 1 / (1 + odds)
        return jnp.where(odds < 1, odds * complement, 1 - complement)

    def _mode(self) -> Point:
        a, b = self.concentration1, self.concentration0
        info = jnp.finfo(a.dtype)
        # Near 1, the nearest float may be many deviations off. The offset makes that up.
        origin = jnp.clip(a / (a + b), info.tiny, 1 - info.epsneg)
        slope, scale = share_minus(origin, a, b), a * (1 - origin)
        return LogitPoint(origin, -log_of_ratio(b * origin, scale, slope))

    def _moments(self) -> tuple[Real, Real]:
        total = self.concentration1 + self.concentration0
        mean = self.concentration1 / total
        return mean, mean * (self.concentration0 / total) / (total + 1)

    def _end_powers(self) -> tuple[Real, Real]:
        return self.concentration1 - 1, self.concentration0 - 1

    def _curve(self, point: Point) -> BetaCurve:
        x, a, b = point.origin, self.concentration1, self.concentration0
        return BetaCurve(a, b, log_quotient(x, 1 - x), share_minus(x, a, b)).moved(point.step)

    def _log_density(self, point: Point) -> Array:
        return log_beta_height(*self._curve(point))
