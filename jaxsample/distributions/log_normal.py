import math
from typing import ClassVar, Self

import jax.numpy as jnp
from jax import Array, lax

from jaxsample.distributions.normal import NormalCurveFamily
from jaxsample.distributions.points import LogPoint, Point
from jaxsample.numerics.arguments import Real


class LogNormal(NormalCurveFamily):
    """LogNormal(loc, scale): exp(X), where X is Normal(loc, scale)."""

    low: ClassVar[float] = 0.0
    _point: ClassVar[type[Point]] = LogPoint
    _velocities_cancel: ClassVar[bool] = True

    def _mode(self) -> Point:
        limit = math.floor(-math.log(jnp.finfo(self.loc.dtype).tiny))
        held = lax.stop_gradient(jnp.clip(self.loc, -limit, limit))
        return LogPoint(jnp.exp(held), self.loc - held)

    def _moments(self) -> tuple[Real, Real]:
        square = self.scale**2
        return jnp.exp(self.loc + square / 2), -jnp.expm1(-square) * jnp.exp(2 * (self.loc + square))

    def _tilted(self, order: int) -> tuple[Self, Array]:
        shift = order * self.scale**2
        return self._with(self.loc + shift, self.scale), order * (self.loc + shift / 2)

    def _direct_holds(self, low: Array, high: Array) -> Array:
        # A heavy tail keeps detail near its upper bound, which a long step from the mode would round away.
        step = self._mode().step_to(LogPoint(high))
        return super()._direct_holds(low, high) & (jnp.isinf(high) | (jnp.abs(step) + 2 * self.scale < 4))
