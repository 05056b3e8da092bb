import math
from functools import partial
from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array

from jaxsample.distributions import kernels, normal_formulas
from jaxsample.distributions.density import Bounds
from jaxsample.distributions.engine import Engine
from jaxsample.distributions.interval import Interval
from jaxsample.distributions.location_scale import SymmetricFamily
from jaxsample.distributions.points import Point
from jaxsample.numerics import special
from jaxsample.numerics.arguments import Real
from jaxsample.numerics.derivatives import divide
from jaxsample.numerics.noise import Noise
from jaxsample.numerics.uniforms import Level, level_of_words


def _at_standard(engine: Engine, interval: Interval, z: Array) -> Array:
    density: Any = interval.density
    return interval.as_draw(density._mode().moved(density.scale * z).value)


class NormalCurveFamily(SymmetricFamily):
    """A density that is normal in the point's coordinate."""

    def _from_noise(self, noise: Noise) -> Array:
        z = noise.take(0, self.batch_shape).normal
        return self._run(kernels.elementwise, _at_standard, z.astype(self._dtype()))

    def _log_density(self, point: Point) -> Array:
        return -0.5 * self._standard(point) ** 2 - (jnp.log(self.scale) + special.LOG_SQRT_2PI)

    def _log_ratio(self, start: Point, end: Point) -> Array:
        step = divide(start.step_to(end), self.scale)
        return -step * (self._standard(start) + step / 2)

    def _tail_ratio(self, point: Point, direction: Real) -> Array:
        return self.scale * special.mills_ratio(self._depth(point, direction))

    def _tail_step(self, point: Point, direction: Array, hazard: Array, tail: Array) -> Array:
        z = self._depth(point, direction)
        ratio = tail / self.scale
        # The hazard rate is nearly linear over a short step, and over any step far out.
        quadratic = special.step_of_hazard(hazard * ratio, special.mean_excess(z))
        depth = hazard + z * z / 2 - jnp.log(ratio * math.sqrt(2 / math.pi))
        inverted = special.half_normal_quantile(depth) - z
        return self.scale * jnp.where((z < 9) & (jnp.abs(hazard) > 0.05), inverted, quadratic)

    def _newton_steps(self) -> int:
        return self.scale.dtype.itemsize // 4

    def _standard_tail(self, z: Array) -> Array:
        return special.normal_tail(z)

    def _direct_quantile(self, low: Array, high: Array, level: Level) -> Point:
        return self._mix_tails(special.normal_quantile, (low, high), level)

    def _direct_holds(self, low: Array, high: Array) -> Array:
        return self._is_central(low, high, depth=8 if low.dtype.itemsize == 4 else 30, width=0.05)


class Normal(NormalCurveFamily):
    """Normal(loc, scale), with density proportional to exp(-((x - loc) / scale)**2 / 2)."""

    _has_closed_form: ClassVar[bool] = True

    def _moments(self) -> tuple[Real, Real]:
        return self.loc, self.scale**2

    def _compute_quantile(self, bounds: Bounds, level: Level) -> Array:
        return normal_formulas.compute_quantile(self.loc, self.scale, bounds, level)

    def _compute_log_prob(self, bounds: Bounds, x: Array) -> Array:
        return normal_formulas.log_prob(self.loc, self.scale, *bounds, x)

    def _compute_samples(
        self, bounds: Bounds, words: list[Array], perturbed_mask: tuple[bool, ...]
    ) -> tuple[Array, list[Any]]:
        return normal_formulas.invert_cdf(
            self.loc, self.scale, bounds, partial(level_of_words, words), perturbed_mask
        )

    def _compute_moment(self, bounds: Bounds, order: int) -> Array:
        return normal_formulas.compute_moment(self.loc, self.scale, bounds, order)
