"""The base of distributions whose leaves are columns, and how their batches are run."""

import abc
import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsample.distributions.univariate import Untruncated
from jaxsample.numerics.backend import run_unfused
from jaxsample.numerics.batching import over_batch
from jaxsample.numerics.patching import if_any
from jaxsample.numerics.requirements import satisfied

# Rows that `prepared` may store for a batch of bounds on one table.
_MOST_STORED = 2**22
_SHORT = 2**10


class View(eqx.Module):
    """Rows between bounds. The rows' leaves have the bounds' rank, and then an axis of their own."""

    rows: Any
    low: Array
    high: Array
    whole: bool = eqx.field(static=True, default=False)  # whether the bounds are known to cut nothing
    batch_rank: int = eqx.field(
        static=True, default=0
    )  # of the tables, before axes of length 1 were prepended

    def for_each_bounds[T](self, function: Callable[["View"], T], nodes: int) -> T:
        """For one table, `function` of the view with each pair of bounds, which holds so many nodes."""
        return over_batch(lambda bounds: function(self.between(*bounds)), (self.low, self.high), nodes)

    def between(self, low: Array, high: Array) -> "View":
        """With some of its own bounds."""
        return View(self.rows, low, high, self.whole)

    @property
    def count(self) -> int:
        return jax.tree.leaves(self.rows)[0].shape[-1]

    @property
    def has_own_bounds(self) -> bool:
        """Whether each table has one pair of bounds, and not many."""
        tables = jax.tree.leaves(self.rows)[0].shape[:-1]
        return math.prod(jnp.broadcast_shapes(tables, self.low.shape, self.high.shape)) == math.prod(tables)

    def copied_within(self, budget: float) -> "View":
        """With a table for each pair of bounds, if that takes no more rows than the budget."""
        batch = jnp.broadcast_shapes(
            jax.tree.leaves(self.rows)[0].shape[:-1], self.low.shape, self.high.shape
        )
        fits = math.prod(batch) * self.count <= budget
        return View(with_batch(self.rows, batch), self.low, self.high, self.whole) if fits else self


def with_batch[T](columns: T, batch: tuple[int, ...]) -> T:
    return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (*batch, leaf.shape[-1])), columns)


def per_table[T](function: Callable[..., T], view: View, *others: Any, extra: Any = None) -> T:
    """`function(view, *others)` for each table of a batch, whose leaves then have one axis.

    `others` broadcast as the bounds do. `extra` is laid out as the rows are, and if given is passed last.
    """
    batch = jax.tree.leaves(view.rows)[0].shape[:-1]

    def mapped(batch: tuple[int, ...], tables: tuple[Any, Any], arrays: Any) -> T:
        axis = next((axis for axis, size in enumerate(batch) if size != 1), None)
        if axis is None:
            rows, extra = jax.tree.map(jnp.ravel, tables)
            return function(
                View(rows, arrays[0], arrays[1], view.whole),
                *arrays[2:],
                *([] if extra is None else [extra]),
            )
        arrays = jax.tree.map(
            lambda x: jnp.broadcast_to(x, (*x.shape[:axis], batch[axis], *x.shape[axis + 1 :])), arrays
        )
        return jax.vmap(partial(mapped, batch[:axis] + batch[axis + 1 :]), axis, axis)(tables, arrays)

    arrays = jax.tree.map(lambda x: lax.broadcast_to_rank(x, len(batch)), (view.low, view.high, *others))
    return mapped(batch, with_batch((view.rows, extra), batch), arrays)


def batched[T](function: Callable[..., T]) -> Callable[..., T]:
    return partial(per_table, function)


def set_up_each[T](function: Callable[[View], T], view: View) -> T | None:
    """What `prepared` stores: `function` of each table, unless there would be too many."""
    view = view.copied_within(_MOST_STORED)
    if not view.has_own_bounds:
        return None

    def aligned(view: View) -> T:
        return jax.tree.map(lambda leaf: lax.broadcast_to_rank(leaf, view.low.ndim + 1), function(view))

    return jax.tree.map(lambda leaf: leaf[0], per_table(aligned, view))


def for_draws(view: View, count: int, prepared: Any) -> View:
    """A copy of the table for each pair of bounds is repaid by as many draws as it has rows."""
    return view.copied_within(count if prepared is None else _MOST_STORED)


class Tabular(Untruncated):
    """Each leaf is a column: its last axis runs over rows, and any axes before that are the batch."""

    _bounds_must: ClassVar[str | None] = "enclose some of the probability"

    @abc.abstractmethod
    def _rows(self) -> Any:
        """What the engine reads, from leaves of the working dtype that have equal batch shapes."""

    def _core_ranks(self) -> list[int]:
        return [1] * len(jax.tree.leaves(self))

    def _batch_parts(self) -> dict[str, Any]:
        return {
            f"the batch of {name}": column.shape[:-1]
            for name, column in vars(self).items()
            if isinstance(column, Array)
        }

    def _aligned(self, dtype: np.dtype, rank: int) -> tuple[Any, Array]:
        """The rows, for a batch of this rank, and where they are valid."""
        batch = (1,) * (rank - len(self.batch_shape)) + self.batch_shape
        family = with_batch(jax.tree.map(lambda leaf: leaf.astype(dtype), self), batch)
        return with_batch(family._rows(), batch), family._check_columns(dtype)

    def _check_columns(self, dtype: np.dtype) -> Array:
        """Where the requirements hold in every row."""
        flags = [satisfied([requirement], dtype).all(axis=-1) for requirement in self._requirements()]
        return reduce(jnp.logical_and, flags, jnp.ones(self.batch_shape, bool))


def ascending(places: Array, *others: Array, repeats: int = 0) -> list[Array]:
    """The columns, reversed if the first descends, and with their last rows repeated so often."""
    descends = places[..., -1:] < places[..., :1]

    def flipped(columns: list[Array]) -> list[Array]:
        return [jnp.where(descends, jnp.flip(column, -1), column) for column in columns]

    def lengthened(columns: list[Array]) -> list[Array]:
        return [jnp.concatenate([x, jnp.repeat(x[..., -1:], repeats, axis=-1)], axis=-1) for x in columns]

    # Fused with a reversal or a concatenation, the kernels that read the columns would run as scalar code.
    columns = [places, *others]
    columns = if_any(descends, flipped, columns) if places.shape[-1] > _SHORT else flipped(columns)
    return run_unfused(lengthened, columns) if repeats else columns


def count_before(places: Array, x: Array, side: str) -> Array:
    """How many of the ascending places are below `x`, or on the side "right" at most `x`."""
    method = "compare_all" if len(places) <= 16 else "scan"
    return jnp.searchsorted(*lax.stop_gradient((places, x)), side=side, method=method).astype(jnp.int32)
