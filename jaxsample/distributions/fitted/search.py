"""Finding the mass of a density.

Two scans cover the whole range. The first is dense around 0 and the second around the best peak of the first,
and both thin out geometrically. A narrow peak shows as a local maximum far out on its flank, and is then
closed in on.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsample.distributions.fitted.target import Target, defined
from jaxsample.numerics.backend import clamp_max, clamp_min, materialize, varying_like
from jaxsample.numerics.floats import float_of, rank_of, strictly_inside

# Probes on each side of a scan's centre. Three quarters lie within exp(_DENSE) scales, 0.6% apart.
_PROBES = 2048
_DENSE = 9.0
PEAKS = 24
_SECTIONS = 16
# Panels over the mass that each scan saw.
_GRID = 32
_RUN = 16


class Survey(NamedTuple):
    """The first axis runs over the scans."""

    undefined: Array  # for each run of probes, one where the density is NaN or +inf, or else -inf
    worst: Array  # the density there
    reach: Array  # how far below and above zero the density is finite
    grid: Array
    peaks: Array  # NaN for those that do not matter
    best: Array
    width: Array  # of the best peak
    crowded: Array  # whether narrow peaks that matter were left out


def _probes(target: Target, centre: Array, scale: Array) -> tuple[Array, Array]:
    """In order, and the log of the gap at each."""
    info = jnp.finfo(centre.dtype)
    limit, sides = float(info.max) / 4, np.array([[-1], [1]], centre.dtype)
    room = clamp_max(jnp.stack([centre - target.low, target.high - centre]), limit)[:, None]
    span = jnp.logaddexp(0, jnp.log(room) - jnp.log(scale))
    dense = clamp_max(0.75 * span, _DENSE)
    rates, log_scale = materialize(([dense / 0.75, 4 * (span - dense)], jnp.log(scale)))
    shares = (np.arange(_PROBES, dtype=centre.dtype) + 0.5) / _PROBES
    shares = np.stack([shares[::-1], shares])
    logs = rates[0] * np.minimum(shares, 0.75) + rates[1] * np.maximum(shares - 0.75, 0) + log_scale
    x = _readable(target, centre + sides * (jnp.exp(logs) - scale))
    log_gaps = logs + jnp.where(shares < 0.75, *(jnp.log(rate / _PROBES) for rate in rates))
    return materialize((x.ravel(), log_gaps.ravel()))


def _readable(target: Target, x: Array) -> Array:
    """`x`, off zero and the bounds."""
    least = jnp.asarray(target.settings.least, x.dtype)
    lowest, highest = materialize(
        [strictly_inside(end, target.low, target.high) for end in (target.low, target.high)]
    )
    return clamp_max(
        clamp_min(jnp.where(jnp.abs(x) < least, jnp.where(x < 0, -least, least), x), lowest), highest
    )


def _closed_in(target: Target, brackets: Array, values: Array) -> tuple[Array, Array]:
    """Narrow each column of (left, peak, right) until it is level, or only three floats."""
    sections = np.arange(1, _SECTIONS // 2, dtype=f"int{8 * brackets.dtype.itemsize}")[:, None]

    def unfinished(brackets: Array, values: Array) -> Array:
        ranks = rank_of(brackets)
        is_wide = (ranks[0] + 1 < ranks[1]) | (ranks[1] + 1 < ranks[2])
        return is_wide & (values[1] > -jnp.inf) & (values[1] - jnp.minimum(values[0], values[2]) > 1)

    def narrow(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        rounds, brackets, values = state
        ranks = rank_of(brackets)[:, None]
        # In ranks, a bracket shrinks as fast across scales as within one.
        strides = jnp.maximum(ranks[1:] // (_SECTIONS // 2) - ranks[:2] // (_SECTIONS // 2), 1)
        fresh = _readable(target, float_of(jnp.minimum(ranks[:2] + strides * sections[None], ranks[1:])))
        found = defined(target(fresh))
        x, y = (
            jnp.concatenate([old[:1], new[0], old[1:2], new[1], old[2:]])
            for old, new in ((brackets, fresh), (values, found))
        )
        peak = jnp.take_along_axis(x, jnp.argmax(y, axis=0, keepdims=True), axis=0)
        left = jnp.where(x < peak, x, x[:1]).max(axis=0, keepdims=True)
        chosen = jnp.concatenate([left, peak, jnp.where(x > peak, x, x[-1:]).min(axis=0, keepdims=True)])
        heights = jnp.where(x[None] == chosen[:, None], y[None], -jnp.inf).max(axis=1)
        moves = unfinished(brackets, values)[None]
        return rounds + 1, jnp.where(moves, chosen, brackets), jnp.where(moves, heights, values)

    most = 3 * brackets.dtype.itemsize
    start = varying_like((jnp.int32(0), brackets, values), (target, brackets))
    return lax.while_loop(lambda state: (state[0] < most) & unfinished(*state[1:]).any(), narrow, start)[1:]


def _scan(target: Target, centre: Array, scale: Array) -> Survey:
    info = jnp.finfo(centre.dtype)
    x, log_gaps = _probes(target, centre, scale)
    raw = materialize(target(x))
    values = defined(raw)
    before, after = (jnp.pad(values, 1, constant_values=-jnp.inf)[start : start + len(x)] for start in (0, 2))
    # However low a probe, the peak beside it may be the highest, if it stands out enough.
    prominence = clamp_max(values - jnp.minimum(before, after), 1e30)
    scores = jnp.where(
        (values > before) & (values >= after), clamp_min(values + 100 * prominence, -1e35), -jnp.inf
    )
    scores = jnp.where((values == values.max()) & (values > before), jnp.inf, scores).astype(jnp.float32)
    ranked, rows = lax.top_k(scores, PEAKS)
    near = jnp.clip(rows[None] + np.arange(-2, 3, dtype=np.int32)[:, None], 0, len(x) - 1)
    around = jnp.where((ranked > -jnp.inf)[None], values[near], -jnp.inf)
    # Past the outermost probes, a peak may lie anywhere up to the bound.
    ends = _readable(target, jnp.stack([target.low, target.high]))
    lefts, rights = (
        jnp.where(rows == 0, ends[0], x[near[1]]),
        jnp.where(rows == len(x) - 1, ends[1], x[near[3]]),
    )
    brackets, heights = _closed_in(target, jnp.stack([lefts, x[rows], rights]), around[1:4])

    widths = clamp_min(brackets[2] / 2 - brackets[0] / 2, float(info.tiny))
    masses, best = heights[1] + jnp.log(widths), jnp.argmax(heights[1] + jnp.log(widths))
    weights = values + log_gaps
    top = jnp.maximum(masses[best], weights.max())
    # About the length over which the density is near the peak's.
    width = jnp.exp(jnp.where(values > heights[1, best] - 1, log_gaps, -jnp.inf).max())
    level = jnp.sum(values > heights[1, best] - 1, dtype=jnp.int32).astype(x.dtype)
    width = jnp.maximum(widths[best], width * level)

    index, seen = jnp.arange(len(x), dtype=jnp.int32), weights > top - target.depth - 15
    first, last = jnp.where(seen, index, len(x)).min() - 1, jnp.where(seen, index, 0).max() + 1
    grid = x[jnp.clip(first + (last - first) * np.arange(_GRID + 1, dtype=np.int32) // _GRID, 0, len(x) - 1)]
    # Panels would notice lower peaks than these by themselves, as waves.
    is_narrow = around[2] - jnp.maximum(around[0], around[4]) > 8
    stands_out = (around[2] - jnp.minimum(around[1], around[3]) > 1e-2) | (ranked == jnp.inf)
    peaks = jnp.where(stands_out & (masses > top - target.depth), brackets[1], jnp.nan)
    crowded = (is_narrow.sum(dtype=jnp.int32) > PEAKS - 3) & (
        jnp.sum(masses > top - 16, dtype=jnp.int32) > PEAKS // 2
    )
    found, runs = top > -jnp.inf, raw.reshape(-1, _RUN)
    return Survey(
        jnp.where(runs < jnp.inf, -jnp.inf, x.reshape(runs.shape)).max(axis=1),
        jnp.where(runs < jnp.inf, 0, runs).sum(axis=1),
        jnp.stack([jnp.where(values > -jnp.inf, side * x, 0).max() for side in (-1, 1)]),
        jnp.where(seen.any(), grid, jnp.nan),
        peaks,
        jnp.where(found, brackets[1, best], centre),
        jnp.where(found, width, 2**10 * scale),
        crowded,
    )


def survey(target: Target) -> Survey:
    info = jnp.finfo(target.low.dtype)

    def one_scan(focus: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Survey]:
        centre, scale = focus
        finest = clamp_min(2**9 * float(info.eps) * jnp.abs(centre), target.settings.least)
        scale = clamp_max(
            clamp_min(scale, finest), clamp_max(target.high - target.low, float(info.max) / 2**20)
        )
        found = _scan(target, centre, scale)
        return (found.best, found.width), found

    centre = jnp.clip(jnp.zeros_like(target.low), target.low, target.high)
    return lax.scan(one_scan, varying_like((centre, jnp.ones_like(centre)), target), length=2)[1]
