"""The tilt that makes the largest weight smallest.

In units of its conditional spread, a point is (1 + coupling) @ z for standard normals z. Give each coordinate
any centre, and let m be the mean of a standard normal in its window about that centre. Tilt z by
coupling.T @ m. The log weight is then a constant plus each window's `bend`, so that constant is a true bound
whatever the centres are. It is lowest at Botev's saddle point, where each centre is what the others imply.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsample.numerics.backend import varying_like
from jaxsample.numerics.matrices import diagonal, identity_like, lower_factor, product
from jaxsample.samplers.boxes.ordering import best_order, scaled
from jaxsample.samplers.boxes.windows import Section, Summary, Window

_MOST_STEPS = 200
# How far the log weight of the typical point may be under the bound: for the search to end, and to pass.
_SETTLED, _WORST_LOSS = 1e-3, 2.0


class Tilt(NamedTuple):
    """Of one problem, with its coordinates in the order of drawing."""

    ranks: Array  # where each of the user's coordinates is in that order
    low: Array
    high: Array
    centres: Array
    scales: Array
    coupling: Array
    window: Window  # about the centres, in units of the scales
    summary: Summary
    drift: Array  # of each centre, from what the others imply
    log_bound: Array
    converged: Array


def _about(window: Window, centres: Array) -> Window:
    return Window(window.low - centres, window.high - centres, window.width)


def _pull(coupling: Array, means: Array) -> tuple[Array, Array]:
    """The centres that these means imply, and the quadratic form means @ centres / 2."""
    tilts = product(means, coupling)
    return tilts + product(coupling, tilts + means), jnp.sum(tilts * (tilts / 2 + means))


class _Search(NamedTuple):
    steps: Array
    centres: Array  # the best so far
    summary: Summary
    drift: Array
    loss: Array
    move: Array  # to try next


def _solve(coupling: Array, window: Window, start: Array) -> _Search:
    """Newton's method, with steps cut back until the bound falls. The bound is convex in the means."""
    links = coupling + coupling.T + product(coupling, coupling.T)

    def visit(steps: Array, centres: Array) -> _Search:
        around, zeros = _about(window, centres), jnp.zeros_like(centres)
        summary, rates = jax.jvp(lambda shift: Summary.of(around, shift), (zeros,), (zeros + 1,))
        drift = _pull(coupling, summary.mean)[0] - centres
        loss = -summary.bend(around, drift, jnp.log(Section.of(around, drift).area)).sum()
        move = jnp.linalg.solve(identity_like(links) + links * jnp.clip(-rates.mean, 0, 1)[None], drift)
        return _Search(steps, centres, summary, drift, loss, move)

    def one_step(old: _Search) -> _Search:
        new, around = visit(old.steps + 1, old.centres + old.move), _about(window, old.centres)
        # The change in the bound is summed from small terms, since the bound itself may be huge.
        shift = new.centres - old.centres
        change = (
            around.nearest(shift) - old.summary.anchor - shift + (new.summary.excess - old.summary.excess)
        )
        rise = jnp.sum(change * (old.drift - shift) + old.summary.bend(around, shift, new.summary.log_area))
        falls = (old.steps == 0) | (rise + _pull(coupling, change)[1] < 1e-5)
        shorter = old._replace(steps=new.steps, move=old.move / 3)
        return jax.tree.map(lambda *both: jnp.where(falls, *both), new, shorter)

    def unfinished(search: _Search) -> Array:
        moves = (search.centres + search.move != search.centres).any()
        return (search.steps == 0) | ((search.loss > _SETTLED) & (search.steps < _MOST_STEPS) & moves)

    zeros = jnp.zeros_like(start)
    first = _Search(jnp.int32(0), start, Summary(zeros, zeros, zeros), zeros, zeros[0], zeros)
    return lax.while_loop(unfinished, one_step, varying_like(first, (coupling, window)))


def find_tilt(loc: Array, factor: Array, low: Array, high: Array) -> Tilt:
    """The centres and means are held still under differentiation. Any would give unbiased weights."""
    box = Window(low - loc, high - loc, high - low)
    ranks, guess = best_order(*lax.stop_gradient((factor, box)))
    order = jnp.zeros_like(ranks).at[ranks].set(jnp.arange(len(ranks), dtype=ranks.dtype))
    loc, factor, low, high, box, guess = jax.tree.map(
        lambda x: x[order], (loc, factor, low, high, box, guess)
    )
    factor = lower_factor(factor)
    scales = diagonal(factor)
    coupling, window = jnp.tril(factor / scales[:, None], -1), scaled(box, scales)
    _, centres, summary, _, loss, _ = _solve(*lax.stop_gradient((coupling, window, guess / scales)))
    implied, form = _pull(coupling, summary.mean)
    log_bound = form + jnp.sum(summary.log_mass - summary.mean * centres)
    return Tilt(
        ranks,
        low,
        high,
        loc + scales * centres,
        scales,
        coupling,
        _about(window, centres),
        summary,
        implied - centres,
        log_bound,
        (loss < _WORST_LOSS) & jnp.isfinite(log_bound),
    )
