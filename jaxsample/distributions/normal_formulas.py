"""The truncated normal's quantiles, log density and moments, from those of the standard one."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxsample.distributions.density import Bounds
from jaxsample.numerics import truncated_normal as standard
from jaxsample.numerics.backend import clamp_max, clamp_min, end_kernel
from jaxsample.numerics.derivatives import divide, keep_perturbed, linear_combination, perturbed
from jaxsample.numerics.elementary import log_positive
from jaxsample.numerics.patching import replace_nans
from jaxsample.numerics.truncated_normal import NormalInterval
from jaxsample.numerics.uniforms import Level

# A narrower interval is as flat as this one, and its width in scales might underflow.
_MIN_WIDTH = 2.0**-90


class _Standardization(NamedTuple):
    interval: NormalInterval
    start: Array  # the denser bound, as given
    unit: Array  # of distances from the anchor: the scale, unless the width is raised to `_MIN_WIDTH`


def _standardize_bounds(loc: Array, scale: Array, bounds: Bounds) -> _Standardization:
    def standardize_length(length: Array, unit: Array) -> Array:
        # An infinite quotient has a NaN derivative.
        is_open = jnp.abs(length) / (float(jnp.finfo(length.dtype).max) / 16) > unit
        return jnp.where(
            is_open,
            jnp.copysign(jnp.inf, jax.lax.stop_gradient(length)),
            divide(jnp.where(is_open, 0, length), unit),
        )

    low, high = bounds
    z_low, z_high = (None if x is None else standardize_length(x - loc, scale) for x in bounds)
    if low is None or high is None:
        interval = NormalInterval.from_bounds(z_low, z_high, jnp.zeros((), scale.dtype))
        return _Standardization(interval, next(x for x in (low, high, loc) if x is not None), scale)
    unit = clamp_max(scale, (high - low) / _MIN_WIDTH)
    interval = NormalInterval.from_bounds(z_low, z_high, standardize_length(high - low, unit))
    return _Standardization(interval, jnp.where(interval.is_mirrored, high, low), unit)


def invert_cdf(
    loc: Array,
    scale: Array,
    bounds: Bounds,
    get_level: Callable[[], Level],
    perturbed_mask: tuple[bool, ...],
    has_tiny_levels: bool = False,
) -> tuple[Array, list[Any]]:
    """Return quantiles, and their partial derivatives in the perturbed ones of loc, scale, low and high."""

    def collect_derivatives(differentiate: Callable[..., Any], *arguments: Any) -> list[Any]:
        return keep_perturbed(
            perturbed_mask, differentiate(*arguments) if any(perturbed_mask) else perturbed_mask
        )

    # It starts again from the arguments, so that a branch stores no intermediate array for it.
    def invert_locally() -> tuple[Array, list[Any]]:
        interval, start, unit = _standardize_bounds(loc, scale, bounds)
        level = Level(*interval.mirror_pair(*get_level()))
        distance = standard.invert_locally(interval, level, has_tiny_levels)
        x = start + unit * interval.mirror_value(distance)
        return x, collect_derivatives(standard.differentiate_locally, interval, level, distance)

    level = get_level()
    z_low, z_high = (None if bound is None else (bound - loc) / scale for bound in bounds)
    log_scale = standard.compute_log_scale(z_low, z_high, level) if has_tiny_levels else 0.0
    z, tail = standard.invert_centrally(z_low, z_high, level, log_scale)
    x = loc + scale * z
    derivatives = collect_derivatives(standard.differentiate_centrally, z_low, z_high, level, z, tail)
    if all(bound is None for bound in bounds):
        return x, derivatives
    is_local = jnp.broadcast_to(standard.needs_local_inversion(z_low, z_high), x.shape)
    return replace_nans((jnp.where(is_local, jnp.nan, x), derivatives), invert_locally)


def compute_quantile(loc: Array, scale: Array, bounds: Bounds, level: Level) -> Array:
    """`invert_cdf` for any level in (0, 1). The distance from a near bound keeps its relative precision."""
    x = invert_cdf(loc, scale, bounds, lambda: level, (), has_tiny_levels=True)[0]
    interval, _, unit = _standardize_bounds(loc, scale, bounds)
    mass = end_kernel(interval.mass)
    densities = interval.mirror_pair(interval.start_density, interval.end_density)
    depths = interval.mirror_pair(interval.start, -interval.end)
    for bound, sign, tail, density, depth in zip(bounds, (1, -1), level, densities, depths, strict=True):
        if bound is not None:
            distance, has_converged = standard.invert_near_bound(depth, tail * (mass / density))
            x = jnp.where(has_converged & (tail <= 0.5), bound + sign * unit * distance, x)
    return x


def _compute_log_prob(
    loc: Array, scale: Array, low: Array | None, high: Array | None, x: Array
) -> tuple[Array, list[Array]]:
    """Return the log density, and its partial derivative in each argument."""
    interval, start, unit = _standardize_bounds(loc, scale, (low, high))
    is_inside = jnp.isfinite(x) & (low is None or x >= low) & (high is None or x <= high)
    origin, anchor = jnp.where(interval.is_anchored, start, loc), interval.anchor
    offset = interval.mirror_value(divide(jnp.where(is_inside, x - origin, 0), unit))
    inverse_mass = end_kernel(divide(jnp.ones_like(unit), interval.mass))
    log_prob = -offset * (anchor + offset / 2) + (log_positive(inverse_mass) - log_positive(unit))

    start_density, end_density = interval.start_density * inverse_mass, interval.end_density * inverse_mass
    mean_offset = interval.compute_mean_offset(inverse_mass)
    # E[z**2] - anchor**2, by parts.
    mean_square = (
        1
        + anchor * mean_offset
        + (interval.start - anchor) * start_density
        - interval.end_offset * end_density
    )
    in_low, in_high = interval.mirror_pair(start_density, end_density)
    derivatives = [
        divide(interval.mirror_value(offset - mean_offset), scale),
        divide(offset * (2 * anchor + offset) - mean_square, scale),
        divide(in_low, unit),
        -divide(in_high, unit),
        -divide(interval.mirror_value(anchor + offset), scale),
    ]
    log_prob = jnp.where(is_inside, log_prob, jnp.where(jnp.isnan(x), x, -jnp.inf))
    return log_prob, [jnp.where(is_inside, derivative, 0) for derivative in derivatives]


@jax.custom_jvp
def log_prob(loc: Array, scale: Array, low: Array | None, high: Array | None, x: Array) -> Array:
    return _compute_log_prob(loc, scale, low, high, x)[0]


@partial(log_prob.defjvp, symbolic_zeros=True)
def _log_prob_rule(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    value, derivatives = _compute_log_prob(*primals)
    derivatives = [derivative for derivative, x in zip(derivatives, primals, strict=True) if x is not None]
    derivatives = end_kernel(keep_perturbed(perturbed(tangents), derivatives))
    return end_kernel(value), linear_combination(derivatives, jax.tree.leaves(tangents), value)


def compute_moment(loc: Array, scale: Array, bounds: Bounds, order: int) -> Array:
    """The mean (order 1) or the variance (order 2)."""
    interval, start, _ = _standardize_bounds(loc, scale, bounds)
    is_short = standard.needs_quadrature(interval)
    mass = jnp.where(is_short, 1, interval.mass_above_start - interval.end_tail)
    inverse_mass = divide(jnp.ones_like(mass), mass)

    def integrate_moment() -> Array:
        interval, start, unit = _standardize_bounds(loc, scale, bounds)
        mean, variance = standard.integrate_moments(interval)
        width = jnp.where(standard.needs_quadrature(interval), interval.width, 0) * unit
        return start + width * interval.mirror_value(mean) if order == 1 else variance * width * width

    if order == 1:
        origin = jnp.where(interval.is_anchored, start, loc)
        moment = origin + scale * interval.mirror_value(interval.compute_mean_offset(inverse_mass))
    else:
        spread = jax.lax.stop_gradient(1 / clamp_min(interval.start, 1))
        moment = (
            standard.compute_variance(interval, inverse_mass, spread) * (scale * spread) * (scale * spread)
        )
    if any(bound is None for bound in bounds):
        return moment
    return replace_nans(jnp.where(is_short, jnp.nan, moment), integrate_moment)
