"""Distributions on many devices. Each computes its own block of the result, and none communicates."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
from jax import Array
from jax.sharding import PartitionSpec

from jaxsample.distributions.interface import Distribution
from jaxsample.numerics import arguments
from jaxsample.numerics.arguments import Shape
from jaxsample.numerics.sharding import Placement, Split, typed_sharding
from jaxsample.numerics.tracing import call_compiled
from jaxsample.numerics.uniforms import MAX_DRAWS, BlockKey


def placed_draws(
    distribution: Distribution, key: Array, sample_shape: int | Sequence[int], out_sharding: Placement
) -> Any:
    """`sample`, for a distribution whose draws are a function of their random words."""
    shape = arguments.as_shape("sample_shape", sample_shape, MAX_DRAWS) + distribution.batch_shape
    return draws_of_shape(distribution, arguments.as_key(key), shape, out_sharding)


def draws_of_shape(distribution: Distribution, key: Array, shape: Shape, out_sharding: Placement) -> Any:
    """The batch need only broadcast to `shape`."""
    arguments.as_count("the number of draws in one call", math.prod(shape), MAX_DRAWS, least=0)
    if out_sharding is None:
        out_sharding = typed_sharding(jax.tree.leaves(distribution), distribution._core_ranks(), len(shape))
    if out_sharding is None:
        return distribution._draws(key, shape)
    inputs = distribution, key, Split.of(out_sharding, shape)
    return call_compiled(_in_blocks, *inputs) if distribution._holds_functions() else _in_blocks(*inputs)


@partial(jax.jit, static_argnums=2)
def _in_blocks(distribution: Distribution, key: Array, split: Split) -> Any:
    def block(distribution: Distribution, key: Array) -> Any:
        return distribution._draws(BlockKey(key, split.corner(), split.shape), split.block)

    return _on_blocks(block, split, distribution, PartitionSpec(), key)


def _on_blocks(
    run: Callable[[Any, Any], Any], split: Split, distribution: Distribution, spec: Any, other: Any
) -> Any:
    leaves, structure = jax.tree.flatten(distribution)
    specs = list(map(split.spec, leaves, distribution._core_ranks())), spec
    return split.run(
        lambda leaves, other: run(jax.tree.unflatten(structure, leaves), other), specs, leaves, other
    )


def blockwise(run: Callable[..., Any], distribution: Distribution, *points: Any, shared: tuple = ()) -> Any:
    """The elementwise `run(distribution, *shared, *points)`, on each block if types show a sharding."""
    first = points[0] if points else None
    shape = arguments.broadcast_shape(batch_shape=distribution.batch_shape, argument=first)
    ranks = distribution._core_ranks() + [0] * len(points)
    if (sharding := typed_sharding(jax.tree.leaves((distribution, points)), ranks, len(shape))) is None:
        return run(distribution, *shared, *points)
    split = Split.of(sharding, shape)
    specs = (PartitionSpec(),) * len(shared) + tuple(map(split.spec, points))
    return _on_blocks(lambda d, others: run(d, *others), split, distribution, specs, shared + points)
