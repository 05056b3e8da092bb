"""Points in the coordinate where a family's density is smooth and has one peak: x, log x or logit x.

A point is an exact float x, its origin, and an offset in that coordinate. So it can stand 1e-4 away
from 1e4, or at exp(-1000), where float32 holds neither.
"""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from jaxsample.numerics.arguments import Real
from jaxsample.numerics.derivatives import divide
from jaxsample.numerics.products import product_minus
from jaxsample.numerics.special import log_of_ratio, log_quotient, scaled_by_exp


class Point(NamedTuple):
    """origin + offset."""

    origin: Array
    offset: Real = 0.0

    @property
    def value(self) -> Array:
        return self.origin + self.offset

    @property
    def step(self) -> Array:
        """The offset, as an array."""
        return jnp.asarray(self.offset, self.origin.dtype)

    @property
    def stretch(self) -> Array:
        """d value / d offset."""
        return jnp.ones_like(self.origin)

    @property
    def is_finite(self) -> Array:
        """Whether its coordinate is."""
        return jnp.isfinite(self.value)

    def _step_between(self, start: Array, end: Array) -> Array:
        return end - start

    def minus(self, x: Real) -> Array:
        return (self.origin - x) + self.offset

    def step_to(self, other: "Point") -> Array:
        if self.origin is other.origin:
            return jnp.zeros_like(self.origin) + (other.offset - self.offset)
        return self._step_between(self.origin, other.origin) + (other.offset - self.offset)

    def rise_over(self, step: Array) -> Array:
        """The change in value over a step, divided by `stretch`."""
        return step

    def moved(self, step: Array) -> Self:
        return type(self)(self.origin, self.offset + step)

    def unless(self, condition: Array, other: "Point") -> Self:
        return type(self)(
            jnp.where(condition, other.origin, self.origin), jnp.where(condition, other.offset, self.offset)
        )


class LogPoint(Point):
    """origin * exp(offset)."""

    @staticmethod
    def at_quotient(top: Array, bottom: Array) -> "LogPoint":
        """top / bottom, also where that is out of range."""
        tiny = float(jnp.finfo(top.dtype).tiny)
        quotient = top / bottom
        origin = jnp.clip(quotient, tiny, 1 / tiny)
        # A sharp peak may lie many deviations from the nearest float. The offset makes that up.
        rounding = -divide(product_minus(bottom, origin, top), top)
        return LogPoint(
            origin, jnp.where(origin == quotient, rounding, log_quotient(top, bottom) - jnp.log(origin))
        )

    @property
    def value(self) -> Array:
        return scaled_by_exp(self.origin, self.step)

    @property
    def stretch(self) -> Array:
        return self.value

    @property
    def is_finite(self) -> Array:
        return (self.origin > 0) & jnp.isfinite(self.origin) & jnp.isfinite(self.offset)

    def _step_between(self, start: Array, end: Array) -> Array:
        return log_of_ratio(end, start, end - start)

    def rise_over(self, step: Array) -> Array:
        return jnp.expm1(step)


class LogitPoint(Point):
    """The number in (0, 1) whose odds are exp(offset) times the origin's."""

    def _shares(self) -> tuple[Array, Array]:
        """The value and its complement."""
        root = jnp.exp(-jnp.abs(self.step) / 2)
        up, down = jnp.where(self.offset < 0, root, 1), jnp.where(self.offset < 0, 1, root)
        own, rest = self.origin * up * up, (1 - self.origin) * down * down
        return own / (own + rest), rest / (own + rest)

    @property
    def value(self) -> Array:
        own, rest = self._shares()
        return jnp.where(self.offset == 0, self.origin, jnp.where(own < rest, own, 1 - rest))

    @property
    def stretch(self) -> Array:
        own, rest = self._shares()
        return own * rest

    @property
    def is_finite(self) -> Array:
        return (self.origin > 0) & (self.origin < 1) & jnp.isfinite(self.offset)

    def _step_between(self, start: Array, end: Array) -> Array:
        return log_of_ratio(end, start, end - start) - log_of_ratio(1 - end, 1 - start, start - end)

    def rise_over(self, step: Array) -> Array:
        own, rest = self._shares()
        near, far = jnp.where(step < 0, rest, own), jnp.where(step < 0, own, rest)
        distance = jnp.abs(step)
        return jnp.where(step < 0, 1, -1) * jnp.expm1(-distance) / (near + far * jnp.exp(-distance))
