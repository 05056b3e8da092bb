"""Quantiles of a standard gamma between bounds, from its untruncated tails, where those do not cancel."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxsample.numerics.backend import clamp_max, clamp_min, end_kernel
from jaxsample.numerics.gamma_quantile import compute_gamma_tails, invert_gamma_cdf
from jaxsample.numerics.uniforms import Level

# By float size, the tail beside which one that is past the range of `compute_gamma_tails` is negligible.
_MIN_TAIL = {4: 1e-6, 8: 1e-8}
# Such a tail times its hazard rate, over the least hazard rate of a smaller tail.
_MAX_OMITTED_DENSITY = {4: 5e-11, 8: 1e-18}
# The bounds' smaller tails may sum to this many times the mass between them.
_MAX_CANCELLATION = 2


def interpolate_tails(at_low: Level, at_high: Level, level: Level) -> tuple[Level, Array, Array]:
    """Return the untruncated level, the mass between the bounds, and where both are accurate."""
    mixed = end_kernel(
        Level(*(level.upper * a + level.lower * b for a, b in zip(at_low, at_high, strict=True)))
    )
    mass = jnp.where(at_low.upper < 0.5, at_low.upper - at_high.upper, at_high.lower - at_low.lower)
    is_wide = clamp_max(*at_low) + clamp_max(*at_high) <= _MAX_CANCELLATION * mass
    return mixed, mass, is_wide & (clamp_max(*mixed) >= _MIN_TAIL[mass.dtype.itemsize])


class Inversion(NamedTuple):
    quantile: tuple[Array, Array]  # as `invert_gamma_cdf` returns it
    is_accurate: Array
    tail_ratios: tuple[Array, Array]  # each bound's smaller tail, over the mass between the bounds
    max_omitted_derivative: Array  # in the log of a bound that is out of range, where it is given as 0
    # Of the quantile's log: in the shape at a fixed untruncated level, in the shape, and in each bound's log.
    derivatives: tuple[Array, Array, Array, Array] | None


def _compute_bound_tails(shape: Array, bound: Array | None, is_upper: bool) -> Level:
    """The tails at a bound, which may be 0, infinite, NaN or absent."""
    if bound is None:
        return Level(*(jnp.asarray(x, shape.dtype) for x in (is_upper, not is_upper)))
    tails = compute_gamma_tails(shape, clamp_min(bound, float(jnp.finfo(shape.dtype).tiny)))
    is_inside, lower_limit = (bound > 0) & (bound < jnp.inf), jnp.sign(jax.lax.stop_gradient(bound))
    return Level(
        jnp.where(is_inside, tails.lower, lower_limit), jnp.where(is_inside, tails.upper, 1 - lower_limit)
    )


def invert_truncated_gamma(
    shape: Array, low: Array | None, high: Array | None, level: Level, is_differentiated: bool
) -> Inversion:
    """A bound that is None is the end of the support."""
    bounds = ((low, False), (high, True))
    tails = [_compute_bound_tails(shape, *bound) for bound in bounds]
    mixed, mass, is_accurate = interpolate_tails(tails[0], tails[1], level)
    quantile = invert_gamma_cdf(shape, mixed)
    tail_ratios = clamp_max(*tails[0]) / mass, clamp_max(*tails[1]) / mass
    max_omitted_derivative = _MAX_OMITTED_DENSITY[mass.dtype.itemsize] / clamp_max(*mixed)
    if not is_differentiated:
        return Inversion(quantile, is_accurate, tail_ratios, max_omitted_derivative, None)

    def differentiate_log_quantile(
        function: partial, argument: Array | Level, tangent: Array | Level
    ) -> Array:
        factor_tangent, log_tangent = jax.jvp(function, (argument,), (tangent,))[1]
        return end_kernel(factor_tangent / quantile[0] + log_tangent)

    def differentiate_cdf(function: partial, argument: Array, tangent: Array) -> Array:
        values, tangents = jax.jvp(function, (argument,), (tangent,))
        return end_kernel(jnp.where(values.lower < values.upper, tangents.lower, -tangents.upper))

    ones = jnp.ones_like(mixed.lower)
    untruncated = differentiate_log_quantile(
        partial(invert_gamma_cdf, level=mixed), shape, jnp.ones_like(shape)
    )
    in_level = differentiate_log_quantile(partial(invert_gamma_cdf, shape), mixed, Level(ones, -ones))
    in_shape, in_bounds = untruncated, []
    for (bound, is_upper), weight in zip(bounds, level[::-1], strict=True):
        if bound is None:
            in_bounds.append(jnp.zeros_like(ones))
            continue
        of_shape = partial(_compute_bound_tails, bound=bound, is_upper=is_upper)
        of_bound = partial(_compute_bound_tails, shape, is_upper=is_upper)
        in_shape += weight * in_level * differentiate_cdf(of_shape, shape, jnp.ones_like(shape))
        in_bounds.append(
            weight * in_level * differentiate_cdf(of_bound, bound, jnp.where(bound < jnp.inf, bound, 0))
        )
    return Inversion(
        quantile,
        is_accurate,
        tail_ratios,
        max_omitted_derivative,
        (untruncated, in_shape, in_bounds[0], in_bounds[1]),
    )
