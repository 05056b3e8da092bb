"""Random indices: with equal chances, and without replacement."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsample.numerics.arguments import Shape
from jaxsample.numerics.indexing import set_rows
from jaxsample.numerics.prefix_sums import prefix_sums
from jaxsample.numerics.special import log_of_complement
from jaxsample.numerics.uniforms import level_of_words, random_levels, random_words
from jaxsample.numerics.wide import high_product


def uniform_indices(key: Array, size: int, shape: Shape) -> Array:
    """Independent indices below `size`. Each is floor(size * u) for a u of 64 bits."""
    if size > np.iinfo(np.int32).max:
        return jax.random.randint(key, shape, 0, size)
    (high, low), factor = random_words(key, (2, *shape)), jnp.uint32(size)
    fraction = high * factor
    carry = fraction + high_product(low, factor) < fraction
    return (high_product(high, factor) + carry.astype(jnp.uint32)).astype(jnp.int32)


def distinct_indices(key: Array, size: int, count: int) -> Array:
    """The first `count` of a random order of the indices below `size`. The cost depends on `count` alone."""
    if size <= 4 * count + 256:
        return jax.random.permutation(key, size)[:count]
    # Under a quarter of the draws are repeats, so too few are new with probability below 1e-24.
    tried = uniform_indices(key, size, (math.ceil(1.5 * count) + 128,))
    ordered, places = lax.sort_key_val(tried, lax.iota(jnp.int32, len(tried)), is_stable=True)
    is_first = jnp.diff(ordered, prepend=-1) != 0
    is_new = set_rows(jnp.zeros_like(places), places, is_first.astype(jnp.int32))
    slots = jnp.where(is_new > 0, prefix_sums(is_new) - 1, count)
    return set_rows(jnp.zeros_like(tried, shape=count), slots, tried)


def _exponentials(key: Array, size: int, dtype: np.dtype) -> Array:
    """Resolved to 2**-65 near 0, where a small weight has its chance."""
    if dtype == np.float64:
        lower, upper = random_levels(key, (size,), dtype)
    else:
        high, low = random_words(key, (2, size))
        lower = (high.astype(dtype) + level_of_words([low]).lower) * 2.0**-32
        upper = level_of_words([high]).upper
    return -log_of_complement(upper, lower)


def weighted_distinct_indices(key: Array, weights: Array, count: int) -> Array:
    """Each index in turn, in proportion to its weight among those left (Efraimidis and Spirakis 2006)."""
    # Roots keep every weight / exponential within the floats, and lose no digits as logs would.
    priorities = jnp.sqrt(weights) * lax.rsqrt(_exponentials(key, len(weights), weights.dtype))
    return lax.top_k(priorities, count)[1]
