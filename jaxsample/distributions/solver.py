"""The truncation engine's solver, which finds the point at a level on every interval."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsample.distributions.density import Density
from jaxsample.distributions.interval import Interval, headroom, on_both_sides, reach, segment
from jaxsample.distributions.points import Point
from jaxsample.numerics.backend import materialize
from jaxsample.numerics.derivatives import (
    divide,
    partial_derivatives,
)
from jaxsample.numerics.special import log_quotient, times_exp
from jaxsample.numerics.uniforms import Level

# For each leaf of an interval, the parameters and then the two bounds, whether its slope is asked for.
Wanted = tuple[bool, ...]


class _Place(NamedTuple):
    """Where a level falls: on which side of the anchor, and how it splits that side's probability."""

    upward: Array
    inner: Array  # between the anchor and the quantile
    outer: Array  # between the quantile and that side's bound


def place_of(below: Array, above: Array, level: Level) -> _Place:
    total = below + above
    signed = level.lower * divide(above, total) - level.upper * divide(below, total)
    upward = (signed > 0) | ((signed == 0) & (above > 0))
    return _Place(upward, jnp.abs(signed), jnp.where(upward, level.upper, level.lower))


class _End(NamedTuple):
    """What lies past one bound. Shares are of the anchor's tail on that side."""

    tail: Array  # the mass beyond the bound, over its own density
    anchor_tail: Array
    log_beyond: Array  # the log share that lies beyond the bound
    share: Array  # of the whole interval
    log_share: Array


class Plan(NamedTuple):
    """What all of an interval's quantiles share."""

    anchor: Point
    below: Array
    above: Array
    changes: list[Any]  # the slopes of (below, above) in each wanted parameter
    ends: list[_End] | None


def _end(interval: Interval, plan: Plan, upward: Array) -> _End:
    density, anchor, total = interval.density, plan.anchor, plan.below + plan.above
    direction, bound = interval.side(upward)
    bound, remote = reach(density, anchor, bound)
    per = headroom(anchor, bound)
    tail, log_ratio = materialize(
        (density._tail_per(bound, direction, per, ~remote), density._log_ratio(anchor, bound) + jnp.log(per))
    )
    whole = jnp.where(upward, plan.above, plan.below) + jnp.where(remote, 0, times_exp(tail, log_ratio))
    log_beyond = jnp.where(anchor.step_to(bound) == 0, 0, log_ratio + log_quotient(tail, whole))
    log_beyond = materialize(jnp.where(remote, -jnp.inf, log_beyond))
    return _End(tail * per, whole, log_beyond, total / whole, log_quotient(total, whole))


@partial(jax.jit, static_argnums=(1, 2))
def plan_for(interval: Interval, wanted: Wanted = (), shared: bool = True) -> Plan:
    """Unless it is `shared` by several levels, each level later looks past its own bound alone."""
    anchor = interval.anchor()
    (below, above), changes = partial_derivatives(
        lambda density: interval.with_density(density).sides(anchor), interval.density, wanted[:-2]
    )
    plan = Plan(anchor, below, above, changes, None)
    if not shared:
        return plan
    return plan._replace(ends=on_both_sides(partial(_end, *lax.stop_gradient((interval, plan))), interval))


def plan_at(interval: Interval, level: Level, wanted: Wanted = ()) -> Plan:
    return plan_for(interval, wanted, level.lower.size >= 2 * interval.size)


@jax.jit
def solve(interval: Interval, plan: Plan, level: Level) -> Point:
    """The quantile, as a step from the anchor or from a bound, whichever is nearer. Not differentiable.

    The step is found in terms of the cumulative hazard, the log of the factor by which the tail
    shrinks along it. That is nearly linear in the step for light tails, and never underflows.
    """
    interval, plan, level = lax.stop_gradient((interval, plan, level))
    density, anchor, total = interval.density, plan.anchor, plan.below + plan.above
    upward, inner, outer = place_of(plan.below, plan.above, level)
    direction, bound = interval.side(upward)
    end_tail, anchor_tail, log_beyond, share, log_share = (
        _end(interval, plan, upward)
        if plan.ends is None
        else jax.tree.map(lambda down, up: jnp.where(upward, up, down), *plan.ends)
    )
    log_outer = jnp.log(outer) + log_share

    # In a very heavy tail, little mass may still be a long way from the bound.
    in_reach = end_tail * jnp.exp(log_outer - log_beyond) < direction * anchor.step_to(bound)
    from_bound = materialize((outer == 0) | ((log_outer < log_beyond) & (outer < inner) & in_reach))
    near_anchor = ~from_bound & (inner * share < 0.5)
    correction = jnp.log1p(jnp.where(near_anchor, -inner * share, jnp.exp(-jnp.abs(log_outer - log_beyond))))
    hazard = -correction - jnp.where(from_bound | near_anchor, 0, jnp.maximum(log_outer, log_beyond))

    start, tail = anchor.unless(from_bound, bound), jnp.where(from_bound, end_tail, anchor_tail)
    hazard = materialize(hazard)
    step = density._tail_step(start, direction, hazard, tail)
    for _ in range(density._newton_steps()):
        step = _newton_step(density, start, direction, hazard, tail, step)

    # On a sliver of a tail the density is constant, and the hazard may underflow.
    flat = share < jnp.finfo(share.dtype).eps / 4
    step = jnp.where(flat, jnp.where(from_bound, -outer, inner) * total, step)
    # A distribution narrower than the smallest float has all its quantiles at the anchor.
    collapsed = ~(total > 0)
    point = start.moved(jnp.where((outer == 0) | collapsed, 0, direction * step))
    return materialize(point.unless(collapsed, anchor))


def _newton_step(
    density: Density, start: Point, direction: Array, hazard: Array, tail: Array, step: Array
) -> Array:
    end = start.moved(direction * step)
    share, end_tail = segment(density, start, end, direction) / tail, density._tail_ratio(end, direction)
    log_beyond = density._log_ratio(start, end) + log_quotient(end_tail, tail)
    return step + (hazard + jnp.where(jnp.abs(share) < 0.25, jnp.log1p(-share), log_beyond)) * end_tail
