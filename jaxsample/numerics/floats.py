"""The floats as a lattice: neighbours, and ranks in their order."""

import jax.numpy as jnp
from jax import Array, lax

from jaxsample.numerics.backend import clamp_max, clamp_min


def next_float(x: Array, direction: float | Array) -> Array:
    """The neighbour of `x` in a direction of +1 or -1. It is finite, and never subnormal."""
    info = jnp.finfo(x.dtype)
    finite = clamp_max(clamp_min(x, -float(info.max)), float(info.max))
    # Between 0.6 and 1.2 gaps, so it rounds to one. `nextafter` has no derivative, and gives subnormals.
    step = clamp_min(jnp.abs(lax.stop_gradient(finite)) * (0.6 * float(info.eps)), float(info.tiny))
    return jnp.where(jnp.isinf(x), finite, finite + direction * step)


def strictly_inside(x: Array, start: Array, end: Array) -> Array:
    """The float nearest `x` that lies strictly between the ends, or `start` if none does."""
    return clamp_min(clamp_max(clamp_min(x, next_float(start, 1)), next_float(end, -1)), start)


def _mirrored(bits: Array) -> Array:
    return jnp.where(bits < 0, jnp.iinfo(bits.dtype).min - bits, bits)


def rank_of(x: Array) -> Array:
    """An integer that counts the floats from 0 to `x`."""
    return _mirrored(lax.bitcast_convert_type(x, f"int{8 * x.dtype.itemsize}"))


def float_of(rank: Array) -> Array:
    return lax.bitcast_convert_type(_mirrored(rank), f"float{8 * rank.dtype.itemsize}")


def midway(first: Array, second: Array) -> Array:
    """The mean of two integers, rounded down, with no overflow."""
    return (first & second) + ((first ^ second) >> 1)
