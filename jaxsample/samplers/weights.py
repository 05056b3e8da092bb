"""Log-weights made linear, and what is wrong with them."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsample.faults import Status, first_status
from jaxsample.numerics import arguments
from jaxsample.numerics.shards import WHOLE, Shards

MAX_PARTICLES = 2**30


class Weights(NamedTuple):
    relative: Array  # exp(log_weights - log_peak)
    log_peak: Array
    total: Array
    status: Array


def weigh(log_weights: Array, shards: Shards = WHOLE) -> Weights:
    log_weights = log_weights.astype(arguments.working_dtype(log_weights.dtype))
    peak = lax.stop_gradient(shards.max(jnp.max(log_weights)))
    log_peak = jnp.where(jnp.isfinite(peak), peak, 0)
    return _summed(jnp.exp(log_weights - log_peak), log_peak, shards)


def weigh_linear(weights: Array, shards: Shards = WHOLE) -> Weights:
    """`weigh` of their logs, scaled exactly by a power of two."""
    weights = weights.astype(arguments.working_dtype(weights.dtype))
    exponent = jnp.frexp(lax.stop_gradient(shards.max(jnp.max(weights))))[1]
    # In two steps, since the whole factor may be no normal float.
    first, second = (jnp.ldexp(jnp.ones((), weights.dtype), -x) for x in (exponent // 2, (exponent + 1) // 2))
    relative = jnp.where(weights >= 0, weights * first, jnp.nan) * second
    return _summed(relative, exponent.astype(weights.dtype) * math.log(2), shards)


def _summed(relative: Array, log_peak: Array, shards: Shards) -> Weights:
    total = shards.sum(jnp.sum(relative))
    status = first_status(
        (jnp.isnan(total), Status.NAN_WEIGHT),
        (total == jnp.inf, Status.INFINITE_WEIGHT),
        (total == 0, Status.ZERO_WEIGHTS),
    )
    return Weights(relative, log_peak, total, status)


def kish_size(absolute: Array, squares: Array) -> Array:
    """The effective sample size, from the sums of |t| and of t**2. It is 0 if all terms are zero."""
    return absolute**2 / jnp.where(squares == 0, 1, squares)


def effective_size(weights: Array, shards: Shards = WHOLE) -> Array:
    return kish_size(shards.sum(jnp.sum(weights, axis=0)), shards.sum(jnp.sum(weights * weights, axis=0)))


def one_a_particle(name: str, values: arguments.Real) -> Array:
    if isinstance(values, float) or values.ndim != 1:
        raise ValueError(
            f"{name} must have one axis, got shape {np.shape(values)}: batch problems with jax.vmap"
        )
    arguments.as_count(f"the length of {name}", values.size, MAX_PARTICLES)
    return values


def as_log_weights(value: Any) -> Array:
    return one_a_particle("log_weights", arguments.as_real("log_weights", value))
