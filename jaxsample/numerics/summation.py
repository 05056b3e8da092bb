"""A fixed rule for the sum of a smooth function over any number of consecutive integers.

Terms near both ends are taken one by one. Those between are an integral, with Gregory's end corrections.
"""

from functools import cache
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsample.numerics.quadrature import gauss_legendre


class _Settings(NamedTuple):
    exact: int  # terms at each end
    corrected: int  # terms after those
    order: int  # of the integral's rule


_SETTINGS = {32: _Settings(12, 6, 44), 64: _Settings(128, 10, 108)}
# -B(k + 1) / (k + 1), in Bernoulli numbers: by how much the sum of x**k from 0 exceeds its integral.
_POWER_EXCESS = (1 / 2, -1 / 12, 0, 1 / 120, 0, -1 / 252, 0, 1 / 240, 0, -1 / 132)


def node_count(dtype: np.dtype) -> int:
    exact, corrected, order = _SETTINGS[jnp.finfo(dtype).bits]
    return 2 * (exact + corrected) + order


@cache
def _gregory(count: int) -> np.ndarray:
    """Weights at 0, 1, ... that give a polynomial's sum minus its integral, by Euler-Maclaurin."""
    excess = np.array(_POWER_EXCESS[:count])
    return np.linalg.solve(np.vander(np.arange(count, dtype=float), increasing=True).T, excess)


def summation_node(node: Array, first: Array, last: Array) -> tuple[Array, Array, Array]:
    """One of `node_count` nodes for first <= k <= last, as an integer and an offset from it, and its weight.

    `node` is a whole float, whose dtype is the results'. The function may have a pole at -1.
    """
    dtype, index = node.dtype, node.astype(jnp.int32)
    exact, corrected, order = _SETTINGS[jnp.finfo(dtype).bits]
    each, length = exact + corrected, last - first
    end_weights = np.concatenate([np.ones(exact), _gregory(corrected)])
    nodes, weights = gauss_legendre(order)
    weight = jnp.asarray(np.concatenate([end_weights, end_weights[::-1], weights]), dtype)[index]
    place = jnp.asarray(np.concatenate([np.zeros(2 * each), nodes]), dtype)[index]

    few, inside = length < 2 * each, index >= 2 * each
    whole = jnp.where(
        few, jnp.minimum(index, length), jnp.where(index < each, index, length - (2 * each - 1 - index))
    )
    # The integral's nodes are even in log k.
    start = first.astype(dtype) + (exact + 1)
    span = jnp.log1p(jnp.maximum(length - 2 * exact, 0).astype(dtype) / start)
    offset = jnp.where(inside & ~few, start * jnp.expm1(place * span), 0)
    weight = jnp.where(inside, weight * span * (start + offset), weight)
    weight = jnp.where(few, (index <= length).astype(dtype), weight)
    return first + jnp.where(inside & ~few, exact, whole), offset, weight
