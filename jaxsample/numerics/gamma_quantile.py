"""The standard gamma distribution's quantile and CDF, with no data-dependent loop.

The quantile is one polynomial in each of two regimes.

- Small shapes: u**(1 / shape) is taken through the exponential's quantile, which then has the gamma's power
  law at 0 and its exponential tail. The polynomial is the ratio of the two quantiles.
- Large shapes: log(x / shape) is a polynomial in z / sqrt(shape) and 1 / shape, for the normal quantile z.
  Those are the variables of the uniform asymptotic expansion.
"""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsample.numerics import quantile_coefficients as tables
from jaxsample.numerics.backend import clamp_max, clamp_min, end_kernel
from jaxsample.numerics.derivatives import divide
from jaxsample.numerics.elementary import evaluate_bivariate, exp_finite, log_positive
from jaxsample.numerics.special import (
    bounded_mills_ratio,
    exp_remainder,
    half_normal_quantile,
    log_of_complement,
)
from jaxsample.numerics.uniforms import Level

_SMALL_TABLES = {32: tables.SMALL_GAMMA_32, 64: tables.SMALL_GAMMA_64}
_LARGE_TABLES = {32: tables.LARGE_GAMMA_32, 64: tables.LARGE_GAMMA_64}
_LARGE_CDF_TABLES = {32: tables.LARGE_GAMMA_CDF_32, 64: tables.LARGE_GAMMA_CDF_64}
_NEWTON_STEPS = {4: 4, 8: 5}
# Below exp of minus this, the quantile is a power of the level to every digit.
_POWER_LAW_DEPTH = 40


def _compute_quantile_ratio(shape: Array, exponential: Array) -> Array:
    """For a small shape, the gamma's quantile over the exponential's."""
    bits = jnp.finfo(shape.dtype).bits
    shift, limit, split = (
        tables.GAMMA_SHIFT[bits],
        tables.GAMMA_MAX_EXPONENTIAL[bits],
        tables.GAMMA_SPLIT[bits],
    )
    return evaluate_bivariate(
        _SMALL_TABLES[bits],
        2 * (limit + shift) / limit * exponential / (exponential + shift) - 1,
        4 * shape / (shape + split) - 1,
    )


def _split_exponential(depth: Array) -> tuple[Array, Array]:
    """Return exp(-depth) and its complement."""
    power = end_kernel(exp_finite(-depth))
    return power, end_kernel(jnp.where(depth < 1, depth - exp_remainder(-clamp_max(depth, 1)), 1 - power))


def _invert_small_shape(shape: Array, log_lower: Array) -> tuple[Array, Array]:
    depth = clamp_max(divide(-log_lower, shape), float(jnp.finfo(shape.dtype).max) / 4)
    near_depth = clamp_max(depth, _POWER_LAW_DEPTH)
    power, complement = _split_exponential(near_depth)
    exponential = end_kernel(-log_of_complement(complement, power, log_positive))
    return exponential * _compute_quantile_ratio(shape, exponential), near_depth - depth


def _compute_small_shape_tails(shape: Array, x: Array) -> Level:
    """Newton's method inverts the quantile's polynomial. A fit of the inverse converges too slowly."""
    limit = tables.GAMMA_MAX_EXPONENTIAL[jnp.finfo(shape.dtype).bits]

    def compute_quantile(shape: Array, exponential: Array) -> Array:
        return exponential * _compute_quantile_ratio(shape, exponential)

    exponential = clamp_max(x, limit)
    for _ in range(_NEWTON_STEPS[shape.dtype.itemsize]):
        # At the root, the last step alone has the right derivative.
        exponential = end_kernel(lax.stop_gradient(exponential))
        slope = jax.jvp(
            partial(compute_quantile, lax.stop_gradient(shape)), (exponential,), (jnp.ones_like(exponential),)
        )[1]
        step = (x - compute_quantile(shape, exponential)) / slope
        exponential = clamp_max(clamp_min(exponential + step, exponential / 8), limit)
    power, complement = _split_exponential(end_kernel(exponential))
    return Level(*_split_exponential(end_kernel(-shape * log_of_complement(complement, power, log_positive))))


@jax.jit
def compute_gamma_tails(shape: Array, x: Array) -> Level:
    """Return both tails at an `x` that is a positive normal float or infinite.

    A tail whose normal quantile is past `MAX_DEVIATE` is only known to be that small.
    """
    bits = jnp.finfo(shape.dtype).bits
    split, max_deviate = tables.GAMMA_SPLIT[bits], tables.MAX_DEVIATE[bits]
    small_shape, large_shape = clamp_max(shape, split), clamp_min(shape, split)
    small = _compute_small_shape_tails(*jnp.broadcast_arrays(small_shape, clamp_max(x, 1e3)))

    # The fit holds between the quantiles at the extreme deviates, which these bracket closely.
    root = lax.sqrt(large_shape)
    reach = max_deviate / root
    log_ratio = end_kernel(log_positive(clamp_min(clamp_max(divide(x, large_shape), 1e3), 1e-9)))
    log_ratio = clamp_max(
        clamp_min(log_ratio, -reach * (1 + reach / 6 * (1 + reach / 4))), reach / (1 + reach / 6)
    )
    z = end_kernel(root * evaluate_bivariate(_LARGE_CDF_TABLES[bits], log_ratio, 1 / large_shape))
    depth = jnp.where(z < 0, -z, z)
    tail = end_kernel(exp_finite(-z * z / 2) * bounded_mills_ratio(depth) / math.sqrt(2 * math.pi))
    large = Level(jnp.where(z < 0, tail, 1 - tail), jnp.where(z < 0, 1 - tail, tail))
    return end_kernel(jax.tree.map(partial(jnp.where, shape < split), small, large))


@jax.jit
def invert_gamma_cdf(shape: Array, level: Level) -> tuple[Array, Array]:
    """Return (factor, log_factor). The quantile is factor * exp(log_factor), which may underflow.

    It holds for levels whose normal quantile is within `MAX_DEVIATE`, as those of samples are.
    """
    bits = jnp.finfo(shape.dtype).bits
    split, centered = tables.GAMMA_SPLIT[bits], level.lower - level.upper
    is_small = shape < split
    # One log serves both regimes.
    tail = jnp.where(is_small, level.lower, 2 * clamp_max(*level))
    log_tail = end_kernel(
        log_of_complement(tail, jnp.where(is_small, level.upper, jnp.abs(centered)), log_positive)
    )
    factor, log_factor = _invert_small_shape(clamp_max(shape, split), log_tail)

    z = end_kernel(jnp.copysign(half_normal_quantile(-log_tail), centered))
    inverse_root = divide(jnp.ones_like(shape), lax.sqrt(clamp_min(shape, split)))
    log_ratio = evaluate_bivariate(_LARGE_TABLES[bits], z * inverse_root, inverse_root * inverse_root)
    return end_kernel((jnp.where(is_small, factor, shape), jnp.where(is_small, log_factor, log_ratio)))
