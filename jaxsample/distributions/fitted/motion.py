"""How the pieces change with the bounds, the hints and all that the density closes over."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsample.distributions.fitted.frames import Ends, frames_between, shape_of
from jaxsample.distributions.fitted.layout import Layout
from jaxsample.distributions.fitted.target import Target, defined, evaluate
from jaxsample.distributions.tabular.curved import Curved
from jaxsample.numerics.derivatives import of_perturbed, perturbed
from jaxsample.numerics.floats import next_float
from jaxsample.numerics.tracing import Traced

# Within this share of the mass's distance from a pivot, panels move with it. A pole has no other derivative.
_CARRIED = 1 / 16
# In a lighter panel, a derivative that overflows is dropped.
_NEGLIGIBLE = 1e-12
# In its log, how far below the peak a jump may lie and still count, and by what share arrays are nudged.
_FAINT = 7
_NUDGE = 1e-3


def _motion_at(target: Target, x: Array) -> tuple[Array, Array]:
    """Zero, with the derivative of the bound or hint that lies at `x`, and whether one does."""
    anchors = jnp.concatenate([target.low[None], target.high[None], target.hints])
    anchors = jnp.where(jnp.isinf(anchors), jnp.nan, anchors)
    matches = x[:, None] == anchors[None]
    motion = jnp.where(jnp.isnan(anchors), 0, anchors - lax.stop_gradient(anchors))
    return jnp.where(matches.any(axis=1), motion[jnp.argmax(matches, axis=1)], 0), matches.any(axis=1)


def _moved(target: Target, layout: Layout, anchors_move: bool) -> Curved:
    pieces, still = layout.pieces, lax.stop_gradient(target)
    edges = jnp.append(pieces.start, pieces.end[-1])
    frames = frames_between(
        pieces.start, pieces.end, Ends(*(leaf.reshape(2, -1) for leaf in layout.ends)), len(pieces.terms)
    )
    masses = pieces.mass(pieces.start, pieces.end)
    shares = masses.over(masses.sum())
    typical = pieces.origin[jnp.argmax(shares)]
    nodes = jnp.where(masses.is_zero[None], typical, frames.nodes)
    overflows = ~jnp.isfinite(jax.grad(lambda x: still(x).sum())(nodes) * nodes).all(axis=0)
    moves = ~masses.is_zero & ~(overflows & (shares < _NEGLIGIBLE))
    nodes = jnp.where(moves[None], nodes, typical)

    if anchors_move:
        below = jnp.cumsum(shares)
        central = (below > 0.05) & (below - shares < 0.95)
        extent = (
            jnp.where(central, pieces.origin, jnp.inf).min(),
            jnp.where(central, pieces.origin, -jnp.inf).max(),
        )
        reach = jnp.maximum(*(jnp.abs(end - pieces.pivot) for end in extent))
        touches = (pieces.start == pieces.pivot) | (pieces.end == pieces.pivot)
        carried = touches | (jnp.abs(pieces.origin - pieces.pivot) < _CARRIED * reach)
        drift = jnp.where(carried, _motion_at(target, pieces.pivot)[0], 0)
        motion, is_anchor = _motion_at(target, edges)
        borne = jnp.where(jnp.append(carried, False), jnp.pad(drift, (0, 1)), jnp.pad(drift, (1, 0)))
        edges += jnp.where(is_anchor, motion, jnp.where(jnp.isinf(edges), 0, borne))
        nodes += jnp.where(moves, drift, 0)[None]
        pieces = pieces._replace(start=edges[:-1], end=edges[1:], pivot=pieces.pivot + drift)

    values = target(nodes)
    change = jnp.unstack(jnp.where(moves[None], values - lax.stop_gradient(values), 0))
    return pieces._replace(
        scale=pieces.scale._replace(mantissa=pieces.scale.mantissa * jnp.exp(change[0])),
        terms=[term + more for term, more in zip(pieces.terms, shape_of(frames, change)[0], strict=True)],
    )


@jax.custom_jvp
def pieces_of(target: Target, layout: Layout) -> Curved:
    """The layout's pieces, with their derivatives."""
    return layout.pieces


def _unhinted_motion(target: Target, pieces: Curved, changes: list[Any]) -> Array:
    """A tangent that is NaN in each closed-over array that moves a jump which no hint gave, and else 0.

    No derivative sees a jump move. But once the array is nudged, the jump has left its floats.
    """
    masses = pieces.mass(pieces.start, pieces.end)
    floats = (pieces.end - pieces.start) / (next_float(pieces.start, 1) - pieces.start)
    ends = jnp.stack([pieces.start, pieces.end])
    suspect = (floats > 0) & jnp.isfinite(floats) & (masses.is_zero | (floats < 64))
    suspect &= ~(ends[None] == target.anchors()[:, None, None]).any(axis=(0, 1))
    heaviest = jnp.argmax(masses.relative()[0])
    ends = jnp.where(suspect[None], ends, pieces.origin[heaviest])

    def rises(function: Traced) -> tuple[Array, Array]:
        values = defined(evaluate(function, ends))
        return jnp.where(values[0] == values[1], 0, jnp.abs(values[1] - values[0])), values.max(axis=0)

    before, height = rises(target.function)
    # It matters if the density beside it is a fair share of that where the mass is.
    jumps = suspect & (before > 1e-3) & (height > pieces.density(pieces.origin).log()[heaviest] - _FAINT)
    fault, constants = jnp.zeros((), ends.dtype), target.function.constants
    for index, moves in enumerate(perturbed(changes)):
        if moves:
            nudge = _NUDGE * (jnp.abs(constants[index]) + _NUDGE)
            nudged = [*constants[:index], constants[index] + nudge, *constants[index + 1 :]]
            after = rises(Traced(nudged, target.function.program))[0]
            factor = jnp.where((jumps & (after < before / 8)).any(), jnp.nan, 0)
            fault += jnp.sum(factor.astype(changes[index].dtype) * changes[index]).astype(fault.dtype)
    return fault


@partial(pieces_of.defjvp, symbolic_zeros=True)
def _pieces_rule(primals: tuple[Target, Layout], tangents: tuple[Any, Any]) -> tuple[Curved, Curved]:
    (target, layout), changes = lax.stop_gradient(primals), tangents[0]
    moved = partial(_moved, layout=layout, anchors_move=any(perturbed(changes[1:])))
    pieces, change = jax.jvp(*of_perturbed(moved, primals[0], changes))
    fault = _unhinted_motion(target, layout.pieces, changes.function.constants)
    return pieces, change._replace(scale=change.scale._replace(mantissa=change.scale.mantissa + fault))
