import math
from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from jaxsample.distributions.density import PowerTail
from jaxsample.distributions.location_scale import SymmetricFamily
from jaxsample.distributions.points import Point
from jaxsample.numerics import special
from jaxsample.numerics.arguments import Real
from jaxsample.numerics.derivatives import divide
from jaxsample.numerics.uniforms import Level


def _legs(distance: Array, scale: Real) -> tuple[Array, Array, Array]:
    """The longer of a distance and the scale, the shorter over it, and whether the distance is longer.

    These stand in for 1 + z**2, which overflows, and whose derivative in the scale cancels far out.
    """
    far = jnp.abs(distance) > scale
    longer = jnp.where(far, jnp.abs(distance), scale)
    return longer, divide(jnp.where(far, scale, distance), longer), far


def _tail_over_longer(slope: Array, far: Array) -> Array:
    """The angle that a tail subtends, times the longer leg over the scale."""
    ratio = special.arctan_ratio(slope)
    return jnp.where(far, ratio, math.pi / 2 - slope * ratio)


class Cauchy(SymmetricFamily):
    """Cauchy(loc, scale), with density proportional to 1 / (1 + ((x - loc) / scale)**2)."""

    _velocities_round: ClassVar[bool] = False

    def _power_tail(self) -> PowerTail:
        return PowerTail(1.0, self.loc, self.scale)

    def _moments(self) -> tuple[Real, Real]:
        return math.nan, math.nan

    def _log_density(self, point: Point) -> Array:
        x = point.value
        # Far out, 1 + z**2 is z**2 to every digit, and may overflow.
        distance, log_scale = jnp.abs(x - self.loc), jnp.log(self.scale)
        far = distance > self.scale * (2 / math.sqrt(jnp.finfo(x.dtype).eps))
        z = divide(jnp.where(far, 0, x - self.loc), self.scale)
        logarithm = jnp.log(jnp.where(far, distance, 1 + z * z))
        return jnp.where(far, log_scale - 2 * logarithm, -log_scale - logarithm) - math.log(math.pi)

    def _log_ratio(self, start: Point, end: Point) -> Array:
        squares = special.compare_squares(start.minus(self.loc), end.minus(self.loc), self.scale)
        return -(jnp.log(squares.quotient) + squares.log_excess)

    def _tail_ratio(self, point: Point, direction: Real) -> Array:
        longer, slope, far = _legs(direction * point.minus(self.loc), self.scale)
        return longer * (1 + slope * slope) * _tail_over_longer(slope, far)

    def _tail_step(self, point: Point, direction: Array, hazard: Array, tail: Array) -> Array:
        # By the law of sines. As sinc functions, the sines survive angles that underflow.
        longer, slope, far = _legs(direction * point.minus(self.loc), self.scale)
        turn = _tail_over_longer(slope, far) * (self.scale / longer) / math.pi
        sines = jnp.sinc(turn * jnp.expm1(-hazard)) / jnp.sinc(turn * jnp.exp(-hazard))
        return longer * jnp.sqrt(1 + slope * slope) * sines * jnp.expm1(hazard)

    def _standard_tail(self, z: Array) -> Array:
        longer, slope, far = _legs(z, 1.0)
        return _tail_over_longer(slope, far) / (math.pi * longer)

    def _direct_quantile(self, low: Array, high: Array, level: Level) -> Point:
        return self._mix_tails(special.cauchy_quantile, (low, high), level)

    def _direct_holds(self, low: Array, high: Array) -> Array:
        # A heavy tail keeps detail near a distant bound, which a large loc would round away.
        nearest = jnp.minimum(jnp.abs(low), jnp.abs(high))
        return self._is_central(low, high, 16, 0.08) & (jnp.abs(self.loc) <= nearest / 2 + 12 * self.scale)

    def _velocity_holds(self, low: Array, high: Array) -> Array:
        near = [jnp.isinf(bound) | (jnp.abs(bound - self.loc) < 8 * self.scale) for bound in (low, high)]
        return self._is_central(low, high, 3, 0.08) & near[0] & near[1]
