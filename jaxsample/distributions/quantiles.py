"""Quantiles, and their implicit derivatives."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsample.distributions.density import Density
from jaxsample.distributions.interval import Interval, reach, segment
from jaxsample.distributions.points import Point
from jaxsample.distributions.solver import Plan, Wanted, place_of, plan_at, solve
from jaxsample.numerics.backend import materialize
from jaxsample.numerics.chunking import map_elements
from jaxsample.numerics.derivatives import (
    divide,
    keep_perturbed,
    linear_combination,
    partial_derivatives,
    perturbed,
    with_gradient_of,
)
from jaxsample.numerics.special import times_exp
from jaxsample.numerics.uniforms import Level


def _in_bounds(interval: Interval, point: Point, level: Level) -> list[Array]:
    """d step / d bound: (1 - u) f(low) / f(x) and u f(high) / f(x), for a change in each bound's value."""

    def slope(bound: Array, weight: Array) -> Array:
        end, remote = reach(interval.density, point, interval.at(bound))
        in_step = jnp.where(remote, 0, times_exp(weight, interval.density._log_ratio(point, end)))
        return divide(in_step, jnp.where(in_step == 0, 1, end.stretch))

    return [slope(interval.low, level.upper), slope(interval.high, level.lower)]


def of_value(point: Point, of_step: list[Any]) -> list[Any]:
    """From the slopes of a point's step to those of its value. One that overflows stays put."""
    stretch = point.stretch if type(point) is Point else materialize(point.stretch)
    return jax.tree.map(lambda slope: slope * jnp.where(jnp.isinf(stretch), 0, stretch), of_step)


@partial(jax.jit, static_argnums=4)
def slopes(interval: Interval, plan: Plan, point: Point, level: Level, wanted: Wanted) -> list[Any]:
    """d step / d leaf for each wanted leaf of the interval, by the implicit rule -(dF / d leaf) / f.

    F is taken over the smaller of the masses on either side of x, so that nothing cancels.
    """
    anchor, below, above, of_sides, _ = plan
    upward, inner, outer = place_of(below, above, level)
    direction, bound = interval.side(upward)
    near_anchor = inner < outer
    start, end = point.unless(near_anchor, anchor), bound.unless(near_anchor, point)

    def pieces(density: Density) -> tuple[Array, ...]:
        return segment(density, start, end, direction), density._log_ratio(anchor, point)

    (part, log_ratio), of_pieces = partial_derivatives(pieces, interval.density, wanted[:-2])
    inverse_ratio = jnp.exp(-jnp.where(near_anchor, log_ratio, 0))

    def slope(d_part: Array, d_log_ratio: Array, d_below: Array, d_above: Array) -> Array:
        from_anchor = (level.lower * d_above - level.upper * d_below - direction * d_part) * inverse_ratio
        from_bound = direction * (d_part + part * (d_log_ratio - divide(d_below + d_above, below + above)))
        return jnp.where(near_anchor, from_anchor, from_bound)

    in_parameters = [own and slope(*own, *shared) for own, shared in zip(of_pieces, of_sides, strict=True)]
    return in_parameters + keep_perturbed(wanted[-2:], _in_bounds(interval, point, level))


def moving_as(point: Point, x: Array) -> Point:
    """`point`, with the derivative of its rounded value `x`. This makes second derivatives right."""
    still = lax.stop_gradient(point)
    steps = divide(x, jnp.where(still.stretch > 0, still.stretch, 1))
    return still._replace(offset=with_gradient_of(still.offset, steps))


@jax.custom_jvp
def quantile(interval: Interval, level: Level) -> Array:
    def invert_cdf(operands: tuple[Interval, Level]) -> Array:
        interval, level = operands
        return interval.density._compute_quantile(interval.bounds, level)

    if interval.density._has_closed_form:
        x = map_elements(invert_cdf, (interval, level))
        x = jnp.where(level.lower == 0, interval.low, jnp.where(level.upper == 0, interval.high, x))
    else:
        x = solve(interval, plan_at(interval, level), level).value
    return jnp.clip(x, interval.low, interval.high)


@partial(quantile.defjvp, symbolic_zeros=True)
def _quantile_rule(primals: tuple[Interval, Level], tangents: tuple[Interval, Level]) -> tuple[Array, Array]:
    interval, level = primals
    wanted = (*perturbed(tangents[0].density), True, True)
    plan = plan_at(interval, level, wanted)
    point = solve(interval, plan, level)
    x = with_gradient_of(jnp.clip(point.value, interval.low, interval.high), quantile(interval, level))
    # Levels 0 and 1 give the bounds, and move with them alone.
    at_low, at_high = level.lower == 0, level.upper == 0
    at_end = at_low | at_high | jnp.isinf(x)
    point = moving_as(point, x).unless(at_end, plan.anchor)
    found = of_value(point, slopes(interval, plan, point, level, wanted))
    *in_parameters, in_low, in_high = jax.tree.map(lambda slope: jnp.where(at_end, 0, slope), found)
    in_low = jnp.where(at_low & jnp.isfinite(x), 1, in_low)
    in_high = jnp.where(at_high & jnp.isfinite(x), 1, in_high)

    # dx/du = 1 / pdf(x). The two levels are one number, so the lower's tangent says it all.
    end = interval.at(interval.as_draw(x)).unless(~at_end | jnp.isinf(x), point)
    log_ratio = interval.density._log_ratio(plan.anchor, end)
    in_level = jnp.where(jnp.isinf(x), 0, times_exp((plan.below + plan.above) * end.stretch, -log_ratio))
    changes = [*jax.tree.leaves(tangents[0]), tangents[1].lower]
    return x, linear_combination([*in_parameters, in_low, in_high, in_level], changes, x)
