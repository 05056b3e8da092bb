"""Exact prefix sums. They are sums of integers, so no order of addition changes them."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap

from jaxsample.numerics.backend import by_platform, evenly_split, padded, run_unfused
from jaxsample.numerics.indexing import add_rows
from jaxsample.numerics.wide import Wide

# One vector register's worth, and the length from which grouping pays for its extra passes.
_GROUP = 8
_WORTH_GROUPING = 2**14


def _scanned(values: Array) -> Array:
    """One pass, which XLA's CPU compiler turns into a native loop so long as its body stays small."""

    def add(total: Array, value: Array) -> tuple[Array, Array]:
        return total + value, total + value

    return lax.scan(add, jnp.zeros_like(values, shape=()), values, unroll=4)[1]


def _grouped(values: Array) -> Array:
    """A scan over the totals of short groups, and vector additions within each."""
    groups = padded(values.ravel(), -(-evenly_split(values.size) // _GROUP) * _GROUP).reshape(-1, _GROUP)
    totals = groups.sum(axis=1, dtype=values.dtype)
    before = _scanned(totals) - totals

    def within(inputs: tuple[Array, Array]) -> Array:
        groups, before = inputs
        lanes = lax.broadcasted_iota(jnp.int32, (1, _GROUP), 1)
        terms = (jnp.where(lanes >= lane, groups[:, lane, None], 0) for lane in range(_GROUP))
        return sum(terms, before[:, None])

    return run_unfused(within, (groups, before)).ravel()[: values.size]


def sequential_sums(values: Array) -> Array:
    # Fused across the change of shape, the code that makes the values would not be vectorised.
    flat = _scanned(values.ravel()) if values.size < _WORTH_GROUPING else run_unfused(_grouped, values)
    sums = flat.reshape(values.shape)
    if values.ndim == 1:
        return sums
    # The rows ran as one sequence. Wrapping arithmetic takes earlier rows off again exactly.
    return sums - (sums[..., :1] - values[..., :1])


def parallel_sums(values: Array) -> Array:
    return lax.cumsum(values, axis=values.ndim - 1)


@custom_vmap
def prefix_sums(values: Array) -> Array:
    """Inclusive running sums of 32-bit integers along the last axis, wrapping on overflow."""
    return by_platform(values, cpu=sequential_sums, accelerator=parallel_sums)


@prefix_sums.def_vmap
def _prefix_sums_rule(size: int, batched: list[bool], values: Array) -> tuple[Array, bool]:
    return prefix_sums(values), True


def pack_flags(flags: Array) -> Array:
    """32 flags to a word, the first in the lowest bit. So they take little memory, and few running sums."""
    rows = jnp.pad(flags, (0, -len(flags) % 32)).reshape(-1, 32)
    return jnp.where(rows, 2 ** np.arange(32, dtype=np.uint32)[None], 0).sum(axis=1, dtype=jnp.uint32)


def count_bits(words: Array) -> Array:
    return lax.population_count(words).astype(jnp.int32)


def rank_flags(flags: Array) -> tuple[Array, Array, Array]:
    """Return the flags, the number of true ones up to and with each, and their total.

    An accelerator reads the first two from packed words, and stores neither.
    """

    def rank_by_scan(flags: Array) -> tuple[Array, Array, Array]:
        ranks = prefix_sums(flags.astype(jnp.int32))
        return flags, ranks, ranks[-1]

    def rank_by_words(flags: Array) -> tuple[Array, Array, Array]:
        words = pack_flags(flags)
        ends = prefix_sums(count_bits(words))
        remaining_bits = words[:, None] >> np.arange(32, dtype=np.uint32)[None]
        ranks = ends[:, None] - count_bits(remaining_bits >> 1)
        return (remaining_bits & 1 == 1).ravel()[: len(flags)], ranks.ravel()[: len(flags)], ends[-1]

    return by_platform(flags, cpu=rank_by_scan, accelerator=rank_by_words)


def wide_prefix_sums(values: Wide, narrow_sums: Callable[[Array], Array] = prefix_sums) -> Wide:
    """Inclusive running sums of 64-bit integers."""
    low = narrow_sums(values.low)
    carries = (low < values.low).astype(jnp.uint32)
    return Wide(narrow_sums(values.high + carries), low)


def count_up_to(values: Array, size: int) -> Array:
    """For each j below `size`, how many of the `values` are at most j."""
    return prefix_sums(add_rows(jnp.zeros_like(values, shape=size), values, jnp.ones_like(values)))
