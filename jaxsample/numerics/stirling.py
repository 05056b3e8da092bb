"""The pieces of a density's saddle-point form (Loader 2000), in which no two values of lgamma cancel."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from jaxsample.numerics.backend import materialize
from jaxsample.numerics.derivatives import divide
from jaxsample.numerics.elementary import horner
from jaxsample.numerics.special import LOG_SQRT_2PI, exp_remainder, log_of_ratio

# Bernoulli numbers B(2n) over 2n (2n - 1). Float32 needs the first three.
_SERIES = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156, -3617 / 122400)


@jax.jit
def stirling_error(x: Array) -> Array:
    """lgamma(x) - ((x - 1/2) log x - x + log sqrt(2 pi)), for x > 0."""
    shift, terms = (4, 3) if x.dtype.itemsize == 4 else (8, 8)
    low = x < shift
    small = jnp.where(low, x, 1)
    inverse = 1 / jnp.where(low, small + shift, x)
    rising = math.prod((small + k) * inverse for k in range(1, shift))
    recurrence = -(small + 0.5) * jnp.log(small * inverse) - jnp.log(rising) - shift
    return inverse * horner(_SERIES[:terms], inverse * inverse) + jnp.where(low, recurrence, 0)


def deviance(count: Array, gap: Array, log_ratio: Array) -> Array:
    """gap - count * log_ratio, where mean = count + gap and log_ratio = log(mean / count)."""
    near = jnp.abs(gap) < count / 2
    step = jnp.log1p(divide(jnp.where(near, gap, 0), jnp.where(near, count, 1)))
    return jnp.where(near, count * exp_remainder(step), gap - count * log_ratio)


@jax.jit
def log_gamma_height(shape: Array, log_x: Array, gap: Array) -> Array:
    """log(x**shape * exp(-x) / gamma(shape)), given an accurate gap = x - shape."""
    log_peak = jnp.log(shape) / 2 - LOG_SQRT_2PI - stirling_error(shape)
    return log_peak - deviance(shape, gap, log_x - jnp.log(shape))


@jax.jit
def log_beta_height(a: Array, b: Array, logit: Array, gap: Array) -> Array:
    """log(p**a * q**b / beta(a, b)), given logit = log(p / q) and an accurate gap = b p - a q."""
    log_q = -jnp.log1p(jnp.exp(-jnp.abs(logit))) - jnp.where(logit < 0, 0, logit)
    log_p = -jnp.log1p(jnp.exp(-jnp.abs(logit))) + jnp.where(logit < 0, logit, 0)
    log_a_share, log_b_share = -jnp.log1p(divide(b, a)), -jnp.log1p(divide(a, b))
    log_peak = (jnp.log(a) + log_b_share) / 2 - LOG_SQRT_2PI
    log_peak += stirling_error(a + b) - stirling_error(a) - stirling_error(b)
    return log_peak - deviance(a, gap, log_p - log_a_share) - deviance(b, -gap, log_q - log_b_share)


@jax.jit
def log_rising_excess(start: Array, end: Array, step: Array) -> Array:
    """lgamma(end) - lgamma(start) - step * log(start), given an accurate step = end - start."""
    growth = materialize(log_of_ratio(end, start, step))
    near = jnp.abs(growth) < 1
    spread = jnp.where(near, end * exp_remainder(-jnp.where(near, growth, 0)), end * growth - step)
    return spread - growth / 2 + (stirling_error(end) - stirling_error(start))
