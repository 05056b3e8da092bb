"""The whole set-up of one density: its pieces, and the verdict on them."""

import enum
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxsample.distributions.fitted.audit import audit
from jaxsample.distributions.fitted.frames import Ends, find_ends
from jaxsample.distributions.fitted.panels import Fit
from jaxsample.distributions.fitted.refinement import MOST_BEND_KEPT, refined, smaller_tails
from jaxsample.distributions.fitted.search import PEAKS, Survey, survey
from jaxsample.distributions.fitted.target import Target
from jaxsample.distributions.tabular.curved import Curved
from jaxsample.faults import first_status
from jaxsample.numerics.backend import clamp_min, materialize
from jaxsample.numerics.floats import next_float
from jaxsample.numerics.scaled import Scaled

# An end piece that decays more slowly holds no finite mass, within the error of its slope.
_LEAST_DECAY = 2e-3
# In its log, how far a tail must exceed a doubtful part of it.
_TRUST_MARGIN = 12


class Verdict(enum.IntEnum):
    OK = 0
    NAN = enum.auto()
    INFINITE = enum.auto()
    EMPTY = enum.auto()
    IMPROPER = enum.auto()
    CROWDED = enum.auto()
    TOO_HEAVY = enum.auto()
    TOO_NARROW = enum.auto()
    NOISY = enum.auto()
    UNRESOLVED = enum.auto()


class Report(NamedTuple):
    verdict: Array
    place: Array  # of the fault
    value: Array  # the log density at the heaviest panel
    u_error: Array
    log_trusted: Array  # the log of the least tail that the pieces give to relative precision


class Layout(NamedTuple):
    """Every leaf has one axis."""

    pieces: Curved
    ends: Ends
    report: Report


def _horizons(target: Target, found: Survey) -> tuple[Array, Array]:
    """Toward each infinity, the farthest place that the density is read at, and whether it stopped there."""
    limit = float(jnp.finfo(target.low.dtype).max) / 8
    farthest = found.reach.max(axis=0)
    stops = (farthest > target.settings.overflow) & (farthest < limit)
    return jnp.where(stops, farthest, limit), stops


def _whole_powers(found: Fit) -> Fit:
    """A tail's power decides which moments exist, so one within rounding of a whole number is made that."""
    slope, to_infinity = found.terms[0], jnp.isinf(found.start) | jnp.isinf(found.end)
    is_whole = to_infinity & (jnp.abs(slope - jnp.round(slope)) < 2**11 * float(jnp.finfo(slope.dtype).eps))
    return found._replace(terms=[jnp.where(is_whole, jnp.round(slope), slope), *found.terms[1:]])


def _is_live(found: Fit) -> Array:
    """Whether a panel's fit is good enough to keep. One that is not gets no mass."""
    fits = (found.miss < 0.3) | (found.is_single & (found.miss < jnp.inf))
    decays = (found.decay > _LEAST_DECAY) & (found.miss < 0.3 * found.decay)
    return materialize(jnp.where(found.leaves != 0, decays, fits & (found.bend < MOST_BEND_KEPT)))


class _Doubts(NamedTuple):
    """For each panel, shares of the mass that may be wrong, in ways that no audit sees."""

    left_out: Array  # for want of a fit
    narrow: Array  # between neighbouring floats, or between a pole and the nearest float
    remote: Array  # past the floats, or past where the density stops

    @property
    def total(self) -> Array:
        return self.left_out + self.narrow + self.remote


def _doubts(found: Fit, live: Array, shares: Array, potential: Array, stops: Array) -> _Doubts:
    is_end, single = found.leaves != 0, found.is_single
    # One steep step between floats is a jump. Two in a row are a shape that floats do not follow.
    floats = (found.end - found.start) / (next_float(found.start, 1) - found.start)
    gentle = (found.miss < jnp.inf) & (2 * jnp.abs(found.terms[0]) < 0.2 * floats)
    steep = materialize((potential > 0) & ~is_end & ~gentle)
    narrow = jnp.where(single & steep & (jnp.roll(steep, 1) | jnp.roll(steep, -1)), potential, 0)
    narrow += jnp.where(is_end & live, shares * found.miss / found.decay, 0)
    # Where the density has stopped, a draw would be plainly wrong, so far less is allowed.
    stopped = jnp.where(jnp.isinf(found.start), stops[0], stops[1])
    remote = jnp.where(
        jnp.isinf(found.start) | jnp.isinf(found.end), jnp.where(stopped, 2**10 * shares, shares), 0
    )
    return materialize(_Doubts(jnp.where(live | (single & ~is_end), 0, potential), narrow, remote))


def _undefined(
    target: Target, seen: Survey, found: Fit, audited: Array, matters: Array
) -> tuple[Array, Array]:
    """The nearest place to the peak where the density is NaN or +inf with no excuse, and whether it is NaN.

    Far outside the mass, or hard by an anchor, its formula may merely have overflowed.
    """
    sizes, anchors = (jnp.abs(found.start), jnp.abs(found.end)), target.anchors()[:, None]
    least = jnp.where(matters.any(), jnp.where(matters, jnp.minimum(*sizes), jnp.inf).min() / 2**10, 0)
    most = jnp.where(matters.any(), 4 * jnp.where(matters, jnp.maximum(*sizes), 0).max(), jnp.inf)
    # Nearer a pole than it is read, an end piece stands for the density.
    beside_zero = (found.leaves != 0) & ((found.start == 0) | (found.end == 0)) & (found.miss < jnp.inf)
    least = jnp.maximum(least, jnp.where(beside_zero, jnp.maximum(*sizes), 0).max())
    margins = 64 * float(jnp.finfo(least.dtype).eps) * jnp.abs(jnp.where(jnp.isinf(anchors), 0, anchors))
    places = jnp.concatenate([seen.undefined.ravel(), found.undefined, audited])
    values = jnp.concatenate([seen.worst.ravel(), found.worst, jnp.full_like(audited, jnp.nan)])
    bad = (jnp.abs(places) >= least) & (jnp.abs(places) <= most)
    bad &= jnp.isfinite(places) & (jnp.abs(places[None] - anchors) > margins).all(axis=0)
    nearest = jnp.argmin(jnp.where(bad, jnp.abs(places / 2 - seen.best[-1] / 2), jnp.inf))
    return jnp.where(bad[nearest], places[nearest], jnp.nan), bad[nearest] & jnp.isnan(values[nearest])


def _log_trusted(target: Target, found: Fit, shares: Array, left_out: Array, limit: float) -> Array:
    """Deep in a tail, panels may be missing or rough."""
    tails, settings = smaller_tails(shares), target.settings
    doubts = left_out + jnp.where(
        (shares > 0) & ~found.is_single & (found.leaves == 0), shares * found.miss, 0
    )
    rough = doubts > 2**7 * settings.tail_error * limit / settings.u_error * tails
    deepest = jnp.maximum(jnp.log(jnp.where(rough, tails + doubts, 0).max()), -target.depth)
    return jnp.minimum(deepest + _TRUST_MARGIN, math.log(limit))


def lay_out(target: Target, count: int, limit: float) -> Layout:
    seen = survey(target)
    horizons, stops = _horizons(target, seen)
    ends = find_ends(target, horizons)
    found = _whole_powers(refined(target, seen, ends, count, limit))
    live = _is_live(found)
    pieces = materialize(found.pieces(live))
    masses = materialize(pieces.mass(pieces.start, pieces.end))
    log_top = jnp.maximum(masses.sum().log(), jnp.where(live, -jnp.inf, found.log_potential).max())
    is_empty = log_top == -jnp.inf
    shares, potential = materialize(
        [jnp.where(is_empty, 0, jnp.exp(log - log_top)) for log in (masses.log(), found.log_potential)]
    )

    doubts = _doubts(found, live, shares, potential, stops)
    known, allowance = doubts.total.sum(), target.settings.allowance
    checked = audit(target, found, shares, jnp.sqrt(clamp_min(limit - known, allowance) ** 2 - allowance**2))
    # The inverse's errors are independent of the fit's.
    u_error, least = (known + jnp.hypot(error, allowance) for error in (checked.u_error, checked.least))
    failed = ~(u_error <= limit)
    matters = materialize(jnp.maximum(shares, doubts.left_out) > 1e-3 * limit)
    undefined, is_nan = _undefined(target, seen, found, checked.undefined, matters)

    # Flat or rising, an end piece holds more than any mass that was found.
    is_end, to_infinity = found.leaves != 0, jnp.isinf(found.start) | jnp.isinf(found.end)
    diverges = is_end & (found.miss < 0.01) & (found.decay <= _LEAST_DECAY)
    diverges &= jnp.where(to_infinity, potential > 0, potential > 1e-3 * limit)
    errors = materialize(jnp.where(diverges, jnp.inf, doubts.total + checked.errors))
    worst, value = jnp.argmax(errors), found.base[jnp.argmax(found.log_potential)]
    # Rounding is slight in each panel, and much the same wherever the mass is.
    relative = checked.errors / jnp.where(shares > 0, shares, 1)
    widespread = jnp.sum(jnp.where(relative > relative[worst] / 8, shares, 0)) > 0.5
    noisy = (checked.u_error > known) & (relative[worst] < 0.05) & widespread
    # Coarser rounding leaves no fit in panels that are short, and all over the mass.
    noisy |= doubts.left_out.sum() > 5 * errors[worst]
    # The audit would see no error in a log density whose every change is lost to rounding.
    is_vast = jnp.abs(value) > 1 / jnp.finfo(value.dtype).eps
    verdict = first_status(
        (is_nan, Verdict.NAN),
        (~jnp.isnan(undefined), jnp.where(is_vast, jnp.int32(Verdict.IMPROPER), jnp.int32(Verdict.INFINITE))),
        (is_empty, Verdict.EMPTY),
        (diverges.any(), Verdict.IMPROPER),
        (seen.crowded.any() & (target.hints.size < PEAKS), Verdict.CROWDED),
        (is_vast, Verdict.NOISY),
        (failed & to_infinity[worst], Verdict.TOO_HEAVY),
        (failed & ((doubts.narrow > 0) | is_end)[worst], Verdict.TOO_NARROW),
        (failed & noisy, Verdict.NOISY),
        (failed, Verdict.UNRESOLVED),
    )
    place = jnp.where(is_end, jnp.where(found.leaves < 0, found.start, found.end), found.origin)[worst]
    report = Report(
        verdict,
        jnp.where(jnp.isnan(undefined), place, undefined),
        value,
        jnp.where(least > limit, least, u_error),
        _log_trusted(target, found, shares, doubts.left_out, limit),
    )
    scale = Scaled(pieces.scale.mantissa * (1 + checked.gain), pieces.scale.exponent)
    return jax.tree.map(jnp.ravel, Layout(pieces._replace(scale=scale), ends, report))
