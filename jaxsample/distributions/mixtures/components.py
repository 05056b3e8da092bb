"""A mixture's components, so that code is compiled once for all that are alike."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsample.distributions.interface import Distribution
from jaxsample.numerics.batching import over_batch
from jaxsample.numerics.indexing import rows_at

# A loop over so few is unrolled, so that their terms share one pass over the points.
_UNROLLED = 2


class Components(NamedTuple):
    """One is None. Stacked components have the leaves of one, each with a first axis that runs over them."""

    listed: tuple[Any, ...] | None
    stacked: Any

    @staticmethod
    def of(given: Sequence[Distribution] | Distribution) -> "Components":
        if isinstance(given, Distribution):
            return Components(None, _last_batch_axis_first(given))
        kinds = {(jax.tree.structure(one), *map(jax.typeof, jax.tree.leaves(one))) for one in given}
        if len(kinds) > 1 or len(given) <= _UNROLLED or not jax.tree.leaves(given):
            return Components(tuple(given), None)
        return Components(None, jax.tree.map(lambda *leaves: jnp.stack(leaves), *given))

    @property
    def size(self) -> int:
        return len(self.listed or jax.tree.leaves(self.stacked)[0])

    def changed[T](self, change: Callable[[Any], tuple[Any, T]]) -> tuple["Components", T]:
        """Other components, and beside each some arrays, which come back with a last axis over them."""
        if self.listed:
            others, results = zip(*map(change, self.listed), strict=True)
            return Components(others, None), jax.tree.map(
                lambda *leaves: jnp.stack(jnp.broadcast_arrays(*leaves), -1), *results
            )
        rows = jnp.arange(self.size, dtype=jnp.int32)
        stacked, found = over_batch(lambda row: change(rows_at(self.stacked, row)), rows, 2**10)
        return Components(None, stacked), jax.tree.map(lambda leaf: jnp.moveaxis(leaf, 0, -1), found)

    def each[T](self, function: Callable[[Any], T]) -> T:
        return self.changed(lambda component: (None, function(component)))[1]

    def fold[T](self, term: Callable[[Any, Array], T], combine: Callable[[T, T], T]) -> T:
        """Combine `term(component, index)` over all, holding one at a time. Zeros must change nothing."""
        if self.listed:
            return reduce(combine, (term(one, jnp.int32(index)) for index, one in enumerate(self.listed)))
        of_row = jax.jit(lambda row: term(rows_at(self.stacked, row), row))
        step = jax.checkpoint(lambda total, row: (combine(total, of_row(row)), None))
        zeros = jax.tree.map(jnp.zeros_like, of_row(jnp.int32(0)))
        return lax.scan(step, zeros, jnp.arange(self.size, dtype=jnp.int32))[0]


def _last_batch_axis_first(distribution: Distribution) -> Distribution:
    count, (leaves, structure) = distribution.batch_shape[-1], jax.tree.flatten(distribution)

    def moved(leaf: Any, rank: int) -> Array:
        leaf = jnp.moveaxis(leaf, -rank - 1, 0) if np.ndim(leaf) > rank else jnp.asarray(leaf)[None]
        return jnp.broadcast_to(leaf, (count, *leaf.shape[1:]))

    return jax.tree.unflatten(structure, map(moved, leaves, distribution._core_ranks()))
