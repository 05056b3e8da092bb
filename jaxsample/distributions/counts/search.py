"""Quantiles of truncated counts, by Newton's method on the integers inside a bracket."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsample.distributions.counts.lattice import Lattice, Side, on_side, run
from jaxsample.distributions.counts.pmf import MAX_COUNT
from jaxsample.numerics.backend import materialize, varying_like
from jaxsample.numerics.uniforms import Level

# After this many steps, the bracket is halved instead, which ends any search in 32 more.
_NEWTON_STEPS = 12
_MAX_STEPS = _NEWTON_STEPS + 32


class _Search(NamedTuple):
    """Distances from the anchor. The answer lies in [least, most]."""

    least: Array
    most: Array
    distance: Array
    fraction: Array
    steps: Array


def _newton_step(lacking: Array, tail: Array, log_excess: Array) -> Array:
    """From a count's near edge to the level, exactly if the tail is geometric.

    `log_excess` is the log of the count's probability over the mass that should lie beyond the level.
    """
    share = (lacking + 1) / (1 + tail)
    near = (jnp.abs(share) < 0.25) & (tail >= 4)
    return jnp.where(near, -jnp.log1p(-share), log_excess + jnp.log1p(tail)) / jnp.log1p(1 / tail)


@jax.jit
def search(lattice: Lattice, sides: tuple[Side, Side], level: Level) -> tuple[Array, Array]:
    """The least count whose CDF reaches the level, and smoothly in [0, 1] how far into it that is."""
    lattice, (below, above), level = lax.stop_gradient((lattice, sides, level))
    anchor, dtype = lattice.anchor(), lattice.dtype
    total = 1 + below.mass + above.mass
    # The mass from the lower edge of the anchor's own up to the level.
    signed = level.lower * (1 + above.mass) - level.upper * below.mass
    upward = (signed > 0) & (level.lower > 0)
    direction = jnp.where(upward, 1, -1).astype(jnp.int32)
    side, bound = on_side(upward, below, above), lattice.bound(direction)
    inner, outer = jnp.where(upward, signed - 1, -signed), jnp.where(upward, level.upper, level.lower)
    near_anchor = inner < outer * total
    log_outer = jnp.log(outer) + jnp.log(total)
    log_goal = jnp.logaddexp(log_outer, side.log_ratio + jnp.log(side.end_tail))

    def improve(state: _Search) -> _Search:
        count = anchor + direction * state.distance
        log_ratio, tail = lattice.log_ratio(anchor, count), materialize(lattice.tail(count, direction))
        start, end = jnp.where(near_anchor, anchor, count), jnp.where(near_anchor, count, bound)
        beyond = jnp.exp(lattice.log_ratio(start, end)) * jnp.where(near_anchor, tail, side.end_tail)
        part = run(lattice, start, end, jnp.where(near_anchor, side.tail, tail), beyond, total)
        # The mass still to cover, over this count's own. The answer has between -1 and 0.
        lacking = jnp.where(
            near_anchor, (inner - part) * jnp.exp(-log_ratio), part - jnp.exp(log_outer - log_ratio)
        )
        lacking = materialize(lacking)
        short = jnp.where(upward, lacking > 0, lacking >= 0)
        least = jnp.where(short, state.distance + 1, jnp.where(lacking > -1, state.distance, state.least))
        most = jnp.where(short, state.most, jnp.where(lacking > -1, state.distance, state.distance - 1))

        step = materialize(_newton_step(lacking, tail, log_ratio - log_goal))
        usable = jnp.isfinite(step) & (tail > 0) & (state.steps < _NEWTON_STEPS)
        jump = jnp.clip(jnp.floor(step), -(2**30), (MAX_COUNT - state.distance).astype(dtype))
        distance = jnp.where(usable, state.distance + jump.astype(jnp.int32), least + (most - least) // 2)
        distance = jnp.clip(distance, least, jnp.maximum(least, most))
        fraction = jnp.clip((state.distance - distance).astype(dtype) + step, 0, 1)
        found = _Search(least, most, distance, fraction, state.steps)
        active = state.least < state.most
        return jax.tree.map(lambda new, old: jnp.where(active, new, old), found, state)._replace(
            steps=state.steps + 1
        )

    # The first guess takes the hazard rate to grow as a normal's does.
    hazard = jnp.where(near_anchor, -jnp.log1p(-inner / side.tail), jnp.log(side.tail) - log_goal)
    linear = hazard / jnp.log1p(1 / side.tail)
    guess = 2 * linear / (1 + jnp.sqrt(1 + 1.5 * linear * side.tail / lattice.pmf._moments()[1]))
    furthest = jnp.abs(jnp.minimum(bound, MAX_COUNT) - anchor)
    at_anchor = jnp.where(upward, inner <= 0, inner < 0) | jnp.isnan(total + outer)
    most = jnp.where(at_anchor | (outer == 0), 0, furthest)
    distance = jnp.clip(jnp.ceil(jnp.clip(guess, 0, MAX_COUNT)).astype(jnp.int32), jnp.minimum(1, most), most)
    start = _Search(jnp.minimum(1, most), most, distance, jnp.zeros(distance.shape, dtype), jnp.int32(0))
    end = lax.while_loop(
        lambda state: (state.least < state.most).any() & (state.steps < _MAX_STEPS),
        improve,
        varying_like(start, guess),
    )
    count = jnp.where(outer == 0, bound, anchor + direction * jnp.minimum(end.distance, furthest))
    fraction = jnp.where(at_anchor, signed, jnp.where(upward, end.fraction, 1 - end.fraction))
    return count, fraction


def quantile(lattice: Lattice, level: Level) -> Array:
    return search(lattice, lax.stop_gradient(lattice).sides(), level)[0]
