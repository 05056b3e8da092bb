"""Sums over any run of a table's rows, each accurate relative to itself.

A difference of running sums loses a light run that follows a heavy one. Here a run is a sum of whole
blocks, which double in size and then halve.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsample.numerics.backend import varying_like
from jaxsample.numerics.indexing import rows_at
from jaxsample.numerics.scaled import Scaled


class SumTree(NamedTuple):
    """Places are the boundaries between rows, from 0 to their number."""

    rows: Scaled
    blocks: Scaled  # the rows, then the sums of pairs, of fours, and so on

    def walk(
        self, start: Array, stop: Array, passed: Scaled, target: Scaled | None = None
    ) -> tuple[Array, Scaled]:
        """Go from `start` toward `stop`, adding rows to `passed` while it stays below `target`.

        Gives the place and the sum that were reached. Rows of zero are always passed.
        """
        return _walk(self, start, stop, passed, target)

    def between(self, start: Array, stop: Array) -> Scaled:
        zero = jnp.zeros((), self.rows.mantissa.dtype)
        return self.walk(start, stop, Scaled(zero, zero))[1]

    def find(
        self, first: Array, last: Array, mass_of: Callable[[Array], Scaled], target: Scaled
    ) -> tuple[Array, Scaled]:
        """From row `first` toward `last`, the row in which the sum reaches `target`, and the sum before.

        `mass_of` gives those two rows, which may count in part. The row found is not zero unless all are.
        """
        tip, back = mass_of(first), (last < first).astype(jnp.int32)
        in_tip = (first == last) | (~tip.is_zero & ~(tip.over(target) < 1))
        start = first + 1 - back
        place, passed = self.walk(start, jnp.where(in_tip, start, last + back), tip, target)
        # Rounding may leave it facing a row of zero. It then backs up to one that is not.
        nothing = jax.tree.map(jnp.zeros_like, passed)
        stranded = ~in_tip & mass_of(place - back).is_zero
        behind = self.walk(place, jnp.where(stranded, start, place), nothing, nothing)[0] + back - 1
        row = jnp.where(in_tip, first, jnp.where(stranded, behind, place - back))
        return row, passed.only(~in_tip & ~stranded)


@jax.jit
def sum_tree(rows: Scaled) -> SumTree:
    levels = [rows]
    while (count := len(levels[-1].mantissa) // 2) > 0:
        left, right = (Scaled(*(leaf[side : 2 * count : 2] for leaf in levels[-1])) for side in (0, 1))
        levels.append(left.plus(right))
    return SumTree(rows, jax.tree.map(lambda *parts: jnp.concatenate(parts), *levels))


@jax.jit
def _walk(
    tree: SumTree, start: Array, stop: Array, passed: Scaled, target: Scaled | None
) -> tuple[Array, Scaled]:
    count = len(tree.rows.mantissa)
    levels = np.arange(count.bit_length(), dtype=np.int32)
    firsts = np.cumsum(count >> levels, dtype=np.int32) - (count >> levels)
    downward = stop < start

    def try_block(state: tuple[Array, Scaled], step: Any) -> tuple[tuple[Array, Scaled], None]:
        (place, passed), (level, first, growing) = state, step
        size = jnp.int32(1) << level
        # While blocks grow, only an odd multiple of their size takes one, and so becomes an even multiple.
        fits = ((place & (size - 1)) == 0) & (~growing | ((place & size) != 0))
        fits &= jnp.abs(stop - place) >= size
        block = rows_at(tree.blocks, first + jnp.maximum((place >> level) - downward.astype(jnp.int32), 0))
        more = passed.plus(block)
        if target is not None:
            fits &= block.is_zero | (more.over(target) < 1)
        return (
            jnp.where(fits, place + jnp.where(downward, -size, size), place),
            passed.unless(fits, more),
        ), None

    inputs = start, stop, passed, target
    shape = jnp.broadcast_shapes(*(leaf.shape for leaf in jax.tree.leaves(inputs)))
    state = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, shape), (start, passed))
    steps = (
        np.append(levels, levels[::-1]),
        np.append(firsts, firsts[::-1]),
        np.repeat([True, False], len(levels)),
    )
    return lax.scan(try_block, varying_like(state, (tree, inputs)), steps)[0]
