"""The gamma density in log x, the beta's in logit x and Student's in asinh x, as seen from one point.

In those coordinates all are smooth and log-concave for every shape, and have no pole.
"""

import math
from typing import NamedTuple, Protocol, Self

import jax.numpy as jnp
from jax import Array, lax

from jaxsample.numerics.backend import clamp_max, clamp_min
from jaxsample.numerics.derivatives import divide
from jaxsample.numerics.elementary import horner
from jaxsample.numerics.special import exp_remainder, scaled_log

# Past this, 1 + exp(x) is exp(x) to every digit.
_DOMINANT = 40


class Curve(Protocol):
    @property
    def slope(self) -> Array:
        """The derivative of `drop` at 0."""

    def drop(self, step: Array) -> Array:
        """How far the log density falls over a signed step, without cancellation."""

    def moved(self, step: Array) -> Self:
        """The view from another point."""

    def reach(self, direction: Array, depth: Array) -> Array:
        """A little over the distance at which `drop` comes to `depth`. Uphill it is infinite."""

    def knee(self, direction: Array) -> Array:
        """The distance to where a flat stretch ends, or 0."""


def _reach(slope: Array, curvature: Array, fading: Array, depth: Array) -> Array:
    """Solve slope * t + curvature * t**2 / (2 + fading * t) = depth. No drop is less than that."""
    unit = 1 / (1 + jnp.abs(slope))
    uphill = slope * unit * jnp.abs(slope) < -1e-4 * curvature * unit
    slope = clamp_min(slope, 0) * unit
    square, linear = (slope * fading + curvature * unit) * unit, slope - depth * fading * unit / 2
    root = jnp.sqrt(linear * linear + 2 * depth * square)
    distance = jnp.where(linear > 0, 2 * depth, root - linear) / jnp.where(linear > 0, root + linear, square)
    return jnp.where(uphill, jnp.inf, unit * distance)


class GammaCurve(NamedTuple):
    """x**shape * exp(-x). `log_x` outlives an x that underflows, and `slope` is an accurate x - shape."""

    shape: Array
    x: Array
    log_x: Array
    slope: Array

    def drop(self, step: Array) -> Array:
        near = jnp.abs(step) < 1
        short = jnp.where(near, step, 0)
        far = jnp.exp(self.log_x + step) - self.x - self.shape * step
        return jnp.where(near, self.slope * short + self.x * exp_remainder(short), far)

    def moved(self, step: Array) -> "GammaCurve":
        near = jnp.abs(step) < 1
        gain = self.x * jnp.expm1(jnp.where(near, step, 0))
        x = jnp.where(near, self.x + gain, jnp.exp(self.log_x + step))
        slope = jnp.where(near, self.slope + gain, x - self.shape)
        return GammaCurve(self.shape, x, self.log_x + step, slope)

    def reach(self, direction: Array, depth: Array) -> Array:
        distance = _reach(direction * self.slope, self.x, (1 - direction) / 2, depth)
        # A step of the fixed-point iteration finds a cliff.
        cliff = jnp.log1p((depth + self.shape * distance) / self.x)
        return jnp.where(direction > 0, clamp_max(distance, cliff), distance)

    def knee(self, direction: Array) -> Array:
        return jnp.where(direction > 0, clamp_min(-self.log_x, 0), 0)


class BetaCurve(NamedTuple):
    """p**a * q**b, where p + q = 1 and `logit` is log(p / q). `slope` is an accurate b p - a q."""

    a: Array
    b: Array
    logit: Array
    slope: Array

    def shares(self) -> tuple[Array, Array]:
        odds = jnp.exp(-jnp.abs(self.logit))
        large = 1 / (1 + odds)
        return jnp.where(self.logit < 0, odds, 1) * large, jnp.where(self.logit < 0, 1, odds) * large

    def drop(self, step: Array) -> Array:
        # Mirrored so that p is the smaller share, the far form does not cancel.
        low = self.logit < 0
        a, rise, logit = jnp.where(low, self.a, self.b), jnp.where(low, step, -step), -jnp.abs(self.logit)
        odds = jnp.exp(logit)
        q, near, dominant = 1 / (1 + odds), jnp.abs(step) < 1, logit + rise > _DOMINANT
        p, short = odds * q, jnp.where(near, rise, 0)
        bend = q * exp_remainder(-p * short) + p * exp_remainder(q * short)
        gain = q * jnp.exp(clamp_max(logit + rise, _DOMINANT)) - p
        growth = jnp.log1p(jnp.where(near, bend, gain)) + jnp.where(dominant, logit + rise - _DOMINANT, 0)
        return (self.a + self.b) * growth + jnp.where(near, self.slope * step, -a * rise)

    def moved(self, step: Array) -> "BetaCurve":
        near, there = jnp.abs(step) < 1, self._replace(logit=self.logit + step)
        p, q = there.shares()
        gain = (self.a + self.b) * self.shares()[0] * q * jnp.expm1(jnp.where(near, step, 0))
        return there._replace(slope=jnp.where(near, self.slope + gain, self.b * p - self.a * q))

    def reach(self, direction: Array, depth: Array) -> Array:
        logit, a = direction * self.logit, jnp.where(direction > 0, self.a, self.b)
        p, q = self._replace(logit=logit).shares()
        distance = _reach(direction * self.slope, (self.a + self.b) * p * q, p, depth)
        growth = (depth + a * distance) / (self.a + self.b)
        cliff = growth + jnp.log1p(-jnp.expm1(-growth) * jnp.exp(-logit))
        return clamp_max(distance, cliff)

    def knee(self, direction: Array) -> Array:
        return clamp_min(-direction * self.logit, 0)


class StudentCurve(NamedTuple):
    """cosh(y / 2)**-df, where `slope` is an accurate df / 2 * tanh(y / 2).

    Steps are in y, but differentiate as if they were in y * sqrt(df), where the curve tends to a normal.
    Derivatives in a large df then do not cancel.
    """

    df: Array
    y: Array
    slope: Array

    def _as_beta(self) -> BetaCurve:
        return BetaCurve(self.df / 2, self.df / 2, self.y, self.slope)

    def drop(self, step: Array) -> Array:
        held, near = lax.stop_gradient(self.df), jnp.abs(step) < 1
        half, pace = jnp.where(near, step, 0) / 2, divide(held, self.df)
        orders = range(step.dtype.itemsize)
        cosh_part, sinh_part = (
            horner([1 / math.factorial(2 * k + first) for k in orders], half * half * pace)
            for first in (2, 1)
        )
        gain = half * (held * half * cosh_part + 2 * self.slope * sinh_part)

        rise = jnp.where(self.y < 0, -step, step) * jnp.sqrt(pace)
        start = jnp.where(self.y < 0, -self.y, self.y)
        crossed = start + rise < 0
        growth = jnp.where(crossed, -2 * start - rise, rise)
        far = (1 + jnp.exp(-(start + growth))) * (1 / (1 + jnp.exp(-start)))
        return scaled_log(self.df, near, gain, far) + jnp.where(near, 0, self.df / 2 * growth)

    def moved(self, step: Array) -> "StudentCurve":
        there = self._as_beta().moved(step)
        return StudentCurve(self.df, there.logit, there.slope)

    def reach(self, direction: Array, depth: Array) -> Array:
        return self._as_beta().reach(direction, depth)

    def knee(self, direction: Array) -> Array:
        return self._as_beta().knee(direction)
