"""Means, variances and expectations of a truncated density, by quadrature over its quantiles."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, cast

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from jaxsample.distributions.density import Density, PowerTail
from jaxsample.distributions.interval import Interval, reach
from jaxsample.distributions.moment_rules import attach_derivatives, compute_average, integrate_moments
from jaxsample.distributions.normalised import log_mass
from jaxsample.distributions.points import Point
from jaxsample.distributions.solver import Plan, plan_for, solve
from jaxsample.faults import nan_unless
from jaxsample.numerics.batching import over_batch
from jaxsample.numerics.derivatives import divide
from jaxsample.numerics.patching import patch
from jaxsample.numerics.quadrature import adaptive_rule
from jaxsample.numerics.special import hypot, times_exp
from jaxsample.numerics.uniforms import Level

# Powers of x are smooth. A jump in a user's function takes some 20 splits in float32, 40 in float64.
_MOMENT_SPLITS = 16
_EXPECTATION_SPLITS = 400
# Toward an infinite bound, a tail of lower index has its moments taken by parts.
_HEAVY = 4
_ADAPTIVE_CHUNK = 128


def _rule(
    interval: Interval, plan: Plan, integrand: Callable[[Point, Array], Array], splits: int
) -> tuple[Point, Array, Array]:
    """Points and normalised weights for a scalar interval, and whether they resolve `integrand`.

    The points hold still and the weights carry the derivative, which is then right across jumps too.
    """

    def at_levels(level: Level, weights: Array) -> Array:
        return lax.stop_gradient(integrand(solve(interval, plan, level), weights[:, None]))

    level, weights, resolved = adaptive_rule(at_levels, interval.low.dtype, splits)
    points = solve(interval, plan, level)
    return *attach_derivatives(interval, plan.anchor, plan.below + plan.above, points, weights), resolved


def _over_batch(function: Callable[[Interval], Any], interval: Interval, splits: int) -> Any:
    return over_batch(function, interval, 32 * (splits + 32))


def _moment_by_parts(interval: Interval, tail: PowerTail, order: int) -> Array:
    """A moment by parts, from the density at the bounds. Quadrature cannot follow a heavy tail far enough."""
    density, anchor = interval.density, interval.anchor()
    mass = interval.mass(anchor)
    index, centre, width, drift = (jnp.asarray(value, interval.low.dtype) for value in tail)

    def at_bound(bound: Array) -> tuple[Array, Array]:
        point, remote = reach(density, anchor, interval.at(bound))
        distance = point.value - centre
        long = hypot(distance, width)
        flux = long * times_exp(divide(divide(long, point.stretch), mass), density._log_ratio(anchor, point))
        return jnp.where(remote, 0, flux), distance

    (low_flux, low), (high_flux, high) = at_bound(interval.low), at_bound(interval.high)
    exists = (index > order) | ~_is_open(interval)
    index = jnp.where(exists & (index != 1) & (index != order), index, order + 1)
    first = (drift + low_flux - high_flux) / (index - 1)
    if order == 1:
        found = centre + first
    else:
        found = (width**2 + drift * first + low * low_flux - high * high_flux) / (index - 2) - first**2
    # With both tails open, infinity minus infinity leaves the mean undefined, and so the variance.
    direction = lax.stop_gradient(interval.low + interval.high)
    diverging = direction if order == 1 else jnp.where(tail.exponent > 1, jnp.inf, jnp.abs(direction))
    singular = (jnp.abs(tail.exponent - 1) < 0.01) | (jnp.abs(tail.exponent - order) < 0.01)
    return jnp.where(exists, jnp.where(singular & ~_is_open(interval), jnp.nan, found), diverging)


def _is_open(interval: Interval) -> Array:
    return jnp.isinf(interval.low) | jnp.isinf(interval.high)


def _moment_by_tilting(interval: Interval, order: int, needed: Array) -> Array:
    """From the masses of tilted densities. Where it is needed the spread is vast, so nothing cancels."""

    def raw(order: int) -> Array:
        density, log_factor = cast(tuple[Density, Array], interval.density._tilted(order))
        return jnp.exp(
            jnp.where(needed, log_factor + log_mass(interval.with_density(density)) - log_mass(interval), 0)
        )

    return raw(1) if order == 1 else raw(2) - raw(1) ** 2


def _moment_by_quadrature(interval: Interval, order: int) -> tuple[Array, Array]:
    """For a scalar interval, a moment and whether it is resolved."""
    plan = plan_for(lax.stop_gradient(interval))
    anchor, mass = plan.anchor, plan.below + plan.above
    unit, largest = mass * anchor.stretch, jnp.finfo(mass.dtype).max
    # In a small unit, squares would overflow before the variance does.
    shrink = jnp.clip(unit, 2.0**-40, 1) if order == 2 else 1
    unit /= shrink

    def rises(points: Point) -> Array:
        return jnp.clip(anchor.rise_over(anchor.step_to(points)) / mass, -largest, largest) * shrink

    # Weights come first in each product: a far node's square may overflow, and yet be negligible.
    def integrand(points: Point, weights: Array) -> Array:
        return math.prod([rises(points)[:, None]] * order, start=weights)

    points, weights, resolved = _rule(interval, plan, integrand, _MOMENT_SPLITS)
    steps = jnp.where(resolved, rises(points), 0)
    mean = compute_average(weights, steps)
    if order == 1:
        return anchor.value + unit * mean, resolved
    # No rule resolves a variance that overflows, but a rough one shows that it does.
    shares, sizes = lax.stop_gradient((weights, rises(points) * unit))
    gaps = sizes - jnp.sum(shares * sizes)
    overflows = ~resolved & (jnp.sum(shares * gaps * gaps) == jnp.inf)
    found = jnp.sum(weights * (steps - mean) * (steps - mean)) * unit * unit
    return jnp.where(overflows, jnp.inf, found), resolved


def moment(interval: Interval, order: int) -> Array:
    """The mean (order 1) or the variance (order 2)."""
    if interval.whole and (known := interval.density._moments()):
        return jnp.asarray(known[order - 1], interval.low.dtype)
    if (closed_form := interval.density._compute_moment(interval.bounds, order)) is not None:
        return jnp.asarray(closed_form)
    moments, fallback = integrate_moments(interval, order), partial(_compute_moment_adaptively, order=order)
    return patch(moments, jnp.isnan(moments), fallback, interval, _ADAPTIVE_CHUNK, _ADAPTIVE_CHUNK)


def _compute_moment_adaptively(interval: Interval, order: int) -> Array:
    found, resolved = _over_batch(partial(_moment_by_quadrature, order=order), interval, _MOMENT_SPLITS)
    if tail := interval.density._power_tail():
        resolved &= ~(_is_open(interval) & (tail.exponent < _HEAVY))
        return jnp.where(resolved, found, _moment_by_parts(interval, tail, order))
    if interval.density._tilted(order):
        return jnp.where(resolved, found, _moment_by_tilting(interval, order, ~resolved))
    return nan_unless(resolved | (found == jnp.inf), found)


def expectation(interval: Interval, f: Callable[[Array], Any]) -> tuple[Any, Array]:
    """E[f(X)], NaN where the quadrature did not resolve it, and where it did."""

    def of_scalar(interval: Interval) -> tuple[Any, Array]:
        def values_at(points: Point) -> Any:
            x = points.value
            inside = lax.stop_gradient(interval).as_draw(lax.stop_gradient(x))
            values = jax.vmap(f)(inside + (x - lax.stop_gradient(x)))
            return jax.tree.map(lambda leaf: leaf.astype(x.dtype), values)

        def flat_values_at(points: Point, weights: Array) -> Array:
            return weights * jax.vmap(lambda values: ravel_pytree(values)[0])(values_at(points))

        plan = plan_for(lax.stop_gradient(interval))
        points, weights, resolved = _rule(interval, plan, flat_values_at, _EXPECTATION_SPLITS)
        averages = jax.tree.map(
            lambda leaf: nan_unless(resolved, compute_average(weights, leaf)), values_at(points)
        )
        return averages, resolved

    return _over_batch(of_scalar, interval, _EXPECTATION_SPLITS)
