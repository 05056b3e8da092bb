"""The pieces of a density, and the straight ones: a histogram's bins and a table's trapezoids."""

from typing import NamedTuple, Protocol

import jax.numpy as jnp
from jax import Array, lax

from jaxsample.distributions.points import Point
from jaxsample.numerics.backend import clamp_max, clamp_min
from jaxsample.numerics.derivatives import divide
from jaxsample.numerics.floats import strictly_inside
from jaxsample.numerics.scaled import Scaled
from jaxsample.numerics.uniforms import Level


class Node(NamedTuple):
    """A point of a quadrature. It holds still and its weight carries the derivative, as a jump in f needs."""

    x: Array
    weight: Scaled
    beyond: Array  # whether it stands for places that no float is near


class Inverse(Protocol):
    """What the quantiles of parts [a, b] need, and no more. It has no derivatives."""

    def point(self, level: Level) -> Point: ...

    def inside(self, x: Array) -> Array:
        """The nearest float to `x` in the part at which the density is positive and finite."""


class _StraightInverse(NamedTuple):
    a: Array
    b: Array
    # The lower end's height over the sum of both, negated if that end is b. It is None for equal heights.
    dip: Array | None

    def point(self, level: Level) -> Point:
        from_end = level.upper < level.lower
        share = jnp.where(from_end, -level.upper, level.lower)
        if self.dip is not None:
            falls, lower = jnp.signbit(self.dip), jnp.abs(self.dip)
            first, second = jnp.where(falls, 1 - lower, lower), jnp.where(falls, lower, 1 - lower)
            height = jnp.sqrt(first * first * level.upper + second * second * level.lower)
            share = share / clamp_min(
                jnp.where(from_end, second, first) + height, float(jnp.finfo(share.dtype).tiny)
            )
        return Point(jnp.where(from_end, self.b, self.a), share * (self.b - self.a))

    def inside(self, x: Array) -> Array:
        return strictly_inside(x, self.a, self.b)


class Pieces(Protocol):
    """Neighbouring pieces of an unnormalised density. Methods are elementwise, on a part [a, b] of each."""

    @property
    def start(self) -> Array: ...

    @property
    def end(self) -> Array: ...

    @property
    def drift(self) -> Array:
        """Zero, with the derivative of the piece's motion as a whole."""

    def density(self, x: Array) -> Scaled: ...

    def mass(self, a: Array, b: Array) -> Scaled: ...

    def inverse(self, a: Array, b: Array) -> Inverse: ...

    def moment(self, a: Array, b: Array, centre: Array, order: int, total: Scaled) -> Array:
        """The integral of (x - centre)**order times the density, over `total`."""

    def node(self, a: Array, b: Array, share: Array) -> Node:
        """The mass is the integral of the weight over shares from 0 to 1."""


def _straight_moment(weight: Array, offset: Array, deviation: Array, order: int) -> Array:
    return weight * offset if order == 1 else weight * offset * offset + weight * deviation * deviation


def _straight_node(pieces: Pieces, a: Array, b: Array, share: Array) -> Node:
    a, b = lax.stop_gradient((a, b))
    x = a + share * (b - a)
    # The density is blended from the ends', since a narrow piece may have no float at `x`.
    weight = pieces.density(a).times(1 - share).plus(pieces.density(b).times(share)).times(b - a)
    return Node(strictly_inside(x, a, b), weight, jnp.zeros(x.shape, bool))


class Flat(NamedTuple):
    start: Array
    end: Array
    amount: Scaled

    @property
    def drift(self) -> Array:
        return jnp.zeros_like(self.start)

    def density(self, x: Array) -> Scaled:
        return self.amount.times(Scaled.of(self.end - self.start).inverse())

    def mass(self, a: Array, b: Array) -> Scaled:
        if a is self.start and b is self.end:
            return self.amount
        return self.amount.times(divide(b - a, self.end - self.start))

    def inverse(self, a: Array, b: Array) -> Inverse:
        return _StraightInverse(a, b, None)

    def moment(self, a: Array, b: Array, centre: Array, order: int, total: Scaled) -> Array:
        return _straight_moment(
            self.mass(a, b).over(total), (a - centre) + (b - a) / 2, (b - a) / 12**0.5, order
        )

    def node(self, a: Array, b: Array, share: Array) -> Node:
        return _straight_node(self, a, b, share)


class Sloped(NamedTuple):
    start: Array
    end: Array
    left: Array
    right: Array

    @property
    def drift(self) -> Array:
        return jnp.zeros_like(self.start)

    def _height(self, x: Array) -> Array:
        if x is self.start or x is self.end:
            return self.left if x is self.start else self.right
        is_step = self.end == self.start
        width = jnp.where(is_step, 1, self.end - self.start)
        # Each end's own term keeps a height near zero accurate. At an end, its share is exactly 1.
        from_left, from_right = divide(self.end - x, width), divide(x - self.start, width)
        return jnp.where(
            is_step, self.left / 2 + self.right / 2, self.left * from_left + self.right * from_right
        )

    def density(self, x: Array) -> Scaled:
        return Scaled.of(self._height(x))

    def mass(self, a: Array, b: Array) -> Scaled:
        return Scaled.of(self._height(a) / 2 + self._height(b) / 2).times(b - a)

    def inverse(self, a: Array, b: Array) -> Inverse:
        first, second = self._height(a) / 2, self._height(b) / 2
        lower = jnp.where(first == second, 0.5, clamp_max(first, second) / (first + second))
        return _StraightInverse(a, b, jnp.where(second < first, -lower, lower))

    def moment(self, a: Array, b: Array, centre: Array, order: int, total: Scaled) -> Array:
        # As two triangles, so that it is linear in the heights, and has derivatives where both are zero.
        def triangle(peak: Array, share: float) -> Array:
            weight = Scaled.of(self._height(peak) / 2).times(b - a).over(total)
            return _straight_moment(weight, (a - centre) + (b - a) * share, (b - a) / 18**0.5, order)

        return triangle(a, 1 / 3) + triangle(b, 2 / 3)

    def node(self, a: Array, b: Array, share: Array) -> Node:
        return _straight_node(self, a, b, share)
