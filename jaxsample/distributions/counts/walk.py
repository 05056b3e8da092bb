"""Draws of counts that have few likely values, by stepping from each probability to the next."""

from collections.abc import Callable
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsample.distributions.counts.lattice import Lattice
from jaxsample.distributions.counts.pmf import IntegratedPmf
from jaxsample.numerics.backend import varying_like
from jaxsample.numerics.uniforms import Level

# The rounding of a ratio repeats at every step, so a longer walk would pass the limit on draws.
_MAX_STEPS = 384
_STEPS_A_ROUND = 4
# Past this standard deviation, the search is faster.
_WIDEST = 12
# By float width, a probability over the anchor's past which no level could tell the rest from nothing.
_NEGLIGIBLE = {32: 2.0**-52, 64: 2.0**-105}


class _Walker(NamedTuple):
    place: Array
    weight: Array  # its probability over the anchor's
    total: Array  # of the weights on the way


def _walk(lattice: Lattice, start: _Walker, direction: Array, goes_on: Callable[[_Walker], Array]) -> _Walker:
    pmf = cast(IntegratedPmf, lattice.pmf)  # the others have a short formula

    def step(walker: _Walker) -> _Walker:
        top, bottom = pmf._rise(jnp.where(direction > 0, walker.place, walker.place - 1))
        weight = walker.weight * (
            jnp.where(direction > 0, top, bottom) / jnp.where(direction > 0, bottom, top)
        )
        moved = _Walker(walker.place + direction, weight, walker.total + weight)
        return jax.tree.map(lambda new, old: jnp.where(goes_on(walker), new, old), moved, walker)

    def run_round(state: tuple[_Walker, Array]) -> tuple[_Walker, Array]:
        walker, steps = state
        for _ in range(_STEPS_A_ROUND):
            walker = step(walker)
        return walker, steps + _STEPS_A_ROUND

    start = _Walker(*jnp.broadcast_arrays(*start, goes_on(start))[:3])
    return lax.while_loop(
        lambda state: goes_on(state[0]).any() & (state[1] < _MAX_STEPS),
        run_round,
        (varying_like(start, (lattice, goes_on(start))), jnp.int32(0)),
    )[0]


def walked(lattice: Lattice, level: Level) -> Array:
    """The quantiles at the levels of draws, or -1 where the likely counts are too many.

    It walks out to both ends for the total, and then in from one, so that a tail is a sum of small terms.
    """
    anchor, one = lattice.anchor(), jnp.ones((), lattice.dtype)
    floor = _NEGLIGIBLE[jnp.finfo(lattice.dtype).bits]
    hopeful = (lattice.high - lattice.low < 16 * _WIDEST) | (lattice.pmf._moments()[1] < _WIDEST**2)

    def outward(direction: Array) -> tuple[_Walker, Array]:
        def goes_on(walker: _Walker) -> Array:
            return (walker.place != lattice.bound(direction)) & (walker.weight > floor)

        end = _walk(lattice, _Walker(anchor, one, 0 * one), direction, lambda at: hopeful & goes_on(at))
        return end, ~goes_on(end)

    (first, low_reached), (last, high_reached) = outward(jnp.int32(-1)), outward(jnp.int32(1))
    reached, total = low_reached & high_reached, 1 + first.total + last.total
    upward = level.lower * (1 + last.total) > level.upper * first.total
    start = jax.tree.map(lambda down, up: jnp.where(upward, up, down), first, last)
    goal = jnp.where(reached, total * jnp.where(upward, level.upper, level.lower), 0)
    found = _walk(
        lattice,
        start._replace(total=start.weight),
        jnp.where(upward, -1, 1).astype(jnp.int32),
        lambda at: (at.place != anchor) & (at.total < goal),
    )
    return jnp.where(reached, found.place, -1)
