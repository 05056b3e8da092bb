"""Small dense linear algebra at full precision. By default a GPU would round products to 10 bits."""

from functools import partial

import jax.numpy as jnp
from jax import Array, lax

product = partial(jnp.matmul, precision=lax.Precision.HIGHEST)
contract = partial(jnp.einsum, precision=lax.Precision.HIGHEST)


def identity_like(matrix: Array) -> Array:
    return jnp.broadcast_to(jnp.eye(matrix.shape[-1], dtype=matrix.dtype), matrix.shape)


def squared_lengths(columns: Array) -> Array:
    """As a product, since a CPU sums down long columns five times more slowly."""
    return product(jnp.ones(len(columns), columns.dtype), columns * columns)


def diagonal(matrix: Array) -> Array:
    return jnp.diagonal(matrix, axis1=-2, axis2=-1)


def lower_factor(matrix: Array) -> Array:
    """The Cholesky factor of matrix @ matrix.T, whose condition number is never squared."""
    lower = jnp.linalg.qr(matrix.mT, mode="r").mT
    return jnp.tril(lower * jnp.sign(diagonal(lower))[..., None, :])


def triangular_inverse(lower: Array) -> Array:
    """For many points, one inverse and a product are faster than a solve."""
    return lax.linalg.triangular_solve(lower, identity_like(lower), left_side=True, lower=True)
