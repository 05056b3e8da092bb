"""Elementwise work in the shapes that XLA's CPU backend runs fastest. An accelerator is left alone."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsample.numerics.backend import by_platform, end_kernel, evenly_split, varying_like

# Scratch of more numbers than this is mapped afresh, and page-faults, on every call.
_MAX_SCRATCH_SIZE = 6 * 2**20
_SCRATCH_ARRAYS = 4  # a typical number of intermediate arrays for each operand
_RESULT_ARRAYS = 2  # and for each result, such as a partial derivative
_CHUNK_SIZE = 2**18
# A kernel whose last axis is shorter than a vector register runs as scalar code.
_VECTOR_LENGTH = 8


def _count_numbers(tree: Any) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(tree))


def _map_row_chunks[T](
    compute: Callable[[Any], T], operands: Any, row_count: int, row_size: int, scratch_arrays: int
) -> T:
    spare_size = _MAX_SCRATCH_SIZE - scratch_arrays * _count_numbers(operands)
    if spare_size >= 0 and evenly_split(row_count) == row_count:
        results = compute(operands)
        if _RESULT_ARRAYS * _count_numbers(results) <= spare_size:
            return results
    chunk_count = max(2, -(-row_count * row_size // _CHUNK_SIZE))
    chunk_rows = evenly_split(-(-row_count // chunk_count))
    if chunk_rows >= row_count:
        return compute(operands)

    @jax.jit  # traced once, for its shapes too
    def compute_chunk(start: Array) -> T:
        def slice_rows(leaf: Array) -> Array:
            return (
                lax.dynamic_slice_in_dim(leaf, start, chunk_rows) if leaf.shape[:1] == (row_count,) else leaf
            )

        return end_kernel(compute(jax.tree.map(slice_rows, operands)))

    def store_chunk(index: Array, results: T) -> T:
        # The last chunk overlaps the one before it, so nothing is padded.
        start = jnp.minimum(index * chunk_rows, row_count - chunk_rows)
        return jax.tree.map(
            lambda whole, part: lax.dynamic_update_slice_in_dim(whole, part, start, 0),
            results,
            compute_chunk(start),
        )

    results = jax.tree.map(
        lambda part: jnp.zeros((row_count, *part.shape[1:]), part.dtype),
        compute_chunk.eval_shape(jnp.uint32(0)),
    )
    step_count = jnp.uint32(-(-row_count // chunk_rows))
    return lax.fori_loop(jnp.uint32(0), step_count, store_chunk, varying_like(results, operands))


def map_rows[T](compute: Callable[[Any], T], operands: Any) -> T:
    """Return `compute(operands)`, which treats each row alone. Every operand and result has all the rows."""
    leaves = jax.tree.leaves(operands)
    row_count, row_size = len(leaves[0]), sum(math.prod(leaf.shape[1:]) for leaf in leaves)
    compiled = jax.jit(compute)
    return by_platform(
        operands,
        cpu=lambda operands: _map_row_chunks(compiled, operands, row_count, row_size, _SCRATCH_ARRAYS),
        accelerator=compiled,
    )


def map_elements[T](compute: Callable[[Any], T], operands: Any, scratch_arrays: int = _SCRATCH_ARRAYS) -> T:
    """Return the elementwise `compute(operands)`. Operands are scalars or have equal ranks, and broadcast.

    `scratch_arrays` estimates the intermediate arrays for each operand.
    """
    leaves = jax.tree.leaves(operands)
    shape = jnp.broadcast_shapes(*(leaf.shape for leaf in leaves))
    size = math.prod(shape)

    @jax.jit  # traced once, unless the CPU changes the shapes
    def compute_all(operands: Any) -> T:
        chunk_shape = jnp.broadcast_shapes(*(leaf.shape for leaf in jax.tree.leaves(operands)))
        return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, chunk_shape), compute(operands))

    def flatten_operand(leaf: Array) -> Array:
        return leaf.reshape(()) if leaf.size == 1 else jnp.broadcast_to(leaf, shape).ravel()

    def compute_on_cpu(operands: Any) -> T:
        if len(shape) == 1 or (shape[-1] >= _VECTOR_LENGTH and any(1 < leaf.size < size for leaf in leaves)):
            return _map_row_chunks(compute_all, operands, shape[0], size // shape[0], scratch_arrays)
        results = _map_row_chunks(
            compute_all, end_kernel(jax.tree.map(flatten_operand, operands)), size, 1, scratch_arrays
        )
        return jax.tree.map(lambda leaf: leaf.reshape(shape), end_kernel(results))

    if size < _VECTOR_LENGTH:
        return compute_all(operands)
    return by_platform(operands, cpu=compute_on_cpu, accelerator=compute_all)
