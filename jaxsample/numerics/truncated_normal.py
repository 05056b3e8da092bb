"""A standard normal restricted to an interval, in closed form and with no iteration.

The interval is mirrored so that its start is the denser end. Densities and tail masses are relative to the
density at the anchor, so none underflows. Quantiles have two regimes:

- The central one interpolates the tails at the bounds and inverts the normal CDF. Its error is a few ulps of
  the quantile, which is too much for an interval that is far from 0 or narrow.
- The local one finds the distance from the start, by inverting the cumulative hazard.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxsample.numerics import special
from jaxsample.numerics.arguments import Real
from jaxsample.numerics.backend import clamp_max, clamp_min, end_kernel
from jaxsample.numerics.derivatives import divide
from jaxsample.numerics.elementary import evaluate_estrin, exp_finite, log_positive
from jaxsample.numerics.quadrature import gauss_legendre
from jaxsample.numerics.special import mean_excess
from jaxsample.numerics.uniforms import Level

_SQRT_2PI = math.sqrt(2 * math.pi)
# This far from the anchor, the density ratio is 0 at every precision.
MAX_DISTANCE = 50
# Below this width times max(start, 1), the closed form of the variance cancels.
_MOMENT_QUADRATURE_WIDTH = 0.7


class _Thresholds(NamedTuple):
    far_start: float  # past which quantiles are local
    narrow_width: float  # times max(start, 1): below it the two tails cancel
    series_radius: float  # of `invert_near_bound`
    # Tail masses may underflow at a level this small, if the bound on its side is this deep.
    tiny_level: float
    deep_bound: float
    log_scale: float  # of the factor that then multiplies them


_THRESHOLDS = {4: _Thresholds(7, 0.2, 0.06, 1e-15, 10, 60), 8: _Thresholds(30, 2e-3, 2e-3, 1e-60, 35, 500)}


def _average_hazard_rate(start: Array, distance: Array, start_excess: Array, end_excess: Array) -> Array:
    """The mean of z + mean_excess(z) over a short distance, by the two-point Hermite rule."""
    slope_change = (start + start_excess) * start_excess - (start + distance + end_excess) * end_excess
    return start + (distance + start_excess + end_excess) / 2 + distance * slope_change / 12


class NormalInterval(NamedTuple):
    """An interval [start, end] with |start| <= end, unless it has one bound. All fields are elementwise."""

    is_mirrored: Array
    start: Array
    end: Array
    width: Array  # exact, where end - start has been rounded
    is_narrow: Array
    is_anchored: Array  # whether the anchor is the start, and not 0
    start_density: Array
    end_density: Array
    start_excess: Array  # mean_excess(start_depth)
    end_excess: Array
    start_tail: Array  # the mass beyond start_depth
    end_tail: Array

    @staticmethod
    def from_bounds(low: Array | None, high: Array | None, width: Array) -> "NormalInterval":
        """A bound that is None is infinite."""
        dtype = width.dtype
        if low is None or high is None:
            is_mirrored = jnp.array(high is not None)
            start = -high if high is not None else jnp.array(-jnp.inf, dtype) if low is None else low
            end = width = jnp.array(jnp.inf, dtype)
        else:
            is_mirrored = low + high < 0
            start, end = jnp.where(is_mirrored, -high, low), jnp.where(is_mirrored, -low, high)
        start = clamp_max(clamp_min(start, -MAX_DISTANCE), float(jnp.finfo(dtype).max) / 8)
        is_narrow = jnp.array(False)
        if low is not None and high is not None:
            is_narrow = width * clamp_min(start, 1) < _THRESHOLDS[dtype.itemsize].narrow_width
        is_anchored = is_narrow | (start > 0)
        anchor = jnp.where(is_anchored, start, 0)
        end_offset = clamp_max(jnp.where(is_anchored, width, end), MAX_DISTANCE)
        start_density = exp_finite(jnp.where(is_anchored, 0, -start * start / 2))
        end_density = exp_finite(-end_offset * (anchor + end_offset / 2))
        end, start_depth = anchor + end_offset, jnp.where(is_anchored, start, -start)
        start_density, end_density, start_excess, end_excess = end_kernel(
            (start_density, end_density, mean_excess(start_depth), mean_excess(end))
        )
        start_tail, end_tail = (
            divide(start_density, start_depth + start_excess),
            divide(end_density, end + end_excess),
        )
        if low is None or high is None:
            end_density = end_excess = end_tail = jnp.zeros((), dtype)
            end = jnp.array(MAX_DISTANCE, dtype)
        return NormalInterval(
            is_mirrored,
            start,
            end,
            clamp_max(width, 2 * MAX_DISTANCE),
            is_narrow,
            is_anchored,
            start_density,
            end_density,
            start_excess,
            end_excess,
            start_tail,
            end_tail,
        )

    @property
    def anchor(self) -> Array:
        return jnp.where(self.is_anchored, self.start, 0)

    @property
    def start_depth(self) -> Array:
        return jnp.where(self.is_anchored, self.start, -self.start)

    @property
    def end_offset(self) -> Array:
        """From the anchor."""
        return jnp.where(self.is_anchored, self.width, self.end)

    @property
    def mass_above_start(self) -> Array:
        return jnp.where(self.is_anchored, self.start_tail, _SQRT_2PI - self.start_tail)

    @property
    def mass(self) -> Array:
        width, start = jnp.where(self.is_narrow, self.width, 0), jnp.where(self.is_narrow, self.start, 0)
        hazard = width * _average_hazard_rate(start, width, self.start_excess, self.end_excess)
        fraction = hazard * evaluate_estrin([1 / math.factorial(k) for k in range(1, 7)], -hazard)
        return jnp.where(self.is_narrow, self.start_tail * fraction, self.mass_above_start - self.end_tail)

    def mirror_value(self, value: Array) -> Array:
        return jnp.where(self.is_mirrored, -value, value)

    def mirror_pair(self, first: Array, second: Array) -> tuple[Array, Array]:
        return jnp.where(self.is_mirrored, second, first), jnp.where(self.is_mirrored, first, second)

    def compute_tail_ratio(self, log_scale: float = 0.0) -> Array:
        """exp(log_scale) * end_tail / start_tail if it is anchored, also where `end_tail` underflows."""
        density = (
            exp_finite(log_scale - self.width * (self.start + self.width / 2))
            if log_scale
            else self.end_density
        )
        return density * divide(self.start + self.start_excess, self.end + self.end_excess)

    def compute_mean_offset(self, inverse_mass: Array) -> Array:
        """The mean's distance from the anchor. It cancels to eps / width."""
        start_term = jnp.where(self.is_anchored, 0, self.start_depth) + self.start_excess
        end_term = self.end_offset + self.end_excess
        return start_term * (self.start_tail * inverse_mass) - end_term * (self.end_tail * inverse_mass)


def needs_local_inversion(low: Array | None, high: Array | None) -> Array:
    """Where `invert_centrally` is not accurate. At least one bound must be given."""
    depths = [sign * bound for sign, bound in ((1, low), (-1, high)) if bound is not None]
    thresholds = _THRESHOLDS[depths[0].dtype.itemsize]
    if len(depths) == 1:
        return depths[0] > thresholds.far_start
    start, width = clamp_min(*depths), -(depths[0] + depths[1])
    return (start > thresholds.far_start) | (width < thresholds.narrow_width / 2 * clamp_min(start, 1))


def compute_log_scale(low: Array | None, high: Array | None, level: Level) -> Array:
    """The `log_scale` with which `invert_centrally` serves levels as small as any float."""
    thresholds = _THRESHOLDS[level.lower.dtype.itemsize]
    below = (level.lower < thresholds.tiny_level) & (low is None or low < -thresholds.deep_bound)
    above = (level.upper < thresholds.tiny_level) & (high is None or high > thresholds.deep_bound)
    return jnp.where(below | above, thresholds.log_scale, jnp.zeros_like(level.lower))


def _compute_tail(bound: Array | None, log_scale: Real) -> Real:
    """The smaller tail at a bound."""
    if bound is None:
        return 0.0
    depth = clamp_max(jnp.abs(bound), MAX_DISTANCE)
    return end_kernel(exp_finite(log_scale - depth * depth / 2) * special.bounded_mills_ratio(depth))


def invert_centrally(
    low: Array | None, high: Array | None, level: Level, log_scale: Real = 0.0
) -> tuple[Array, Array]:
    """Return the quantile, and its smaller tail. A bound that is None is infinite."""
    total_mass = _SQRT_2PI * exp_finite(jnp.asarray(log_scale, level.lower.dtype))

    def split_mass(bound: Array | None, default_is_negative: bool) -> Level:
        tail, is_negative = (
            _compute_tail(bound, log_scale),
            default_is_negative if bound is None else bound < 0,
        )
        return Level(
            jnp.where(is_negative, tail, total_mass - tail), jnp.where(is_negative, total_mass - tail, tail)
        )

    lower, upper = (
        level.upper * at_low + level.lower * at_high
        for at_low, at_high in zip(split_mass(low, True), split_mass(high, False), strict=True)
    )
    signed_tail = end_kernel(jnp.where(lower < upper, -lower, upper))
    depth = end_kernel(log_scale - log_positive(jnp.abs(signed_tail) * (2 / _SQRT_2PI)))
    distance = special.half_normal_quantile(depth)
    return jnp.where(signed_tail < 0, -distance, distance), jnp.abs(signed_tail)


def invert_locally(interval: NormalInterval, level: Level, has_tiny_levels: bool = False) -> Array:
    """The quantile's distance from the start. `level` is mirrored as the interval is."""
    start, start_excess = interval.start_depth, interval.start_excess
    start_rate = start + start_excess
    passed = level.lower * divide(interval.mass, interval.start_tail)
    remaining = level.upper + level.lower * interval.compute_tail_ratio()
    hazard = -special.log_of_complement(remaining, passed, log_positive)
    if has_tiny_levels:
        thresholds = _THRESHOLDS[start.dtype.itemsize]
        log_scale = thresholds.log_scale
        scaled = level.upper * math.exp(log_scale) + level.lower * interval.compute_tail_ratio(log_scale)
        hazard = jnp.where(remaining < thresholds.tiny_level, log_scale - log_positive(scaled), hazard)
    hazard = end_kernel(hazard)
    # The hazard rate is nearly linear, and Newton's method removes what is left.
    distance = end_kernel(special.step_of_hazard(divide(hazard, start_rate), start_excess))
    for _ in range(start.dtype.itemsize // 4):
        excess = mean_excess(start + distance)
        rate = start + distance + excess
        reached = distance * _average_hazard_rate(start, distance, start_excess, excess)
        exact = distance * (start + distance / 2) + log_positive(divide(rate, start_rate))
        reached = jnp.where(distance * start > 4, exact, reached)
        distance += divide(hazard - reached, rate)
    return distance


def invert_near_bound(depth: Array, first_order: Array) -> tuple[Array, Array]:
    """Return a quantile's distance from a bound by its Taylor series, and where that has converged.

    `depth` is the bound, signed so that the interval lies above it. `first_order` is level / density.
    """
    slope, square = depth * first_order, first_order * first_order
    terms = [
        1 + slope / 2 + (square + 2 * slope * slope) / 6,
        slope * (7 * square + 6 * slope * slope) / 24,
        (square * (7 * square + 46 * slope * slope) + 24 * slope**4) / 120,
    ]
    has_converged = clamp_min(first_order, jnp.abs(slope)) < _THRESHOLDS[depth.dtype.itemsize].series_radius
    return first_order * sum(terms), has_converged


class QuantileDerivatives(NamedTuple):
    """Of loc + scale * z."""

    loc: Real
    scale: Real
    low: Real
    high: Real


def differentiate_centrally(
    low: Array | None, high: Array | None, level: Level, z: Array, tail: Array
) -> QuantileDerivatives:
    """For the results of `invert_centrally`."""
    # Densities are tails over Mills ratios: exp(-z**2 / 2) would multiply z's rounding error by z**2.
    inverse_density = end_kernel(special.bounded_mills_ratio(jnp.abs(z)) / tail)

    def differentiate_bound(bound: Array | None, weight: Array) -> tuple[Real, Real]:
        if bound is None:
            return jnp.zeros_like(z), 0.0
        bound = clamp_max(clamp_min(bound, -MAX_DISTANCE), MAX_DISTANCE)
        density = _compute_tail(bound, 0.0) / special.bounded_mills_ratio(jnp.abs(bound))
        derivative = end_kernel(weight * density * inverse_density)
        return derivative, bound * derivative

    (in_low, low_term), (in_high, high_term) = map(differentiate_bound, (low, high), level[::-1])
    return QuantileDerivatives(1 - in_low - in_high, z - low_term - high_term, in_low, in_high)


def differentiate_locally(interval: NormalInterval, level: Level, distance: Array) -> QuantileDerivatives:
    """For the result of `invert_locally`. Written in differences of hazard rates, nothing cancels."""
    start, width, excess = interval.start, interval.width, mean_excess(interval.start + distance)
    start_weight, end_weight = level.upper, level.lower * interval.compute_tail_ratio()
    factor = end_kernel(1 / (start + distance + excess))
    start_weight, end_weight = (x / (start_weight + end_weight) for x in (start_weight, end_weight))
    in_start = start_weight * ((start + interval.start_excess) * factor)
    in_end = end_weight * ((interval.end + interval.end_excess) * factor)
    rate_gap = start_weight * (distance + (excess - interval.start_excess)) - end_weight * (
        (width - distance) + (interval.end_excess - excess)
    )
    in_loc = factor * rate_gap
    in_scale = (start + distance) * factor * rate_gap + distance * in_start - (width - distance) * in_end
    return QuantileDerivatives(
        in_loc, interval.mirror_value(in_scale), *interval.mirror_pair(in_start, in_end)
    )


def needs_quadrature(interval: NormalInterval) -> Array:
    """Where `integrate_moments` takes the place of the closed forms."""
    return interval.width * clamp_min(interval.start, 1) < _MOMENT_QUADRATURE_WIDTH


def integrate_moments(interval: NormalInterval) -> tuple[Array, Array]:
    """The mean's distance from the start in widths, and the variance in squared widths."""
    width, start = (jnp.where(needs_quadrature(interval), x, 0) for x in (interval.width, interval.start))
    nodes, weights = gauss_legendre(width.dtype.itemsize)
    offsets, slope = (nodes - 0.5).tolist(), width * (start + width / 2)
    terms = [
        weight * exp_finite(-offset * (slope + offset / 2 * width * width))
        for offset, weight in zip(offsets, weights.tolist(), strict=True)
    ]
    total, first, second = (
        jax.tree.reduce(jnp.add, [offset**order * term for offset, term in zip(offsets, terms, strict=True)])
        for order in range(3)
    )
    return 0.5 + first / total, second / total - (first / total) ** 2


def compute_variance(interval: NormalInterval, inverse_mass: Array, unit: Array) -> Array:
    """The variance over unit**2, in closed form. With a unit of 1 / max(start, 1), nothing underflows."""
    start_share, end_share = interval.start_tail * inverse_mass, interval.end_tail * inverse_mass
    width, start_excess, end_excess, start_remainder, end_remainder = (
        divide(length, unit)
        for length in (
            jnp.where(end_share > 0, interval.width, 0),
            interval.start_excess,
            interval.end_excess,
            special.fraction_remainder(interval.start_depth),
            special.fraction_remainder(interval.end),
        )
    )
    about_start = start_share * start_excess * start_remainder - end_share * (
        width * width + end_excess * (2 * width + end_remainder)
    )
    about_zero = (
        1 + (interval.start * interval.start_density - interval.end * interval.end_density) * inverse_mass
    )
    second_moment = jnp.where(interval.is_anchored, about_start, about_zero)
    return second_moment - divide(interval.compute_mean_offset(inverse_mass), unit) ** 2
