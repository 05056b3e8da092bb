"""The compiled kernels behind a univariate distribution's methods, for any engine."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsample.distributions.engine import Engine, aligned
from jaxsample.distributions.probabilities import bisected
from jaxsample.distributions.sharded import blockwise
from jaxsample.faults import blank_unless, nan_unless
from jaxsample.numerics import arguments
from jaxsample.numerics.arguments import Real, Shape
from jaxsample.numerics.backend import clamp_max, varying_like
from jaxsample.numerics.floats import next_float
from jaxsample.numerics.noise import Noise
from jaxsample.numerics.patching import if_any
from jaxsample.numerics.special import LOG_SQRT_2PI, mills_ratio, normal_tail
from jaxsample.numerics.tracing import Traced
from jaxsample.numerics.uniforms import Deferred, Level, level_of_words, random_level_words

if TYPE_CHECKING:
    from jaxsample.distributions.univariate import Univariate


def restricted(distribution: Univariate, dtype: np.dtype, rank: int) -> tuple[Engine, Any, Array]:
    """The engine, its view of the distribution with leaves of the given rank, and where that is valid."""
    family, low, high = distribution._parts()
    view, valid = family._engine.restrict(family, low, high, dtype, rank)
    known = distribution._known_valid()
    return family._engine, view, valid if known is None else lax.broadcast_to_rank(known, rank)


def _in_dtype(result: Array, dtype: np.dtype) -> Array:
    return result if result.dtype == np.int32 else result.astype(dtype)


@jax.jit
def validity(distribution: Univariate) -> Array:
    shape = distribution.batch_shape
    return jnp.broadcast_to(restricted(distribution, distribution._dtype(), len(shape))[2], shape)


@jax.jit
def one_point(distribution: Univariate) -> Array:
    is_count = distribution._parts()[0]._engine.integer
    dtype = np.dtype(np.int32) if is_count else arguments.working_dtype(distribution._dtype())
    return varying_like(jnp.zeros((), dtype), distribution)


@partial(jax.jit, static_argnums=2)
def sample(distribution: Univariate, key: Array, shape: Shape) -> Array:
    dtype = distribution._dtype()
    engine, view, valid = restricted(distribution, dtype, len(shape))
    words = engine.randomness(key, shape, arguments.working_dtype(dtype))
    return _in_dtype(engine.draw(view, words, valid, distribution._stored(dtype)), dtype)


@jax.jit
def from_noise(distribution: Univariate, noise: Noise) -> Array:
    dtype = distribution._dtype()
    working = arguments.working_dtype(dtype)
    engine, view, valid = restricted(distribution, dtype, noise.normal.ndim)
    if noise.words is None:
        x = _at_normal_level(engine, view, noise.normal.astype(working))
    elif engine.randomness in (random_level_words, Deferred):
        words = noise.words[: working.itemsize // 4]
        return _in_dtype(engine.draw(view, words, valid, distribution._stored(dtype)), dtype)
    else:
        x = engine.quantile(view, level_of_words(noise.words[: working.itemsize // 4]))
    return _in_dtype(blank_unless(valid, x), dtype)


def _at_normal_level(engine: Engine, view: Any, z: Array) -> Array:
    """The quantile of the level at `z` of a standard normal, though that level may be no float."""
    depth, reach = jnp.abs(z), math.sqrt(-2 * math.log(jnp.finfo(z.dtype).tiny)) - 0.7
    small = normal_tail(clamp_max(depth, reach))
    x = engine.quantile(view, Level(jnp.where(z < 0, small, 1 - small), jnp.where(z < 0, 1 - small, small)))
    far = np.iinfo(np.int32).max if engine.integer else float(jnp.finfo(z.dtype).max)

    def deeper(x: Array) -> Array:
        bracket = jnp.where(z < -reach, -far, x), jnp.where(z > reach, far, x)
        log_tail = jnp.log(mills_ratio(depth)) - z * z / 2 - LOG_SQRT_2PI
        return bisected(lambda x: log_tails(engine, view, x), z > 0, log_tail, bracket)

    return if_any(depth > reach, deeper, x)


@jax.jit
def set_up(distribution: Univariate) -> tuple[Any, Array]:
    """What draws can reuse, or None, and where the distribution is valid."""
    shape = distribution.batch_shape
    engine, view, valid = restricted(distribution, distribution._dtype(), 1 + len(shape))
    stored = engine.set_up(lax.stop_gradient(view))
    return (
        jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (*shape, leaf.shape[-1])), stored),
        jnp.broadcast_to(valid, (1, *shape))[0],
    )


@partial(jax.jit, static_argnums=1)
def stranded(distribution: Univariate, draws: int) -> Array:
    engine, view, valid = restricted(distribution, distribution._dtype(), len(distribution.batch_shape))
    assert engine.stranded
    return jnp.where(valid, engine.stranded(view, draws), 0).sum()


@partial(jax.jit, static_argnums=1)
def elementwise(distribution: Univariate, function: Callable[..., Any], *points: Real) -> Any:
    return blockwise(partial(_elementwise, function), distribution, *points)


def _elementwise(function: Callable[..., Any], distribution: Univariate, *points: Real) -> Any:
    dtype, shape = (
        distribution._dtype(*points),
        np.broadcast_shapes(distribution.batch_shape, *map(np.shape, points)),
    )
    engine, view, valid = restricted(distribution, dtype, len(shape))
    result = function(engine, view, *(aligned(x, arguments.working_dtype(dtype), len(shape)) for x in points))
    return jax.tree.map(
        lambda leaf: _in_dtype(blank_unless(valid, jnp.broadcast_to(leaf, shape)), dtype), result
    )


@jax.jit
def expectation(distribution: Univariate, f: Traced) -> tuple[Any, Array]:
    return blockwise(_expectation, distribution, shared=(f,))


def _expectation(distribution: Univariate, f: Traced) -> tuple[Any, Array]:
    dtype, shape = distribution._dtype(), distribution.batch_shape
    engine, view, valid = restricted(distribution, dtype, len(shape))
    values, resolved = engine.expectation(view, f)

    def finished(value: Array) -> Array:
        return nan_unless(valid.reshape(valid.shape + (1,) * (value.ndim - valid.ndim)), value).astype(dtype)

    return jax.tree.map(finished, values), resolved & valid


# What `elementwise` takes.


def log_prob(engine: Engine, view: Any, x: Array) -> Array:
    return engine.log_prob(view, x)


def cdf(engine: Engine, view: Any, x: Array) -> Array:
    return engine.tails(view, x)[0].lower


def ccdf(engine: Engine, view: Any, x: Array) -> Array:
    return engine.tails(view, x)[0].upper


def log_tails(engine: Engine, view: Any, x: Array) -> Level:
    return engine.tails(view, x)[1]


def log_cdf(engine: Engine, view: Any, x: Array) -> Array:
    return engine.tails(view, x)[1].lower


def log_ccdf(engine: Engine, view: Any, x: Array) -> Array:
    return engine.tails(view, x)[1].upper


def _quantile(engine: Engine, view: Any, level: Level) -> Array:
    return blank_unless((level.lower >= 0) & (level.upper >= 0), engine.quantile(view, level))


def log_mass(engine: Engine, view: Any) -> Array:
    return engine.log_mass(view)


def log_of_all(engine: Engine, view: Any) -> Array:
    return jnp.zeros(())


def mean(engine: Engine, view: Any) -> Array:
    return engine.moment(view, 1)


def variance(engine: Engine, view: Any) -> Array:
    return engine.moment(view, 2)


def _past_rounding(engine: Engine, u: Array, direction: float) -> Array:
    """`u`, moved so that a level that was rounded from a step of the CDF still gives that step."""
    return jnp.where((u > 0) & (u < 1), next_float(u, direction), u) if engine.has_round_steps else u


def icdf(engine: Engine, view: Any, u: Array) -> Array:
    u = _past_rounding(engine, u, -1)
    return _quantile(engine, view, Level(u, 1 - u))


def iccdf(engine: Engine, view: Any, u: Array) -> Array:
    u = _past_rounding(engine, u, 1)
    return _quantile(engine, view, Level(1 - u, u))
