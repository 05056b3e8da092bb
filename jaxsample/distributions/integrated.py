"""What families share whose tails have no closed form, and are areas under a curve."""

import abc

import jax.numpy as jnp
from jax import Array

from jaxsample.distributions.continuous import Family
from jaxsample.distributions.points import Point
from jaxsample.numerics import areas
from jaxsample.numerics.arguments import Real
from jaxsample.numerics.curves import Curve


class IntegratedFamily(Family):
    @abc.abstractmethod
    def _curve(self, point: Point) -> Curve:
        """The density as seen from `point`."""

    # A family whose curve is not drawn over its points' own coordinate overrides these four.

    def _heading(self, direction: Real, like: Array) -> Array:
        return jnp.asarray(direction, like.dtype)

    def _unit(self, point: Point) -> Real:
        """d offset / d curve's coordinate, unsigned."""
        return 1.0

    def _distance_along(self, start: Point, end: Point, direction: Real) -> Array:
        return direction * start.step_to(end)

    def _distance_off(self, point: Point, direction: Real, along: Array) -> Array:
        return along

    def _log_ratio(self, start: Point, end: Point) -> Array:
        step = start.step_to(end)
        return -self._curve(start).drop(self._heading(1, step) * step)

    def _tail_ratio(self, point: Point, direction: Real) -> Array:
        return self._tail_per(point, direction, 1.0, True)

    def _tail_per(self, point: Point, direction: Real, per: Real, needed: Array | bool) -> Array:
        curve = self._curve(point)
        length = jnp.where(needed, jnp.inf, jnp.zeros_like(curve.slope))
        return self._unit(point) / per * areas.area(curve, self._heading(direction, length), length)

    def _mass_per(self, start: Point, end: Point, direction: Real, endless: Array, per: Real) -> Array:
        along = jnp.where(endless, jnp.inf, self._distance_along(start, end, direction))
        area = areas.signed_area(self._curve(start), self._heading(direction, along), along)
        return self._unit(start) / per * area

    def _tail_step(self, point: Point, direction: Array, hazard: Array, tail: Array) -> Array:
        heading = self._heading(direction, hazard)
        along = areas.distance_for(self._curve(point), heading, hazard, tail / self._unit(point))
        return self._distance_off(point, direction, along)
