"""The resampling schemes, in exact integer arithmetic.

The weights are laid end to end over n cells, and a scheme places n points among them. Each scheme
returns, for every particle, how many points lie before its end. Nothing is sorted, and no
search leaves its cell.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxsample.numerics.backend import end_kernel
from jaxsample.numerics.indexing import add_rows
from jaxsample.numerics.patching import if_any
from jaxsample.numerics.prefix_sums import wide_prefix_sums
from jaxsample.numerics.shards import Shards
from jaxsample.numerics.uniforms import child_keys, random_word_pairs_at, random_words, random_words_at
from jaxsample.numerics.wide import Wide, high_product, scaled_divmod, total_bits

# Independent points are counted in eighths of a cell, with 4 bits for each. An eighth expects at most half a
# point, and over 15 fall in one with probability below 1e-18.
_SUBCELL_BITS = 3
_MAX_CELLS = 2**29
# Pairs of points that are always placed in a subcell. More are needed about once in 10**6 subcells.
_USUAL_PAIRS = 2


class _Positions(NamedTuple):
    """cell + fraction / period, where the period is between 2**30 and 2**31 or so."""

    cell: Array
    fraction: Array
    period: Array


def _as_integers(weights: Array, cells: int, shards: Shards) -> Wide:
    """The weights times a power of two, which is exact, so that their total all but fills its bits."""
    _, exponent = jnp.frexp(shards.sum(jnp.sum(weights)))
    scale = lax.bitcast_convert_type((127 + total_bits(cells) - 32 - exponent) << 23, jnp.float32)
    return Wide.of_high_units(weights * scale.astype(weights.dtype))


def _positions(parts: Wide, total: Wide, cells: int) -> _Positions:
    cell, remainder = scaled_divmod(parts, cells, total)
    dropped = total_bits(cells) - 31
    return _Positions(cell, remainder.shifted_right(dropped), total.shifted_right(dropped))


def _running(integers: Wide, shards: Shards) -> tuple[Wide, Wide]:
    """The running sums, and the total."""
    sums = wide_prefix_sums(integers, shards.prefix_sums)
    return sums, Wide(*map(shards.last, sums))


def _ends(weights: Array, cells: int, shards: Shards) -> _Positions:
    """Where each weight ends. The last ends exactly at `cells`, and one of zero where it starts."""
    return _positions(*_running(_as_integers(weights, cells, shards), shards), cells)


def _one_point_a_cell(ends: _Positions, words: Array) -> Array:
    return ends.cell + (high_product(words, ends.period) < ends.fraction).astype(jnp.int32)


def systematic(key: Array, weights: Array, count: int, shards: Shards) -> Array:
    return _one_point_a_cell(_ends(weights, count, shards), random_words(key, ()))


def stratified(key: Array, weights: Array, count: int, shards: Shards) -> Array:
    ends = _ends(weights, count, shards)
    return _one_point_a_cell(ends, random_words_at(key, ends.cell))


def _count_shard_points(
    key: Array, max_count: int, count: Array | int, shards: Shards
) -> tuple[Array | int, int]:
    """How many of the points fall in this shard's equal part of the cells, and a static bound on that."""
    if not shards:
        return count, max_count
    rows = -(-max_count // shards.parts)
    owners = high_product(random_words(shards.block_key(key, rows), (rows,)), jnp.uint32(shards.parts))
    counts = add_rows(
        jnp.zeros_like(owners, jnp.int32, shards.parts),
        owners,
        (shards.indices(rows) < count).astype(jnp.int32),
    )
    # The bound is passed with probability below 1e-30.
    return shards.sum(counts)[shards.start(1)], rows + 12 * math.isqrt(rows) + 64


def _count_in_subcells(key: Array, max_count: int, count: Array | int, cell_bits: int) -> Array:
    """For each of 2**cell_bits cells, the packed numbers of `count` uniform points in its subcells."""
    words = random_words(key, (max_count,))
    cells = (words >> _SUBCELL_BITS & (2**cell_bits - 1)).astype(jnp.int32)
    ones = jnp.where(lax.iota(jnp.int32, max_count) < count, jnp.uint32(1), 0) << 4 * (words & 7)
    return add_rows(jnp.zeros_like(words, shape=2**cell_bits), *end_kernel((cells, ones)))


def _sum_subcells(packed: Array) -> Array:
    byte_sums = (packed & 0x0F0F0F0F) + (packed >> 4 & 0x0F0F0F0F)
    return (byte_sums * 0x01010101 >> 24).astype(jnp.int32)


def _locate_subcell(ends: _Positions) -> tuple[Array, Array]:
    """The bit offset of each end's subcell, and the end's fraction of it over the same period."""
    subcell, fraction = jnp.zeros_like(ends.fraction), ends.fraction
    for _ in range(_SUBCELL_BITS):
        is_past_half = fraction >= ends.period - fraction
        subcell = 2 * subcell + is_past_half.astype(jnp.uint32)
        fraction = 2 * fraction - jnp.where(is_past_half, ends.period, 0)
    return 4 * subcell, fraction


def _count_independent_points(
    key: Array, weights: Array, max_count: int, count: Array | int, shards: Shards
) -> Array:
    """For each particle, how many of `count` <= `max_count` independent uniform points lie before its end.

    A histogram gives the points in each subcell. Their positions are hashed only where an end needs them.
    """
    keys = child_keys(key, jnp.arange(3, dtype=jnp.uint32))
    cell_bits = min(
        (-(-max_count // shards.parts) - 1).bit_length(), (_MAX_CELLS // shards.parts).bit_length() - 1
    )
    own_count, capacity = _count_shard_points(keys[0], max_count, count, shards)
    packed = _count_in_subcells(shards.own_key(keys[1]), capacity, own_count, cell_bits)
    cell_count = shards.parts << cell_bits
    ends = _ends(weights, cell_count, shards)
    ends = ends._replace(cell=end_kernel(ends.cell), fraction=end_kernel(ends.fraction))
    through_cell, packed = end_kernel(
        shards.take((shards.prefix_sums(_sum_subcells(packed)), packed), ends.cell)
    )
    offset, fraction = _locate_subcell(ends)
    before, inside = through_cell - _sum_subcells(packed >> offset), (packed >> offset & 15).astype(jnp.int32)
    before, inside, fraction = end_kernel((before, inside, fraction))

    def add_pair(pair: Array | int, passed: Array) -> Array:
        # The number of earlier points identifies a subcell that is not empty.
        for index, word in enumerate(random_word_pairs_at(keys[2], before, pair)):
            is_passed = (2 * pair + index < inside) & (high_product(word, ends.period) < fraction)
            passed += is_passed.astype(jnp.int32)
        return passed

    passed = before
    for pair in range(_USUAL_PAIRS):
        passed = add_pair(pair, passed)
    add_rare_pairs = partial(lax.fori_loop, jnp.int32(_USUAL_PAIRS), (inside.max() + 1) // 2, add_pair)
    passed = if_any(inside.max() > 2 * _USUAL_PAIRS, add_rare_pairs, passed)
    return jnp.where(ends.cell == cell_count, count, passed)


def multinomial(key: Array, weights: Array, count: int, shards: Shards) -> Array:
    return _count_independent_points(key, weights, count, count, shards)


def residual(key: Array, weights: Array, count: int, shards: Shards) -> Array:
    integers = _as_integers(weights, count, shards)
    whole, fraction, _ = _positions(integers, _running(integers, shards)[1], count)
    certain = shards.prefix_sums(whole)
    left = count - shards.last(certain)
    # With nothing left to draw, the fractions are all zero and any weights will do.
    rest = jnp.where(left > 0, fraction.astype(jnp.float32), 1)
    return certain + _count_independent_points(key, rest, count, left, shards)


SCHEMES: dict[str, Callable[[Array, Array, int, Shards], Array]] = {
    scheme.__name__: scheme for scheme in (systematic, stratified, multinomial, residual)
}
