"""Arrays whose rows are cut among devices, and what those devices exchange. None gathers all the rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import NamedSharding, PartitionSpec

from jaxsample.numerics import prefix_sums
from jaxsample.numerics.arguments import is_traced
from jaxsample.numerics.floats import float_of, midway, rank_of
from jaxsample.numerics.indexing import rows_at
from jaxsample.numerics.sharding import Names, Placement, Split
from jaxsample.numerics.uniforms import BlockKey, Key, child_keys


@dataclass(frozen=True)
class Shards:
    """The axes of a mesh that cut rows. With none, there is one shard, and every method is the plain one."""

    mesh: Any = None
    names: Names = ()

    @staticmethod
    def asked(out_sharding: Placement, rows: int) -> "Shards":
        return WHOLE if out_sharding is None else Shards._of(Split.of(out_sharding, (rows,)))

    @staticmethod
    def holding(array: Array) -> "Shards":
        """Under tracing, only a mesh's explicit axes show."""
        sharding = jax.typeof(array).sharding if is_traced(array) else getattr(array, "sharding", None)
        if array.ndim != 1 or not isinstance(sharding, NamedSharding) or not any(sharding.spec):
            return WHOLE
        return Shards._of(Split.of(sharding, array.shape))

    @staticmethod
    def _of(split: Split) -> "Shards":
        return Shards(split.mesh, split.names[0]) if split.names[0] else WHOLE

    def __bool__(self) -> bool:
        return bool(self.names)

    @property
    def parts(self) -> int:
        return math.prod(self.mesh.shape[name] for name in self.names)

    def sharing(self, name: str, rows: int) -> "Shards":
        """For a result of so many rows. If they cannot be cut evenly, an automatic mesh needs no shards."""
        if rows % self.parts and self.mesh.explicit_axes:
            raise ValueError(f"{name} must be a multiple of the {self.parts} shards, got {rows:,}")
        return WHOLE if rows % self.parts else self

    def run[T](self, function: Callable[..., T], rows: Any, *shared: Any, cut: Any = True) -> T:
        """`function(rows, *shared)` on each device's rows.

        `cut`, a prefix of the result's tree, says which parts are rows. The rest is alike on all devices.
        """
        if not self:
            return function(rows, *shared)
        specs = jax.tree.map(lambda flag: PartitionSpec(*[self.names] * flag), ((True, False), cut))
        split = Split(self.mesh, (self.names,), ())
        return split.run(
            lambda rows, shared: function(rows, *shared), specs[0], rows, shared, out_specs=specs[1]
        )

    # The rest is called within `run`. Arrays are this device's, and indices count all rows.

    def start(self, rows: int) -> Array:
        """The index of this device's first row, if each has so many."""
        return lax.axis_index(self.names) * rows if self else jnp.int32(0)

    def indices(self, rows: int) -> Array:
        return self.start(rows) + lax.iota(jnp.int32, rows)

    def own_key(self, key: Array) -> Array:
        return child_keys(key, self.start(1).astype(jnp.uint32)) if self else key

    def block_key(self, key: Array, rows: int) -> Key:
        return BlockKey(key, (self.start(rows).astype(jnp.uint32),), (rows * self.parts,)) if self else key

    def sum(self, value: Array) -> Array:
        return lax.psum(value, self.names) if self else value

    def max(self, value: Array) -> Array:
        return lax.pmax(lax.stop_gradient(value), self.names) if self else value

    def gathered[T](self, tree: T) -> T:
        """Every device's rows, for short arrays."""
        return lax.all_gather(tree, self.names, tiled=True) if self else tree

    def _of_first[T](self, tree: T, flag: Array) -> T:
        me = self.start(1)
        is_mine = me == -self.max(-jnp.where(flag, me, self.parts - 1))
        return jax.tree.map(
            lambda x: self.sum(jnp.where(is_mine, x, jnp.zeros_like(x))).astype(x.dtype), tree
        )

    def best[T](self, tree: T, score: Array) -> T:
        """The `tree` of the device with the highest score."""
        return self._of_first(tree, score == self.max(score)) if self else tree

    def last(self, values: Array) -> Array:
        return self._of_first(values[-1], jnp.array(False)) if self else values[-1]

    def ranked(self, descending: Array, rank: Array | int) -> Array:
        """The float that has `rank` others above it. Each device passes its own largest."""
        if not self:
            return descending[rank]
        ranks = rank_of(descending)

        def halve(step: Array, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
            middle = midway(*bracket)
            is_low = self.sum(jnp.sum(ranks > middle, dtype=jnp.int32)) > rank
            return jnp.where(is_low, middle + 1, bracket[0]), jnp.where(is_low, bracket[1], middle)

        ends = tuple(rank_of(jnp.array(end, descending.dtype)) for end in (-jnp.inf, jnp.inf))
        return float_of(lax.fori_loop(0, 8 * descending.dtype.itemsize, halve, ends)[1])

    def prefix_sums(self, values: Array) -> Array:
        sums = prefix_sums.prefix_sums(values)
        if not self:
            return sums
        is_earlier = jnp.arange(self.parts, dtype=jnp.int32) < self.start(1)
        return sums + jnp.where(is_earlier, lax.all_gather(sums[-1], self.names), 0).sum(dtype=sums.dtype)

    def count_up_to(self, values: Array, size: int) -> Array:
        if not self:
            return prefix_sums.count_up_to(values, size)
        return self.prefix_sums(self.segment_sums(jnp.ones_like(values), values, size))

    def segment_sums(self, rows: Array, slots: Array, size: int) -> Array:
        """The sum of the rows at each slot below `size`."""
        if not self:
            return jax.ops.segment_sum(rows, slots, size, indices_are_sorted=True)
        each, me = size // self.parts, self.start(1)

        def add(totals: Array, passing: tuple[Array, Array], source: Array) -> Array:
            places = passing[1] - me * each
            return totals.at[places].add(passing[0], mode="drop", wrap_negative_indices=False)

        first, last = (jnp.minimum(end // each, self.parts - 1) for end in (slots.min(), slots.max()))
        totals = jnp.zeros_like(rows, shape=(each, *rows.shape[1:]))
        return self._visit((rows, slots), last - me, me - first, add, totals)

    def take[T](self, table: T, indices: Array) -> T:
        """Rows of each leaf. Indices past the end read the last."""
        if not self:
            return rows_at(table, indices)
        each, me = len(jax.tree.leaves(table)[0]), self.start(1)
        indices = jnp.minimum(indices, each * self.parts - 1)

        def read(found: T, passing: T, source: Array) -> T:
            places = indices - source * each

            def chosen(is_here: Array, new: Array, old: Array) -> Array:
                return jnp.where(is_here.reshape(-1, *(1,) * (new.ndim - 1)), new, old)

            rows = rows_at(passing, jnp.maximum(places, 0))
            return jax.tree.map(partial(chosen, (places >= 0) & (places < each)), rows, found)

        blank = jax.tree.map(lambda x: jnp.zeros_like(x, shape=(len(indices), *x.shape[1:])), table)
        return self._visit(table, me - indices.min() // each, indices.max() // each - me, read, blank)

    def _visit[T](self, blocks: Any, behind: Array, ahead: Array, fold: Callable[..., T], state: T) -> T:
        """Fold over the blocks of nearby devices, passed from neighbour to neighbour as far as any needs.

        Past the first and the last device, blocks are zeros.
        """
        me = self.start(1)

        def onward(state: T, direction: int, reach: Array) -> T:
            pairs = [(i + direction, i) for i in range(self.parts) if 0 <= i + direction < self.parts]

            def passed(carry: Any, distance: Array) -> Any:
                arrived = lax.ppermute(carry[0], self.names, pairs)
                return arrived, fold(carry[1], arrived, me + direction * distance)

            def step(carry: Any, distance: Array) -> tuple[Any, None]:
                return lax.cond(distance <= reach, passed, lambda carry, _: carry, carry, distance), None

            return lax.scan(step, (blocks, state), jnp.arange(1, self.parts, dtype=jnp.int32))[0][1]

        return onward(onward(fold(state, blocks, me), -1, self.max(behind)), 1, self.max(ahead))


WHOLE = Shards()
