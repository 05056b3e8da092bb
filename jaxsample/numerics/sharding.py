"""Running a function on each device's block of an array, so that the compiler adds no communication."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import NamedSharding, PartitionSpec

from jaxsample.numerics.arguments import Shape

Placement = NamedSharding | PartitionSpec | None
Names = tuple[Any, ...]


class Split(NamedTuple):
    """An array of `shape`, whose axes are each cut along some axes of a mesh."""

    mesh: Any
    names: tuple[Names, ...]
    shape: Shape

    @staticmethod
    def of(out_sharding: Placement, shape: Shape) -> "Split":
        if isinstance(out_sharding, PartitionSpec):
            if jax.sharding.get_abstract_mesh().empty:
                raise ValueError(
                    "out_sharding as a PartitionSpec needs jax.set_mesh: or pass a NamedSharding"
                )
            out_sharding = NamedSharding(jax.sharding.get_abstract_mesh(), out_sharding)
        if not isinstance(out_sharding, NamedSharding):
            raise TypeError(
                f"out_sharding must be a NamedSharding or a PartitionSpec, got {out_sharding!r:.80}"
            )
        names = [(x,) if isinstance(x, str) else tuple(x or ()) for x in out_sharding.spec]
        if any(names[len(shape) :]):
            raise ValueError(
                f"out_sharding may split only the sample and batch axes {shape}, got {out_sharding.spec}"
            )
        split = Split(out_sharding.mesh, (*names, *[()] * len(shape))[: len(shape)], shape)
        if any(length % parts for length, parts in zip(shape, split.parts, strict=True)):
            raise ValueError(
                f"out_sharding cuts the shape {shape} into {split.parts} parts, which do not divide it"
            )
        return split

    @property
    def parts(self) -> Shape:
        return tuple(math.prod(self.mesh.shape[name] for name in names) for names in self.names)

    @property
    def block(self) -> Shape:
        return tuple(length // parts for length, parts in zip(self.shape, self.parts, strict=True))

    def corner(self) -> tuple[Array, ...]:
        """Where the block of this device starts. It is called within `run`."""
        return tuple(
            jnp.uint32(lax.axis_index(names) if names else 0) * np.uint32(length)
            for names, length in zip(self.names, self.block, strict=True)
        )

    def spec(self, leaf: Any = None, core_rank: int = 0) -> PartitionSpec:
        """For the array, or for a leaf that broadcasts against it but for so many last axes."""
        batch = self.shape if leaf is None else np.shape(leaf)[: -core_rank or None]
        aligned = zip(batch, self.names[len(self.names) - len(batch) :], strict=True)
        return PartitionSpec(*(names if names and length > 1 else None for length, names in aligned))

    def run(self, function: Callable[..., Any], specs: Any, *arguments: Any, out_specs: Any = None) -> Any:
        """`function` of each device's blocks of the arguments. `specs` has a tuple of specs for each."""

        def placed(spec: PartitionSpec, tree: Any) -> Any:
            return jax.reshard(tree, NamedSharding(self.mesh, spec)) if self.mesh.explicit_axes else tree

        out_specs = self.spec() if out_specs is None else out_specs
        mapped = jax.shard_map(function, mesh=self.mesh, in_specs=specs, out_specs=out_specs, check_vma=False)
        # An eager gradient would otherwise run it one operation at a time.
        return jax.jit(lambda *arguments: mapped(*jax.tree.map(placed, specs, arguments)))(*arguments)


def typed_sharding(leaves: list[Any], core_ranks: list[int], rank: int) -> NamedSharding | None:
    """How the leaves' broadcast, of this rank, is split along a mesh's explicit axes, if it is."""
    found: list[Any] = [None] * rank
    for leaf, core_rank in zip(leaves, core_ranks, strict=True):
        if isinstance(leaf, jax.Array) and any(spec := (sharding := jax.typeof(leaf).sharding).spec):
            batch = leaf.ndim - core_rank
            for axis, names in enumerate(tuple(spec)[:batch], rank - batch):
                found[axis] = found[axis] or names
            mesh = sharding.mesh
    return NamedSharding(mesh, PartitionSpec(*found)) if any(found) else None
