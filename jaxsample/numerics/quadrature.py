"""Quadrature: a short fixed rule for smooth integrands, and an adaptive one over probability levels."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsample.numerics.backend import at_each, varying_like
from jaxsample.numerics.uniforms import Level


@cache
def gauss_legendre(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes in (0, 1) and weights."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return (nodes + 1) / 2, weights / 2


def short_average(function: Callable[[Array], Array], like: Array) -> Array:
    """The mean over [0, 1] of a nearly constant function, by Gauss-Legendre."""
    nodes, weights = gauss_legendre(like.dtype.itemsize)
    values = at_each(function, nodes.astype(like.dtype), like.size)
    terms = [float(weight) * value for weight, value in zip(weights, values, strict=True)]
    return sum(terms[1:], terms[0])


class _Settings(NamedTuple):
    order: int  # of each panel's rule; the rule of half this order estimates the error
    panels: int  # before any is split
    reach: float  # the largest log-odds
    goal: float  # the relative error at which splitting stops
    limit: float  # the relative error that is still accepted when the splits run out


_SETTINGS = {32: _Settings(16, 24, 85.0, 4e-6, 2e-4), 64: _Settings(32, 40, 705.0, 1e-12, 1e-8)}


@cache
def clenshaw_curtis(order: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes on [0, 1] and weights. The ends are nodes, so no jump hides between two panels."""
    nodes = np.polynomial.chebyshev.chebpts2(order + 1)
    integrals = [2 / (1 - k * k) if k % 2 == 0 else 0 for k in range(order + 1)]
    weights = np.linalg.solve(np.polynomial.chebyshev.chebvander(nodes, order).T, integrals)
    return (nodes + 1) / 2, weights / 2


def _panel_levels(panels: Array, order: int) -> tuple[Level, Array]:
    """The nodes of panels given as rows of (start, width) in log-odds, and d level / d node there."""
    start, width = panels[:, :1], panels[:, 1:]
    log_odds = start + width * clenshaw_curtis(order)[0].astype(panels.dtype)[None]
    level = Level(1 / (1 + jnp.exp(-log_odds)), 1 / (1 + jnp.exp(log_odds)))
    return level, level.lower * level.upper * width


class Estimates(NamedTuple):
    """For each panel and component, the integral of the magnitude, and the error of the integral."""

    sizes: Array
    errors: Array

    def relative(self, errors: Array) -> Array:
        return errors / jnp.maximum(self.sizes.sum(axis=0, keepdims=True), jnp.finfo(errors.dtype).tiny)

    def suffice(self, left_out: Array) -> Array:
        total = self.errors.sum(axis=0, keepdims=True) + left_out
        return jnp.all(self.relative(total) <= _SETTINGS[jnp.finfo(total.dtype).bits].limit)


def estimate(values: Array) -> Estimates:
    """From values at the nodes of `clenshaw_curtis`, of shape (panels, nodes, components)."""
    order = values.shape[1] - 1
    weights = clenshaw_curtis(order)[1].astype(values.dtype)
    error_weights = weights.copy()
    error_weights[::2] -= clenshaw_curtis(order // 2)[1]
    return Estimates(
        jnp.sum(jnp.abs(values) * weights[None, :, None], axis=1),
        jnp.abs(jnp.sum(values * error_weights[None, :, None], axis=1)),
    )


def refine(
    measure: Callable[[Array], Estimates], panels: Array, found: Estimates, max_splits: int
) -> tuple[Array, Estimates]:
    """Halve the worst panel until all are good. A panel is a row of its start, its width and any labels.

    Rows of `found` past the panels count toward the totals, and are never split. Unused rows have no width.
    """
    count, goal = len(panels), _SETTINGS[jnp.finfo(panels.dtype).bits].goal

    def unfinished(state: tuple[Array, Array, Estimates]) -> Array:
        used, _, found = state
        return (used < count + max_splits) & (found.relative(found.errors).sum(axis=0).max() > goal)

    def split_worst(state: tuple[Array, Array, Estimates]) -> tuple[Array, Array, Estimates]:
        used, panels, found = state
        worst = jnp.argmax(found.relative(found.errors[: len(panels)]).max(axis=1)).astype(used.dtype)
        first = panels[worst].at[1].multiply(0.5)
        halves, rows = jnp.stack([first, first.at[0].add(first[1])]), jnp.stack([worst, used])
        found = jax.tree.map(lambda old, new: old.at[rows].set(new), found, measure(halves))
        return used + 1, panels.at[rows].set(halves), found

    def with_room(rows: Array) -> Array:
        return jnp.concatenate(
            [rows[:count], jnp.zeros((max_splits, rows.shape[1]), rows.dtype), rows[count:]]
        )

    state = jnp.int32(count), with_room(panels), jax.tree.map(with_room, found)
    return lax.while_loop(unfinished, split_worst, varying_like(state, found))[1:]


def adaptive_rule(
    integrand: Callable[[Level, Array], Array], dtype: np.dtype, max_splits: int
) -> tuple[Level, Array, Array]:
    """Find levels and weights that integrate `integrand` over (0, 1), and say whether they do.

    `integrand` maps n levels and their weights to an (n, components) array of products, which may be
    finite where the values are not. Panels are laid out in log-odds, where
    tails and poles are smooth, and the one with the largest error is split until all are good.
    """
    order, count, reach, *_ = _SETTINGS[jnp.finfo(dtype).bits]

    def values_in(panels: Array) -> Array:
        level, slope = _panel_levels(panels, order)
        return integrand(*jax.tree.map(jnp.ravel, (level, slope))).reshape(*slope.shape, -1)

    edges = 2 * np.sinh(np.linspace(-1, 1, count + 1) * np.arcsinh(reach / 2))
    panels = jnp.asarray(np.stack([edges[:-1], np.diff(edges)], axis=1), dtype)
    values = values_in(panels)
    panels, found = refine(lambda panels: estimate(values_in(panels)), panels, estimate(values), max_splits)

    # An integrand that has not decayed at the last levels diverges, or lies beyond them.
    resolved = found.suffice(jnp.abs(values[:1, 0]) + jnp.abs(values[-1:, -1]))
    level, slope = _panel_levels(panels, order)
    weights = clenshaw_curtis(order)[1].astype(dtype)
    return jax.tree.map(jnp.ravel, level), (slope * weights[None]).ravel(), resolved
