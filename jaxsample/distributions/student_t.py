"""Student's t. In y = 2 asinh(z / sqrt(df)), it is the beta curve with both shapes df / 2.

As df grows the density tends to a normal, and df's effects on the width and on the power cancel.
So the width's df is held still, and a `_growth` of 1 carries its derivative, only where that is small.
"""

import math
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxsample.distributions.composed import ComposedFamily
from jaxsample.distributions.density import PowerTail
from jaxsample.distributions.integrated import IntegratedFamily
from jaxsample.distributions.points import Point
from jaxsample.numerics.arguments import Real, as_parameter
from jaxsample.numerics.backend import clamp_max, end_kernel
from jaxsample.numerics.curves import StudentCurve
from jaxsample.numerics.derivatives import divide
from jaxsample.numerics.elementary import exp_finite, log_positive
from jaxsample.numerics.requirements import Requirement, finite, positive
from jaxsample.numerics.special import (
    LOG_SQRT_2PI,
    compare_squares,
    exprel,
    hypot,
    log_of_complement,
    log_quotient,
    scaled_log,
    sin_half_pi,
    times_exp,
)
from jaxsample.numerics.stirling import stirling_error
from jaxsample.numerics.uniforms import Level


def _within_reach(df: Any, loc: Any, low: Any, high: Any) -> Any:
    """Far out, the tail over the density is distance / df, which must be a float."""
    limit = np.finfo(df.dtype).max / 4
    return ((low - loc) / df < limit) & ((loc - high) / df < limit)


class StudentT(ComposedFamily, IntegratedFamily):
    """StudentT(df, loc, scale), with density proportional to (1 + z**2 / df)**(-(df + 1) / 2)."""

    df: Array
    loc: Array
    scale: Array

    low: ClassVar[float] = -math.inf
    high: ClassVar[float] = math.inf

    def __init__(self, df: ArrayLike, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0) -> None:
        self.df = as_parameter("df", df)
        self.loc = as_parameter("loc", loc)
        self.scale = as_parameter("scale", scale)

    def _requirements(self) -> list[Requirement]:
        return [positive("df", self.df), finite("loc", self.loc), positive("scale", self.scale)]

    def _interval_requirements(self, low: Real, high: Real) -> list[Requirement]:
        wording = "the interval's distance from loc, over df, must be under a quarter of the largest float"
        return [
            Requirement(wording, _within_reach, {"df": self.df, "loc": self.loc, "low": low, "high": high})
        ]

    def _compose_samples(self, first: Level, second: Level) -> Array:
        """One coordinate of a bivariate t, from its radius and its angle (Bailey 1994)."""
        exponential = end_kernel(-log_of_complement(first.upper, first.lower, log_positive))
        log_growth = divide(exponential, self.df)
        # The radius is sqrt(df * expm1(2 * log_growth)). With the growth factored out, it overflows last.
        radius = end_kernel(jnp.sqrt(2 * exponential * exprel(-2 * log_growth)))
        root = exp_finite(clamp_max(log_growth / 2, math.log(jnp.finfo(radius.dtype).max) - 1))
        return self.loc + self.scale * radius * sin_half_pi(second.lower - second.upper) * root * root

    def _mode(self) -> Point:
        return Point(self.loc)

    def _moments(self) -> tuple[Real, Real]:
        spread = self.scale**2 * self.df / jnp.where(self.df > 2, self.df - 2, 1)
        undefined = jnp.where(self.df > 1, 0, math.nan)
        return self.loc + undefined, jnp.where(self.df > 2, spread, math.inf) + undefined

    def _power_tail(self) -> PowerTail:
        return PowerTail(self.df, self.loc, self.scale * jnp.sqrt(self.df))

    def _width(self) -> Array:
        return self.scale * jnp.sqrt(lax.stop_gradient(self.df))

    def _growth(self) -> Array:
        return jnp.sqrt(divide(self.df, lax.stop_gradient(self.df)))

    def _leg(self, point: Point) -> Array:
        return point.minus(self.loc) * (1 / self._growth())

    def _legs(self, point: Point) -> tuple[Array, Array]:
        """The distance from the centre, and its hypotenuse with the width: sinh and cosh of y / 2, scaled."""
        return self._leg(point), hypot(self._leg(point), self._width())

    def _log_density(self, point: Point) -> Array:
        half, large = self.df / 2, self.df > 2
        log_peak = stirling_error(half + 0.5) - stirling_error(half)
        log_peak += scaled_log(half, large, jnp.full_like(half, 0.5), 1 + 1 / self.df) - 0.5
        return log_peak - LOG_SQRT_2PI - jnp.log(self.scale) + self._log_ratio(self._mode(), point)

    def _log_ratio(self, start: Point, end: Point) -> Array:
        quotient, log_excess, unit, inverse = compare_squares(self._leg(start), self._leg(end), self._width())
        power, near = (self.df + 1) / 2, jnp.abs(quotient - 1) < 0.5
        step = jnp.where(near, start.step_to(end), 0) * unit
        gain = step * (2 * (start.minus(self.loc) * unit) + step)
        held_power = lax.stop_gradient(self.df) / 2 * (1 + 1 / self.df)
        return -(scaled_log(power, near, gain * (held_power * inverse), quotient) + power * log_excess)

    def _curve(self, point: Point) -> StudentCurve:
        leg, long = self._legs(point)
        side = jnp.where(leg < 0, -1, 1).astype(leg.dtype)
        asinh = log_quotient(side * leg / 2 + long / 2, self._width() / 2)
        slope = lax.stop_gradient(self.df) / 2 * divide(point.minus(self.loc), long)
        return StudentCurve(self.df, 2 * side * asinh, slope)

    def _unit(self, point: Point) -> Array:
        return self._legs(point)[1] / 2

    def _distance_along(self, start: Point, end: Point, direction: Real) -> Array:
        (first, first_long), (last, last_long) = self._legs(start), self._legs(end)
        # Mirrored to the upper side, no sum cancels. Halves keep the sums finite.
        side = jnp.where(first / 2 + last / 2 < 0, -1, 1).astype(first.dtype)
        first, last, step = side * first / 2, side * last / 2, side * start.step_to(end) / 2
        gain = step * (1 + divide(first + last, first_long / 2 + last_long / 2))
        top, bottom = last + last_long / 2, first + first_long / 2
        near = jnp.abs(gain) < bottom / 2
        root = divide(jnp.sqrt(top), jnp.sqrt(bottom))
        found = scaled_log(self._growth(), near, divide(jnp.where(near, gain, 0), bottom), root)
        return side * direction * found * jnp.where(near, 2, 4)

    def _distance_off(self, point: Point, direction: Real, along: Array) -> Array:
        distance, long = self._legs(point)
        # long * sinh(t) + distance * (cosh(t) - 1), with the growth taken out so that it overflows last.
        spent = -jnp.expm1(-along / 2)
        return times_exp(spent * (long * (1 - spent / 2) + direction * distance * spent / 2), along / 2)
