"""The tail of the weights as a generalised Pareto, to judge and to smooth them (Vehtari et al. 2024)."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsample.numerics.backend import clamp_max, clamp_min, materialize
from jaxsample.numerics.indexing import largest, set_rows
from jaxsample.numerics.shards import WHOLE, Shards
from jaxsample.numerics.special import exprel
from jaxsample.samplers.weights import weigh

# From this shape on, the variance is infinite. From the second, no practical number of points is enough.
_HEAVY, UNRELIABLE = 0.5, 0.7
# A tail has ended if so many of its largest have a Hill estimate below this. At the shape `_HEAVY`, one
# sample in a thousand does.
_SUMMIT, _BUNCHED = 16, 0.2
_FEWEST, _LONGEST = 5, 2**17
# The largest of n terms over their mean, in units of sqrt(n). At the shape `_HEAVY` it is about 1/2. The fit
# knows no scale, so it may call a slight excess of nearly equal terms heavy.
_LEAST_PEAK = 0.1


class Summit(NamedTuple):
    """What a diagnosis needs to know of some terms."""

    top: Any  # the logs of the largest, descending along the first axis
    log_total: Any


class Diagnosis(NamedTuple):
    shape: Array
    is_heavy: Array


class _Tail(NamedTuple):
    shape: Array
    is_smoothed: Array  # for each of the largest
    smoothed: Array


def tail_length(size: int) -> int:
    return min(math.ceil(min(size / 5, 3 * math.sqrt(size))), _LONGEST)


def _fit(excess: Array, length: Array, longest: int, shards: Shards) -> tuple[Array, Array]:
    """Shape and scale, by Zhang and Stephens (2009). Excesses descend, and end in zeros."""
    count, highest = length.astype(excess.dtype), shards.max(excess[0])
    grid = np.arange(30 + math.isqrt(longest + 1), dtype=excess.dtype) + 0.5
    used = 30 + jnp.floor(jnp.sqrt(count + 0.5))
    quartile = clamp_min(shards.ranked(excess, length - (length + 2) // 4), 1e-30)
    slopes = materialize(
        jnp.where(grid < used, (jnp.sqrt(used / grid) - 1) / (3 * quartile) - 1 / highest, 1)
    )
    slopes = jnp.where(jnp.abs(slopes * highest) < 1e-6, 1e-6 / highest, slopes)

    def shape_at(slope: Array) -> Array:
        return shards.sum(jnp.log1p(slope * excess).sum()) / count

    shapes = jax.vmap(shape_at)(slopes)
    odds = jax.nn.softmax(count * (jnp.log(slopes * highest / shapes) - shapes), where=grid < used)
    slope = jnp.sum(odds * slopes)
    shape = shape_at(slope)
    # The prior is worth 10 points, at 1/2.
    return (count * shape + 5) / (count + 10), shape / slope


def _hill(top: Array, longest: int, shards: Shards) -> Array:
    """The mean log excess of the very largest. No terms at all have no tail."""
    top = top[: _SUMMIT + 1]
    others = jnp.minimum(shards.sum(jnp.sum(top > -jnp.inf, dtype=jnp.int32)) - 1, min(_SUMMIT, longest))
    least = shards.ranked(top, jnp.maximum(others, 0))
    excess = shards.sum(jnp.sum(jnp.where(top > least, top - least, 0)))
    return jnp.where(others == 0, jnp.inf, excess / jnp.maximum(others, 1).astype(top.dtype))


def _tail(top: Array, size: int, shards: Shards = WHOLE) -> _Tail:
    """From the largest of `size` terms: on each shard, one more than the tail's length if it has them."""
    dtype, longest = top.dtype, tail_length(size)
    if size == 1:
        return _Tail(jnp.zeros_like(top[0]), jnp.zeros(1, bool), top)
    peak = jnp.where(jnp.isfinite(highest := shards.max(top[0])), highest, 0)
    top -= peak
    cutoff = clamp_min(shards.ranked(top, longest), math.log(jnp.finfo(dtype).tiny) + 8)
    inside = top > cutoff
    length = shards.sum(jnp.sum(inside, dtype=jnp.int32))
    excess = materialize(jnp.where(inside, -jnp.exp(top) * jnp.expm1(cutoff - top), 0))
    shape, scale = _fit(excess, length, longest, shards)

    # Ties, rounding and the flank of a narrow peak all look heavy to the fit, though their weights end.
    hill = _hill(top, longest, shards)
    fits = (length >= _FEWEST) & jnp.isfinite(shape) & ((shape <= _HEAVY) | (hill >= _BUNCHED))
    hazards = -jnp.log((np.arange(len(top), dtype=dtype) + 0.5) / length.astype(dtype))
    smoothed = clamp_max(jnp.log(scale * hazards * exprel(shape * hazards) + jnp.exp(cutoff)), 0)
    return _Tail(jnp.where(fits, shape, hill), inside & fits, smoothed + peak)


def summit(log_sizes: Array, count: int, shards: Shards = WHOLE) -> Summit:
    """Of each column, with this shard's `count` largest."""
    if log_sizes.ndim > 1:
        return jax.vmap(lambda column: summit(column, count, shards), 1, Summit(1, 0))(log_sizes)
    log_sizes = lax.stop_gradient(log_sizes)
    weights = weigh(log_sizes, shards)
    return Summit(
        largest(log_sizes, min(count, len(log_sizes)))[0], weights.log_peak + jnp.log(weights.total)
    )


def judged(found: Summit, size: int, shards: Shards = WHOLE) -> Diagnosis:
    if found.top.ndim > 1:
        return jax.vmap(lambda column: judged(column, size, shards), (Summit(1, 0),))(found)
    shape = _tail(found.top, size, shards).shape
    # Among few points, chance alone gives a light tail a shape over 1/2.
    is_heavy = shape > max(_HEAVY, 3 / math.sqrt(tail_length(size)))
    stands_out = found.log_total - shards.max(found.top[0]) < math.log(math.sqrt(size) / _LEAST_PEAK)
    return Diagnosis(shape, is_heavy & stands_out)


def diagnose(log_sizes: Array, shards: Shards = WHOLE) -> Diagnosis:
    """The upper tail of exp(log_sizes), down each column."""
    size = len(log_sizes)

    def of_rows(rows: Array) -> Diagnosis:
        return judged(summit(rows, tail_length(size) + 1, shards), size, shards)

    return shards.run(of_rows, lax.stop_gradient(log_sizes), cut=False)


def is_clear(shape: Array, size: int) -> Array:
    """Whether a shape is over 1/2 by twice its standard error, or too large to risk."""
    return shape > min(_HEAVY + 3 / math.sqrt(tail_length(size)), UNRELIABLE)


def smoothed(log_weights: Array, shards: Shards) -> tuple[Array, Array]:
    """With the largest replaced by the fit's quantiles, none above the largest of all. And the shape."""
    size, count = len(log_weights), tail_length(len(log_weights)) + 1

    def of_rows(rows: Array) -> tuple[Array, Array]:
        top, places = largest(rows, min(count, len(rows)))
        if shards:
            candidates, places = shards.gathered((top, places + shards.start(len(rows))))
            top, order = largest(candidates, count)
            places = places[order] - shards.start(len(rows))
        tail = _tail(top, size)
        return set_rows(
            rows, jnp.where(tail.is_smoothed & (places >= 0), places, size), tail.smoothed
        ), tail.shape

    return shards.run(of_rows, lax.stop_gradient(log_weights), cut=(True, False))
