"""Tilted points, made a coordinate at a time, and the density of any point."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsample.numerics.backend import clamp_max, clamp_min, materialize, varying_like
from jaxsample.numerics.matrices import identity_like, product, triangular_inverse
from jaxsample.numerics.uniforms import level_of_words
from jaxsample.samplers.boxes.tilt import Tilt
from jaxsample.samplers.boxes.windows import Section

# Coordinates in a block move each other one by one, and move later ones together, in one matrix product.
_BLOCK = 10


def _one_coordinate(own: Tilt, shift: Array, words: list[Array]) -> tuple[Array, Array, Array]:
    """Its values, how far their normals are from the mean, and its term of the log weight."""
    section = Section.of(own.window, shift)
    distance, offset = section.quantile(level_of_words(words))
    slide = own.window.nearest(shift) - own.summary.anchor
    # Near a bound, only the distance from it is precise.
    near, mirrored = section.start > -1, section.mirrored
    base = jnp.where(near, jnp.where(mirrored, own.high, own.low), own.centres)
    step = jnp.where(near, jnp.where(mirrored, -distance, distance), own.window.nearest(shift) + offset)
    x = clamp_max(clamp_min(base + own.scales * step, own.low), own.high)
    bend = own.summary.bend(own.window, shift, jnp.log(section.area))
    return x, materialize(slide - shift + (offset - own.summary.excess)), bend


def sweep(tilt: Tilt, words: list[Array]) -> tuple[Array, Array]:
    """For words with a column a point: the points as rows, and their log weights less the bound."""
    size, count = words[0].shape
    blocks = -(-size // _BLOCK)
    length = -(-size // blocks)

    def in_blocks(leaf: Array) -> Array:
        """The last coordinate is repeated to fill them, and its copies count for nothing."""
        widths = [(0, blocks * length - size)] + [(0, 0)] * (leaf.ndim - 1)
        return jnp.pad(leaf, widths, "edge").reshape(blocks, length, *leaf.shape[1:])

    @jax.checkpoint
    def one_row(own: Tilt, shift: Array, words: list[Array], counts: Array) -> tuple[Array, Array, Array]:
        x, moved, bend = _one_coordinate(own, shift, words)
        return x, moved, jnp.where(counts, bend, 0)

    def add_row(state: tuple[Array, Array], inputs: tuple[Any, ...]) -> tuple[Any, Any]:
        (shifts, total), (row, column, own, words, counts) = state, inputs
        x, moved, bend = one_row(own, shifts[row] + own.drift, words, counts)
        return (shifts + column[:, None] * moved[None], total + bend), (x, moved)

    def add_block(state: tuple[Array, Array], inputs: tuple[Any, ...]) -> tuple[Any, Array]:
        (shifts, total), (block, columns, *rest) = state, inputs
        rows = jnp.arange(length, dtype=jnp.int32), columns[:, block], *rest
        (_, total), (x, moved) = lax.scan(add_row, (shifts[block], total), rows)
        return (shifts + product(columns.transpose(1, 2, 0), moved[None]), total), x

    columns = jnp.pad(tilt.coupling.T, (0, blocks * length - size)).reshape(blocks, length, blocks, length)
    each = jax.tree.map(in_blocks, (tilt._replace(coupling=None, log_bound=None, converged=None), words))  # type: ignore[arg-type]
    counted = (jnp.arange(blocks * length, dtype=jnp.int32) < size).reshape(blocks, length)
    zeros = jnp.zeros((blocks, length, count), tilt.scales.dtype)
    (_, total), x = lax.scan(
        add_block,
        varying_like((zeros, zeros[0, 0]), (tilt, words)),
        (jnp.arange(blocks, dtype=jnp.int32), columns, *each, counted),
    )
    return x.reshape(-1, count)[tilt.ranks].T, total


def log_density(tilt: Tilt, x: Array) -> Array:
    """At one point, were the mass the bound. Far out, the logs of that and of the normal would cancel."""
    x, (anchor, log_area, excess) = jnp.zeros_like(x).at[tilt.ranks].set(x), tilt.summary
    inside = ((x >= tilt.low) & (x <= tilt.high) & jnp.isfinite(x)).all()
    base = jnp.where(anchor > 0, tilt.low, jnp.where(anchor < 0, tilt.high, tilt.centres))
    slide = jnp.where(anchor > 0, tilt.window.low, jnp.where(anchor < 0, tilt.window.high, 0)) - anchor
    offsets = jnp.where(inside, x - base, 0) / tilt.scales + slide - excess
    moved = product(triangular_inverse(identity_like(tilt.coupling) + tilt.coupling), offsets - tilt.drift)
    terms = tilt.summary.mean * offsets + moved * moved / 2 + excess * (anchor + excess / 2) + log_area
    found = -jnp.sum(terms + jnp.log(tilt.scales))
    return jnp.where(inside, found, jnp.where(jnp.isnan(x).any(), jnp.nan, -jnp.inf))
