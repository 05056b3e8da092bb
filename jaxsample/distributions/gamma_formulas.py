"""Samples of (variate / rate)**exponent and their derivatives, for a standard gamma variate.

The exponent is 1 for the gamma, and -1 for the inverse gamma.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxsample.distributions.density import Bounds
from jaxsample.numerics.backend import clamp_min, end_kernel
from jaxsample.numerics.derivatives import divide, keep_perturbed, partial_derivatives
from jaxsample.numerics.elementary import exp_finite
from jaxsample.numerics.gamma_quantile import invert_gamma_cdf
from jaxsample.numerics.truncated_gamma import invert_truncated_gamma
from jaxsample.numerics.uniforms import Level

# By exponent, the shape below which most of the mass may lie far below the upper bound.
_MIN_LIGHT_SHAPE = {1: 1, -1: 6}
# The fraction of a derivative's terms that must remain, for their difference to meet the accuracy limit.
_MIN_UNCANCELED = 0.02
# By float size, a derivative's tolerated error over the largest derivative.
_NEGLIGIBLE = {4: 5e-6, 8: 5e-10}


def _scale_variate(factor: Array, log_factor: Array, rate: Array, exponent: int) -> Array:
    """The sample for the variate factor * exp(log_factor), which may underflow where the sample does not."""
    root = exp_finite(log_factor / 2)
    return factor * (root / rate) * root if exponent > 0 else divide(rate / root, factor) / root


def _standardize_bound(bound: Array | None, rate: Array, exponent: int) -> Array | None:
    """The variate at a bound. It is NaN if it underflows, since its tail may not."""
    if bound is None:
        return None
    variate = rate * bound if exponent > 0 else rate / bound
    return jnp.where((variate == 0) & (bound > 0) & (bound < jnp.inf), jnp.nan, variate)


def _sample_untruncated(
    shape: Array, rate: Array, exponent: int, level: Level, is_shape_perturbed: bool
) -> tuple[Array, list[Any]]:
    """Return samples and the partial derivatives of their logs."""
    (factor, log_factor), (tangents,) = partial_derivatives(
        partial(invert_gamma_cdf, level=level), shape, [is_shape_perturbed]
    )
    in_shape = exponent * (tangents[0] / factor + tangents[1]) if is_shape_perturbed else None
    return _scale_variate(factor, log_factor, rate, exponent), [in_shape, -exponent / rate, 0.0, 0.0]


def _sample_truncated(
    shape: Array, rate: Array, exponent: int, bounds: Bounds, level: Level, is_differentiated: bool
) -> tuple[Array, list[Any]]:
    """Return samples and the partial derivatives of their logs, each NaN where it is not accurate."""
    low, high = (_standardize_bound(bound, rate, exponent) for bound in bounds[::exponent])
    inversion = invert_truncated_gamma(shape, low, high, level, is_differentiated)
    # Where a heavy tail ends at the upper bound, a sample's limit is relative to its distance from that.
    is_heavy, upper_index = shape < _MIN_LIGHT_SHAPE[exponent], (exponent + 1) // 2
    is_far_from_bound = inversion.tail_ratios[upper_index] <= 2 * level[upper_index]
    is_accurate = inversion.is_accurate & (~is_heavy | is_far_from_bound)
    x = jnp.where(is_accurate, _scale_variate(*inversion.quantile, rate, exponent), jnp.nan)
    if inversion.derivatives is None:
        return x, [None] * 4

    untruncated, in_shape, *in_log_bounds = inversion.derivatives
    in_rate = (in_log_bounds[0] + in_log_bounds[1] - 1) / rate
    in_bounds = [
        0.0 if bound is None else jnp.where(derivative == 0, 0, derivative / bound)
        for derivative, bound in zip(in_log_bounds[::exponent], bounds, strict=True)
    ]
    # The scale of the accuracy limit on gradients.
    size = clamp_min(jnp.abs(in_shape), jnp.abs(in_rate)) + 0.01 * jnp.maximum(*in_bounds)
    is_inaccurate = size < _MIN_UNCANCELED * clamp_min(untruncated, 1 / rate)
    for derivative, bound in zip(in_bounds, bounds, strict=True):
        if bound is not None:
            is_large = inversion.max_omitted_derivative > _NEGLIGIBLE[shape.dtype.itemsize] * size * bound
            is_inaccurate |= (derivative == 0) & (bound > 0) & is_large
    derivatives = exponent * in_shape, exponent * in_rate, *in_bounds
    return x, [jnp.where(is_inaccurate, jnp.nan, derivative) for derivative in derivatives]


def compute_samples(
    shape: Array, rate: Array, exponent: int, bounds: Bounds, level: Level, perturbed_mask: tuple[bool, ...]
) -> tuple[Array, list[Any]]:
    """Return quantiles, and their partial derivatives in the perturbed ones of shape, rate, low and high."""
    level = Level(*level[::exponent])
    if all(bound is None for bound in bounds):
        x, log_derivatives = _sample_untruncated(shape, rate, exponent, level, perturbed_mask[0])
    else:
        x, log_derivatives = _sample_truncated(shape, rate, exponent, bounds, level, any(perturbed_mask))
    x = end_kernel(x)
    # A sample that overflows or underflows is constant.
    is_constant = (x == 0) | (x == jnp.inf)
    log_derivatives = keep_perturbed(perturbed_mask, log_derivatives)
    return x, jax.tree.map(lambda derivative: jnp.where(is_constant, 0, x * derivative), log_derivatives)
