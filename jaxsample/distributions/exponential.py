import abc
import math
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxsample.distributions.continuous import Family
from jaxsample.distributions.density import Bounds
from jaxsample.distributions.points import Point
from jaxsample.numerics.arguments import Real, as_parameter
from jaxsample.numerics.backend import clamp_min, end_kernel
from jaxsample.numerics.derivatives import divide
from jaxsample.numerics.requirements import Requirement, positive
from jaxsample.numerics.special import exp_remainder_ratio, exprel, log_of_complement
from jaxsample.numerics.uniforms import Level

# Past this fall of the log density, an upper bound changes no moment.
_MAX_DECAY = 100


def exponential_step(rate: Array, width: Array, level: Level) -> tuple[Array, Array]:
    """An exponential's quantile on [0, width]: whether the end is the nearer bound, and the step from it."""
    # Any lower rate is as flat as this one, and its hazards would underflow.
    rate = jnp.maximum(rate, float(jnp.finfo(rate.dtype).eps) / 16 / width)
    kept, cut = end_kernel((-jnp.expm1(-rate * width), jnp.exp(-rate * width)))
    # f(x) / f(bound) and its complement.
    from_end = level.upper < jnp.minimum(cut, 0.5)
    ratio = (level.upper + cut * level.lower) * jnp.where(from_end, 1 / cut, 1)
    complement = jnp.where(from_end, level.upper * (-kept / cut), level.lower * kept)
    return from_end, end_kernel(log_of_complement(ratio, complement) * (-1 / rate))


class MemorylessFamily(Family):
    """A log density that is linear in the point's coordinate."""

    _may_rise: ClassVar[bool] = False

    @abc.abstractmethod
    def _decay(self) -> Array:
        """The fall of the log density over a unit step."""

    def _mode(self) -> Point:
        return self._point(jnp.asarray(self.low, self._decay().dtype))

    def _log_peak(self) -> Array:
        return jnp.log(self._decay())

    def _log_density(self, point: Point) -> Array:
        return self._log_peak() + self._log_ratio(self._mode(), point)

    def _log_ratio(self, start: Point, end: Point) -> Array:
        return -self._decay() * start.step_to(end)

    def _tail_ratio(self, point: Point, direction: Real) -> Array:
        rate = self._decay()
        if self._may_rise:  # the support is then bounded wherever this floor acts
            rate = clamp_min(jnp.abs(rate), float(jnp.finfo(rate.dtype).eps) ** 2)
        return divide(jnp.ones_like(rate), rate)

    def _tail_step(self, point: Point, direction: Array, hazard: Array, tail: Array) -> Array:
        return hazard * tail

    def _direct_quantile(self, low: Array, high: Array, level: Level) -> Point:
        rises = self._may_rise and self._decay() < 0
        level = Level(jnp.where(rises, level.upper, level.lower), jnp.where(rises, level.lower, level.upper))
        width = self._point(low).step_to(self._point(high))
        from_end, step = exponential_step(jnp.abs(self._decay()), width, level)
        return self._point(jnp.where(from_end != rises, high, low), jnp.where(rises, -step, step))

    @abc.abstractmethod
    def _in_parameters(self, in_decay: Array) -> list[Real]:
        """A slope in `_decay`, as slopes in the parameters. An end of the support acts only as a bound."""

    def _direct_slopes(self, low: Array, high: Array, level: Level, point: Point) -> list[Real]:
        decay, ends = self._decay(), (self._point(low), self._point(high))
        width, from_low = ends[0].step_to(ends[1]), point.origin == low
        # The far bound's pull is its weight times f(bound) / f(x). Beside the near one, nothing cancels.
        span, growth = jnp.where(from_low, width, -width), jnp.exp(decay * point.step)
        across = jnp.where(
            from_low, level.lower * jnp.exp(-decay * width), level.upper * jnp.exp(decay * width)
        )
        far, near = across * growth, jnp.where(from_low, level.upper, level.lower) * growth
        in_decay = divide(jnp.where(far == 0, 0, far * span) - point.step, decay)
        pulls = jnp.where(from_low, near, far), jnp.where(from_low, far, near)
        in_bounds = [
            divide(pull, jnp.where(end.is_finite, end.stretch, 1))
            for pull, end in zip(pulls, ends, strict=True)
        ]
        return [*self._in_parameters(in_decay), *in_bounds]

    def _velocity_holds(self, low: Array, high: Array) -> Array:
        return jnp.abs(self._decay()) * self._point(low).step_to(self._point(high)) > 0.02


class Exponential(MemorylessFamily):
    """Exponential(rate), with density rate * exp(-rate * x) for x >= 0."""

    rate: Array

    low: ClassVar[float] = 0.0
    high: ClassVar[float] = math.inf

    def __init__(self, rate: ArrayLike = 1.0) -> None:
        self.rate = as_parameter("rate", rate)

    def _requirements(self) -> list[Requirement]:
        return [positive("rate", self.rate)]

    def _decay(self) -> Array:
        return self.rate

    def _moments(self) -> tuple[Real, Real]:
        return 1 / self.rate, (1 / self.rate) ** 2

    def _compute_moment(self, bounds: Bounds, order: int) -> Array:
        low = jnp.zeros_like(self.rate) if bounds[0] is None else bounds[0]
        width = jnp.full_like(low, jnp.inf) if bounds[1] is None else bounds[1] - low
        is_open = self.rate * width > _MAX_DECAY
        decay = jnp.where(is_open, _MAX_DECAY, self.rate * jnp.where(is_open, 0, width))
        # Lengths are in units of the width for a small decay, and otherwise of 1 / rate.
        is_flat = decay < 1
        small, large = jnp.where(is_flat, decay, 0), jnp.where(is_flat, 1, decay)
        unit = jnp.where(is_flat, jnp.where(is_flat, width, 0), divide(jnp.ones_like(self.rate), self.rate))
        flat_mean, flat_slope = jax.jvp(
            lambda x: exp_remainder_ratio(x) / exprel(x), (small,), (jnp.ones_like(small),)
        )
        ratio = large * jnp.exp(-large / 2) / (1 - jnp.exp(-large))
        if order == 1:
            return low + unit * jnp.where(is_flat, flat_mean, 1 - ratio * jnp.exp(-large / 2))
        return unit * jnp.where(is_flat, -flat_slope, 1 - ratio * ratio) * unit

    def _in_parameters(self, in_decay: Array) -> list[Real]:
        return [in_decay]
