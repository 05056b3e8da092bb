"""Measuring a fit's u-error at points that it has not seen, and averaging out the density's own rounding."""

import operator
from functools import partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsample.distributions.fitted.frames import places_in
from jaxsample.distributions.fitted.panels import Fit
from jaxsample.distributions.fitted.target import CHUNK, Target, defined
from jaxsample.distributions.tabular.log_shapes import log_step
from jaxsample.numerics.backend import clamp_max, clamp_min, materialize, varying_like
from jaxsample.numerics.batching import over_start
from jaxsample.numerics.elementary import horner
from jaxsample.numerics.floats import strictly_inside

# Points a panel in each round.
_POINTS = 4
_MOST_ROUNDS = 1024
_GOLDEN = (5**0.5 - 1) / 2


class Audit(NamedTuple):
    gain: Array  # by what share each panel's mass was too low
    errors: Array  # each panel's part in the u-error
    u_error: Array
    least: Array  # the u-error after the most rounds
    undefined: Array  # for each panel, a place where the density was NaN or +inf, or else -inf


def _residuals(target: Target, offset: Array, panels: tuple[Fit, Array]) -> tuple[list[Array], Array]:
    """Weighted sums of each panel's relative residuals and their squares, and any undefined place."""
    found, audited = panels
    shares = (np.arange(_POINTS, dtype=offset.dtype)[:, None] + offset) / _POINTS
    x = places_in(found.start, found.end, found.pivot, found.span, shares)
    found, audited = jax.tree.map(lambda leaf: leaf[None], panels)
    x = materialize(jnp.where(audited, strictly_inside(x, found.start, found.end), found.origin))
    raw, step = materialize((target(x), log_step(found.pivot, found.origin, x)))
    place = step * (2 / found.span)
    fitted = place * horner(found.terms, place)
    excess = (defined(raw) - found.base) - (fitted - jnp.where(found.origin > found.pivot, step, -step))
    weight, residual = materialize(
        (
            jnp.where(audited, jnp.exp(fitted - jnp.abs(found.terms[0])), 0),
            jnp.where(audited, jnp.expm1(clamp_max(excess, 20)), 0),
        )
    )
    terms = weight, weight * weight, weight * residual, weight * residual * residual
    undefined = reduce(clamp_min, jnp.where(audited & ~(raw < jnp.inf), x, -jnp.inf))
    return [reduce(operator.add, term) for term in terms], undefined


def audit(target: Target, found: Fit, shares: Array, goal: Array) -> Audit:
    """Rounds go on for as long as they can bring the u-error down to `goal`."""
    dtype, audited = shares.dtype, (shares > 0) & (found.leaves == 0) & ~found.is_single
    blank = varying_like(([jnp.zeros_like(shares)] * 4, jnp.full_like(shares, -jnp.inf)), (target, shares))

    def summary(rounds: Array, sums: list[Array], undefined: Array) -> Audit:
        weight, square_weight, first, second = sums
        weight = jnp.where(weight > 0, weight, 1)
        gain = first / weight
        spread = shares * jnp.sqrt(second / weight)
        errors = spread * jnp.sqrt(square_weight) / weight
        # Errors of panels' masses add as noise does. Within one, errors add to a quarter of their size.
        across, within = 2.2 * jnp.sqrt(jnp.sum(errors**2)), spread.max() / 4
        least = jnp.hypot(across * jnp.sqrt(rounds.astype(dtype) / _MOST_ROUNDS), within)
        return Audit(gain, errors, jnp.hypot(across, within), least, undefined)

    def one_round(state: tuple[Array, list[Array], Audit]) -> tuple[Array, list[Array], Audit]:
        rounds, sums, before = state
        residuals = partial(_residuals, target, (0.3 + _GOLDEN * rounds.astype(dtype)) % 1)
        more, undefined = over_start(residuals, (found, audited), found.used, CHUNK, blank)
        sums = list(map(operator.add, sums, more))
        return rounds + 1, sums, summary(rounds + 1, sums, clamp_min(before.undefined, undefined))

    def unfinished(state: tuple[Array, list[Array], Audit]) -> Array:
        rounds, _, reached = state
        hopeful = (reached.u_error > goal) & (reached.least < 1.5 * goal) & (rounds < _MOST_ROUNDS)
        return (rounds == 0) | hopeful

    start = jnp.int32(0), blank[0], Audit(shares, shares, goal, goal, blank[1])
    return lax.while_loop(unfinished, one_round, varying_like(start, (target, shares)))[2]
