"""What families with a location and a scale share, and what the symmetric ones add."""

import abc
import math
from collections.abc import Callable
from typing import ClassVar

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxsample.distributions.continuous import Family
from jaxsample.distributions.points import Point
from jaxsample.numerics.arguments import Real, as_parameter
from jaxsample.numerics.backend import clamp_min
from jaxsample.numerics.derivatives import divide
from jaxsample.numerics.requirements import Requirement, finite, positive
from jaxsample.numerics.uniforms import Level


class LocationScaleFamily(Family):
    loc: Array
    scale: Array

    low: ClassVar[float] = -math.inf
    high: ClassVar[float] = math.inf
    _velocities_round: ClassVar[bool] = True

    def __init__(self, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0) -> None:
        self.loc = as_parameter("loc", loc)
        self.scale = as_parameter("scale", scale)

    def _requirements(self) -> list[Requirement]:
        return [finite("loc", self.loc), positive("scale", self.scale)]

    def _mode(self) -> Point:
        return Point(self.loc)


class SymmetricFamily(LocationScaleFamily):
    @abc.abstractmethod
    def _standard_tail(self, z: Array) -> Array:
        """The mass beyond z >= 0 scales from the centre."""

    def _standard(self, point: Point) -> Array:
        return divide(self._mode().step_to(point), self.scale)

    def _depth(self, point: Point, direction: Real) -> Array:
        """Scales from the centre, if `direction` leads away from it, or else 0."""
        return clamp_min(direction * self._standard(point), 0)

    def _outward_step(self, start: Point, end: Point) -> Array:
        """The gain in scales from the centre, which does not cancel far out."""
        first, last, step = (
            a.step_to(b) for a, b in ((self._mode(), start), (self._mode(), end), (start, end))
        )
        gain = jnp.where((first < 0) == (last < 0), step, first + last)
        return divide(jnp.where(last < 0, -gain, gain), self.scale)

    def _velocity(self, point: Point, near: Point) -> tuple[Real, ...]:
        return 1.0, self._standard(point)

    def _velocity_holds(self, low: Array, high: Array) -> Array | bool:
        return self._direct_holds(low, high) & self._is_central(low, high, depth=3, width=0.08)

    def _is_central(self, low: Array, high: Array, depth: float, width: float) -> Array:
        """Where the interval comes within `depth` scales of the centre, and is wide for that depth."""
        mode, first, last = self._mode(), self._point(low), self._point(high)
        distance = clamp_min(clamp_min(mode.step_to(first), -mode.step_to(last)), self.scale)
        return (distance <= depth * self.scale) & (first.step_to(last) >= width * distance)

    def _probabilities(self, bound: Array) -> tuple[Array, Array, Array]:
        """The masses below and above a bound, and their difference."""
        z = self._standard(self._point(bound))
        small = self._standard_tail(jnp.abs(z))
        lower, upper = jnp.where(z < 0, small, 1 - small), jnp.where(z < 0, 1 - small, small)
        return lower, upper, lower - upper

    def _direct_mass(self, low: Array | None, high: Array | None) -> Array:
        first = (0.0, 1.0) if low is None else self._probabilities(low)
        last = (1.0, 0.0) if high is None else self._probabilities(high)
        return jnp.where(first[1] < 0.5, first[1] - last[1], last[0] - first[0])

    def _direct_mass_holds(self, low: Array, high: Array) -> Array:
        return self._is_central(low, high, depth=5, width=0.08)

    def _mix_tails(
        self,
        inverse: Callable[[Array, Array, Array], Array],
        bounds: tuple[Array, Array],
        level: Level,
    ) -> Point:
        """Invert F(x) = (1 - u) F(low) + u F(high). So written, neither tail has a subtraction."""

        ends = zip(*map(self._probabilities, bounds), strict=True)
        return self._mode().moved(self.scale * inverse(*(level.upper * a + level.lower * b for a, b in ends)))
