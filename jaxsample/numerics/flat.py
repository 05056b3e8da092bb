"""Points that are pytrees, as rows of floats."""

import math
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsample.numerics.arguments import Shape


@dataclass(frozen=True)
class Flat:
    """Unlike `ravel_pytree`, it takes any leading axes, and equal ones share compiled code."""

    structure: Any
    shapes: tuple[Shape, ...]
    dtypes: tuple[np.dtype, ...]

    @staticmethod
    def of(point: Any) -> "Flat":
        leaves, structure = jax.tree.flatten(point)
        return Flat(structure, tuple(x.shape for x in leaves), tuple(x.dtype for x in leaves))

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.shapes))

    def rows(self, points: Any, dtype: np.dtype) -> Array:
        parts = []
        for leaf, shape in zip(self.structure.flatten_up_to(points), self.shapes, strict=True):
            leaf = jnp.asarray(leaf, dtype)
            if leaf.shape[leaf.ndim - len(shape) :] != shape:
                raise ValueError(f"an array of points must end in the shape {shape}, got {leaf.shape}")
            parts.append(leaf.reshape(*leaf.shape[: leaf.ndim - len(shape)], math.prod(shape)))
        return jnp.concatenate(parts, axis=-1)

    def points(self, rows: Array) -> Any:
        """Entries that were not floats are rounded."""
        spans, leaves = pairwise(accumulate(map(math.prod, self.shapes), initial=0)), []
        for (start, end), shape, dtype in zip(spans, self.shapes, self.dtypes, strict=True):
            leaf = rows[..., start:end].reshape(rows.shape[:-1] + shape)
            leaves.append((leaf if jnp.issubdtype(dtype, jnp.floating) else jnp.round(leaf)).astype(dtype))
        return self.structure.unflatten(leaves)
