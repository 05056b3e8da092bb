"""Means, variances and expectations of truncated counts."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsample.distributions.counts.lattice import Lattice
from jaxsample.distributions.counts.pmf import MAX_COUNT, Count
from jaxsample.faults import nan_unless
from jaxsample.numerics.backend import varying_like
from jaxsample.numerics.batching import over_batch
from jaxsample.numerics.patching import if_any
from jaxsample.numerics.summation import node_count, summation_node

_DISTANCES = np.unique(np.minimum(2 ** np.arange(1, 31.1, 1 / 4), MAX_COUNT).astype(np.int32))
# An expectation sums chunks of this many terms, and at most this many chunks.
_CHUNK = 2**12
_CHUNKS = 2**10
_BRANCHING = 32


def extent(lattice: Lattice, depths: float = 1) -> tuple[Array, Array]:
    """For a scalar lattice, the counts beyond which its mass, and its variance, are negligible."""
    lattice = lax.stop_gradient(lattice)
    anchor, depth = lattice.anchor(), depths * (32 if lattice.dtype.itemsize == 4 else 48)
    room = jnp.stack([anchor - lattice.low, jnp.minimum(lattice.high, MAX_COUNT) - anchor])[:, None]
    directions, distances = jnp.array([[-1], [1]], jnp.int32), jnp.minimum(_DISTANCES[None], room)
    log_ratios = lattice.log_ratio(anchor, anchor + directions * distances)
    # The second count out is the yardstick, since a large first step down leaves a heavy tail its variance.
    negligible = (
        log_ratios + jnp.log(distances.astype(lattice.dtype)) < jnp.minimum(log_ratios[:, :1], 0) - depth
    )
    down, up = jnp.where(negligible, distances, room).min(axis=1)
    return anchor - down, anchor + up


def moment(lattice: Lattice, order: int) -> Array:
    """The mean (order 1) or the variance (order 2)."""
    if lattice.whole:
        certain = lattice.first.astype(lattice.dtype) * (1 if order == 1 else 0)
        return jnp.where(lattice.first == lattice.last, certain, lattice.pmf._moments()[order - 1])

    def of_scalar(lattice: Lattice) -> Array:
        anchor, nodes = (
            lattice.at(lattice.anchor()),
            jnp.arange(node_count(lattice.dtype), dtype=lattice.dtype),
        )
        *parts, weights = summation_node(nodes, *extent(lattice))
        weights *= jnp.exp(lattice.pmf._log_ratio(anchor, Count(*parts)))
        weights, steps = weights / weights.sum(), anchor.step_to(Count(*parts))
        mean = jnp.sum(weights * steps)
        return anchor.value + mean if order == 1 else jnp.sum(weights * (steps - mean) ** 2)

    return over_batch(of_scalar, lattice, 2**10)


def expectation(lattice: Lattice, f: Callable[[Array], Any]) -> tuple[Any, Array]:
    """E[f(X)] term by term, NaN where the terms are too many or have not died out, and where all is well."""

    def of_scalar(lattice: Lattice) -> tuple[Any, Array]:
        anchor, (first, last) = lattice.anchor(), extent(lattice, 2.5)

        def terms(counts: Array, used: Array, floor: float = 0) -> tuple[Array, Any]:
            weights = jnp.where(used, jnp.exp(lattice.log_ratio(anchor, counts)) + floor, 0)
            values = jax.vmap(f)(jnp.where(weights > 0, counts, anchor))

            def weighted(leaf: Array) -> Array:
                return leaf.astype(lattice.dtype) * weights.reshape(-1, *(1,) * (leaf.ndim - 1))

            return weights, jax.tree.map(weighted, values)

        def add_chunk(sums: Any, start: Array) -> Any:
            steps = start + jnp.arange(_CHUNK, dtype=jnp.int32)
            weights, values = terms(first + jnp.minimum(steps, last - first), steps <= last - first)
            new = weights, values, jax.tree.map(jnp.abs, values)
            return jax.tree.map(lambda total, term: total + term.sum(axis=0), sums, new)

        def add_chunks(chunk_count: int, sums: Any, start: Array) -> Any:
            """Nested scans skip the unused chunks in few branches. A `while` would have no gradient."""
            if chunk_count == 1:
                return add_chunk(sums, start)
            part_count = chunk_count // _BRANCHING

            def add_part(sums: Any, start: Array) -> tuple[Any, None]:
                return if_any(
                    start <= last - first, lambda sums: add_chunks(part_count, sums, start), sums
                ), None

            starts = start + jnp.arange(_BRANCHING, dtype=jnp.int32) * (part_count * _CHUNK)
            return lax.scan(jax.checkpoint(add_part), sums, starts)[0]

        ends = jnp.stack([first, last])
        # A weight that underflows must not hide an f that grows as fast.
        cut = ends != jnp.stack([lattice.low, lattice.high])
        weights, at_ends = terms(ends, cut, float(jnp.finfo(lattice.dtype).tiny))
        zeros = jax.tree.map(lambda leaf: jnp.zeros_like(leaf[0]), (weights, at_ends, at_ends))
        total, sums, sizes = add_chunks(_CHUNKS, varying_like(zeros, lattice), jnp.int32(0))
        eps = float(jnp.finfo(lattice.dtype).eps)
        died_out = jax.tree.map(
            lambda end, size: jnp.all((jnp.abs(end).sum(axis=0) <= eps * size) & (size < jnp.inf)),
            at_ends,
            sizes,
        )
        resolved = jax.tree.reduce(jnp.logical_and, died_out, last - first < _CHUNK * _CHUNKS)
        return jax.tree.map(lambda leaf: nan_unless(resolved, leaf / total), sums), resolved

    return over_batch(of_scalar, lattice, _CHUNK)
