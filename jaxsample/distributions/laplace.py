import jax.numpy as jnp
from jax import Array

from jaxsample.distributions.location_scale import SymmetricFamily
from jaxsample.distributions.points import Point
from jaxsample.numerics.arguments import Real
from jaxsample.numerics.backend import clamp_max
from jaxsample.numerics.derivatives import divide
from jaxsample.numerics.special import exprel
from jaxsample.numerics.uniforms import Level


class Laplace(SymmetricFamily):
    """Laplace(loc, scale), with density proportional to exp(-|x - loc| / scale)."""

    def _moments(self) -> tuple[Real, Real]:
        return self.loc, 2 * self.scale**2

    def _log_density(self, point: Point) -> Array:
        return -jnp.abs(self._standard(point)) - jnp.log(2 * self.scale)

    def _log_ratio(self, start: Point, end: Point) -> Array:
        return -self._outward_step(start, end)

    def _climb(self, point: Point, direction: Real) -> Array:
        """The distance to the peak, if that lies ahead. At the anchor it is zero, but has a slope."""
        z = self._standard(point)
        return jnp.where((z < 0) == (direction > 0), clamp_max(jnp.abs(z), 1), 0)

    def _tail_ratio(self, point: Point, direction: Real) -> Array:
        return self.scale * (2 * jnp.exp(self._climb(point, direction)) - 1)

    def _short_mass(self, start: Point, step: Array, direction: Real) -> Array:
        # Quadrature would miss the peak's part in second derivatives.
        climb = jnp.where(step == 0, 0, self._climb(start, direction))
        fall = divide(direction * step, self.scale) - climb
        return self.scale * (jnp.expm1(climb) + jnp.exp(climb) * fall * exprel(-fall))

    def _tail_step(self, point: Point, direction: Array, hazard: Array, tail: Array) -> Array:
        return hazard * tail

    def _standard_tail(self, z: Array) -> Array:
        return jnp.exp(-z) / 2

    def _direct_quantile(self, low: Array, high: Array, level: Level) -> Point:
        def inverse(lower: Array, upper: Array, centred: Array) -> Array:
            return jnp.copysign(jnp.log(2 * clamp_max(lower, upper)), centred)

        return self._mix_tails(inverse, (low, high), level)

    def _direct_holds(self, low: Array, high: Array) -> Array:
        return self._is_central(low, high, depth=12, width=0.08)
