"""Differences of products, to some 11 bits more than the dtype holds. A shape of 1e6 needs them."""

import jax.numpy as jnp
from jax import Array, lax


def leading_half(x: Array) -> Array:
    """`x` to half its bits, so that the product of two is exact, fused or not. It has no derivative."""
    info = jnp.finfo(x.dtype)
    return lax.reduce_precision(lax.stop_gradient(x), info.nexp, (info.nmant - 1) // 2)


def product_minus(first: Array, second: Array, other: Array, other_rest: Array | float = 0.0) -> Array:
    """first * second - (other + other_rest)."""
    head, rest = _product(first, second)
    return (head - other) + (rest - other_rest)


def share_minus(share: Array, first: Array, second: Array) -> Array:
    """share * (first + second) - first, though neither the sum nor 1 - share is a float."""
    complement = leading_half(1 - share)
    head, rest = _product(first, complement)
    return product_minus(second, share, head, rest + first * ((1 - complement) - share))


def _product(first: Array, second: Array) -> tuple[Array, Array]:
    first_head, second_head = leading_half(first), leading_half(second)
    return first_head * second_head, first_head * (second - second_head) + (first - first_head) * second
