import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxsample.distributions.continuous import Family
from jaxsample.distributions.density import Bounds
from jaxsample.distributions.points import Point
from jaxsample.numerics.arguments import Real, as_parameter
from jaxsample.numerics.requirements import Requirement, finite, ordered
from jaxsample.numerics.uniforms import Level


def _width_is_finite(low: Array, high: Array) -> Array:
    return high - low < jnp.inf


class Uniform(Family):
    """Uniform(low, high). Draws lie strictly between the two."""

    low: Array
    high: Array

    def __init__(self, low: ArrayLike = 0.0, high: ArrayLike = 1.0) -> None:
        self.low = as_parameter("low", low)
        self.high = as_parameter("high", high)

    def _requirements(self) -> list[Requirement]:
        return [
            finite("low", self.low),
            finite("high", self.high),
            ordered("low", self.low, "high", self.high),
            Requirement("high - low must be finite", _width_is_finite, {"low": self.low, "high": self.high}),
        ]

    def _mode(self) -> Point:
        # Of all the densest points, the nearest to 0 loses the least when a step is added.
        return Point(jnp.clip(0, self.low, self.high))

    def _moments(self) -> tuple[Real, Real]:
        return self.low / 2 + self.high / 2, (self.high - self.low) ** 2 / 12

    def _compute_moment(self, bounds: Bounds, order: int) -> Real:
        low, high = (
            own if bound is None else bound for bound, own in zip(bounds, (self.low, self.high), strict=True)
        )
        return self._with(low, high)._moments()[order - 1]

    def _log_density(self, point: Point) -> Array:
        return -jnp.log(self.high - self.low)

    def _log_ratio(self, start: Point, end: Point) -> Array:
        return jnp.zeros_like(start.step_to(end))

    def _tail_ratio(self, point: Point, direction: Real) -> Array:
        return -direction * point.minus(jnp.where(direction > 0, self.high, self.low))

    def _tail_step(self, point: Point, direction: Array, hazard: Array, tail: Array) -> Array:
        return -tail * jnp.expm1(-hazard)

    def _direct_quantile(self, low: Array, high: Array, level: Level) -> Point:
        from_low = level.lower < level.upper
        share = jnp.where(from_low, level.lower, -level.upper)
        return Point(jnp.where(from_low, low, high), share * (high - low))

    def _direct_slopes(self, low: Array, high: Array, level: Level, point: Point) -> list[Real]:
        # The parameters act only as bounds.
        return [0.0, 0.0, level.upper, level.lower]
