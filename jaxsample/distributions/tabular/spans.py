"""Masses, moments and quantiles of one table of pieces, between bounds that may differ by element."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsample.distributions.probabilities import log_share, tails_of
from jaxsample.distributions.tabular.family import View, count_before
from jaxsample.distributions.tabular.pieces import Inverse, Pieces
from jaxsample.numerics.backend import clamp_max, clamp_min, materialize
from jaxsample.numerics.floats import strictly_inside
from jaxsample.numerics.indexing import rows_at
from jaxsample.numerics.scaled import Scaled
from jaxsample.numerics.sum_tree import SumTree, sum_tree
from jaxsample.numerics.uniforms import Level


class Parts(NamedTuple):
    """What lies of some pieces between bounds. A piece outside them has no width."""

    pieces: Pieces
    a: Array
    b: Array

    def mass(self) -> Scaled:
        return self.pieces.mass(self.a, self.b)

    def inverse(self) -> Inverse:
        return self.pieces.inverse(self.a, self.b)

    def typical(self) -> Array:
        """A point of high probability: the median of the heaviest part."""
        still = lax.stop_gradient(self)
        heaviest = rows_at(still, jnp.argmax(still.mass().relative()[0]))
        inverse, half = heaviest.inverse(), jnp.full_like(heaviest.a, 0.5)
        return inverse.inside(inverse.point(Level(half, half)).value)


def parts_of(pieces: Pieces, low: Array, high: Array) -> Parts:
    # A bound that ties with an edge takes its gradient.
    a, b = jnp.where(low >= pieces.start, low, pieces.start), jnp.where(high <= pieces.end, high, pieces.end)
    outside = (low >= pieces.end) | (high <= pieces.start)
    return Parts(pieces, jnp.where(outside, pieces.start, a), jnp.where(outside, pieces.start, b))


def all_parts(view: View) -> Parts:
    """For a view with one pair of bounds."""
    if view.whole:
        return Parts(view.rows, view.rows.start, view.rows.end)
    return parts_of(view.rows, view.low.reshape(()), view.high.reshape(()))


class Span(NamedTuple):
    view: View
    tree: SumTree  # of the parts if there is one pair of bounds, and otherwise of the whole pieces
    first: Array  # the rows that hold the bounds
    last: Array
    known: Scaled | None = None  # the mass below each row, and then that above each

    def row_of(self, x: Array) -> Array:
        return jnp.clip(count_before(self.view.rows.start[1:], x, "right"), self.first, self.last)

    def parts(self, row: Array) -> Parts:
        pieces = rows_at(self.view.rows, row)
        return (
            Parts(pieces, pieces.start, pieces.end)
            if self.view.whole
            else parts_of(pieces, self.view.low, self.view.high)
        )

    def mass_in(self, row: Array) -> Scaled:
        return rows_at(self.tree.rows, row) if self.view.has_own_bounds else self.parts(row).mass()

    def _past_row(self, row: Array, upward: Array) -> Scaled:
        step = upward.astype(jnp.int32)
        if self.known is not None:
            return rows_at(self.known, row + self.view.count * step)
        end = jnp.where(upward, self.last, self.first)
        start, stop = row + step, jnp.where(row == end, row + step, end + 1 - step)
        return self.tree.walk(start, stop, self.mass_in(end).only(row != end))[1]

    def for_points(self, count: int) -> "Span":
        """With each row's sums made once, if so many points would repeat them."""
        rows = self.view.count
        if not self.view.has_own_bounds or count <= 2 * rows:
            return self
        each = lax.broadcast_to_rank(jnp.arange(2 * rows, dtype=jnp.int32), max(self.first.ndim, 1))
        known = self._past_row(jnp.clip(each % rows, self.first, self.last), each >= rows)
        return self._replace(known=jax.tree.map(jnp.ravel, known))

    def beyond(self, x: Array, upward: Array) -> Scaled:
        """The mass between `x`, which lies within the bounds, and one of them."""
        row = self.row_of(x)
        pieces, a, b = self.parts(row)
        return pieces.mass(jnp.where(upward, x, a), jnp.where(upward, b, x)).plus(self._past_row(row, upward))

    def total(self) -> Scaled:
        if self.view.has_own_bounds:
            return jax.tree.map(lambda leaf: leaf.reshape(self.view.low.shape), self.tree.rows.sum())
        return self.mass_in(self.first).plus(self._past_row(self.first, jnp.array(True)))

    def density(self, x: Array) -> Scaled:
        return rows_at(self.view.rows, self.row_of(x)).density(x)


def span_of(view: View) -> Span:
    pieces = view.rows
    first, last = (count_before(pieces.start[1:], *end) for end in ((view.low, "right"), (view.high, "left")))
    masses = all_parts(view).mass() if view.has_own_bounds else pieces.mass(pieces.start, pieces.end)
    return Span(view, sum_tree(materialize(masses)), first, jnp.maximum(first, last))


def has_mass(view: View) -> Array:
    return (view.low < view.high) & (span_of(view).total().mantissa > 0)


def log_prob(view: View, x: Array) -> Array:
    span, inside = span_of(view), (x >= view.low) & (x <= view.high) & jnp.isfinite(x)
    harmless = lax.stop_gradient(strictly_inside(jnp.ones_like(x), view.low, view.high))
    found = span.density(jnp.where(inside, x, harmless)).only(inside).log_over(span.total())
    return jnp.where(jnp.isnan(x), jnp.nan, found)


def tails(view: View, x: Array) -> tuple[Level, Level]:
    span, within = (
        span_of(view),
        clamp_max(clamp_min(jnp.where(jnp.isnan(x), view.low, x), view.low), view.high),
    )
    sides = jax.vmap(span.for_points(x.size).beyond, (None, 0))(within, jnp.array([False, True]))
    return tails_of(x, *(Scaled(sides.mantissa[side], sides.exponent[side]) for side in range(2)))


def log_mass(view: View) -> Array:
    lowest, highest = (lax.broadcast_to_rank(end, view.low.ndim) for end in support(view.rows))
    whole = span_of(View(view.rows, lowest, highest, whole=True))
    cuts = jax.vmap(whole.beyond)(jnp.stack([view.low, view.high]), jnp.array([False, True]))
    return log_share(span_of(view).total(), jax.tree.map(lambda leaf: jnp.moveaxis(leaf, 0, -1), cuts).sum())


def moment(view: View, order: int) -> Array:
    def of_one(view: View) -> Array:
        parts = all_parts(view)
        total, guess = parts.mass().sum(), parts.typical()

        def about(centre: Array, order: int) -> Array:
            return parts.pieces.moment(parts.a, parts.b, centre, order, total).sum()

        step = about(guess, 1)
        if order == 1:
            return guess + step
        centre = lax.stop_gradient(jnp.where(jnp.isfinite(step), guess + step, guess))
        return jnp.where(jnp.isfinite(step), about(centre, 2) - ((guess - centre) + step) ** 2, jnp.abs(step))

    return view.for_each_bounds(of_one, 16 * view.count)


def support(pieces: Pieces) -> tuple[Array, Array]:
    return pieces.start[..., 0], pieces.end[..., -1]


def search(view: View, level: Level) -> tuple[Array, Array]:
    """The quantile, and the nearest float strictly inside its piece. Neither has a derivative."""
    view, level = lax.stop_gradient((view, level))
    span, upward = span_of(view), level.upper < level.lower
    target = span.total().times(jnp.minimum(*level))
    outer, inner = jnp.where(upward, span.last, span.first), jnp.where(upward, span.first, span.last)
    row, passed = span.tree.find(outer, inner, span.mass_in, target)
    parts = span.parts(row)
    mass, rest = span.mass_in(row), target.plus(passed._replace(mantissa=-passed.mantissa))
    share = jnp.where(mass.is_zero, 0, jnp.clip(rest.over(mass), 0, 1))
    within = Level(jnp.where(upward, 1 - share, share), jnp.where(upward, share, 1 - share))
    inverse = parts.inverse()
    x = clamp_max(clamp_min(inverse.point(within).value, parts.a), parts.b)
    return x, inverse.inside(x)
