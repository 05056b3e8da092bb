import math

import jax
import jax.numpy as jnp
from jax import Array

from jaxsample.distributions.location_scale import SymmetricFamily
from jaxsample.distributions.points import Point
from jaxsample.numerics.arguments import Real
from jaxsample.numerics.uniforms import Level


class Logistic(SymmetricFamily):
    """Logistic(loc, scale), with CDF 1 / (1 + exp(-(x - loc) / scale))."""

    def _moments(self) -> tuple[Real, Real]:
        return self.loc, (math.pi * self.scale) ** 2 / 3

    def _log_density(self, point: Point) -> Array:
        distance = jnp.abs(self._standard(point))
        return -distance - 2 * jnp.log1p(jnp.exp(-distance)) - jnp.log(self.scale)

    def _log_ratio(self, start: Point, end: Point) -> Array:
        first, last = (1 + jnp.exp(-jnp.abs(self._standard(point))) for point in (start, end))
        return 2 * jnp.log(first / last) - self._outward_step(start, end)

    def _tail_ratio(self, point: Point, direction: Real) -> Array:
        return self.scale * (1 + jnp.exp(-self._depth(point, direction)))

    def _tail_step(self, point: Point, direction: Array, hazard: Array, tail: Array) -> Array:
        return self.scale * (
            hazard + jnp.log1p(-jnp.exp(-self._depth(point, direction)) * jnp.expm1(-hazard))
        )

    def _standard_tail(self, z: Array) -> Array:
        return jax.nn.sigmoid(-z)

    def _direct_quantile(self, low: Array, high: Array, level: Level) -> Point:
        return self._mix_tails(lambda lower, upper, _: jnp.log(lower / upper), (low, high), level)

    def _direct_holds(self, low: Array, high: Array) -> Array:
        return self._is_central(low, high, depth=12, width=0.08)
