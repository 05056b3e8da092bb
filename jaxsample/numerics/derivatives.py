"""Small custom derivative rules."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero


@jax.custom_jvp
def with_gradient_of(value: Array, surrogate: Array) -> Array:
    """`value`, differentiated as `surrogate` is. Undifferentiated code never computes the surrogate."""
    return value


@with_gradient_of.defjvp
def _with_gradient_of_rule(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    return with_gradient_of(*primals), tangents[1]


@jax.custom_jvp
def divide(top: Array, bottom: Array) -> Array:
    """top / bottom. JAX's own derivative squares `bottom`, which overflows float32 outside 1e±19."""
    return top / bottom


@partial(divide.defjvp, symbolic_zeros=True)
def _divide_rule(primals: tuple[Array, Array], tangents: tuple[Any, Any]) -> tuple[Array, Array]:
    quotient = divide(*primals)
    return quotient, divide(linear_combination((1.0, -quotient), tangents, quotient), primals[1])


def _moves(tangent: Any) -> bool:
    return not isinstance(tangent, SymbolicZero) and tangent.dtype != jax.dtypes.float0


def perturbed(tangents: Any) -> tuple[bool, ...]:
    """Which of a custom rule's inputs are being differentiated, leaf by leaf."""
    return tuple(map(_moves, jax.tree.leaves(tangents)))


def keep_perturbed(perturbed_mask: Sequence[bool], derivatives: Sequence[Any]) -> list[Any]:
    """`derivatives`, with None for each leaf that is not perturbed."""
    return [x if is_perturbed else None for x, is_perturbed in zip(derivatives, perturbed_mask, strict=True)]


def of_perturbed[T](
    function: Callable[[T], Any], inputs: T, tangents: Any
) -> tuple[Callable[..., Any], list[Any], list[Any]]:
    """`function` of just the leaves that a custom rule differentiates, those leaves, and their tangents."""
    (leaves, structure), changes = jax.tree.flatten(inputs), jax.tree.leaves(tangents)
    chosen = [index for index, change in enumerate(changes) if _moves(change)]

    def partly(*some: Array) -> Any:
        return function(
            jax.tree.unflatten(
                structure, (dict(enumerate(leaves)) | dict(zip(chosen, some, strict=True))).values()
            )
        )

    return partly, [leaves[index] for index in chosen], [changes[index] for index in chosen]


def linear_combination(slopes: Any, tangents: Any, like: Array) -> Array:
    """The sum of slope * tangent. Unperturbed inputs are left out, so their slopes may be anything."""
    total = jnp.zeros_like(like)
    for slope, tangent in zip(slopes, tangents, strict=True):
        if _moves(tangent):
            total += slope * tangent
    return total


def partial_derivatives[T](
    function: Callable[[T], Any], inputs: T, wanted: Sequence[bool], *, together: bool = True
) -> tuple[Any, list[Any]]:
    """An elementwise function, and its derivative in each wanted leaf of `inputs`, or None.

    Taken `together` they compile once. Taken apart, each runs only the terms that hold its own leaf.
    """
    leaves, structure = jax.tree.flatten(inputs)
    chosen = [index for index, is_wanted in enumerate(wanted) if is_wanted]

    def along(direction: dict[int, Any]) -> tuple[Any, Any]:
        def moved(some: dict[int, Array]) -> Any:
            return function(jax.tree.unflatten(structure, (dict(enumerate(leaves)) | some).values()))

        tangents = {index: jnp.full_like(leaves[index], rate) for index, rate in direction.items()}
        return jax.jvp(moved, ({index: leaves[index] for index in direction},), (tangents,))

    if together and len(chosen) > 1:
        units = dict(zip(chosen, np.eye(len(chosen), dtype=np.float32), strict=True))
        value, batch = jax.vmap(along, out_axes=(None, 0))(units)
        found = {index: jax.tree.map(operator.itemgetter(row), batch) for row, index in enumerate(chosen)}
    else:
        pairs = [along({index: 1}) for index in chosen]
        value = pairs[0][0] if pairs else function(inputs)
        found = {index: slope for index, (_, slope) in zip(chosen, pairs, strict=True)}
    return value, [found.get(index) for index in range(len(leaves))]


def where_live[T](function: Callable[[Array], T], points: Array, live: Array, safe: Array) -> T:
    """`function` of some points, which is differentiated only at the live ones, and at `safe` in their place.

    At a point without mass its value says what more mass would do, and is 0 if it is not finite.
    """

    def chosen(found: Array, idle: Array) -> Array:
        kept = live.reshape(-1, *(1,) * (found.ndim - 1))
        return jnp.where(kept, found, jnp.where(jnp.isfinite(idle), idle, jnp.zeros_like(idle)))

    return jax.tree.map(chosen, function(jnp.where(live, points, safe)), lax.stop_gradient(function(points)))
