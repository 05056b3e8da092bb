"""Draws move with the parameters, but none jumps a gap. So their gradient misses mass that crosses one."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from jaxsample.numerics.derivatives import of_perturbed

# The most that may be missed, in units of the distribution's spread, as a leaf changes by its own size or 1.
_NEGLIGIBLE = 1e-3


def mass_before_gaps(log_heights: Array, widths: Array, below: Array, draws: int) -> Array:
    """Summed over stretches along the last axis, the mass `below` each gap, times the gap's relative width.

    A gap's density is `draws` times lower than some stretch's on each side. Only `below` has a derivative.
    """
    still, axis = lax.stop_gradient(below), below.ndim - 1
    # The top of a pole is no hill.
    hills = jnp.where((widths > 0) & (still > 1e-3) & (still < 1 - 1e-3), log_heights, -jnp.inf)
    rim = jnp.minimum(lax.cummax(hills, axis), lax.cummax(hills, axis, reverse=True))
    gaps = jnp.where(log_heights + math.log(draws) < rim, widths, 0)
    # Twice the mean distance between two draws.
    spread = 4 * jnp.sum(widths * jnp.abs(still * (1 - still)), axis=-1, keepdims=True)
    return jnp.sum(jnp.where(gaps > 0, gaps / jnp.where(spread > 0, spread, 1), 0) * below, axis=-1)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def unless_mass_crosses(stranded: Callable[[Any], Array], draws: Array, distribution: Any) -> Array:
    """`draws`, whose derivative is NaN in each leaf that changes `stranded(distribution)`."""
    return draws


@partial(unless_mass_crosses.defjvp, symbolic_zeros=True)
def _rule(stranded: Callable[[Any], Array], primals: tuple[Array, Any], tangents: Any) -> tuple[Array, Any]:
    draws = unless_mass_crosses(stranded, *primals)
    if not jnp.issubdtype(draws.dtype, jnp.floating):
        return draws, tangents[0]
    partly, leaves, changes = of_perturbed(stranded, lax.stop_gradient(primals[1]), tangents[1])
    fault = jnp.zeros((), draws.dtype)
    for leaf, change, slope in zip(
        leaves, changes, jax.grad(lambda some: partly(*some))(leaves), strict=True
    ):
        missed = jnp.sum(jnp.abs(slope) * jnp.maximum(jnp.abs(leaf), 1))
        factor = jnp.where(missed > _NEGLIGIBLE, jnp.nan, 0).astype(slope.dtype)
        fault += jnp.sum(factor * change).astype(draws.dtype)
    return draws, (jnp.zeros_like(draws) if isinstance(tangents[0], SymbolicZero) else tangents[0]) + fault
