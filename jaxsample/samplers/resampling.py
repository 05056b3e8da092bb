"""Resampling of weighted particles."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxsample.faults import Result, check_if_concrete
from jaxsample.numerics import arguments
from jaxsample.numerics.backend import call_with_even_sizes, padded
from jaxsample.numerics.sharding import Placement
from jaxsample.numerics.shards import Shards
from jaxsample.samplers.offspring import SCHEMES
from jaxsample.samplers.weights import MAX_PARTICLES, as_log_weights, effective_size, weigh, weigh_linear


class Resampled(Result):
    """The result of resampling.

    Attributes:
        indices: the chosen particles, in increasing order. Without usable weights, 0, 1, 2, ...
        log_mean_weight: log(mean(exp(log_weights))), a particle filter's likelihood increment.
        ess: the effective sample size of the weights.
        status: a `Status`.
    """

    indices: Array
    log_mean_weight: Array
    ess: Array
    status: Array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """The indices. A failed run raises its error."""
        self._raise_if_faulty()
        return np.array(self.indices, dtype, copy=copy)


RESAMPLED_ROWS = Resampled(True, False, False, False)  # type: ignore[arg-type]


def resample_rows(
    values: Array, key: Array, *, count: int, method: str, shards: Shards, linear: bool = False
) -> Resampled:
    """On each of the shards, from log-weights or from `linear` ones."""
    size, rows = values.size * shards.parts, count // shards.parts

    def resample_padded(padded_size: int, padded_count: int) -> Resampled:
        padded_values = padded(values, padded_size // shards.parts, 0 if linear else -jnp.inf)
        weights = (weigh_linear if linear else weigh)(padded_values, shards)
        ends = SCHEMES[method](key, lax.stop_gradient(weights.relative), count, shards)
        chosen, identity = shards.count_up_to(ends, padded_count)[:rows], shards.indices(rows)
        indices = jnp.where(weights.status == 0, chosen, identity % size if count > size else identity)
        log_mean = weights.log_peak + jnp.log(weights.total / size)
        return Resampled(indices, log_mean, effective_size(weights.relative, shards), weights.status)

    return resample_padded(size, count) if shards else call_with_even_sizes(resample_padded, size, count)


@partial(jax.jit, static_argnums=(2, 3, 4, 5))
def _resample(key: Array, values: Array, count: int, method: str, shards: Shards, linear: bool) -> Resampled:
    of_rows = partial(resample_rows, count=count, method=method, shards=shards, linear=linear)
    return shards.run(of_rows, values, key, cut=RESAMPLED_ROWS)


def checked_method(method: str) -> str:
    return arguments.one_of("method", method, SCHEMES)


def checked_options(size: int, num_samples: int | None, method: str) -> tuple[int, str]:
    count = size if num_samples is None else arguments.as_count("num_samples", num_samples, MAX_PARTICLES)
    return count, checked_method(method)


def resample(
    key: Array,
    log_weights: ArrayLike,
    num_samples: int | None = None,
    *,
    method: str = "systematic",
    out_sharding: Placement = None,
) -> Resampled:
    """Choose `num_samples` particles (by default as many as there are) in proportion to their weights.

    The weights need not be normalised, and one of -inf is never chosen. Sums are exact integers, so
    float32 shows no bias at 2**24 particles. The methods, from least noise to most:

    - "systematic": every count is within 1 of its expectation.
    - "stratified": one independent point in each of `num_samples` equal strata.
    - "residual": the whole part of each expected count, and the rest multinomially.
    - "multinomial": independent choices, though returned in order.

    Sharded weights give sharded indices. `out_sharding` names the sharding where tracing hides it.
    """
    return resample_checked(key, as_log_weights(log_weights), num_samples, method, out_sharding)


def resample_checked(
    key: Array,
    values: Array,
    num_samples: int | None,
    method: str,
    out_sharding: Placement,
    linear: bool = False,
) -> Resampled:
    count, method = checked_options(values.size, num_samples, method)
    shards = Shards.holding(values) if out_sharding is None else Shards.asked(out_sharding, values.size)
    shards = shards.sharing("num_samples", count)
    return check_if_concrete(_resample(arguments.as_key(key), values, count, method, shards, linear))
