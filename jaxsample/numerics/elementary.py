"""Polynomials, and a float32 exp and log for restricted arguments.

A fused CPU kernel is bound by the latency of its longest dependency chain. These chains are about half as
long as those of XLA's exp and log, which also handle zero, infinity and NaN.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsample.numerics import coefficients
from jaxsample.numerics.backend import by_platform
from jaxsample.numerics.derivatives import linear_combination, perturbed

_Table = tuple[tuple[float, ...], ...]

_MANTISSA_BITS = 23
_SQRT_HALF_BITS = np.float32(math.sqrt(0.5)).view(np.int32)
# Adding this rounds a float32 to an integer, which is then in the low bits of the sum.
_ROUNDING_SHIFT = np.float32(1.5 * 2**23)
# A short leading part of log 2, whose product with any exponent is exact.
_LOG_2_HIGH = 0.693359375
_MIN_EXP_ARGUMENT = -87.3


def horner(terms: Sequence[Any], x: Array) -> Array:
    """The polynomial with these coefficients, the constant first."""
    *rest, total = terms
    for coefficient in reversed(rest):
        total = total * x if isinstance(coefficient, float) and coefficient == 0 else total * x + coefficient
    return total


def evaluate_estrin(terms: Sequence[Any], x: Array) -> Array:
    """`horner`, by Estrin's scheme, whose dependency chain is logarithmic in the degree."""
    if len(terms) <= 3:
        return horner(terms, x)
    pairs = [horner(terms[index : index + 2], x) for index in range(0, len(terms), 2)]
    return evaluate_estrin(pairs, x * x)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
@partial(jax.jit, static_argnums=0)
def evaluate_bivariate(table: _Table, x: Array, y: Array) -> Array:
    """The sum of table[i][j] * x**i * y**j. If `y` is a scalar, the rows are evaluated once."""

    def evaluate_table(table: Sequence[Sequence[Any]], x: Array, y: Array) -> Array:
        return evaluate_estrin([horner(row, y) for row in table], x)

    def evaluate_from_array(x: Array, y: Array) -> Array:
        # A GPU kernel takes at most 96 operands, and XLA counts each constant that it can see as one.
        terms = iter(jnp.unstack(lax.optimization_barrier(np.concatenate(table).astype(x.dtype))))
        return evaluate_table([[next(terms) for _ in row] for row in table], x, y)

    return by_platform(x, y, cpu=partial(evaluate_table, table), accelerator=evaluate_from_array)


@partial(evaluate_bivariate.defjvp, symbolic_zeros=True)
def _differentiate_bivariate(table: _Table, primals: Any, tangents: Any) -> tuple[Array, Array]:
    """Each derivative is its own polynomial. XLA stores every partial sum that it shares with the value."""
    in_x = tuple(tuple(power * term for term in row) for power, row in enumerate(table))[1:]
    in_y = tuple(tuple(power * term for power, term in enumerate(row))[1:] or (0.0,) for row in table)
    derivatives = [
        evaluate_bivariate(derivative_table, *primals) if is_perturbed else None
        for derivative_table, is_perturbed in zip((in_x, in_y), perturbed(tangents), strict=True)
    ]
    value = evaluate_bivariate(table, *primals)
    return value, linear_combination(derivatives, tangents, value)


def _compute_exp(x: Array) -> Array:
    shifted = lax.bitcast_convert_type(x * math.log2(math.e) + _ROUNDING_SHIFT, np.int32)
    exponent = (shifted - _ROUNDING_SHIFT.view(np.int32)).astype(x.dtype)
    reduced = (x - exponent * _LOG_2_HIGH) - exponent * (math.log(2) - _LOG_2_HIGH)
    mantissa = 1 + reduced * evaluate_estrin(coefficients.EXPREL[32], reduced)
    bits = lax.bitcast_convert_type(mantissa, np.int32) + (shifted << _MANTISSA_BITS)
    return jnp.where(x < _MIN_EXP_ARGUMENT, 0, lax.bitcast_convert_type(bits, x.dtype))


def _compute_log(x: Array) -> Array:
    bits = lax.bitcast_convert_type(x, np.int32)
    exponent = (bits - _SQRT_HALF_BITS) >> _MANTISSA_BITS
    reduced = lax.bitcast_convert_type(bits - (exponent << _MANTISSA_BITS), x.dtype) - 1
    remainder = reduced * reduced * evaluate_estrin(coefficients.LOG1P_RATIO[32][1:], reduced)
    return exponent.astype(x.dtype) * math.log(2) + (reduced + remainder)


@jax.custom_jvp
@jax.jit
def exp_finite(x: Array) -> Array:
    """exp(x), for an `x` that is not NaN and whose exponential does not overflow."""
    return by_platform(x, cpu=_compute_exp, accelerator=lax.exp) if x.dtype == np.float32 else lax.exp(x)


@jax.custom_jvp
@jax.jit
def log_positive(x: Array) -> Array:
    """log(x), for a positive and finite `x`."""
    return by_platform(x, cpu=_compute_log, accelerator=lax.log) if x.dtype == np.float32 else lax.log(x)


exp_finite.defjvps(lambda tangent, result, x: result * tangent)
log_positive.defjvps(lambda tangent, result, x: tangent / x)
