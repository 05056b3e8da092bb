"""Pareto and PowerLaw, which are exponential in log x."""

import math
from typing import ClassVar

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxsample.distributions.density import PowerTail
from jaxsample.distributions.exponential import MemorylessFamily
from jaxsample.distributions.points import LogPoint, Point
from jaxsample.numerics.arguments import Real, as_parameter
from jaxsample.numerics.requirements import Requirement, finite, ordered, positive
from jaxsample.numerics.special import exprel


class Pareto(MemorylessFamily):
    """Pareto(scale, alpha), with P(X > x) = (scale / x)**alpha for x >= scale."""

    scale: Array
    alpha: Array

    high: ClassVar[float] = math.inf
    _point: ClassVar[type[Point]] = LogPoint

    def __init__(self, scale: ArrayLike, alpha: ArrayLike) -> None:
        self.scale = as_parameter("scale", scale)
        self.alpha = as_parameter("alpha", alpha)

    @property
    def low(self) -> Array:
        return self.scale

    def _requirements(self) -> list[Requirement]:
        return [positive("scale", self.scale), positive("alpha", self.alpha)]

    def _decay(self) -> Array:
        return self.alpha

    def _power_tail(self) -> PowerTail:
        return PowerTail(self.alpha)

    def _in_parameters(self, in_decay: Array) -> list[Real]:
        return [0.0, in_decay]


def _has_mass_at_zero(exponent: Array, low: Array) -> Array:
    return (low > 0) | ((low == 0) & (exponent > -1))


def _has_mass_at_infinity(exponent: Array, low: Array, high: Array) -> Array:
    return (high < math.inf) | ((exponent < -1) & (low > 0))


class PowerLaw(MemorylessFamily):
    """PowerLaw(exponent, low, high), with density proportional to x**exponent. It is smooth through -1."""

    exponent: Array
    low: Array
    high: Array

    _point: ClassVar[type[Point]] = LogPoint
    _may_rise: ClassVar[bool] = True

    def __init__(self, exponent: ArrayLike, low: ArrayLike, high: ArrayLike) -> None:
        self.exponent = as_parameter("exponent", exponent)
        self.low = as_parameter("low", low)
        self.high = as_parameter("high", high)

    def _requirements(self) -> list[Requirement]:
        at_zero = {"exponent": self.exponent, "low": self.low}
        return [
            finite("exponent", self.exponent),
            ordered("low", self.low, "high", self.high),
            Requirement("low must be positive, or 0 with an exponent above -1", _has_mass_at_zero, at_zero),
            Requirement(
                "high must be finite, unless the exponent is below -1",
                _has_mass_at_infinity,
                at_zero | {"high": self.high},
            ),
        ]

    def _decay(self) -> Array:
        return -1 - self.exponent

    def _mode(self) -> Point:
        return LogPoint(jnp.where(self._decay() < 0, self.high, self.low))

    def _log_peak(self) -> Array:
        rate, is_open = jnp.abs(self._decay()), (self.low == 0) | jnp.isinf(self.high)
        width = LogPoint(jnp.where(is_open, 1, self.low)).step_to(LogPoint(jnp.where(is_open, 2, self.high)))
        return jnp.log(jnp.where(is_open, rate, 1 / (width * exprel(-rate * width))))

    def _power_tail(self) -> PowerTail:
        return PowerTail(self._decay())

    def _end_powers(self) -> tuple[Real, Real]:
        return self.exponent, math.inf

    def _in_parameters(self, in_decay: Array) -> list[Real]:
        return [-in_decay, 0.0, 0.0]
