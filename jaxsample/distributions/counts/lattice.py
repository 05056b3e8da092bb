"""Masses and probabilities of truncated counts, each relative to the anchor's, as on the line."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsample.distributions.counts.pmf import MAX_COUNT, OPEN, Count, Pmf
from jaxsample.distributions.probabilities import ordered_tails, refined_log_mass
from jaxsample.numerics.arguments import Real
from jaxsample.numerics.backend import at_each, materialize, weighted_sum
from jaxsample.numerics.patching import patch
from jaxsample.numerics.summation import node_count, summation_node
from jaxsample.numerics.uniforms import Level

# A run is summed, rather than found as a difference, if that would lose more than this factor.
_MOST_LOST = 8


class Side(NamedTuple):
    mass: Array  # strictly beyond the anchor, up to the bound
    tail: Array  # strictly beyond the anchor
    end_tail: Array  # strictly beyond the bound, over the bound's probability
    log_ratio: Array  # at the bound


class Lattice(eqx.Module):
    """Counts from `low` to `high`, within a support from `first` to `last`. Leaves have equal ranks."""

    pmf: Pmf
    low: Array
    high: Array
    first: Array
    last: Array
    whole: bool = eqx.field(static=True)  # no bound was given
    dtype: np.dtype = eqx.field(static=True)  # in which it computes

    def at(self, whole: Array) -> Count:
        return Count(whole, jnp.zeros((), self.dtype))

    def anchor(self) -> Array:
        mode = jnp.clip(lax.stop_gradient(self.pmf._mode()), 0, MAX_COUNT).astype(jnp.int32)
        return jnp.clip(mode, self.low, self.high)

    def bound(self, direction: Array) -> Array:
        return jnp.where(direction > 0, self.high, self.low)

    @jax.jit
    def log_ratio(self, start: Array, end: Array) -> Array:
        is_open = end == OPEN
        found = self.pmf._log_ratio(self.at(start), self.at(jnp.where(is_open, start, end)))
        return materialize(jnp.where(is_open, -jnp.inf, jnp.where(start == end, 0, found)))

    @jax.jit
    def tail(self, count: Array, direction: Array) -> Array:
        at_end = count == jnp.where(direction > 0, self.last, self.first)
        return jnp.where(
            at_end,
            0,
            self.pmf._tail_ratio(self.at(jnp.where(at_end, (1 - direction) // 2, count)), direction),
        )

    def sides(self) -> tuple[Side, Side]:
        return _sides(self)


def _summed(operands: tuple[Lattice, Array, Array]) -> Array:
    lattice, start, end = operands
    first, last = jnp.minimum(start + 1, end), jnp.maximum(start - 1, end)

    @jax.checkpoint
    def term(node: Array) -> Array:
        whole, offset, weight = summation_node(node, first, last)
        return weight * jnp.exp(lattice.pmf._log_ratio(lattice.at(start), Count(whole, offset)))

    nodes = np.arange(node_count(lattice.dtype), dtype=lattice.dtype)
    return weighted_sum(term, nodes, np.ones_like(nodes), first.size)


def run(lattice: Lattice, start: Array, end: Array, tail: Array, beyond: Array, beside: Real = 1) -> Array:
    """The mass after `start`, up to and with `end`, from the masses beyond each. All are over start's own.

    It is accurate relative to itself plus `beside`.
    """
    narrow = (start != end) & (tail > _MOST_LOST * (tail - beyond + beside))
    wide = jnp.where(start == end, 0, tail - beyond)
    return patch(wide, narrow, _summed, (lattice, start, jnp.where(narrow, end, start)))


@jax.jit
def _sides(lattice: Lattice) -> tuple[Side, Side]:
    anchor = lattice.anchor()

    def toward(direction: Array) -> Side:
        bound = lattice.bound(direction)
        tail, end_tail = lattice.tail(anchor, direction), lattice.tail(bound, direction)
        log_ratio = lattice.log_ratio(anchor, bound)
        return Side(
            run(lattice, anchor, bound, tail, jnp.exp(log_ratio) * end_tail), tail, end_tail, log_ratio
        )

    below, above = at_each(toward, np.array([-1, 1], np.int32), 1)
    return materialize((below, above))


def on_side(upward: Array, below: Side, above: Side) -> Side:
    return jax.tree.map(lambda down, up: jnp.where(upward, up, down), below, above)


def _log_total(lattice: Lattice) -> Array:
    below, above = lattice.sides()
    return jnp.log1p(below.mass + above.mass)


def _log_pmf(lattice: Lattice, count: Array) -> Array:
    return jnp.where(lattice.first == lattice.last, 0, lattice.pmf._log_pmf(lattice.at(count)))


def _floor(lattice: Lattice, x: Array) -> tuple[Array, Array]:
    """The greatest count up to `x`, or -1, and whether it is `x`."""
    if jnp.issubdtype(x.dtype, jnp.integer):
        return x, x != OPEN
    count = jnp.where(x > MAX_COUNT, OPEN, jnp.clip(jnp.floor(x), -1, MAX_COUNT).astype(jnp.int32))
    return count, (count.astype(x.dtype) == x) & (count != OPEN)


def log_prob(lattice: Lattice, x: Array) -> Array:
    anchor, (count, exact) = lattice.anchor(), _floor(lattice, x)
    inside = exact & (count >= lattice.low) & (count <= lattice.high)
    count = jnp.where(inside, count, anchor)
    found = (
        _log_pmf(lattice, count) if lattice.whole else lattice.log_ratio(anchor, count) - _log_total(lattice)
    )
    return jnp.where(inside, found, jnp.where(jnp.isnan(x), jnp.nan, -jnp.inf).astype(found.dtype))


def log_mass(lattice: Lattice) -> Array:
    if lattice.whole:
        return jnp.zeros((), lattice.dtype)
    log_peak = _log_pmf(lattice, lattice.anchor())
    log_kept = log_peak + _log_total(lattice)
    cut = sum(jnp.exp(log_peak + side.log_ratio) * side.end_tail for side in lattice.sides())
    holds_mode = (lattice.low <= lattice.first) | (lattice.anchor() > lattice.low)
    holds_mode &= (lattice.high >= lattice.last) | (lattice.anchor() < lattice.high)
    return refined_log_mass(log_kept, cut, holds_mode)


def tails(lattice: Lattice, x: Array) -> tuple[Level, Level]:
    """P(X <= x) and P(X > x), and their logs."""
    anchor, (count, _) = lattice.anchor(), _floor(lattice, x)
    upward, past = count >= anchor, (count < lattice.low) | (count >= lattice.high)
    direction = jnp.where(upward, 1, -1).astype(jnp.int32)
    below, above = lattice.sides()
    side, bound, total = on_side(upward, below, above), lattice.bound(direction), 1 + below.mass + above.mass

    # The outer tail starts at `edge`, and includes it.
    edge = jnp.where(past, anchor, count + upward.astype(jnp.int32))
    last_inner = jnp.where(past, anchor, edge - direction)
    log_ratio, tail = lattice.log_ratio(anchor, edge), lattice.tail(edge, direction)
    bound = jnp.where(past, anchor, bound)
    rest = run(lattice, edge, bound, tail, jnp.exp(lattice.log_ratio(edge, bound)) * side.end_tail)
    log_outer = jnp.where(past, -jnp.inf, log_ratio + jnp.log1p(rest) - jnp.log(total))

    between = run(lattice, anchor, last_inner, side.tail, jnp.exp(log_ratio) * (1 + tail))
    inner = jnp.where(past, 1, (1 + between + jnp.where(upward, below.mass, above.mass)) / total)
    return ordered_tails(x, upward, inner, jnp.exp(log_outer), log_outer)
