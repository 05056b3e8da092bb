"""Choosing rows of a table by their weights, exactly and in constant time.

The weights are laid end to end as 64-bit integers, so no row's share depends on the rows before it. A guide
(Chen and Asau 1974) says where each search starts. The few searches that a step or two does not settle are
finished apart.
"""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsample.numerics.backend import end_kernel, run_unfused, varying_like
from jaxsample.numerics.indexing import rows_at, take
from jaxsample.numerics.patching import if_any, patch
from jaxsample.numerics.prefix_sums import count_up_to, wide_prefix_sums
from jaxsample.numerics.uniforms import Level
from jaxsample.numerics.wide import Wide, high_product

# The total, in high words. The margin is for the rounding of a float sum.
_TOTAL = 2.0**31 * (1 - 2.0**-9)
# Cells a row, with which a search seldom needs a step. A guide this long still fits the cache.
_SPARSE = 256
_CACHED = 2**16
_LONGEST = 2**20
# Cells that cost as much as one step of a search.
_CELLS_A_STEP = 0.25
_CHUNK = 2**12
# Comparing all pairs is faster than a search for this many rows, or for a few positions in a short table.
_MAX_COMPARED_ROWS = 16
_MAX_COMPARED_POSITIONS, _MAX_SHORT_ROWS = 2, 1024


class Lottery(NamedTuple):
    starts: Wide  # of each row, and then the total
    guide: Array  # for each cell and two more, how many rows end before it

    @property
    def total(self) -> Wide:
        return Wide(self.starts.high[-1], self.starts.low[-1])

    @property
    def cells(self) -> int:
        return len(self.guide) - 2

    def suits(self, draws: int) -> bool:
        """Whether so many draws would not repay a denser guide."""
        return (
            draws <= max(_CHUNK, 16 * self.cells)
            or self.cells >= _CACHED
            or len(self.starts.high) <= _MAX_COMPARED_ROWS + 1
        )

    def cell_of(self, high: Array) -> Array:
        return _cell_of(high, self.cells)

    def position(self, first: Array, second: Array) -> Wide:
        """The point at the share first / 2**32 + second / 2**64 of the total."""
        high, low = self.total
        found = Wide(high_product(first, high), first * high)
        for rest in (high_product(first, low), high_product(second, high)):
            found = found.plus(Wide(jnp.zeros_like(rest), rest))
        return found

    def position_at(self, level: Level) -> Wide:
        """The point at a level, as accurate as its smaller tail is."""
        tail = Wide.of_high_units(jnp.minimum(*level) * (self.total.to_float(level.lower.dtype) * 2.0**-32))
        from_top = self.total.minus(tail)
        return jax.tree.map(lambda low, high: jnp.where(level.lower > level.upper, high, low), tail, from_top)

    def row_at(self, position: Wide) -> Array:
        """By a binary search of the position's cell, or by comparison with every row if that is faster."""
        ends = Wide(*(words[1:-1] for words in self.starts))
        position = end_kernel(position)
        if len(ends.high) < _MAX_COMPARED_ROWS:
            is_passed = (position.at_least(end) for end in map(Wide, *ends))
            return sum((x.astype(jnp.int32) for x in is_passed), jnp.zeros_like(position.high, jnp.int32))
        if position.high.size <= _MAX_COMPARED_POSITIONS and len(ends.high) <= _MAX_SHORT_ROWS:
            ends = jax.tree.map(lambda words: lax.broadcast_to_rank(words, position.high.ndim + 1), ends)
            return (
                Wide(*(words[..., None] for words in position)).at_least(ends).sum(axis=-1, dtype=jnp.int32)
            )
        cell = self.cell_of(position.high)

        def halve(bracket: tuple[Array, Array]) -> tuple[Array, Array]:
            middle = (bracket[0] + bracket[1] + 1) >> 1
            reached = position.at_least(rows_at(self.starts, middle))
            return jnp.where(reached, middle, bracket[0]), jnp.where(reached, bracket[1], middle - 1)

        bracket = varying_like((take(self.guide, cell), take(self.guide, cell + 1)), (self, position))
        return lax.while_loop(lambda bracket: jnp.any(bracket[0] < bracket[1]), halve, bracket)[0]

    def rows(self, first: Array, second: Callable[[Array], Array], source: Array) -> Array:
        """The rows for random words. `second(source)` makes the less significant, which few rows need."""
        count = len(self.starts.high) - 1

        def exactly(operands: tuple[Array, Array]) -> Array:
            return self.row_at(self.position(operands[0], second(operands[1])))

        if first.size <= _CHUNK or (count > _MAX_COMPARED_ROWS and self.cells < count // 4):
            return exactly((first, source))

        least = run_unfused(lambda inputs: high_product(*inputs), (first, self.total.high))
        if count <= _MAX_COMPARED_ROWS:
            # The position's high word exceeds `least` by at most 2.
            ends = list(self.starts.high[1:-1])
            rows = sum(((end < least).astype(jnp.int32) for end in ends), jnp.zeros_like(least, jnp.int32))
            is_tied = reduce(jnp.logical_or, (end - least <= 2 for end in ends), jnp.zeros_like(least, bool))
            return if_any(is_tied, lambda _: exactly((first, source)), rows)

        def guided(inputs: tuple[Lottery, Array]) -> Array:
            lottery, least = inputs
            row, ends = take(lottery.guide, lottery.cell_of(least)), lottery.starts.high[1:]
            for _ in range(0 if self.cells >= _SPARSE * count else 1 if self.cells >= 8 * count else 2):
                row += (take(ends, row) < least).astype(jnp.int32)
            # The position's high word exceeds `least` by at most 2.
            return jnp.where(take(ends, row) > least + 2, row, -1)

        found = run_unfused(guided, (self, least))
        return patch(found, found < 0, exactly, (first, source), _CHUNK)


def level_between(start: Wide, position: Wide, end: Wide, dtype: np.dtype) -> Level:
    """How far through a row a position is."""
    below, above = position.minus(start).to_float(dtype) + 0.5, end.minus(position).to_float(dtype) - 0.5
    scale = 1 / (below + above)
    return Level(below * scale, above * scale)


def _cell_of(high: Array, cells: int) -> Array:
    return (high >> (32 - cells.bit_length())).astype(jnp.int32)


def lottery(weights: Array, draws: int | None) -> Lottery:
    """For weights whose largest is near 1. The guide is as long as the draws repay, or else the table."""
    count = len(weights)
    integers = Wide.of_high_units(weights * (_TOTAL / jnp.sum(weights)))
    ends = wide_prefix_sums(integers)
    densest = max(min(8 * _SPARSE * count, _CACHED), min(4 * count, _LONGEST), count)
    wanted = count if draws is None else min(densest, int(_CELLS_A_STEP * draws * count.bit_length()))
    cells = 1 << max(wanted - 1, 0).bit_length()
    if cells < max(count // 4, 64) or count <= _MAX_COMPARED_ROWS:
        guide = varying_like(jnp.array([0, count - 1, count - 1], jnp.int32), weights)
    else:
        guide = jnp.minimum(count_up_to(_cell_of(ends.high, cells) + 1, cells + 2), count - 1)
    return Lottery(jax.tree.map(lambda words: jnp.pad(words, (1, 0)), ends), guide)
