"""Choosing the panels: a first set from the survey, and then rounds that cut the worst in three."""

import math
import operator
from functools import reduce
from itertools import accumulate

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsample.distributions.fitted.frames import Ends
from jaxsample.distributions.fitted.panels import Fit, fit
from jaxsample.distributions.fitted.search import Survey
from jaxsample.distributions.fitted.target import Target
from jaxsample.numerics.backend import clamp_min, materialize, varying_like
from jaxsample.numerics.floats import float_of, next_float, rank_of
from jaxsample.numerics.indexing import set_rows
from jaxsample.numerics.patching import any_in_batch
from jaxsample.numerics.prefix_sums import prefix_sums

_MOST_ROUNDS = 60
# How far a log density may stray from a straight line, for the pieces' quadrature to hold.
_MOST_BEND = 0.6
MOST_BEND_KEPT = 1.5
# By about this factor, a panel that has no fit holds less than it could.
_ROUGH = 8
# Edges on each side of zero, in octaves below the width of the peak.
_LADDER = 2.0 ** -np.array([2, 4, 7, 11, 17, 30, 60])
# A panel of fewer floats has too few distinct nodes.
_FEWEST_FLOATS = 32


def _first_edges(target: Target, found: Survey, ends: Ends, count: int) -> Array:
    best = rank_of(found.best[-1])
    grid = float_of(rank_of(found.grid) - ((rank_of(found.grid) - best) & (_FEWEST_FLOATS - 1)))
    grid = jnp.where(jnp.isnan(found.grid), jnp.nan, grid)
    ladder = found.width[-1] * np.append(-_LADDER, _LADDER).astype(grid.dtype)
    # Both scans may find one peak, a float or two apart.
    early, late = found.peaks
    repeats = (jnp.abs(early[:, None] - late[None]) < 4 * jnp.abs(next_float(late, 1) - late)[None]).any(
        axis=1
    )
    wishes = jnp.concatenate([grid.ravel(), jnp.where(repeats, jnp.nan, early), late, ladder])
    allowed = ((wishes[None] > ends.inner[0][:, None]) & (wishes[None] < ends.inner[1][:, None])).any(axis=0)
    edges = jnp.concatenate([jnp.where(allowed, wishes, target.high), ends.anchors[0], ends.inner.ravel()])
    edges = float_of(jnp.sort(rank_of(edges)))
    return _packed([edges], [jnp.append(edges[:-1] < edges[1:], True)], target.high, count)


def _packed(edges: list[Array], kept: list[Array], high: Array, count: int) -> Array:
    """The kept edges, the first of each list and then the second of each, and so on. After them is `high`."""
    counts = [flags.astype(jnp.int32) for flags in kept]
    each = reduce(operator.add, counts)
    firsts = accumulate(counts[:-1], initial=prefix_sums(each) - each)
    slots = [jnp.where(flags, first, count + 1) for flags, first in zip(kept, firsts, strict=True)]
    return set_rows(jnp.full(count + 1, high), jnp.concatenate(slots), jnp.concatenate(edges))


def _urgency(target: Target, found: Fit, limit: float) -> tuple[Array, Array]:
    """Each panel's error over what the u-error allows, and over what the tail's relative precision does."""
    # Lifted by this much, shares stay in range to the full depth.
    total, top = 2.0**40, found.log_potential.max()
    fall = clamp_min(2 * jnp.abs(found.terms[0]), 1)
    masses = jnp.exp(found.log_potential - jnp.where(top > -jnp.inf, top, 0) + math.log(total))
    masses /= jnp.where(found.miss < 1, fall, _ROUGH)
    shares = materialize(masses * (total / masses.sum()))

    # The derivative in a parameter is read at the same nodes, so a heavy panel is also kept short.
    unfit = (found.bend > _MOST_BEND) | ((fall > 5) & (shares > 1e-3 * total))
    error = jnp.where(unfit, jnp.where(found.bend < MOST_BEND_KEPT, 1, fall), 0)
    error = jnp.where(found.miss < 1, jnp.maximum(error, found.miss), _ROUGH)
    error = materialize(jnp.where((found.leaves == 0) & ~found.is_single & (shares > 0), error, 0))
    # Rounding in the density itself is averaged out later. It counts for less, and in a tail for nothing.
    past_noise = clamp_min(error - 4 * float(jnp.finfo(top.dtype).eps) * jnp.abs(found.base), 0)
    past_noise = jnp.where(error < 1, past_noise, error)
    # Where rounding fills the panels, one that fits by luck is no better than the rest.
    usual = jnp.exp(jnp.sum(shares * jnp.log(jnp.clip(error, limit / 1e3, 1))) / total)
    error = jnp.where((error > 0) & (found.used > len(error) // 4), clamp_min(usual, error), error)

    floor, tails = math.exp(math.log(total) - target.depth), smaller_tails(shares)
    allowed = limit / target.settings.u_error * target.settings.tail_error
    depth = math.log(total) - jnp.log(tails + floor)
    return (
        shares * jnp.maximum(past_noise, error / 4) / (total * limit / 16),
        shares * past_noise / (allowed * (1 + depth) * tails + floor),
    )


def smaller_tails(shares: Array) -> Array:
    return jnp.minimum(jnp.cumsum(shares), lax.cumsum(shares, reverse=True))


def _chosen(needs: Array, wishes: Array, room: Array) -> Array:
    """The most urgent panels, which take no more than half of the room. Tails leave some of it free."""
    spare = (room > len(needs) // 2) | ~(needs > 1).any()
    urgency = materialize(jnp.maximum(needs, jnp.where(spare, jnp.minimum(wishes, 4), 0)))
    wanted = (room + 2) // 4
    floor = lax.while_loop(
        lambda floor: jnp.sum(urgency > 4 * floor, dtype=jnp.int32) > wanted,
        lambda floor: 4 * floor,
        jnp.ones_like(urgency[0]),
    )
    # Those just above the floor take what the rest leave.
    sure, maybe = urgency > 4 * floor, (urgency > floor) & (urgency <= 4 * floor)
    left = wanted - jnp.sum(sure, dtype=jnp.int32)
    return sure | (maybe & (prefix_sums(maybe.astype(jnp.int32)) <= left))


def refined(target: Target, survey: Survey, ends: Ends, count: int, limit: float) -> Fit:
    """`count` panels. Those that are not needed come last, and have no width."""

    def one_round(state: tuple[Array, Array, Array, Fit]) -> tuple[Array, Array, Array, Fit]:
        rounds, _, edges, _ = state
        found = fit(target, edges, ends)
        has_width, (first, second) = found.start < found.end, found.cuts
        split = _chosen(*_urgency(target, found, limit), count - found.used)
        # A round that cuts nothing must move nothing, since others in its batch may go on.
        kept = [has_width | ~split.any(), split, split & (second > first)]
        return rounds + 1, split.any(), _packed([found.start, first, second], kept, target.high, count), found

    edges = _first_edges(target, survey, ends, count)
    start = jnp.int32(0), jnp.array(True), edges, Fit.unused(target.high, count, target.settings.degree)
    return lax.while_loop(
        lambda state: any_in_batch(state[1]) & (state[0] < _MOST_ROUNDS),
        one_round,
        (start[0], *varying_like(start[1:], (target, edges))),
    )[3]
