"""Poisson and binomial quantiles, with no data-dependent loop.

The CDF extends to real counts as an incomplete gamma or beta function, and a quantile is the floor of the
real one. That has a uniform asymptotic expansion in the count, whose higher terms are fitted polynomials.
Within `SUMMED_COUNTS` of an end of the support, the probabilities are summed instead.

The fits have float32 accuracy. In float64, a real quantile that is too near an integer gives -1.
"""

from collections.abc import Callable
from itertools import accumulate

import jax
import jax.numpy as jnp
from jax import Array

from jaxsample.numerics import quantile_coefficients as tables
from jaxsample.numerics.backend import clamp_max, clamp_min, end_kernel
from jaxsample.numerics.elementary import evaluate_bivariate, evaluate_estrin, exp_finite, log_positive
from jaxsample.numerics.products import product_minus
from jaxsample.numerics.quantile_coefficients import SUMMED_COUNTS
from jaxsample.numerics.special import log_of_complement, normal_quantile
from jaxsample.numerics.uniforms import Level

_MAX_DEVIATE = tables.MAX_DEVIATE[32]
# Below this mean, the mass past the summed counts is too small to be 1 minus their sum, and is a series.
_SERIES_MEAN = 6.5
_SERIES_TERMS = {4: 14, 8: 28}
_NEWTON_STEPS = 3
# The fits' error is within this many standard deviations, for deviations of 1 and up.
_FIT_ERROR = 1e-5


def _sum_probabilities(first: Array, get_ratio: Callable[[int], Array], mean: Array, level: Level) -> Array:
    """The quantile as a float, capped at `SUMMED_COUNTS`.

    `first` is P(0), and `get_ratio(k)` is P(k) / P(k - 1). Each tail is summed from its own end.
    """
    ratios = list(map(get_ratio, range(1, SUMMED_COUNTS + _SERIES_TERMS[mean.dtype.itemsize])))
    series = jnp.ones_like(mean)
    for ratio in reversed(ratios[SUMMED_COUNTS:]):
        series = 1 + ratio * series
    *probabilities, next_probability = accumulate(ratios[:SUMMED_COUNTS], jnp.multiply, initial=first)
    lower_tails = list(accumulate(probabilities))
    series_tail = jnp.where(next_probability > 0, next_probability * end_kernel(series), 0)
    last_tail = jnp.where(mean < _SERIES_MEAN, series_tail, 1 - lower_tails[-1])
    upper_tails = accumulate(reversed(probabilities[1:]), initial=last_tail)
    from_below = sum(jnp.where(tail < level.lower, jnp.ones_like(tail), 0) for tail in lower_tails)
    from_above = sum(jnp.where(tail > level.upper, jnp.ones_like(tail), 0) for tail in upper_tails)
    return end_kernel(jnp.where(level.lower < level.upper, from_below, from_above))


def _round_down(base: Array, offset: Array, deviation: Array, z: Array) -> tuple[Array, Array]:
    """Return floor(base + offset) for an int32 `base`, and where that is accurate."""
    whole, is_accurate = jnp.floor(offset), jnp.abs(z) <= _MAX_DEVIATE
    if offset.dtype.itemsize == 8:
        is_accurate &= jnp.abs(offset - whole - 0.5) < 0.5 - _FIT_ERROR * clamp_min(deviation, 1)
    return base + whole.astype(jnp.int32), is_accurate


def _compute_deviate(level: Level) -> Array:
    return end_kernel(normal_quantile(*level, level.lower - level.upper))


@jax.jit
def invert_poisson_cdf(rate: Array, level: Level) -> Array:
    """The int32 quantile for a positive `rate`, or -1 where it is not accurate."""
    first = end_kernel(exp_finite(-rate))
    bounded_rate = clamp_max(rate, 1e3)  # past which `first` is 0, and products of ratios might overflow
    summed = _sum_probabilities(first, lambda count: bounded_rate * (1 / count), rate, level)

    z, deviation = _compute_deviate(level), jnp.sqrt(rate)
    shifted = clamp_min(z / deviation + tables.POISSON_SHIFT, 0.1)
    variable = end_kernel(log_positive(shifted) - 1)
    slope = evaluate_bivariate(tables.POISSON_SLOPE, variable, variable)
    offset = z * deviation * slope + evaluate_bivariate(tables.POISSON_OFFSET, variable, 1 / (rate * shifted))
    base = jnp.floor(rate)
    count, is_accurate = _round_down(base.astype(jnp.int32), end_kernel(offset + (rate - base)), deviation, z)
    count = jnp.where(is_accurate, clamp_min(count, SUMMED_COUNTS), -1)
    return jnp.where(summed < SUMMED_COUNTS, summed.astype(jnp.int32), count)


def _compute_entropy_terms(gain: Array) -> tuple[Array, Array]:
    """Return log1p(gain) / gain, and ((1 + gain) log1p(gain) - gain) / gain**2. Neither cancels near 0."""
    is_near = jnp.abs(gain) < 0.4
    inverse = 1 / jnp.where(is_near, 2 + gain, gain)
    # log1p(gain) is 2 atanh(ratio).
    ratio = gain * inverse
    series = evaluate_estrin([1 / (2 * k + 3) for k in range(5)], ratio * ratio)
    log_ratio = jnp.where(is_near, 2 + 2 * ratio * ratio * series, log_positive(1 + gain)) * inverse
    entropy = jnp.where(is_near, 1 + (1 + ratio) * ratio * series, (1 + gain) * log_ratio - 1) * inverse
    return log_ratio, entropy


def _compute_tilt_correction(p: Array, shift: Array, root: Array, tilt: Array, total: Array) -> Array:
    """The terms of the real binomial quantile after the leading one. `tilt` is the change in log odds."""
    successes, failures = 1 + (1 - p) * shift, 1 - p * shift  # each over its mean
    skewness, spread = 1 - 2 * p * successes, p * (1 - p) * successes * failures
    series = skewness / 3 + tilt * ((13 * spread - 1) / 36 - tilt * skewness * (1 + 203 * spread) / 1620)
    closed_form = log_positive(root * root * successes * failures) / (2 * tilt)
    constant, inverse = end_kernel(jnp.where(jnp.abs(tilt) < 0.1, series, closed_form)), 1 / (total * spread)
    first, second = (
        evaluate_bivariate(table, tilt, constant)
        for table in (tables.BINOMIAL_FIRST_ORDER, tables.BINOMIAL_SECOND_ORDER)
    )
    return constant + inverse * (first + inverse * second)


def _solve_binomial_offset(total: Array, p: Array, z: Array) -> Array:
    """The real quantile minus total * p, where `total` is the trials plus 1 and `p` is at most 1/2.

    Its leading term is total * p * q * shift, at which the relative entropy is z**2 / (2 total).
    """
    q = 1 - p
    variance = total * p * q
    target = end_kernel(clamp_min(z / jnp.sqrt(variance), -2.4))
    # Within one count of an end, the result is not used.
    lowest = clamp_min(clamp_max((1 / variance - 1 / q), 0), -0.99 / q)
    lowest, highest = end_kernel((lowest, 1 / p - 1 / variance))
    shift = target * (1 + (q - p) / 6 * target / (1 + clamp_min(target, 0) / 12))
    for _ in range(_NEWTON_STEPS):
        last_shift = end_kernel(clamp_max(clamp_min(shift, lowest), highest))
        (success_log, success_entropy), (failure_log, failure_entropy) = map(
            _compute_entropy_terms, (q * last_shift, -p * last_shift)
        )
        # The signed root of twice the entropy, and the change in log odds, each over the shift.
        root, tilt = end_kernel(
            (jnp.sqrt(2 * (q * success_entropy + p * failure_entropy)), q * success_log + p * failure_log)
        )
        shift = last_shift + (target - last_shift * root) * root / tilt
    correction = _compute_tilt_correction(p, last_shift, root, last_shift * tilt, total)
    return end_kernel(variance * shift + correction)


@jax.jit
def invert_binomial_cdf(trials: Array, probability: Array, level: Level) -> Array:
    """The int32 quantile for positive `trials` and a probability in (0, 1), or -1 where it is inaccurate."""

    def mirror_level(is_mirrored: Array, level: Level) -> Level:
        return Level(*end_kernel([jnp.where(is_mirrored, *pair) for pair in (level[::-1], level)]))

    # The rarer outcome is counted.
    is_mirrored, dtype = probability > 0.5, probability.dtype
    p, level = jnp.where(is_mirrored, 1 - probability, probability), mirror_level(is_mirrored, level)
    z, total = _compute_deviate(level), (trials + 1).astype(dtype)
    offset, base = _solve_binomial_offset(total, p, z), jnp.floor(total * p)
    leading = (trials + 1) & -128  # a float holds it exactly
    remainder = product_minus(p, leading.astype(dtype), base, -p * ((trials + 1) - leading).astype(dtype))
    count, is_accurate = _round_down(base.astype(jnp.int32), offset + remainder, jnp.sqrt(total * p), z)

    from_top = (base + offset > total / 2) & (trials >= SUMMED_COUNTS) & (p > 0.01)
    success, failure = end_kernel((jnp.where(from_top, 1 - p, p), jnp.where(from_top, p, 1 - p)))
    first = end_kernel(
        exp_finite((total - 1) * end_kernel(log_of_complement(failure, success, log_positive)))
    )
    odds = end_kernel(jnp.where(first > 0, success / failure, 0))
    summed = _sum_probabilities(
        first, lambda k: (total - k) * (odds * (1 / k)), (total - 1) * success, mirror_level(from_top, level)
    ).astype(jnp.int32)
    count = jnp.where(from_top, clamp_max(count, trials - SUMMED_COUNTS), clamp_min(count, SUMMED_COUNTS))
    is_summed = summed < SUMMED_COUNTS
    count = jnp.clip(jnp.where(is_summed, jnp.where(from_top, trials - summed, summed), count), 0, trials)
    return jnp.where(is_summed | is_accurate, jnp.where(is_mirrored, trials - count, count), -1)
