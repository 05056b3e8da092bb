"""Pieces whose log density is a polynomial in the log of the distance from a pivot.

A power law is the straight case. A pole at the pivot, and a heavy tail, are then as smooth as a peak.
"""

import math
from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsample.distributions.tabular.log_shapes import (
    SETTINGS,
    CurvedInverse,
    LogShape,
    Settings,
    log_step,
    mean_ratio,
    off_pivot,
    stepped,
)
from jaxsample.distributions.tabular.pieces import Inverse, Node
from jaxsample.numerics.backend import materialize
from jaxsample.numerics.derivatives import divide, with_gradient_of
from jaxsample.numerics.scaled import Scaled
from jaxsample.numerics.special import exprel, log_of_ratio


class _Part(NamedTuple):
    """Part of a piece, seen from its denser end."""

    near: Array
    far: Array  # `near` if the part is endless
    direction: Array
    place: Array  # the step from the piece's origin to `near`
    width: Array  # as a step, and 0 if the part is endless
    endless: Array
    decay: Array  # the fall of the log of the mass per step, at the piece's origin

    def length(self, depth: float) -> Array:
        """The step over which it falls by `depth`, or else ends."""
        cut = self.endless | (self.decay * self.width > depth)
        return jnp.where(
            cut, divide(jnp.full_like(self.decay, depth), jnp.where(cut, self.decay, 1)), self.width
        )


class Curved(NamedTuple):
    """At a step t from `origin`, the mass per step is scale * exp(sum of terms[k] * (rate * t)**(k + 1)).

    It strays from a straight line by at most about 1. A piece that reaches its pivot or infinity is straight.
    The origin has no derivative of its own: it moves with the pivot.
    """

    start: Array
    end: Array
    pivot: Array
    origin: Array
    rate: Array
    scale: Scaled
    terms: list[Array]

    @staticmethod
    def power_laws(edges: Array, origins: Array, exponents: Array, heights: Scaled) -> "Curved":
        """Pieces with these densities at `origins`, which must hold still."""
        zeros = jnp.zeros_like(origins)
        return Curved(
            edges[..., :-1],
            edges[..., 1:],
            zeros,
            origins,
            zeros + 1,
            heights.times(origins),
            [exponents + 1],
        )

    @property
    def drift(self) -> Array:
        return self.pivot - lax.stop_gradient(self.pivot)

    @property
    def _settings(self) -> Settings:
        return SETTINGS[jnp.finfo(self.start.dtype).bits]

    @property
    def _side(self) -> Array:
        return jnp.where(self.origin > self.pivot, 1, -1).astype(self.origin.dtype)

    @property
    def shape(self) -> LogShape:
        return LogShape(self.rate, self.terms)

    @property
    def _reach(self) -> Array:
        return lax.stop_gradient(self.origin - self.pivot)

    def _place_of(self, x: Array) -> Array:
        """The step from the origin. Derivatives in origin and pivot apart would be vast, and cancel."""
        distance = self._side * (x - self.pivot)
        gap = with_gradient_of(lax.stop_gradient(self._side * (x - self.origin)), distance)
        return self._side * log_of_ratio(distance, self._side * self._reach, gap)

    def _is_open(self, x: Array) -> Array:
        return jnp.isinf(x) | (x == self.pivot)

    def _part(self, a: Array, b: Array) -> _Part:
        empty = (a == b) & self._is_open(a)
        backward = self._is_open(a) | ((self.terms[0] > 0) & ~self._is_open(b))
        near, far = jnp.where(empty, self.origin, jnp.where(backward, b, a)), jnp.where(backward, a, b)
        endless, direction = self._is_open(far) & ~empty, jnp.where(backward, -1, 1).astype(a.dtype)
        far = jnp.where(self._is_open(far), near, far)
        place, width = self._place_of(near), direction * log_step(self.pivot, near, far)
        return materialize(
            _Part(near, far, direction, place, width, endless, -direction * self.terms[0] * self.rate)
        )

    def _extent(self, part: _Part) -> Array:
        """The part's mass, over the mass per step at its near end."""
        diverges = part.endless & ~(part.decay > 0)
        part = part._replace(decay=jnp.where(diverges, 1, part.decay))
        if len(self.terms) == 1:
            found = jnp.where(part.endless, part.length(1), part.width * exprel(-part.decay * part.width))
        else:
            length = part.length(self._settings.depth)
            found = materialize(
                length * mean_ratio(self.shape, part.place, materialize(part.direction * length))
            )
        return jnp.where(diverges, jnp.inf, found)

    def _per_step(self, place: Array) -> Scaled:
        return self.scale.times(Scaled.of_log(self.shape.log_at(place)))

    def density(self, x: Array) -> Scaled:
        at_pivot = x == self.pivot
        x = jnp.where(self._is_open(x), self.origin, x)
        found = self._per_step(self._place_of(x))
        power = self._side * self.terms[0] * self.rate - 1
        limit = jnp.where(at_pivot & (power != 0), jnp.where(power > 0, 0, jnp.inf), 1).astype(x.dtype)
        found = found.times(Scaled.of(jnp.abs(x - self.pivot)).inverse())
        return found._replace(mantissa=jnp.where(limit == 1, found.mantissa, limit))

    def mass(self, a: Array, b: Array) -> Scaled:
        part = self._part(a, b)
        return self._per_step(part.place).times(self._extent(part))

    def inverse(self, a: Array, b: Array) -> Inverse:
        part = self._part(a, b)
        width = part.direction * jnp.where(part.endless, jnp.inf, part.width)
        if len(self.terms) == 1:
            return CurvedInverse(a, b, self.pivot, part.decay, width, None)
        return CurvedInverse(
            a, b, self.pivot, part.decay, width, (self.shape, part.place, self._extent(part))
        )

    def moment(self, a: Array, b: Array, centre: Array, order: int, total: Scaled) -> Array:
        part, (nodes, depth, _) = self._part(a, b), self._settings
        length = part.length(2 * depth)
        # Over a long part, powers of the distance are tilts of the density, and their sum does not cancel.
        is_long = ~((length < 4) & (length >= 0)) & ~self.scale.is_zero
        length = jnp.where(is_long | self.scale.is_zero, 0, length)
        unit = lax.stop_gradient(jnp.maximum(jnp.abs(part.near - centre), jnp.abs(part.near - self.pivot)))

        def power(step: Array) -> Array:
            return divide(stepped(self.pivot, part.near, step).minus(centre), unit) ** order

        short = self._per_step(part.place).times(
            length * self.shape.mean_over(part.place, part.direction * length, 2 * nodes, power)
        )
        for _ in range(order):
            short = short.times(unit)

        a, b = jnp.where(is_long, a, self.origin), jnp.where(is_long, b, self.origin)

        def tilted_mass(tilt: Array) -> Scaled:
            return self._replace(terms=[self.terms[0] + tilt * self._side / self.rate, *self.terms[1:]]).mass(
                a, b
            )

        long, masses = (
            jnp.zeros_like(length),
            materialize(jax.vmap(tilted_mass)(jnp.arange(order + 1, dtype=a.dtype))),
        )
        for tilt in range(order + 1):
            factors = [self._reach] * tilt + [self.pivot - centre] * (order - tilt)
            term = reduce(Scaled.times, factors, Scaled(masses.mantissa[tilt], masses.exponent[tilt]))
            long += math.comb(order, tilt) * term.only(is_long & ~jnp.isnan(term.mantissa)).over(total)
        return long + short.only(length > 0).over(total)

    def node(self, a: Array, b: Array, share: Array) -> Node:
        still = lax.stop_gradient(self)
        a, b = lax.stop_gradient((a, b))
        part = still._part(a, b)
        length = part.length(-math.log(jnp.finfo(a.dtype).tiny))
        step = part.direction * share * length
        x = stepped(still.pivot, part.near, step).value
        x = off_pivot(x, a, b, still.pivot)
        beyond = part.endless & (x == off_pivot(jnp.where(part.direction > 0, b, a), a, b, still.pivot))
        return Node(x, self._per_step(part.place + step).times(length), beyond)
