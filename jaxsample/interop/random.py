"""Drop-ins for `jax.random`, with its signatures. They have the same distributions, not the same streams."""

import math
from collections.abc import Sequence
from functools import partial
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike

from jaxsample.distributions.normal import Normal
from jaxsample.distributions.sharded import draws_of_shape
from jaxsample.distributions.tabular import columns
from jaxsample.distributions.tabular.categorical import Categorical
from jaxsample.distributions.truncated import Truncated
from jaxsample.faults import blank_unless
from jaxsample.numerics import arguments, requirements, subsets
from jaxsample.numerics.arguments import Real, Shape
from jaxsample.numerics.sharding import Placement
from jaxsample.numerics.uniforms import MAX_DRAWS

__all__ = ["choice", "truncated_normal"]

_MOST_CHOICES = 2**30


class _OpenNormal(Normal):
    _open_bounds: ClassVar[bool] = True


def truncated_normal(
    key: Array,
    lower: ArrayLike,
    upper: ArrayLike,
    shape: int | Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    mode: str = "low",
    out_sharding: Placement = None,
) -> Array:
    """Standard normal draws strictly between `lower` and `upper`, which must broadcast to `shape`.

    They are right however far out or narrow the interval is, whatever `mode` is, and differentiable in both
    bounds. An empty interval raises `ValueError`, or under tracing gives NaN.
    """
    arguments.one_of("mode", mode, ("low", "high"))
    dtype = jax.dtypes.canonicalize_dtype(float if dtype is None else dtype)
    if not jnp.issubdtype(dtype, jnp.floating):
        raise ValueError(f"dtype must be a float type, got {dtype}")
    low, high = arguments.as_real("lower", lower), arguments.as_real("upper", upper)
    whole = arguments.broadcast_shape(lower=low, upper=high)
    if shape is not None:
        bounds, whole = whole, arguments.as_shape("shape", shape, MAX_DRAWS)
        if bounds and arguments.broadcast_shape(bounds=bounds, shape=whole) != whole:
            raise ValueError(f"lower and upper, of shape {bounds}, must broadcast to shape={whole}")
    requirements.enforce([requirements.ordered("lower", low, "upper", high)], dtype)
    return _truncated_normal(arguments.as_key(key), low, high, whole, dtype, out_sharding)


@partial(jax.jit, static_argnums=(3, 4, 5))
def _truncated_normal(
    key: Array, low: Real, high: Real, shape: Shape, dtype: np.dtype, out_sharding: Placement
) -> Array:
    normal = _OpenNormal(0.0, 1.0)  # type: ignore[arg-type]
    distribution = Truncated(normal, jnp.asarray(low, dtype), jnp.asarray(high, dtype))
    return draws_of_shape(distribution, key, shape, out_sharding)


def choice(
    key: Array,
    a: ArrayLike,
    shape: int | Sequence[int] = (),
    replace: bool = True,
    p: ArrayLike | None = None,
    axis: int = 0,
    mode: str | None = None,
) -> Array:
    """Random entries of `a` along `axis`, or of `arange(a)` for an integer, in random order.

    `p` need not be normalised, and is resolved to 2**-63 whatever `mode` is. An entry of zero probability is
    never chosen. A bad `p` raises `ValueError`, or under tracing gives NaN, or -1 for integers.
    """
    key, shape = arguments.as_key(key), arguments.as_shape("shape", shape, _MOST_CHOICES)
    count = arguments.as_count("the number of draws", math.prod(shape), _MOST_CHOICES, least=0)
    arguments.one_of("mode", mode, (None, "low", "high", "highest"))
    if np.ndim(a):
        pool = arguments.as_array("a", a)
        axis = np.lib.array_utils.normalize_axis_index(axis, pool.ndim)
        size = pool.shape[axis]
    else:
        pool, size = None, arguments.as_count("a", a, jnp.iinfo(jnp.result_type(int)).max, least=0)
    if count > size and not (replace and size):
        raise ValueError(f"cannot choose {count:,} of {size:,} entries with replace={replace}")
    weights = None if p is None or not count else _as_weights(p, size, 1 if replace else count)
    return _choice(key, pool, weights, size, shape, bool(replace), axis)


def _as_weights(p: ArrayLike, size: int, needed: int) -> Array:
    weights = columns.as_weights("p", p)
    if weights.shape != (size,):
        raise ValueError(f"p must have shape ({size},), one entry for each of a's, got {weights.shape}")
    requirements.enforce(columns.weights("p", weights), weights.dtype)
    if needed > 1 and not arguments.is_traced(weights):
        with jax.ensure_compile_time_eval():
            if (possible := int(_possible(weights))) < needed:
                raise ValueError(
                    f"cannot choose {needed:,} with replace=False: p has {possible:,} positive entries"
                )
    return weights


@jax.jit
def _possible(weights: Array) -> Array:
    return jnp.count_nonzero(weights > 0)


@partial(jax.jit, static_argnums=(3, 4, 5, 6))
def _choice(
    key: Array, pool: Array | None, weights: Array | None, size: int, shape: Shape, replace: bool, axis: int
) -> Array:
    count = math.prod(shape)
    if not count:
        indices = jnp.zeros(shape, int)
    elif weights is None:
        indices = (
            subsets.uniform_indices(key, size, shape)
            if replace
            else subsets.distinct_indices(key, size, count)
        )
    else:
        weights = lax.stop_gradient(weights).astype(arguments.working_dtype(weights.dtype))
        if replace:
            indices = Categorical(weights).sample(key, shape)
        else:
            valid = requirements.satisfied(columns.weights("p", weights), weights.dtype).all()
            valid &= _possible(weights) >= count
            indices = blank_unless(valid, subsets.weighted_distinct_indices(key, weights, count))
    indices = indices.reshape(shape).astype(int)
    if pool is None:
        return indices
    chosen = jnp.take(pool, indices, axis, mode="clip")
    # A bad p fails every draw.
    return chosen if weights is None else blank_unless(indices.ravel()[0] >= 0, chosen)
