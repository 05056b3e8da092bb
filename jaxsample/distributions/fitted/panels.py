"""Fitting the panels between given edges."""

import operator
from functools import partial, reduce
from itertools import pairwise
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsample.distributions.fitted.frames import (
    END_NODES,
    Ends,
    Frames,
    frames_between,
    idle_origin,
    shape_of,
)
from jaxsample.distributions.fitted.target import CHUNK, Target, defined
from jaxsample.distributions.tabular.curved import Curved
from jaxsample.numerics.backend import clamp_min, materialize, varying_like
from jaxsample.numerics.batching import over_start
from jaxsample.numerics.floats import next_float, strictly_inside
from jaxsample.numerics.interpolation import spread_nodes
from jaxsample.numerics.scaled import Scaled


class Fit(NamedTuple):
    start: Array
    end: Array
    pivot: Array
    origin: Array
    span: Array
    leaves: Array
    base: Array  # the log density at the origin
    terms: list[Array]  # of the log of the mass per step
    miss: Array  # the error of that log, and infinite where the density is zero at some nodes
    log_potential: Array  # about the most mass that the panel can hold
    cuts: list[Array]  # where to cut it, if need be
    undefined: Array  # a node where the density is NaN or +inf, or else -inf
    worst: Array  # the density there

    @staticmethod
    def unused(high: Array, count: int, degree: int) -> "Fit":
        """Panels with no width, at `high`."""
        zeros, edge = jnp.zeros_like(high, shape=count), jnp.full(count, high)
        none = zeros - jnp.inf
        return Fit(
            edge,
            edge,
            zeros,
            idle_origin(edge),
            zeros + 2,
            zeros,
            none,
            [zeros] * degree,
            -none,
            none,
            [edge] * 2,
            none,
            zeros,
        )

    @property
    def bend(self) -> Array:
        return reduce(operator.add, map(jnp.abs, self.terms[1:]))

    @property
    def decay(self) -> Array:
        """Of an end piece's mass per step, toward its open end."""
        return -self.leaves * self.terms[0]

    @property
    def is_single(self) -> Array:
        """Whether it has no float inside."""
        return next_float(self.start, 1) >= self.end

    @property
    def used(self) -> Array:
        """How many panels come before those at the last edge."""
        return jnp.sum(self.start < self.end[-1], dtype=jnp.int32)

    def pieces(self, live: Array) -> Curved:
        # A piece without mass must still have a finite integral.
        idle = [-self.leaves] + [0.0] * (len(self.terms) - 1)
        terms = [jnp.where(live, term, other) for term, other in zip(self.terms, idle, strict=True)]
        scale = Scaled.of_log(jnp.where(live, self.base, -jnp.inf)).times(jnp.abs(self.origin - self.pivot))
        return Curved(self.start, self.end, self.pivot, self.origin, 2 / self.span, scale.only(live), terms)


def _cuts(frames: Frames, log_weights: Array, top: Array) -> list[Array]:
    """Around a jump if one gap between nodes holds most of the change, and otherwise at the thirds."""
    order = np.argsort(spread_nodes(len(frames.nodes) - 1))
    nodes, logs = (
        [frames.nodes[row] for row in order],
        [clamp_min(log_weights[row], top - 30) for row in order],
    )
    # Beside an edge, a second cut further in is of more use than one on the edge.
    pairs = [(1, 2), *pairwise(range(1, len(nodes) - 1)), (-3, -2)]
    largest = total = jnp.zeros_like(top)
    around = [top, top]
    for (before, after), pair in zip(pairwise(logs), pairs, strict=True):
        change = jnp.abs(after - before)
        around = [jnp.where(change > largest, nodes[row], old) for row, old in zip(pair, around, strict=True)]
        largest, total = clamp_min(largest, change), total + change
    jumps = materialize((largest > 0.7 * total) & (nodes[1] > nodes[0]))
    thirds = frames.at(np.array([[1 / 3], [2 / 3]], top.dtype))
    return [
        strictly_inside(jnp.where(jumps, near, third), frames.start, frames.end)
        for near, third in zip(around, thirds, strict=True)
    ]


def _fit_chunk(target: Target, ends: Ends, edges: tuple[Array, Array]) -> Fit:
    frames = frames_between(*edges, ends, target.settings.degree)
    raw = materialize(jnp.where((frames.start < frames.end)[None], target(frames.nodes), -jnp.inf))
    values = defined(raw)
    whole = materialize(reduce(jnp.minimum, values) > -jnp.inf)
    terms, miss = shape_of(frames, [jnp.where(whole, value, 0) for value in values])
    terms[0] += frames.side * frames.span / 2
    # A few floats are all nodes, so the last terms measure the curve and not its error.
    floats = (frames.end - frames.start) / (next_float(frames.start, 1) - frames.start)
    miss = jnp.where((floats < target.settings.degree) & (miss < 0.05) & (frames.leaves == 0), 0, miss)
    log_weights = values + jnp.log(jnp.abs(frames.nodes - frames.pivot[None]))
    top = materialize(reduce(clamp_min, log_weights))
    # A log density that grows too fast for an end piece's formula still shows that it grows.
    rises = (outer >= inner + 1 for outer, inner in pairwise(log_weights[:END_NODES]))
    grows = reduce(operator.and_, rises, (frames.leaves != 0) & (values[0] > -jnp.inf)) & (
        values[0] > values[1]
    )
    terms[0] = jnp.where(grows, frames.leaves, terms[0])
    undefined = reduce(clamp_min, jnp.where(raw < jnp.inf, -jnp.inf, frames.nodes))
    return Fit(
        *frames._replace(nodes=frames.nodes[0]),
        values[0],
        terms,
        jnp.where(grows, 0, jnp.where(whole & jnp.isfinite(miss), miss, jnp.inf)),
        jnp.where(frames.leaves != 0, log_weights[0], top) + jnp.log(frames.span),
        _cuts(frames, log_weights, top),
        undefined,
        reduce(operator.add, jnp.where(raw < jnp.inf, 0, raw)),
    )


def fit(target: Target, edges: Array, ends: Ends) -> Fit:
    blank = varying_like(Fit.unused(target.high, len(edges) - 1, target.settings.degree), (target, edges))
    used = jnp.sum(edges < target.high, dtype=jnp.int32)
    return over_start(partial(_fit_chunk, target, ends), (edges[:-1], edges[1:]), used, CHUNK, blank)
