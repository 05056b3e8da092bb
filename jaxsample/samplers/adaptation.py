"""A mixture that learns from its own weighted draws. Points are columns here.

Each round is a step of weighted EM (Cappé et al. 2008). A component changes only by as much as exceeds the
noise of its estimate, so a good start is not worn away in many dimensions.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsample.distributions.multivariate import log_student_peak
from jaxsample.numerics.backend import clamp_max, clamp_min, varying_like
from jaxsample.numerics.indexing import largest, take
from jaxsample.numerics.matrices import (
    contract,
    diagonal,
    identity_like,
    product,
    squared_lengths,
    triangular_inverse,
)
from jaxsample.numerics.noise import random_normals
from jaxsample.numerics.special import LOG_SQRT_2PI
from jaxsample.numerics.uniforms import child_keys

# Draws come in at most so many blocks, each from one component, and their factors in so many numbers.
_BLOCKS, _BLOCK_NUMBERS = 2**9, 2**23
# A component with less of the weight is dropped.
_LEAST_SHARE = 1e-4


class Components(NamedTuple):
    """Normal, or Student t if they have a `df`. Those with a share come first, and only they cost time."""

    shares: Array
    means: Array
    factors: Array
    df: Array | None = None

    @property
    def in_use(self) -> Array:
        return jnp.sum(self.shares > 0, dtype=jnp.int32)

    def _blocks(self, count: int) -> tuple[Array, int]:
        """The component that each block of draws comes from, and the blocks' length."""
        length = -(-count // min(_BLOCKS, max(1, _BLOCK_NUMBERS // self.means.shape[1] ** 2)))
        levels = ((np.arange(0, count, length) + length / 2) / count).astype(self.shares.dtype)
        chosen = jnp.sum(jnp.cumsum(self.shares)[:, None] < levels[None], axis=0, dtype=jnp.int32)
        return jnp.minimum(chosen, jnp.maximum(self.in_use - 1, 0)), length

    def draw(self, key: Array, count: int, stretches: Array | None = None) -> tuple[Array, "Components"]:
        """In their components' order, and with the shares that those really got. A t needs stretches."""
        (chosen, length), size, dtype = self._blocks(count), self.means.shape[1], self.means.dtype
        steps = product(take(self.factors, chosen), random_normals(key, (len(chosen), size, length), dtype))
        means = jnp.broadcast_to(take(self.means, chosen)[..., None], steps.shape)
        steps, means = (x.transpose(1, 0, 2).reshape(size, -1)[:, :count] for x in (steps, means))
        lengths = np.diff(np.arange(0, count, length), append=count)
        shares = jax.ops.segment_sum((lengths / count).astype(dtype), chosen, len(self.shares))
        allotted = self._replace(shares=jnp.where(self.shares > 0, clamp_min(shares, 1e-30), 0))
        return means + (steps if stretches is None else steps * stretches[None]), allotted

    def read(self, index: Array, points: Array) -> tuple[Array, Array, Array]:
        """For one component: the points whitened, their squared lengths, and log(share * density)."""
        factor, size = self.factors[index], len(points)
        whitened = product(triangular_inverse(factor), points - self.means[index][:, None])
        squares = squared_lengths(whitened)
        log_scale = jnp.log(self.shares[index]) - jnp.log(diagonal(factor)).sum()
        if self.df is None:
            return whitened, squares, log_scale - size * LOG_SQRT_2PI - squares / 2
        log_scale += log_student_peak(self.df, size)
        return whitened, squares, log_scale - (self.df + size) / 2 * jnp.log(1 + squares / self.df)

    def log_prob(self, points: Array) -> Array:
        def add(index: Array, total: Array) -> Array:
            return log_sum(total, self.read(index, points)[2])

        nothing = varying_like(jnp.full(points.shape[1], -jnp.inf, points.dtype), (self, points))
        return lax.fori_loop(jnp.int32(0), self.in_use, add, nothing)

    def pruned(self) -> "Components":
        shares, order = largest(self.shares, len(self.shares))
        shares = jnp.where(shares > _LEAST_SHARE * shares.sum(), shares, 0)
        return Components(shares / shares.sum(), self.means[order], self.factors[order], self.df)


def log_sum(first: Array, second: Array) -> Array:
    """`logaddexp`, without its slow `log1p`. The second is finite."""
    return jnp.maximum(first, second) + jnp.log(1 + jnp.exp(-jnp.abs(first - second)))


def clipped_weights(log_weights: Array, size: int) -> Array:
    """With the few largest cut down to the next, so that no handful of points takes over the mixture."""
    top = largest(log_weights, min(16 + size, len(log_weights) // 8))[0]
    ceiling = jnp.where(top > -jnp.inf, top, jnp.inf).min()
    return jnp.exp(clamp_max(log_weights - ceiling, 0))


def _beyond_noise(change: Array, noise: Array | float) -> Array:
    """The share of an estimated change to believe (James and Stein 1961)."""
    return clamp_min(1 - noise / clamp_min(jnp.sum(change * change), 1e-20), 0)


def _whitened_update(whitened: Array, weights: Array, pulls: Array) -> tuple[Array, Array]:
    """The new mean and factor, for weights that sum to 1. `pulls` are those that a t gives its points."""
    size, ess = len(whitened), 1 / jnp.sum(weights * weights)
    pulled = whitened * pulls[None]
    mean, second = pulled.sum(axis=1) / pulls.sum(), contract("in,jn->ij", pulled, whitened) / pulls.sum()
    spread = (ess * (jnp.trace(second) - jnp.sum(mean * mean)) / size + 2) / (ess + 2)
    shift = mean * _beyond_noise(mean, size * spread / ess)
    second += jnp.outer(mean - shift, mean - shift) - jnp.outer(mean, mean)
    scale, identity = clamp_min(jnp.trace(second) / size, 1e-4), identity_like(second)
    shape = second / scale - identity
    believed = clamp_max(_beyond_noise(shape, size * (size + 1) / ess), 0.99 * ess / (ess + size))
    return shift, jnp.linalg.cholesky((ess * scale + 2) / (ess + 2) * (identity + believed * shape))


def refitted(drawn: "Covered", weights: Array) -> Components:
    """The core, moved toward the weighted points. With no weight anywhere, nothing changes."""
    points, _, old, log_probs = drawn

    def refit(index: Array, new: Components) -> Components:
        whitened, squares, log_part = old.read(index, points)
        own = weights * jnp.exp(clamp_max(log_part - log_probs, 0))
        share = own.sum()
        own /= share
        shift, factor = _whitened_update(whitened, own, own if old.df is None else own / (old.df + squares))
        mean = old.means[index] + product(old.factors[index], shift)
        factor = product(old.factors[index], factor)
        sound = jnp.isfinite(mean).all() & jnp.isfinite(factor).all()
        return new._replace(
            shares=new.shares.at[index].set(jnp.where(sound, share, 0)),
            means=new.means.at[index].set(jnp.where(sound, mean, old.means[index])),
            factors=new.factors.at[index].set(jnp.where(sound, factor, old.factors[index])),
        )

    new = lax.fori_loop(jnp.int32(0), old.in_use, refit, varying_like(old, (points, weights)))
    return new._replace(shares=jnp.where(new.shares.sum() > 0, new.shares, old.shares)).pruned()


def grown(old: Components, point: Array, wanted: Array) -> Components:
    """With one more component, if `wanted` and there is room: a copy of the nearest, moved toward `point`."""
    slot, size = old.in_use, len(point)
    nearest = jnp.argmin(jnp.where(old.shares > 0, jnp.sum((old.means - point[None]) ** 2, axis=1), jnp.inf))
    whitened = old.read(nearest, point[:, None])[0]
    mean = old.means[nearest] + (point - old.means[nearest]) * _beyond_noise(whitened, size - 1.0)
    slot = jnp.where(wanted, slot, len(old.shares))
    shares = old.shares.at[slot].set(0.1, mode="drop")
    return old._replace(
        shares=shares / shares.sum(),
        means=old.means.at[slot].set(mean, mode="drop"),
        factors=old.factors.at[slot].set(old.factors[nearest], mode="drop"),
    )


class Covered(NamedTuple):
    """Draws from a mixture's core, and some from a wider cover that keeps the weights in check."""

    points: Array
    log_probs: Array
    core: Components
    core_log_probs: Array


def covered_draws(
    core: Components, cover: Components, key: Array, counts: tuple[int, int], stretches: tuple = (None, None)
) -> Covered:
    keys = child_keys(key, jnp.arange(2, dtype=jnp.uint32))
    parts = list(map(Components.draw, (core, cover), keys, counts, stretches))
    points = jnp.concatenate([points for points, _ in parts], axis=1)
    log_probs = [part.log_prob(points) for _, part in parts]
    logs = (log + math.log(count / sum(counts)) for log, count in zip(log_probs, counts, strict=True))
    return Covered(points, log_sum(*logs), parts[0][1], log_probs[0])


class Progress(NamedTuple):
    rounds: Array
    best: Array  # effective draws over draws, in the best round
    stale: Array  # rounds since that clearly rose

    @staticmethod
    def start(dtype: jax.typing.DTypeLike) -> "Progress":
        return Progress(jnp.int32(0), jnp.zeros((), dtype), jnp.int32(0))

    def after(self, efficiency: Array) -> "Progress":
        stale = jnp.where(efficiency > 1.03 * self.best, 0, self.stale + 1)
        return Progress(self.rounds + 1, jnp.maximum(self.best, efficiency), stale)
