"""The truncation engine's masses and densities.

Differences of CDFs cancel and underflow. Here every mass is relative to the density at the anchor,
the densest point of the interval, and is a sum of segments that lead away from it.
"""

import dataclasses
import math
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsample.distributions.density import Bounds, Density
from jaxsample.distributions.points import Point
from jaxsample.distributions.probabilities import ordered_tails
from jaxsample.numerics.arguments import Real
from jaxsample.numerics.backend import at_each, clamp_max, clamp_min, materialize
from jaxsample.numerics.derivatives import (
    divide,
)
from jaxsample.numerics.special import log_quotient
from jaxsample.numerics.uniforms import Level

# A density ratio below exp(-_REMOTE) is zero at every precision, but its derivatives may overflow.
_REMOTE = 1e4
_HEADROOM = 2.0**30


def reach(density: Density, start: Point, end: Point) -> tuple[Point, Array]:
    """Where `end` is too remote to matter, and `end` with a harmless stand-in there."""
    log_ratio = density._log_ratio(start, end)
    remote = materialize(~(end.is_finite & (lax.stop_gradient(log_ratio) > -_REMOTE)))
    return end.unless(remote, start), remote


def headroom(anchor: Point, point: Point) -> Array:
    """1, but more near the end of the floats, where a heavy tail over its density would overflow."""
    step = lax.stop_gradient(anchor.step_to(point))
    return jnp.where(
        jnp.abs(step) > float(jnp.finfo(step.dtype).max) / _HEADROOM, _HEADROOM, jnp.ones_like(step)
    )


@jax.jit  # so that its many uses share one trace
def segment(density: Density, start: Point, end: Point, direction: Real, per: Real = 1.0) -> Array:
    """The mass from `start` to `end` on one side of the mode, over per * f(start). Behind, it is negative."""
    end, remote = reach(density, start, end)
    return density._mass_per(start, end, direction, remote, per)


class Interval(eqx.Module):
    """A density restricted to [low, high], which lies inside its support. Leaves have equal ranks."""

    density: Density
    low: Array
    high: Array
    given: tuple[bool, bool] = eqx.field(static=True)  # which bounds were
    dtype: np.dtype = eqx.field(static=True)  # of results, which may be narrower than the leaves

    @property
    def whole(self) -> bool:
        return not any(self.given)

    @property
    def bounds(self) -> Bounds:
        return self.low if self.given[0] else None, self.high if self.given[1] else None

    @property
    def unbounded(self) -> bool:
        """Whether it is known before tracing to be whole, and too wide to need a careful path."""
        return self.whole and isinstance(self.density.high, float)

    @property
    def size(self) -> int:
        return math.prod(jnp.broadcast_shapes(*(leaf.shape for leaf in jax.tree.leaves(self))))

    def with_density(self, density: Density) -> "Interval":
        return dataclasses.replace(self, density=density)

    def support(self) -> tuple[Array, Array]:
        return jnp.asarray(self.density.low, self.low.dtype), jnp.asarray(self.density.high, self.low.dtype)

    def at(self, x: Array) -> Point:
        return self.density._point(x)

    def anchor(self) -> Point:
        # No result depends on the anchor, so holding it still changes no derivative, and spares them
        # a cancellation on narrow intervals.
        return _anchor(lax.stop_gradient(self))

    def sides(self, anchor: Point) -> tuple[Array, Array]:
        """The masses below and above the anchor."""
        return _sides(self, anchor)

    def mass(self, anchor: Point) -> Array:
        below, above = self.sides(anchor)
        return below + above

    def side(self, upward: Array) -> tuple[Array, Point]:
        """The direction and the bound of one side of the anchor."""
        return jnp.where(upward, 1, -1).astype(self.low.dtype), self.at(
            jnp.where(upward, self.high, self.low)
        )

    def as_draw(self, x: Array) -> Array:
        """`x` within the bounds, and off infinity, the support's ends and a bound of zero."""
        # The smallest float of the result's type that no backend flushes to zero.
        least = max(float(jnp.finfo(self.dtype).smallest_subnormal), float(jnp.finfo(x.dtype).tiny))
        ends = (self.low, self.high) if self.density._open_bounds else self.support()
        lowest, highest = (
            jnp.nextafter(end.astype(self.dtype), jnp.array(toward, self.dtype)).astype(x.dtype)
            for end, toward in zip(lax.stop_gradient(ends), (jnp.inf, -jnp.inf), strict=True)
        )
        low = clamp_min(jnp.where(self.low == 0, least, self.low), lowest)
        high = clamp_max(jnp.where(self.high == 0, -least, self.high), highest)
        return clamp_max(clamp_min(x, low), high)


@jax.jit
def _anchor(interval: Interval) -> Point:
    mode, low, high = interval.density._mode(), interval.at(interval.low), interval.at(interval.high)
    return materialize(mode.unless(mode.step_to(low) >= 0, low).unless(mode.step_to(high) <= 0, high))


def on_both_sides[T](function: Callable[[Array], T], interval: Interval) -> list[T]:
    return at_each(function, np.array([False, True]), interval.size)


@jax.jit
def _sides(interval: Interval, anchor: Point) -> tuple[Array, Array]:
    def toward(upward: Array) -> Array:
        direction, bound = interval.side(upward)
        return segment(interval.density, anchor, bound, direction)

    below, above = on_both_sides(toward, interval)
    return materialize((below, above))


def tails(interval: Interval, x: Array) -> tuple[Level, Level]:
    """P(X <= x) and P(X > x), and their logs."""
    density, anchor = interval.density, interval.anchor()
    given = interval.at(clamp_max(clamp_min(x, interval.low), interval.high))
    upward = (x >= interval.low) & (anchor.step_to(given) >= 0)
    direction, bound = interval.side(upward)
    vanishes = ~(lax.stop_gradient(density._log_ratio(anchor, given)) > -jnp.inf)
    past = (given.origin != x) | ~given.is_finite | vanishes
    given = given.unless(past, anchor)
    point, remote = reach(density, anchor, given)
    below, above = interval.sides(anchor)
    total = below + above

    inner = segment(density, anchor, point, direction)
    inner = divide(inner + jnp.where(upward, below, above), total)
    inner = jnp.where(past | remote, 1, inner)

    # However remote the point, its outer tail has a finite log.
    per = headroom(anchor, given)
    log_ratio = density._log_ratio(anchor, given) + jnp.log(per)
    rest = segment(density, given, bound, direction, per)
    root = jnp.exp(log_ratio / 2)
    outer = jnp.where(past, 0, divide(root * rest, total) * root)
    log_outer = log_ratio + log_quotient(jnp.where(rest > 0, rest, total), total)
    log_outer = jnp.where(past | (rest <= 0), -jnp.inf, log_outer)
    return ordered_tails(x, upward, inner, outer, log_outer)
