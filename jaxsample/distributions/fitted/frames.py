"""Where a panel reads the density, and the polynomial that it makes of what it reads."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsample.distributions.fitted.target import Target
from jaxsample.distributions.tabular.log_shapes import log_step, stepped
from jaxsample.numerics.backend import clamp_max, clamp_min, materialize
from jaxsample.numerics.floats import next_float, strictly_inside
from jaxsample.numerics.interpolation import interpolate, spread_nodes

# An end piece is a power law, read at distances that grow by this factor.
_END_RATIO = 4.0
END_NODES = 4
# A density that goes as a smaller power of the distance from an anchor is taken to be smooth there.
_LEAST_POWER = 0.01


class Ends(NamedTuple):
    """For each stretch between anchors: its start, and then in the second row its end.

    Where the density may be singular, an end piece reaches from the anchor to `inner`.
    """

    anchors: Array
    inner: Array


def _power(values: Array | Sequence[Array]) -> tuple[Array, Array]:
    """The power of the distance in log densities at distances d, 4 d and 16 d, and their linear term at d."""
    first, second = values[1] - values[0], values[2] - values[1]
    linear = (second - first) / (_END_RATIO - 1) ** 2
    return (first - (_END_RATIO - 1) * linear) / math.log(_END_RATIO), linear


def find_ends(target: Target, horizons: Array) -> Ends:
    """`horizons` are the farthest places at which the density could be read, toward each infinity."""
    points, dtype = target.anchors(), target.low.dtype
    anchors, sides = jnp.stack([points[:-1], points[1:]]), np.array([[1], [-1]], dtype)
    room, info = jnp.diff(points)[None], jnp.finfo(dtype)
    least = np.geomspace(target.settings.least, target.settings.furthest_start, 4).astype(dtype)
    nearest = clamp_min(jnp.minimum(room[None] / 2**10, least[:, None, None]), float(info.tiny))
    gaps = jnp.where(
        anchors[None] == 0, nearest, jnp.abs(next_float(anchors, jnp.asarray(sides)) - anchors)[None]
    )
    distances = _END_RATIO ** np.arange(3, dtype=dtype).reshape(3, 1, 1, 1) * gaps[None]
    places = anchors[None, None] + sides[None, None] * distances
    tried = target(strictly_inside(places, anchors[:1][None, None], anchors[1:][None, None]))
    # Beside a pole at zero, the formula's own terms may underflow. It is then read from further off.
    gap, values = jnp.where(tried[0] < jnp.inf, gaps, gaps[-1:]).min(axis=0), tried[:, 0]
    singular = (anchors == 0) | ((room > 2**10 * gap) & ~(jnp.abs(_power(values)[0]) < _LEAST_POWER))
    farthest = clamp_max(
        clamp_min(jnp.abs(horizons)[:, None], 2**10 * jnp.abs(anchors[::-1])), float(info.max)
    )
    inner = jnp.where(
        jnp.isinf(anchors), -sides * farthest, jnp.where(singular, anchors + sides * gap, anchors)
    )
    return Ends(anchors, jnp.where(room > 0, inner, anchors))


class Frames(NamedTuple):
    """Nodes run along the first axis, and the first is the origin."""

    start: Array
    end: Array
    pivot: Array
    nodes: Array
    span: Array  # the panel's width as a step, and 2 for an end piece or an empty panel
    leaves: Array  # the direction in which an end piece has no end, and otherwise 0

    @property
    def side(self) -> Array:
        return jnp.where(self.nodes[0] > self.pivot, 1, -1).astype(self.span.dtype)

    @property
    def steps(self) -> Array:
        return log_step(self.pivot[None], self.nodes[:1], self.nodes)

    def at(self, shares: Array | np.ndarray) -> Array:
        return places_in(self.start, self.end, self.pivot, self.span, shares)


def places_in(start: Array, end: Array, pivot: Array, span: Array, shares: Array | np.ndarray) -> Array:
    """Points at these shares of each panel's span."""
    late = shares > 0.5
    base = jnp.where(late, end[None], start[None])
    x = stepped(pivot[None], base, jnp.where(late, shares - 1, shares) * span[None]).value
    return clamp_max(clamp_min(x, start[None]), end[None])


def idle_origin(edge: Array) -> Array:
    """An origin for a panel with no width, whose pivot is 0."""
    return jnp.where(jnp.isfinite(edge) & (edge != 0), edge, 1)


def frames_between(start: Array, end: Array, ends: Ends, degree: int) -> Frames:
    dtype = start.dtype
    # The last stretch that starts at or before the panel.
    holds = start[None] >= ends.anchors[0][:, None]
    left, inner_left = (jnp.where(holds, row[0][:, None], -jnp.inf).max(axis=0) for row in ends)
    right, inner_right = (jnp.where(holds, row[1][:, None], -jnp.inf).max(axis=0) for row in ends)
    pivot, distance = jnp.zeros_like(start), jnp.minimum(jnp.abs(start), jnp.abs(end))
    for anchor, inner, gap in ((left, inner_left, start - left), (right, inner_right, right - end)):
        nearer = (anchor != inner) & jnp.isfinite(anchor) & (gap < distance) & (start < end)
        pivot, distance = jnp.where(nearer, anchor, pivot), jnp.where(nearer, gap, distance)
    is_first, is_last = (start < end) & (start < inner_left), (start < end) & (end > inner_right)
    leaves, is_plain = (
        jnp.where(is_first, -1, jnp.where(is_last, 1, 0)).astype(dtype),
        (start < end) & ~is_first & ~is_last,
    )
    pivot = jnp.where(jnp.isinf(start) | jnp.isinf(end), 0, pivot)
    frames = materialize(
        Frames(start, end, pivot, start[None], jnp.where(is_plain, log_step(pivot, start, end), 2), leaves)
    )

    inside = materialize((next_float(left, 1), next_float(right, -1)))
    nodes = frames.at(spread_nodes(degree).astype(dtype)[:, None])
    nodes = clamp_min(clamp_max(clamp_min(nodes, inside[0][None]), inside[1][None]), left[None])
    ratios = _END_RATIO ** np.minimum(np.arange(degree + 1, dtype=dtype), END_NODES - 1)[:, None]
    reach, to_infinity = (
        (jnp.where(is_first, end, start) - pivot)[None],
        (jnp.isinf(start) | jnp.isinf(end))[None],
    )
    inward = pivot[None] + reach * jnp.where(to_infinity, 1 / ratios, ratios)
    idle = idle_origin(start)[None]
    return frames._replace(
        nodes=materialize(jnp.where(is_plain[None], nodes, jnp.where(leaves[None] != 0, inward, idle)))
    )


def shape_of(frames: Frames, values: Sequence[Array]) -> tuple[list[Array], Array]:
    """The polynomial of each log density, without its constant, and its error. It is linear in `values`."""
    rises, is_end = [value - values[0] for value in values], frames.leaves != 0
    terms, miss = interpolate(materialize(frames.steps * (2 / frames.span[None])), rises)
    # Toward infinity the nodes run inward, so the power is of the inverse distance.
    outward = -frames.leaves * frames.side
    (power, linear), further = _power(rises), _power(rises[1:])[0]
    straight = [frames.side * outward * power] + [0.0] * (len(terms) - 2)
    end_miss = jnp.abs(further - power) / _END_RATIO + jnp.abs(linear) * jnp.abs(power + outward)
    return (
        [jnp.where(is_end, line, term) for line, term in zip(straight, terms[1:], strict=True)],
        jnp.where(is_end, end_miss, miss),
    )
