"""Gumbel and Weibull. For both, exp(y) is a unit exponential, where y is linear in the point's coordinate."""

import abc
import math
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxsample.distributions.continuous import Family
from jaxsample.distributions.exponential import exponential_step
from jaxsample.distributions.location_scale import LocationScaleFamily
from jaxsample.distributions.points import LogPoint, Point
from jaxsample.numerics.arguments import Real, as_parameter
from jaxsample.numerics.backend import clamp_max, clamp_min
from jaxsample.numerics.curves import GammaCurve
from jaxsample.numerics.derivatives import divide
from jaxsample.numerics.requirements import Requirement, positive
from jaxsample.numerics.special import exprel, log1p_ratio
from jaxsample.numerics.uniforms import Level


class _ExtremeValue(Family):
    high: ClassVar[float] = math.inf
    _sense: ClassVar[int]  # +1 if y rises with x

    @abc.abstractmethod
    def _unit(self) -> Array:
        """The step over which y changes by 1."""

    def _change(self, start: Point, end: Point) -> Array:
        return self._sense * divide(start.step_to(end), self._unit())

    def _y(self, point: Point) -> Array:
        return self._change(self._mode(), point)

    def _log_density(self, point: Point) -> Array:
        return self._y(point) - jnp.exp(self._y(point)) - jnp.log(self._unit())

    def _log_ratio(self, start: Point, end: Point) -> Array:
        y = self._y(start)
        return -GammaCurve(jnp.ones_like(y), jnp.exp(y), y, jnp.expm1(y)).drop(self._change(start, end))

    def _tail_ratio(self, point: Point, direction: Real) -> Array:
        y = self._y(point)
        light, heavy = jnp.exp(-clamp_min(y, 0)), exprel(jnp.exp(clamp_max(y, 0)))
        return self._unit() * jnp.where(direction * self._sense > 0, light, heavy)

    def _tail_step(self, point: Point, direction: Array, hazard: Array, tail: Array) -> Array:
        y = self._y(point)
        light = jnp.log1p(hazard * jnp.exp(-clamp_min(y, 0)))
        # The heavy tail is 1 - exp(-w). A short step is found from the fall in w, a long one from its ratio.
        w = jnp.exp(clamp_max(y, 0))
        spent = -jnp.expm1(-hazard) * exprel(w)
        short = -jnp.log1p(-spent * log1p_ratio(w * spent))
        long = hazard - jnp.log(exprel(-w) * log1p_ratio(jnp.expm1(-w) * jnp.exp(-hazard)))
        return self._unit() * jnp.where(
            direction * self._sense > 0, light, jnp.where(hazard < 0.5, short, long)
        )

    def _ends(self, low: Array, high: Array) -> tuple[Array, ...]:
        """The least and the greatest y."""
        return tuple(self._y(self._point(bound)) for bound in (low, high))[:: self._sense]

    def _direct_quantile(self, low: Array, high: Array, level: Level) -> Point:
        least, most = (jnp.exp(y) for y in self._ends(low, high))
        from_most, step = exponential_step(jnp.ones_like(least), most - least, Level(*level[:: self._sense]))
        return self._mode().moved(
            self._sense * self._unit() * jnp.log(jnp.where(from_most, most, least) + step)
        )

    def _direct_holds(self, low: Array, high: Array) -> Array:
        least, most = self._ends(low, high)
        return (least < 2) & (most > -10) & (most - least >= 0.08 * clamp_min(-most, 1))

    def _velocity_holds(self, low: Array, high: Array) -> Array:
        least, most = self._ends(low, high)
        return self._direct_holds(low, high) & (least < 1.5) & (most > -3) & (most - least > 0.25)


class Gumbel(LocationScaleFamily, _ExtremeValue):
    """Gumbel(loc, scale), with CDF exp(-exp(-(x - loc) / scale))."""

    _sense: ClassVar[int] = -1

    def _unit(self) -> Array:
        return self.scale

    def _moments(self) -> tuple[Real, Real]:
        return self.loc + float(np.euler_gamma) * self.scale, (math.pi * self.scale) ** 2 / 6

    def _velocity(self, point: Point, near: Point) -> tuple[Real, ...]:
        return 1.0, -self._y(point)


class Weibull(_ExtremeValue):
    """Weibull(scale, concentration), with P(X > x) = exp(-(x / scale)**concentration)."""

    scale: Array
    concentration: Array

    low: ClassVar[float] = 0.0
    _point: ClassVar[type[Point]] = LogPoint
    _sense: ClassVar[int] = 1
    _velocities_cancel: ClassVar[bool] = True

    def __init__(self, scale: ArrayLike, concentration: ArrayLike) -> None:
        self.scale = as_parameter("scale", scale)
        self.concentration = as_parameter("concentration", concentration)

    def _requirements(self) -> list[Requirement]:
        return [positive("scale", self.scale), positive("concentration", self.concentration)]

    def _mode(self) -> Point:
        return LogPoint(self.scale)

    def _unit(self) -> Array:
        return 1 / self.concentration

    def _end_powers(self) -> tuple[Real, Real]:
        return self.concentration - 1, math.inf

    def _direct_holds(self, low: Array, high: Array) -> Array:
        # A heavy tail keeps detail near its upper bound, which a long step from the mode would round away.
        step = self._mode().step_to(LogPoint(high))
        return super()._direct_holds(low, high) & (jnp.isinf(high) | (jnp.abs(step) + 2 * self._unit() < 5))

    def _velocity(self, point: Point, near: Point) -> tuple[Real, ...]:
        return 1 / self.scale, -self._mode().step_to(point) / self.concentration
