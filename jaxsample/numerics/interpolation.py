"""Polynomials through points that rounding has moved from their ideal places, or onto each other."""

import math
import operator
from collections.abc import Sequence
from functools import cache, reduce

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsample.numerics.backend import materialize

# A repeated place is sent this far off, where its factor in later terms is as good as constant.
_FAR = 2.0**12


@cache
def spread_nodes(degree: int) -> np.ndarray:
    """Chebyshev's extrema on [0, 1]: the middle, both ends, and then each far from those before it."""
    rest = list((np.polynomial.chebyshev.chebpts2(degree + 1) + 1) / 2)
    chosen = [rest.pop(degree // 2), rest.pop(0), rest.pop()]
    while rest:
        chosen.append(rest.pop(int(np.argmax([np.prod(np.abs(np.subtract(chosen, x))) for x in rest]))))
    return np.array(chosen)


def interpolate(places: Array, values: Sequence[Array]) -> tuple[list[Array], Array]:
    """Coefficients, the constant first, of the polynomial through the points along the first axis.

    Places lie near [-1, 1], and a repeated one is skipped. Beside the coefficients is the larger miss of
    the last two points, each from the polynomial through those before it.
    """
    order = np.arange(len(places)).reshape(-1, *(1,) * (places.ndim - 1))
    repeats = reduce(
        operator.or_, ((places == row[None]) & (order > index) for index, row in enumerate(places))
    )
    knots = list(materialize(jnp.where(repeats, _FAR, places)))

    # Newton's form.
    weights: list[Array] = []
    last = before = jnp.zeros_like(values[0])
    for knot, value in zip(knots, values, strict=True):
        gaps, is_new = [knot - other for other in knots[: len(weights)]], knot != _FAR
        product = math.prod(gaps, start=jnp.ones_like(knot))
        weights.append(jnp.where(is_new, value - _nested(weights, gaps), 0) / jnp.where(is_new, product, 1))
        last, before = (
            jnp.where(is_new, jnp.abs(weights[-1] * product), last),
            jnp.where(is_new, last, before),
        )

    terms = [weights[-1]]
    for weight, knot in zip(weights[-2::-1], knots[-2::-1], strict=True):
        terms = [low - knot * high for low, high in zip([weight, *terms], terms, strict=False)] + terms[-1:]
    return terms, jnp.maximum(last, before)


def _nested(weights: Sequence[Array], gaps: Sequence[Array]) -> Array | float:
    total: Array | float = 0.0
    for weight, gap in zip(weights[::-1], gaps[::-1], strict=True):
        total = weight + gap * total
    return total
