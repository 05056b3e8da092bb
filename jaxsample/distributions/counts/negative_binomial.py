import math
from functools import partial
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxsample.distributions import kernels
from jaxsample.distributions.counts.family import CountFamily, open_unless
from jaxsample.distributions.counts.pmf import Count, IntegratedPmf
from jaxsample.distributions.counts.poisson import MAX_RATE, Poisson
from jaxsample.distributions.gamma import Gamma
from jaxsample.numerics.areas import tail_area_over_peak
from jaxsample.numerics.arguments import Shape, as_parameter
from jaxsample.numerics.backend import clamp_max
from jaxsample.numerics.curves import BetaCurve
from jaxsample.numerics.derivatives import divide, with_gradient_of
from jaxsample.numerics.requirements import Requirement, positive
from jaxsample.numerics.special import log_of_ratio, log_quotient
from jaxsample.numerics.stirling import log_beta_height, log_rising_excess
from jaxsample.numerics.uniforms import child_keys


def _fits(mean: Any, concentration: Any) -> Any:
    """A bound on the quantile at 2**-33, by the gamma distribution that mixes the Poisson."""
    return (mean >= 0) & (mean * (1 + 7 / concentration**0.5 + 23 / concentration) <= 2e9)


@partial(jax.jit, static_argnums=2)
def _sample_mixture(distribution: "NegativeBinomial2", key: Array, shape: Shape) -> Array:
    """Poisson samples at gamma-distributed rates."""
    _, lattice, valid = kernels.restricted(lax.stop_gradient(distribution), distribution._dtype(), len(shape))
    keys = child_keys(key, jnp.arange(2, dtype=jnp.uint32))
    variates = Gamma(lattice.pmf.concentration, jnp.ones((), lattice.dtype))._draws(keys[0], shape)
    rates = clamp_max(variates / lattice.pmf.concentration * lattice.pmf.untruncated_mean, MAX_RATE)
    return jnp.where(valid, jnp.minimum(Poisson(rates)._draws(keys[1], shape), lattice.high), -1)


class NegativeBinomial2(CountFamily, IntegratedPmf):
    """NegativeBinomial2(mean, concentration), whose variance is mean + mean**2 / concentration.

    The first argument is kept as `untruncated_mean`.
    """

    untruncated_mean: Array
    concentration: Array

    high: ClassVar[float] = math.inf

    def __init__(self, mean: ArrayLike, concentration: ArrayLike) -> None:
        self.untruncated_mean = as_parameter("mean", mean)
        self.concentration = as_parameter("concentration", concentration)

    def _requirements(self) -> list[Requirement]:
        wording = (
            "mean must not be negative, nor so large that counts overflow int32: "
            "keep mean * (1 + 7 / sqrt(concentration) + 23 / concentration) under 2e9"
        )
        values = {"mean": self.untruncated_mean, "concentration": self.concentration}
        return [positive("concentration", self.concentration), Requirement(wording, _fits, values)]

    def _draws(self, key: Array, shape: Shape) -> Array:
        return _sample_mixture(self, key, shape)

    def _moments(self) -> tuple[Array, Array]:
        mean = self.untruncated_mean
        return mean, mean + mean * divide(mean, self.concentration)

    def _regular(self) -> tuple[Self, Array, Array]:
        none = self.untruncated_mean == 0
        return self._with(jnp.where(none, 1, self.untruncated_mean), self.concentration), *open_unless(none)

    def _mode(self) -> Array:
        return self.untruncated_mean * (1 - 1 / self.concentration)

    def _boundary(self, count: Count) -> tuple[BetaCurve, Array, Array]:
        mean, shape = self.untruncated_mean, self.concentration
        curve = BetaCurve(
            count.value, shape, log_quotient(mean, shape), -count.minus(mean) * divide(shape, mean + shape)
        )
        return curve, (count.plus(-1).value + shape) * divide(mean, mean + shape), count.value

    def _area(self, curve: BetaCurve, direction: Array) -> Array:
        # From between the mode and the mean, the upper tail's curve first climbs, by 22 at most.
        still = lax.stop_gradient(curve)
        climb = jnp.maximum(direction * (log_quotient(still.a, still.b) - still.logit), 0)
        climbs = (direction * still.slope < 0) & (still.drop(direction * climb) > -25)
        return tail_area_over_peak(curve, direction, jnp.where(climbs, climb, 0))

    def _log_ratio(self, start: Count, end: Count) -> Array:
        # Far out, two log probabilities would cancel. That part is linear, and is split off.
        reference, tilt = self._recentred(start.value)
        found = start.step_to(end) * tilt + (reference._log_pmf(end) - reference._log_pmf(start))
        # Over a short step, the derivative in the concentration cancels unless the step is factored out.
        mean, shape = self.untruncated_mean, self.concentration
        base, step = start.value + shape, start.step_to(end)
        near = (step > -0.75 * base) & (step < 3 * base)
        step, top = jnp.where(near, step, 0), base * divide(mean, mean + shape)
        gap = jnp.where(start.value > 0, -start.minus(mean) * divide(shape, mean + shape), top - 1)
        moving = step * log_of_ratio(top, jnp.maximum(start.value, 1), gap) + log_rising_excess(
            base, base + step, step
        )
        return with_gradient_of(found, jnp.where(near, moving, found))

    def _log_pmf(self, count: Count) -> Array:
        some = count.value > 0
        curve, _, over_own = self._boundary(count.plus(jnp.where(some, 0, 1)))
        at_zero = -self.concentration * jnp.log1p(divide(self.untruncated_mean, self.concentration))
        return jnp.where(some, log_beta_height(*curve) - jnp.log(over_own), at_zero)

    def _rise(self, count: Array) -> tuple[Array, Array]:
        mean, shape, k = self.untruncated_mean, self.concentration, count.astype(self.concentration.dtype)
        # A power of two keeps the products in range, and rounds nothing that every step would repeat.
        unit = jnp.where(shape > 2.0**32, 2.0**-64, jnp.ones_like(shape))
        return (k + shape) * unit * mean, (mean + shape) * unit * (k + 1)

    def _recentred(self, count: Array) -> tuple[Self, Array]:
        """A member whose mean is near `count`, held still, and d/dk of log(pmf / that member's)."""
        own, shape = self.untruncated_mean, self.concentration
        # From between the mode and the mean, the tilt would cancel against the rest.
        between = (count > 0.999 * self._mode() - 1) & (count < own)
        other = lax.stop_gradient(jnp.where(between, own, count + 1))
        top, bottom = divide(own, own + shape), divide(other, other + shape)
        gap = divide(shape, own + shape) * divide(own - other, other + shape)
        return self._with(other, shape), log_of_ratio(top, bottom, gap)
