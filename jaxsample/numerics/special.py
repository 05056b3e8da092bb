"""Special functions that JAX lacks, loses in the tails, or runs as scalar code on a CPU."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from numpy.polynomial import polynomial

from jaxsample.numerics import coefficients
from jaxsample.numerics.backend import clamp_max, clamp_min, end_kernel
from jaxsample.numerics.derivatives import divide, linear_combination
from jaxsample.numerics.elementary import evaluate_estrin, log_positive

LOG_SQRT_2PI = math.log(2 * math.pi) / 2


def _polynomial(table: dict[int, tuple[float, ...]], x: Array) -> Array:
    return evaluate_estrin(table[jnp.finfo(x.dtype).bits], x)


def times_exp(factor: Array, exponent: Array) -> Array:
    """factor * exp(exponent), also where exp(exponent) alone is out of range."""
    root = jnp.exp(exponent / 2)
    return root * factor * root


def log_quotient(top: Array, bottom: Array) -> Array:
    """log(top / bottom), also where the quotient overflows or the two logs would cancel."""
    return 2 * jnp.log(divide(jnp.sqrt(top), jnp.sqrt(bottom)))


def scaled_by_exp(factor: Array, exponent: Array) -> Array:
    """`times_exp`, but rounded only once for a small exponent."""
    near = (jnp.abs(exponent) < 0.5) & (factor < jnp.inf)
    short = jnp.where(near, exponent, 0)
    return jnp.where(near, factor + factor * (short + exp_remainder(short)), times_exp(factor, exponent))


def _log_of_either(near: Array, gain: Array, far: Array) -> Array:
    """log1p(gain) where `near`, and log(far) elsewhere, for the price of one log."""
    ratio = jnp.where(near, 1 + gain, far)
    # The second term puts back what 1 + gain lost to rounding.
    return jnp.log(ratio) + jnp.where(near, (gain - (ratio - 1)) * (1 - gain), 0)


def log_of_ratio(top: Array, bottom: Array, gap: Array) -> Array:
    """`log_quotient`, but accurate relative to its own size, given gap = top - bottom."""
    near = jnp.abs(gap) < bottom / 2
    gain, root = divide(jnp.where(near, gap, 0), bottom), divide(jnp.sqrt(top), jnp.sqrt(bottom))
    return _log_of_either(near, gain, root) * jnp.where(near, 1, 2)


@jax.custom_jvp
def scaled_log(factor: Array, near: Array, gain: Array, far: Array) -> Array:
    """factor * log(1 + gain / factor) where `near`, and factor * log(far) elsewhere.

    Near, it tends to `gain` as the factor grows, and its derivative in the factor does not cancel.
    """
    return factor * _log_of_either(near, gain * (1 / factor), far)


@partial(scaled_log.defjvp, symbolic_zeros=True)
def _scaled_log_rule(primals: tuple[Array, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    factor, near, gain, far = primals
    found, inverse = scaled_log(*primals), 1 / jnp.where(near, 1 + gain * (1 / factor), far)
    log = found * (1 / factor)
    in_factor = jnp.where(near, exp_remainder(-jnp.where(near, log, 0)), log)
    slopes = in_factor, None, jnp.where(near, inverse, 0), jnp.where(near, 0, factor * inverse)
    return found, linear_combination(slopes, tangents, found)


class Squares(NamedTuple):
    """Two sums of squares, over the first. Their true quotient is `quotient * exp(log_excess)`."""

    quotient: Array
    log_excess: Array  # 0 unless the quotient is far from 1
    unit: Array  # a power of two that brings the first sum near 1
    inverse: Array  # of the first sum, so scaled


def compare_squares(first: Array, last: Array, width: Array) -> Squares:
    """(last**2 + width**2) / (first**2 + width**2). Scaled by powers of two, nothing overflows or rounds."""
    info = jnp.finfo(width.dtype)

    def exponent(leg: Array) -> Array:
        longer = clamp_max(clamp_min(jnp.abs(leg), width), 1 / float(info.tiny))
        return lax.bitcast_convert_type(lax.stop_gradient(longer), f"int{info.bits}") >> info.nmant

    def scaled(leg: Array, exponent: Array) -> tuple[Array, Array]:
        unit = lax.bitcast_convert_type((2 * info.maxexp - 2 - exponent) << info.nmant, width.dtype)
        return unit, (leg * unit) ** 2 + (width * unit) ** 2

    own = exponent(first)
    excess = exponent(last) - jnp.clip(exponent(last), own - 16, own + 16)
    (unit, bottom), (_, top) = scaled(first, own), scaled(last, own + excess)
    return Squares(top * (1 / bottom), math.log(4) * excess.astype(width.dtype), unit, 1 / bottom)


def exp_remainder_ratio(x: Array) -> Array:
    """(exp(x) - 1 - x) / x**2, for |x| <= 1."""
    return evaluate_estrin([1 / math.factorial(k) for k in range(2, 11 if x.dtype.itemsize == 4 else 19)], x)


def exp_remainder(x: Array) -> Array:
    """exp(x) - 1 - x, for |x| <= 1."""
    return x * x * exp_remainder_ratio(x)


def exprel(x: Array) -> Array:
    """expm1(x) / x. Its derivatives do not cancel near 0."""
    near = jnp.abs(x) < 1
    short, long = jnp.where(near, x, 0), jnp.where(near, 1, x)
    return jnp.where(near, 1 + short * exp_remainder_ratio(short), divide(jnp.exp(long) - 1, long))


def log1p_ratio(x: Array) -> Array:
    """log1p(x) / x."""
    return 1 / exprel(jnp.log1p(x))


def hypot(first: Array, second: Array) -> Array:
    """As `jnp.hypot`, for a `second` that is not negative, with derivatives that do not overflow."""
    swap = jnp.abs(first) > second
    longer = jnp.where(swap, jnp.abs(first), second)
    slope = divide(jnp.where(swap, second, first), jnp.where(longer == 0, 1, longer))
    return longer * jnp.sqrt(1 + slope * slope)


def log_of_complement(
    complement: Array, probability: Array, log: Callable[[Array], Array] = jnp.log
) -> Array:
    """log(complement), where complement = 1 - probability, at half the cost of choosing log or log1p."""
    # Near 1 the complement is rounded. The second term puts back what it lost, and fades toward 0.
    # It must be the nearest float, or the term's own rounding would drown a tiny probability.
    complement = jnp.where(jnp.abs(probability) < 0.25, 1 - probability, complement)
    return log(complement) + complement * ((1 - complement) - probability)


def _evaluate_remainder(z: Array) -> tuple[Array, Array, Array]:
    """Return the numerator and denominator of `fraction_remainder`, and the argument that they were given.

    Past that argument the remainder is negligible beside z. Both are scaled so that z times them is finite.
    """
    bits = jnp.finfo(z.dtype).bits
    limit, factor = (2.0**12, 2.0**-52) if bits == 32 else (2.0**28, 2.0**-290)
    clamped = clamp_max(z, limit)
    numerator, denominator = (
        evaluate_estrin([factor * term for term in table[bits]], clamped)
        for table in (coefficients.FRACTION_REMAINDER, coefficients.FRACTION_REMAINDER_DIVISOR)
    )
    return numerator, denominator, clamped


def fraction_remainder(z: Array) -> Array:
    """The k for which `mean_excess(z)` is 1 / (z + k)."""
    numerator, denominator, clamped = _evaluate_remainder(z)
    return divide(numerator, denominator) * divide(clamp_min(clamped, 1), clamp_min(z, 1))


@jax.custom_jvp
def mean_excess(z: Array) -> Array:
    """E[Z - z | Z > z], which is 1 / mills_ratio(z) - z without the cancellation.

    It holds from z = -0.1 in float32, and from -0.002 in float64.
    """
    numerator, denominator, _ = _evaluate_remainder(z)
    return denominator / (z * denominator + numerator)


@jax.custom_jvp
def mills_ratio(z: Array) -> Array:
    """P(Z > z) / pdf(z), where `mean_excess` holds."""
    return 1 / (z + mean_excess(z))


# The textbook derivatives, such as z * ratio - 1, cancel in the tail. Each of these instead goes one
# step down the continued fraction 1 / (z + 1 / (z + 2 / (z + ...))).
mills_ratio.defjvps(lambda tangent, ratio, z: -ratio * (mean_excess(z) * tangent))
mean_excess.defjvps(lambda tangent, excess, z: excess * (excess - fraction_remainder(z)) * tangent)


def bounded_mills_ratio(z: Array) -> Array:
    """`mills_ratio` with one division, for z in [0, 100]."""
    bits = jnp.finfo(z.dtype).bits
    remainder, divisor = coefficients.FRACTION_REMAINDER[bits], coefficients.FRACTION_REMAINDER_DIVISOR[bits]
    numerator = polynomial.polyadd(polynomial.polymulx(divisor), remainder)
    denominator = polynomial.polyadd(polynomial.polymulx(numerator), divisor)
    return evaluate_estrin(numerator.tolist(), z) / evaluate_estrin(denominator.tolist(), z)


def normal_tail(z: Array) -> Array:
    """P(Z > z) for z >= 0."""
    return jnp.exp(-0.5 * z * z) * (mills_ratio(z) / math.sqrt(2 * math.pi))


def step_of_hazard(first_order: Array, growth: Array) -> Array:
    """The step that a steady hazard rate would take, corrected for that rate's relative slope."""
    return 2 * first_order / (1 + jnp.sqrt(1 + 2 * first_order * growth))


def half_normal_quantile(depth: Array) -> Array:
    """The z with P(|Z| > z) = exp(-depth), to a depth of 130 in float32 and 1,200 in float64."""
    x = jnp.sqrt(1 + depth) - 1
    top = _polynomial(coefficients.NORMAL_QUANTILE, x)
    return depth * top / _polynomial(coefficients.NORMAL_QUANTILE_DIVISOR, x)


def normal_quantile(lower: Array, upper: Array, centred: Array) -> Array:
    """The z with P(Z < z) = lower, given also upper = 1 - lower and centred = lower - upper."""
    depth = end_kernel(-log_of_complement(2 * clamp_max(lower, upper), jnp.abs(centred), log_positive))
    return jnp.copysign(half_normal_quantile(depth), centred)


def cauchy_quantile(lower: Array, upper: Array, centred: Array) -> Array:
    """tan(pi * centred / 2), with the arguments of `normal_quantile`. The tails carry the poles."""
    return centred * _polynomial(coefficients.CAUCHY_QUANTILE, centred * centred) / (4 * lower * upper)


def sin_half_pi(x: Array) -> Array:
    """sin(pi * x / 2) for |x| <= 1."""
    return x * _polynomial(coefficients.SINE_RATIO, x * x)


def arctan_ratio(y: Array) -> Array:
    """arctan(y) / y for |y| <= 1. Its derivative does not cancel near 0."""
    return _polynomial(coefficients.ARCTAN_RATIO, y * y)
