"""The order in which to draw the coordinates: the most constrained first (Gibson et al. 1994)."""

import jax.numpy as jnp
from jax import Array, lax

from jaxsample.numerics.backend import clamp_max, clamp_min, varying_like
from jaxsample.numerics.matrices import product, squared_lengths
from jaxsample.samplers.boxes.windows import OPEN, Summary, Window


def scaled(window: Window, scales: Array) -> Window:
    """In those units. An end so far out that it holds no mass stays open."""

    def part(length: Array, is_open: Array, end: float) -> Array:
        return jnp.where(is_open, end, jnp.where(is_open, 0, length) / scales)

    reach = clamp_max(lax.stop_gradient(scales) * OPEN**0.5, float(jnp.finfo(scales.dtype).max) / 2)
    low, high, width = window
    return Window(
        part(low, low < -reach, -OPEN), part(high, high > reach, OPEN), part(width, width > reach, OPEN)
    )


def best_order(factor: Array, window: Window) -> tuple[Array, Array]:
    """For `factor @ normals` in a window. And each one's centre, given the means of those before it."""
    size, units = len(factor), jnp.abs(factor).max(axis=1)

    def choose(step: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        # Each column is what remains random in a coordinate.
        columns, centres, ranks = state
        lengths, waiting = jnp.sqrt(clamp_min(squared_lengths(columns), 1e-30)), ranks == size
        given = Summary.of(scaled(window, units * lengths), centres / lengths)
        log_masses = jnp.where(given.log_mass < 0, clamp_min(given.log_mass, -OPEN), 0)
        best = jnp.argmin(jnp.where(waiting, log_masses, jnp.inf))
        direction = columns[:, best] / lengths[best]
        ranks = ranks.at[best].set(step)
        shares = product(direction, columns)
        centres += jnp.where(ranks == size, shares * given.mean[best], 0)
        return columns - jnp.outer(direction, shares), centres, ranks

    start = factor.T / units[None], jnp.zeros_like(units), jnp.full(size, size, jnp.int32)
    _, centres, ranks = lax.fori_loop(jnp.int32(0), size, choose, varying_like(start, (factor, window)))
    return ranks, centres * units
