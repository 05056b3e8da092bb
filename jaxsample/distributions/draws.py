"""Draws: a family's short formula or a table where that is accurate, and the engine's quantile elsewhere.

Each path gives the draws, and their slopes in the wanted leaves of the interval.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxsample.distributions import tables
from jaxsample.distributions.interval import Interval
from jaxsample.distributions.points import LogPoint, Point
from jaxsample.distributions.quantiles import moving_as, of_value, slopes
from jaxsample.distributions.solver import Plan, Wanted, plan_at, plan_for, solve
from jaxsample.distributions.velocities import is_checked, slopes_by_velocity
from jaxsample.faults import nan_unless
from jaxsample.numerics.backend import materialize
from jaxsample.numerics.batching import chunked_under_vmap
from jaxsample.numerics.chunking import map_elements
from jaxsample.numerics.derivatives import keep_perturbed, linear_combination, perturbed
from jaxsample.numerics.patching import RARE_CHUNK, branch_first, everywhere, patch
from jaxsample.numerics.uniforms import Level, Words, level_of_words, made

Found = tuple[Array, list[Any]]


def _run(path: Callable[..., Any], wanted: Wanted, operands: Any) -> Any:
    """Each path makes its own levels and marks its own invalid elements, so that neither is stored."""
    interval, words, valid = operands
    return jax.tree.map(partial(nan_unless, valid), path(interval, level_of_words(words), wanted))


def _compute_closed_form(perturbed_mask: Wanted, operands: tuple[Interval, list[Array], Array]) -> Found:
    interval, words, valid = operands
    x, derivatives = interval.density._compute_samples(interval.bounds, words, perturbed_mask)
    return jax.tree.map(partial(nan_unless, valid), (interval.as_draw(x), derivatives))


def _direct(interval: Interval, level: Level, wanted: Wanted) -> tuple[Array | None, list[Any] | None]:
    """What the family has short formulas for, and None for the rest."""
    density, bounds = interval.density, (interval.low, interval.high)
    point = density._direct_quantile(*bounds, level)
    if point is None:
        return None, None
    if not any(wanted):
        return _finished(interval, point, [None] * len(wanted))
    point = point._replace(offset=materialize(point.step))
    found = density._direct_slopes(*bounds, level, point) or slopes_by_velocity(interval, point, level)
    return (
        _finished(interval, point, keep_perturbed(wanted, found))
        if found
        else (interval.as_draw(point.value), None)
    )


def _solved(interval: Interval, plan: Plan, level: Level, wanted: Wanted) -> tuple[Point, list[Any]]:
    point = solve(interval, plan, level)
    return point, slopes(interval, plan, point, level, wanted) if any(wanted) else [None] * len(wanted)


def _finished(interval: Interval, point: Point, of_step: list[Any]) -> Found:
    # In log x the stretch is the value, so slopes and draws share one kernel.
    value = materialize(point.value) if jax.tree.leaves(of_step) and type(point) is LogPoint else point.value
    return interval.as_draw(value), of_value(point, of_step)


def _careful(interval: Interval, level: Level, wanted: Wanted) -> Found:
    return _finished(interval, *_solved(interval, plan_at(interval, level, wanted), level, wanted))


def _patched(
    direct: Callable[[], tuple[Any, Found]], interval: Interval, wanted: Wanted, holds: Array | bool
) -> Found:
    """The direct draws and slopes, with careful ones where those do not hold."""
    density = interval.density
    slopes_hold = not any(wanted) or density._velocity_holds(interval.low, interval.high)
    checked = any(wanted) and is_checked(interval)
    if interval.unbounded or (holds is True and slopes_hold is True and not checked):
        return direct()[1]
    unfit = ~jnp.asarray(holds & slopes_hold)

    def mended() -> Found:
        operands, (x, found) = direct()
        lost = unfit
        if checked:
            lost = _missed(jax.tree.leaves(found)[0], operands[2]) | jnp.broadcast_to(unfit, x.shape)
        needed = ~jnp.asarray(holds), jax.tree.map(lambda _: lost, found)
        careful = chunked_under_vmap(partial(_run, _careful, wanted), x.size)
        return patch((x, found), needed, careful, operands)

    return mended() if checked else branch_first(unfit, mended, lambda: direct()[1])


def _missed(leaf: Array, valid: Array) -> Array:
    return jnp.isnan(leaf) & jnp.broadcast_to(valid, leaf.shape)


def _table(interval: Interval, plan: Plan, wanted: Wanted) -> tables.Table:
    return tables.tabulate(*_solved(interval, plan, tables.node_levels(interval, interval.low.dtype), wanted))


def _unwanted(interval: Interval) -> Wanted:
    return (False,) * len(jax.tree.leaves(interval))


def set_up(interval: Interval) -> tables.Table | None:
    """What draws can reuse, unless the family has a short formula."""
    if interval.density._can_compute_samples(interval.bounds):
        return None
    half, wanted = jnp.full_like(interval.low, 0.5), _unwanted(interval)
    if interval.density._direct_quantile(interval.low, interval.high, Level(half, half)) is not None:
        return None
    return _table(interval, plan_for(interval, wanted), wanted)


def _tabulated(operands: Any, wanted: Wanted, table: tables.Table, plan: Plan | None = None) -> Found:
    interval, words, valid = operands
    origin, step, found = tables.look_up(table, words)
    point = interval.density._point(origin, step)

    def solved(operands: tuple[Interval, Plan | None, list[Array]]) -> tuple[Point, list[Any]]:
        interval, plan, level = *operands[:2], level_of_words(operands[2])
        return _solved(interval, plan or plan_at(interval, level, wanted), level, wanted)

    needed = jax.tree.map(partial(_missed, valid=valid), (point._replace(origin=point.step), found))
    # In chunks as long as the table, both share their trace and their compiled kernels.
    chunk = tables.node_count(interval.low.dtype)
    point, found = patch((point, found), needed, solved, (interval, plan, words), chunk, chunk)
    return jax.tree.map(partial(nan_unless, valid), _finished(interval, point, found))


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _with_slopes(wanted: Wanted, interval: Interval, source: Words, valid: Array) -> Found:
    words = made(source)
    operands, shape, dtype = (interval, words, valid), words[0].shape, interval.low.dtype
    if interval.density._can_compute_samples(interval.bounds):
        return map_elements(partial(_compute_closed_form, wanted), operands)
    holds = interval.unbounded or interval.density._direct_holds(interval.low, interval.high)
    tabulates = tables.worth_tabulating(interval, shape, dtype)
    if interval.density._has_partial_formula and not tabulates:
        results = map_elements(partial(_compute_closed_form, wanted), operands)
        needed = jax.tree.map(partial(_missed, valid=valid), results)
        return patch(results, needed, partial(_run, _careful, wanted), operands, RARE_CHUNK)
    # A table of slopes costs less than solving for the draws whose velocities cancel.
    by_table = tabulates and interval.density._velocities_cancel and not interval.unbounded
    asked = _unwanted(interval) if by_table else wanted
    by_formula = jax.jit(partial(map_elements, partial(_run, _direct, asked)))  # traced once

    def direct() -> tuple[Any, Found]:
        remade = interval, made(source), valid
        return remade, by_formula(remade)

    x, found = (None, None) if holds is False else by_formula(operands)
    if x is not None and found is not None and asked == wanted:
        return _patched(direct, interval, wanted, holds)

    if tabulates:
        plan = plan_for(interval, wanted)
        rest = _tabulated(operands, wanted, _table(interval, plan, wanted), plan)
    else:
        zeros = jnp.zeros(shape, dtype)
        blank = zeros, keep_perturbed(wanted, [zeros] * len(wanted))
        rest = everywhere(partial(_run, _careful, wanted), operands, blank)
    return rest if x is None else (jnp.where(jnp.broadcast_to(holds, shape), x, rest[0]), rest[1])


@_with_slopes.defjvp
def _with_slopes_rule(
    wanted: Wanted, primals: tuple[Any, ...], tangents: tuple[Any, ...]
) -> tuple[Found, Found]:
    """Second derivatives take the careful path."""
    words, valid = made(primals[1]), primals[2]

    def moving(interval: Interval) -> Found:
        x, level = draw(interval, words, valid), level_of_words(words)
        plan = plan_at(interval, level, wanted)
        point = moving_as(solve(interval, plan, level), x)
        found = of_value(point, slopes(interval, plan, point, level, wanted))
        return x, jax.tree.map(partial(nan_unless, valid), found)

    return jax.jvp(moving, primals[:1], tangents[:1])


@jax.custom_jvp
def draw(interval: Interval, words: Words, valid: Array, table: tables.Table | None = None) -> Array:
    """The draws for some random words, and NaN where the interval is not valid. `table` is from `set_up`."""
    if table is None:
        return _with_slopes(_unwanted(interval), interval, words, valid)[0]
    return _tabulated((interval, made(words), valid), _unwanted(interval), table)[0]


@partial(draw.defjvp, symbolic_zeros=True)
def _draw_rule(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    x, found = _with_slopes(perturbed(tangents[0]), *primals[:3])
    return x, linear_combination(found, jax.tree.leaves(tangents[0]), x)
