"""A truncated density, and the log of the mass that normalises it."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsample.distributions.density import Density
from jaxsample.distributions.interval import Interval, on_both_sides, reach, segment
from jaxsample.distributions.points import Point
from jaxsample.distributions.probabilities import refined_log_mass
from jaxsample.numerics.derivatives import linear_combination, partial_derivatives, perturbed
from jaxsample.numerics.patching import patch
from jaxsample.numerics.special import times_exp

Wanted = tuple[bool, ...]

# A density below exp of this is zero at every precision, but its derivatives may overflow.
_LEAST_LOG = -1e4


@jax.custom_jvp
def _direct_mass(interval: Interval) -> Array:
    return interval.density._direct_mass(*interval.bounds)


@partial(_direct_mass.defjvp, symbolic_zeros=True)
def _direct_mass_rule(primals: tuple[Interval], tangents: tuple[Any]) -> tuple[Array, Array]:
    """Mass crosses a bound as fast as an untruncated draw there moves against it."""
    (interval,), changes = primals, jax.tree.leaves(tangents[0])
    density, mass = interval.density, _direct_mass(interval)
    change = jnp.zeros_like(mass)
    for side, (bound, sign) in enumerate(((interval.low, 1), (interval.high, -1))):
        if interval.given[side]:
            end = interval.at(bound)
            remote = ~(lax.stop_gradient(density._log_density(end)) > _LEAST_LOG) | ~end.is_finite
            end = end.unless(remote, density._mode())
            inflow = jnp.where(remote, 0, sign * jnp.exp(density._log_density(end)))
            speeds = *(density._velocity(end, end) or ()), -1 / end.stretch
            change += linear_combination(
                [inflow * x for x in speeds], [*changes[:-2], changes[side - 2]], mass
            )
    return mass, change


def _careful(wanted: Wanted, operands: tuple[Interval, Point]) -> Any:
    interval, anchor = operands
    return partial_derivatives(lambda moved: jnp.log(moved.mass(anchor)), interval, wanted)


@partial(jax.jit, static_argnums=2)
def _total_and_slopes(interval: Interval, anchor: Point, wanted: Wanted) -> Any:
    holds = jnp.asarray(interval.density._direct_mass_holds(interval.low, interval.high))
    # Elsewhere the whole support stands in, so that no higher derivative is NaN.
    low, high = (
        jnp.where(holds, *ends)
        for ends in zip((interval.low, interval.high), interval.support(), strict=True)
    )
    near = anchor.unless(~holds, lax.stop_gradient(interval.density._mode()))

    def direct(moved: Interval) -> Array:
        return jnp.log(_direct_mass(moved)) - moved.density._log_density(near)

    found = partial_derivatives(direct, replace(interval, low=low, high=high), wanted, together=False)
    return patch(found, jax.tree.map(lambda _: ~holds, found), partial(_careful, wanted), (interval, anchor))


@jax.custom_jvp
def _patched_total(interval: Interval, anchor: Point) -> Array:
    return _total_and_slopes(interval, anchor, (False,) * len(jax.tree.leaves(interval)))[0]


@partial(_patched_total.defjvp, symbolic_zeros=True)
def _patched_total_rule(primals: tuple[Interval, Point], tangents: tuple[Any, Any]) -> tuple[Array, Array]:
    total, slopes = _total_and_slopes(*primals, perturbed(tangents[0]))
    return total, linear_combination(slopes, jax.tree.leaves(tangents[0]), total)


def _compute_closed_log_prob(operands: tuple[Interval, Array]) -> Array:
    interval, x = operands
    return interval.density._compute_log_prob(interval.bounds, x)


def _log_total(interval: Interval, anchor: Point) -> Array:
    """The log of the mass over the density at the anchor, by the family's short formula where that holds."""
    if interval.density._has_closed_form:
        return -_compute_closed_log_prob((interval, anchor.origin))
    if interval.density._direct_mass_holds(interval.low, interval.high) is False:
        return jnp.log(interval.mass(anchor))
    return _patched_total(interval, anchor)


def _log_density_over(inputs: tuple[Density, Array], anchor: Point) -> Array:
    density, x = inputs
    point = density._point(x)
    return density._log_ratio(anchor, point) - jnp.log(point.stretch)


@jax.custom_jvp
def _normalised(
    inputs: tuple[Density, Array], anchor: Point, log_total: Array, settled: Array, limit: Array
) -> Array:
    return jnp.where(settled, limit, _log_density_over(inputs, anchor) - log_total)


@partial(_normalised.defjvp, symbolic_zeros=True)
def _normalised_rule(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    """One slope for each input. Reverse mode would instead store and sum an array for each use of one."""
    inputs, anchor, log_total, settled, limit = primals
    found, slopes = partial_derivatives(
        partial(_log_density_over, anchor=anchor), inputs, perturbed(tangents[0]), together=False
    )
    found = jnp.where(settled, limit, found - log_total)
    slopes = jax.tree.map(lambda slope: jnp.where(settled, 0, slope), [*slopes, -jnp.ones_like(found)])
    return found, linear_combination(slopes, [*jax.tree.leaves(tangents[0]), tangents[2]], found)


def log_prob(interval: Interval, x: Array) -> Array:
    if interval.density._has_closed_form and not interval.whole:
        return _compute_closed_log_prob((interval, x))
    density, anchor = interval.density, interval.anchor()
    outside = ~((x >= interval.low) & (x <= interval.high) & jnp.isfinite(x))
    # At an end that the coordinate never reaches, a density that has a limit has it at the nearest float.
    power = jnp.where(x == interval.low, *density._end_powers()).astype(x.dtype)
    at_end = ~outside & ~interval.at(x).is_finite
    limit = jnp.where(jnp.isnan(x), x, jnp.where(outside | (power > 0), -jnp.inf, jnp.inf))
    settled = outside | (at_end & (power != 0))
    nearest = lax.stop_gradient(interval.as_draw(x))
    x = jnp.where(settled, anchor.origin, jnp.where(at_end, nearest, x))
    if interval.whole:
        point = interval.at(x)
        return jnp.where(settled, limit, density._log_density(point) - jnp.log(point.stretch))
    return _normalised((density, x), anchor, _log_total(interval, anchor), settled, limit)


def log_mass(interval: Interval) -> Array:
    if interval.whole:
        return jnp.zeros_like(interval.low)
    anchor = interval.anchor()
    log_kept = interval.density._log_density(anchor) + _log_total(interval, anchor)
    still = lax.stop_gradient(interval)
    density, (lowest, highest) = still.density, still.support()

    def cut_on(upward: Array) -> Array:
        direction, bound = still.side(upward)
        end = still.at(jnp.where(upward, highest, lowest))
        cut = times_exp(segment(density, bound, end, direction), density._log_density(bound))
        return jnp.where(reach(density, anchor, bound)[1], 0, cut)

    below, above = on_both_sides(cut_on, still)
    return refined_log_mass(log_kept, below + above, anchor.step_to(density._mode()) == 0)
