"""What a family tells the truncation engine."""

import abc
import math
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jaxsample.distributions.points import Point
from jaxsample.numerics.arguments import Real
from jaxsample.numerics.quadrature import short_average
from jaxsample.numerics.requirements import Requirement
from jaxsample.numerics.special import times_exp
from jaxsample.numerics.uniforms import Level

# A segment is narrow if it holds under a quarter of its tail. Wider ones lose 2 bits to subtraction.
_NARROW = 0.75

# The lower and the upper bound, each None if it was not given.
Bounds = tuple[Array | None, Array | None]


class PowerTail(NamedTuple):
    """A density with ((width**2 + d**2) f)' = (drift - (exponent - 1) d) f, where d = x - centre (Pearson).

    Its tail falls as x**-exponent, so moments of that order and above diverge.
    """

    exponent: Real
    centre: Real = 0.0
    width: Real = 0.0
    drift: Real = 0.0


class Density(eqx.Module):
    """A density on [low, high], described by ratios, which neither underflow nor cancel in a tail.

    The engine calls these methods with the parameters made arrays of the working dtype. All are
    elementwise. A `direction` is +1 or -1, and leads away from the mode. Steps, and the density f, are
    in the coordinate of `_point`.
    """

    if TYPE_CHECKING:  # a family may give these as constants, fields or properties

        @property
        def low(self) -> Real: ...

        @property
        def high(self) -> Real: ...

    _point: ClassVar[type[Point]] = Point
    # Whether draws stay off the bounds, as they do off the support's ends.
    _open_bounds: ClassVar[bool] = False

    @abc.abstractmethod
    def _requirements(self) -> list[Requirement]:
        """What valid parameters satisfy. This alone also sees parameters as the user gave them."""

    @abc.abstractmethod
    def _mode(self) -> Point:
        """A point where the density is finite, and from which it falls on both sides."""

    @abc.abstractmethod
    def _log_density(self, point: Point) -> Array:
        """The untruncated log density at a point of the support."""

    @abc.abstractmethod
    def _log_ratio(self, start: Point, end: Point) -> Array:
        """log f(end) - log f(start), without cancellation in the value or in its derivatives."""

    @abc.abstractmethod
    def _tail_ratio(self, point: Point, direction: Real) -> Array:
        """The mass beyond `point` over the density there. Toward the mode, any finite value will do."""

    @abc.abstractmethod
    def _tail_step(self, point: Point, direction: Array, hazard: Array, tail: Array) -> Array:
        """How far to go from `point` for the tail's mass to shrink by the factor exp(-hazard).

        `tail` is `_tail_ratio` there. A negative hazard, down to -log 2, leads back.
        A guess will do if `_newton_steps` is positive.
        """

    def _newton_steps(self) -> int:
        """How many Newton steps take `_tail_step` to full precision."""
        return 0

    def _moments(self) -> tuple[Real, Real] | None:
        """The untruncated mean and variance, or None to leave them to the engine."""
        return None

    def _power_tail(self) -> PowerTail | None:
        return None

    def _tilted(self, order: int) -> tuple[Self, Array] | None:
        """The density proportional to x**order * f, and the log of the untruncated mean of x**order."""
        return None

    def _end_powers(self) -> tuple[Real, Real]:
        """The density of x goes as distance**power, at a finite end whose coordinate is infinite."""
        return math.inf, math.inf

    def _short_mass(self, start: Point, step: Array, direction: Real) -> Array:
        """The mass of a narrow segment, over f(start)."""
        average = short_average(lambda t: jnp.exp(self._log_ratio(start, start.moved(t * step))), step)
        return direction * step * average

    def _tail_per(self, point: Point, direction: Real, per: Real, needed: Array | bool) -> Array:
        """`_tail_ratio` over `per`, where `needed`. The ratio alone may overflow, or take long."""
        return self._tail_ratio(point, direction) / per

    def _mass_per(self, start: Point, end: Point, direction: Real, endless: Array, per: Real) -> Array:
        """The mass from `start` to `end`, or where `endless` the whole tail, over per * f(start)."""
        step, tail = start.step_to(end), self._tail_ratio(start, direction)
        beyond = times_exp(self._tail_ratio(end, direction), self._log_ratio(start, end))
        narrow = ~endless & ((step == 0) | ((beyond > _NARROW * tail) & (tail > _NARROW * beyond)))
        short = self._short_mass(start, jnp.where(narrow, step, 0), direction)
        return jnp.where(narrow, short, tail - jnp.where(endless, 0, beyond)) / per

    # Optional: closed forms that hold on every interval, and replace the engine's general methods.

    _has_closed_form: ClassVar[bool] = False  # whether the next three methods are implemented

    def _compute_quantile(self, bounds: Bounds, level: Level) -> Array:
        """The quantile at any level in (0, 1)."""
        raise NotImplementedError

    def _compute_log_prob(self, bounds: Bounds, x: Array) -> Array:
        """The truncated log density at any `x`, with first and second derivatives."""
        raise NotImplementedError

    def _compute_samples(
        self, bounds: Bounds, words: list[Array], perturbed_mask: tuple[bool, ...]
    ) -> tuple[Array, list[Any]]:
        """The quantiles at `level_of_words(words)`, and their derivatives in the perturbed leaves."""
        raise NotImplementedError

    def _can_compute_samples(self, bounds: Bounds) -> bool:
        return self._has_closed_form

    # Whether `_compute_samples` also serves other bounds, with NaN where the engine must take over.
    _has_partial_formula: ClassVar[bool] = False

    def _compute_moment(self, bounds: Bounds, order: int) -> Real | None:
        """The truncated mean (order 1) or variance (order 2), or None to leave it to quadrature."""
        return None

    # The rest is optional, and makes draws and their gradients faster on ordinary intervals.

    # Beside a bound, velocities cancel to eps * x. For a parameter without units that is no small error,
    # and the engine then checks each draw.
    _velocities_cancel: ClassVar[bool] = False
    # For a location and a scale, it matters only in float32 and far in a light tail. That is checked too.
    _velocities_round: ClassVar[bool] = False

    def _direct_quantile(self, low: Array, high: Array, level: Level) -> Point | None:
        """A short formula for levels of 2**-65 and up. It must hold on the whole support."""
        return None

    def _direct_holds(self, low: Array, high: Array) -> Array | bool:
        """Where `_direct_quantile` is accurate."""
        return True

    def _direct_mass(self, low: Array | None, high: Array | None) -> Array:
        """A short formula for the untruncated mass between bounds. Its slopes come from `_velocity`."""
        raise NotImplementedError

    def _direct_mass_holds(self, low: Array, high: Array) -> Array | bool:
        return False

    def _velocity(self, point: Point, near: Point) -> tuple[Real, ...] | None:
        """-(dF / d parameter) / f for each parameter: how an untruncated draw at `point` moves.

        A multiple of S / f may be added, since it cancels: say, one that makes it zero at `near`.
        """
        return None

    def _direct_slopes(self, low: Array, high: Array, level: Level, point: Point) -> list[Real] | None:
        """In place of `_velocity`: how the step of a direct `point` moves with each parameter and bound."""
        return None

    def _velocity_holds(self, low: Array, high: Array) -> Array | bool:
        """Where `_direct_quantile` is accurate, and the slopes found either way do not cancel."""
        return True
