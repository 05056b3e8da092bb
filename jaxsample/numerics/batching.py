"""Running a function of scalars, which holds many nodes at once, over a batch of any size."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap

from jaxsample.numerics.backend import by_platform
from jaxsample.numerics.indexing import take
from jaxsample.numerics.patching import any_in_batch

# Nodes held in memory at once, however large the batch.
_CPU_NODES, _ACCELERATOR_NODES = 2**18, 2**24


def over_batch[T](function: Callable[[T], Any], inputs: T, nodes: int) -> Any:
    """`function` at each element of the leaves of `inputs`, which broadcast."""
    if not any(leaf.ndim for leaf in jax.tree.leaves(inputs)):
        return function(inputs)
    return over_chunks(jax.vmap(function), inputs, nodes)


def over_chunks[T](function: Callable[[T], Any], inputs: T, nodes: int) -> Any:
    """`over_batch`, for a function that is elementwise along one axis already."""
    shape = jnp.broadcast_shapes(*(leaf.shape for leaf in jax.tree.leaves(inputs)))
    flat = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, shape).ravel(), inputs)
    size = math.prod(shape)

    def map_chunks(node_budget: int, flat: T) -> Any:
        chunk = max(1, node_budget // nodes)
        if size <= chunk:
            return function(flat)
        # Padding to whole chunks saves compiling the function again for the remainder.
        chunks = jax.tree.map(lambda leaf: jnp.pad(leaf, (0, -size % chunk), "edge").reshape(-1, chunk), flat)
        results = lax.map(jax.checkpoint(function), chunks)
        return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[:size], results)

    if size * nodes <= _CPU_NODES or size == 1:
        results = function(flat)
    else:
        results = by_platform(
            flat, cpu=partial(map_chunks, _CPU_NODES), accelerator=partial(map_chunks, _ACCELERATOR_NODES)
        )
    return jax.tree.map(lambda leaf: leaf.reshape(shape + leaf.shape[1:]), results)


def over_leaves[T](function: Callable[[T], Any], inputs: T, core_ranks: list[int], nodes: int) -> Any:
    """`over_batch`, where so many last axes of each leaf are no part of the batch. No leaf is copied."""
    leaves, structure = jax.tree.flatten(inputs)
    batches = [np.shape(leaf)[: -rank or None] for leaf, rank in zip(leaves, core_ranks, strict=True)]
    rows = [
        jnp.arange(math.prod(batch), dtype=jnp.int32).reshape(batch) if batch else None for batch in batches
    ]

    def of_rows(rows: list[Any]) -> Any:
        chosen = (
            leaf if row is None else take(lax.collapse(leaf, 0, len(batch)), row)
            for leaf, batch, row in zip(leaves, batches, rows, strict=True)
        )
        return function(jax.tree.unflatten(structure, chosen))

    return over_batch(of_rows, rows, nodes)


def chunked_under_vmap[T](function: Callable[[T], Any], nodes: int) -> Callable[[T], Any]:
    """`function`, which `vmap` runs a chunk at a time as `over_batch` does. It has no derivatives."""
    chunked = custom_vmap(function)

    @chunked.def_vmap
    def rule(size: int, batched: list[Any], inputs: T) -> tuple[Any, Any]:
        def of_row(row: Array) -> Any:
            return function(jax.tree.map(lambda x, mapped: take(x, row) if mapped else x, inputs, batched[0]))

        found = over_batch(of_row, jnp.arange(size, dtype=jnp.int32), nodes)
        return found, jax.tree.map(lambda _: True, found)

    return chunked


def over_start[T](function: Callable[[T], Any], inputs: T, count: Array, chunk: int, blank: Any) -> Any:
    """`function`, elementwise along the leaves' one axis, on as many chunks as hold the first `count`.

    The rest of the result is `blank`, which must be what `function` would give there.
    """

    def add_chunk(state: tuple[Array, Any]) -> tuple[Array, Any]:
        start, found = state
        results = function(jax.tree.map(lambda leaf: lax.dynamic_slice_in_dim(leaf, start, chunk), inputs))
        return start + chunk, jax.tree.map(
            lambda whole, part: lax.dynamic_update_slice_in_dim(whole, part, start, 0), found, results
        )

    return lax.while_loop(lambda state: any_in_batch(state[0] < count), add_chunk, (jnp.int32(0), blank))[1]
