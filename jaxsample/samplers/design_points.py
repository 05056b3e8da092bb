"""Searching standard normal space for the nearest points at which a score reaches a threshold.

Each searcher is on its own, so none of the regions that they start in is lost to another. They use only the
order of scores, and the direction of a finite difference.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsample.numerics.backend import clamp_min, varying_like
from jaxsample.numerics.noise import random_normals

# Probabilities there are near exp(-8,000).
FURTHEST = 128
_MOST_STEPS = 24
_DIFFERENCE = 0.05
_PRECISION = 0.02
# Where the boundary is this close to level, searchers do not turn. So they stay spread along a ridge.
_LEAST_SLIDE = 0.5
# A move turns toward the gradient by one of these shares, and changes the radius by one of these strides.
_TURNS = np.repeat([0, 0.1, 0.4, 1], 4)
_INWARD, _OUTWARD = np.tile([0, -0.25, -1, -4], 4), np.tile([0, -0.5, 1, 4], 4)


class Searchers(NamedTuple):
    """Along the last axis."""

    places: Array
    scores: Array
    strides: Array
    gradients: Array  # of length 1, or 0


def _unit(vectors: Array) -> Array:
    vectors /= clamp_min(jnp.abs(vectors).max(axis=0, keepdims=True), float(jnp.finfo(vectors.dtype).tiny))
    return vectors * lax.rsqrt(clamp_min(jnp.sum(vectors * vectors, axis=0, keepdims=True), 1))


def radius(places: Array) -> Array:
    return jnp.sqrt(jnp.sum(places * places, axis=0))


def _padded(values: np.ndarray, like: Array) -> np.ndarray:
    return np.resize(values, like.shape[1]).astype(like.dtype)[:, None]


def _moves(old: Searchers, threshold: Array, like: Array) -> tuple[Array, Array]:
    """Places to try, and how the radius changes. A searcher with a hit moves inward."""
    changes = jnp.where((old.scores >= threshold)[None], _padded(_INWARD, like), _padded(_OUTWARD, like))
    changes *= old.strides[None]
    own, turns = _unit(old.places)[:, None], _padded(_TURNS, like)[None]
    radii = jnp.clip(radius(old.places)[None] + changes, 0, FURTHEST)
    directions = _unit(
        own
        + turns * (old.gradients[:, None] - own) * (radius(old.gradients) > 0)[None, None].astype(own.dtype)
    )
    return directions * radii[None], changes


def _chosen(old: Searchers, grid: Array, scores: Array, changes: Array, threshold: Array) -> Searchers:
    """The nearest hit, and of equals or of misses the highest score."""
    distances = jnp.where(scores >= threshold, changes, jnp.inf)
    best = jnp.argmax(jnp.where(distances == distances.min(axis=0, keepdims=True), scores, -jnp.inf), axis=0)
    place, score, change = (
        jnp.take_along_axis(x, lax.broadcast_to_rank(best, x.ndim), -2)[..., 0, :]
        for x in (grid, scores, changes)
    )
    was_hit = old.scores >= threshold
    gains = jnp.where(was_hit, score >= threshold, score > old.scores)
    # A turn alone may open the way for a stride of the same length.
    turned = gains & (radius(place - old.places) > 2 * old.strides)
    stride = jnp.where(
        gains & (change != 0), jnp.abs(change), jnp.where(turned, old.strides, old.strides / 8)
    )
    return old._replace(
        places=jnp.where(gains[None], place, old.places),
        scores=jnp.where(gains, score, old.scores),
        strides=stride,
    )


def search(
    score: Callable[[Array], Array], threshold: Array, key: Array, size: int
) -> tuple[Searchers, Array]:
    """The searchers at rest, and how many scores they took. `score` maps columns to values that are not NaN.

    Steps take turns in one grid of points, so that the score is compiled once.
    """
    count, width, dtype = min(max(16 * size, 64), 512), max(size, len(_TURNS)), threshold.dtype
    spreads = np.geomspace(1, 6, count, dtype=dtype)[None, None]
    pilot = jnp.clip(random_normals(key, (size, width, count), dtype) * spreads, -12, 12)
    stencil = _DIFFERENCE * np.eye(size, width, dtype=dtype)[..., None]

    def one_step(state: tuple[Array, Searchers]) -> tuple[Array, Searchers]:
        step, old = state
        grid, changes = lax.switch(
            jnp.where(step == 0, 0, 2 - step % 2),
            [
                lambda: (pilot, radius(pilot)),
                lambda: (old.places[:, None] + stencil, pilot[0]),
                lambda: _moves(old, threshold, pilot),
            ],
        )
        scores = score(grid.reshape(size, -1)).reshape(width, count)

        def with_gradients() -> Searchers:
            rises = scores[:size] - old.scores[None]
            gradients = _unit(jnp.where(jnp.isfinite(rises), rises, 0))
            slides = radius(gradients - _unit(old.places)) * radius(old.places)
            return old._replace(gradients=jnp.where((slides > _LEAST_SLIDE)[None], gradients, 0))

        new = lax.cond(step % 2 == 1, with_gradients, lambda: _chosen(old, grid, scores, changes, threshold))
        return step + 1, new._replace(strides=jnp.where(step == 0, 1, new.strides))

    def unfinished(state: tuple[Array, Searchers]) -> Array:
        step, searchers = state
        return (step <= 2 * _MOST_STEPS) & (searchers.strides > _PRECISION).any()

    start = Searchers(pilot[:, 0], jnp.full(count, -jnp.inf, dtype), jnp.ones(count, dtype), 0 * pilot[:, 0])
    steps, found = lax.while_loop(unfinished, one_step, varying_like((jnp.int32(0), start), (key, threshold)))
    return found, steps * (width * count)
