"""The slopes of a truncated draw, from how an untruncated one would move."""

import math
from functools import reduce

import jax.numpy as jnp
from jax import Array

from jaxsample.distributions.density import Density
from jaxsample.distributions.interval import Interval, reach
from jaxsample.distributions.points import LogPoint, Point
from jaxsample.numerics.arguments import Real
from jaxsample.numerics.backend import materialize
from jaxsample.numerics.uniforms import Level

# By float width, the least share of a velocity that may be left for the difference to meet the limit.
_LEAST_LEFT = {32: 8e-3, 64: 2e-7}
# The limit on a float32 gradient's error, and the roundings in the log of a ratio of densities.
_LIMIT, _ROUNDINGS = 1e-3, 6


def _largest(values: list[Real]) -> Array:
    return reduce(jnp.maximum, map(jnp.abs, values))


def _has_no_ends(density: Density) -> bool:
    """Whether it is known before tracing that the support fills its coordinate."""
    start = 0.0 if density._point is LogPoint else -math.inf
    return isinstance(density.low, float) and (density.low, density.high) == (start, math.inf)


def is_checked(interval: Interval) -> bool:
    """Whether `slopes_by_velocity` may give NaN, for all of a draw's slopes alike."""
    density, is_narrow = interval.density, interval.low.dtype.itemsize == 4
    return not interval.unbounded and (
        density._velocities_cancel or (density._velocities_round and is_narrow)
    )


def slopes_by_velocity(interval: Interval, point: Point, level: Level) -> list[Real] | None:
    """A draw moves as an untruncated one would, plus its share of each bound's motion against that.

    If the family's velocities may cancel, the slopes are NaN where they have.
    """
    density, anchor = interval.density, interval.anchor()
    if (own := density._velocity(point, point)) is None:
        return None
    if interval.unbounded and _has_no_ends(density):
        return [*own, 0.0, 0.0]
    log_fall = density._log_ratio(anchor, point)
    rarity = jnp.exp(-log_fall)

    def pull(bound: Array, weight: Array) -> tuple[Array, list[Array]]:
        """The slope in a bound, its weight times f(bound) / f(x), and its share of each velocity."""
        end, remote = reach(density, anchor, interval.at(bound))
        log_ratio, share = density._log_ratio(anchor, end), weight * rarity
        height, per_value = (
            materialize(jnp.where(remote, 0, jnp.exp(log)))
            for log in (log_ratio, log_ratio - jnp.log(end.stretch))
        )
        return share * per_value, [share * (height * speed) for speed in density._velocity(end, point) or ()]

    in_low, by_low = pull(interval.low, level.upper)
    in_high, by_high = pull(interval.high, level.lower)
    moved: list[Real] = [speed - low - high for speed, low, high in zip(own, by_low, by_high, strict=True)]
    found = [*moved, in_low, in_high]
    if not is_checked(interval):
        return found
    if not density._velocities_cancel:
        # The point's rounding enters each pull through the ratio of densities, which is steep far out.
        depth = 1 - density._log_ratio(density._mode(), anchor) - log_fall
        noise = _ROUNDINGS * float(jnp.finfo(depth.dtype).eps) * depth * _largest([*by_low, *by_high])
        is_lost = noise > _LIMIT * (_largest(moved) + 0.01 * jnp.maximum(in_low, in_high))
        return [jnp.where(is_lost, jnp.nan, slope) for slope in found]
    # A velocity near zero still carries the point's own rounding, which is relative to the spread.
    typical = density._velocity(anchor.moved(density._tail_ratio(anchor, 1.0)), point) or ()
    least = _LEAST_LEFT[jnp.finfo(rarity.dtype).bits] * _largest([*own, *by_low, *by_high, *typical])
    return [jnp.where(_largest(moved) < least, jnp.nan, slope) for slope in found]
