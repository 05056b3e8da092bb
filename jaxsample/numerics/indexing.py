"""Gathers and scatters, for indices that are not negative."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from jaxsample.numerics.backend import by_platform, run_unfused

Scatter = Callable[[Array, Array, Array], Array]


def take(values: Array, indices: Array) -> Array:
    """values[indices]. Indices past the end read the last row."""
    return values.at[indices].get(mode="clip", wrap_negative_indices=False)


def rows_at[T](table: T, indices: Array) -> T:
    """`take`, from each leaf."""
    return jax.tree.map(lambda column: take(column, indices), table)


def _flat_under_vmap(scatter: Scatter) -> Scatter:
    """A batch of scatters as one. XLA would pair each index with its row's number, in scalar code."""
    flattening = custom_vmap(scatter)

    @flattening.def_vmap
    def rule(count: int, batched: list[bool], *arrays: Array) -> tuple[Array, bool]:
        target, slots, rows = (
            x if mapped else lax.broadcast(x, (count,)) for x, mapped in zip(arrays, batched, strict=True)
        )
        length = target.shape[1]
        if not 0 < count * length < 2**31:
            return jax.vmap(scatter)(target, slots, rows), True

        def renumbered(slots: Array) -> Array:
            starts = lax.broadcasted_iota(slots.dtype, slots.shape, 0) * length
            return jnp.where(slots < length, starts + slots, count * length)

        flat = (lax.collapse(x, 0, 2) for x in (target, run_unfused(renumbered, slots), rows))
        return flattening(*flat).reshape(target.shape), True

    return flattening


@_flat_under_vmap
def add_rows(target: Array, slots: Array, rows: Array) -> Array:
    """`target`, with each row added at its slot. Slots past the end are dropped."""
    return target.at[slots].add(rows, mode="drop", wrap_negative_indices=False)


@_flat_under_vmap
def set_rows(target: Array, slots: Array, rows: Array) -> Array:
    """`target`, with each row stored at its slot. Slots past the end are dropped."""
    return target.at[slots].set(rows, mode="drop", wrap_negative_indices=False)


def write_kept(target: Array, rows: Array, slots: Array, kept: Array) -> Array:
    """`target`, with the kept rows at their slots. Its last row is scratch, and must be set afterwards.

    A CPU stores the other rows there, since it would mispredict a branch that skips them.
    """
    last = len(target) - 1
    spare = by_platform(cpu=lambda: jnp.int32(last), accelerator=lambda: jnp.int32(last + 1))
    return set_rows(target, jnp.where(kept & (slots < last), slots, spare), rows)


def largest(values: Array, count: int) -> tuple[Array, Array]:
    """The largest floats in descending order, and their places. A CPU selects quickly in float32 alone."""

    def select(values: Array) -> tuple[Array, Array]:
        # If XLA merged a later slice into the selection, it would sort everything instead. One barrier
        # around both results crashes it under shard_map.
        top, places = map(lax.optimization_barrier, lax.top_k(values, count))
        return top, places

    if values.dtype == jnp.float32:
        return select(values)
    peak = jnp.max(values)
    places = select((values - jnp.where(jnp.isfinite(peak), peak, 0)).astype(jnp.float32))[1]
    negated, places = lax.sort_key_val(-take(values, places), places)
    return -negated, places
