import math
from typing import Any, ClassVar, Self

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxsample.distributions.counts.family import CountFamily, open_unless
from jaxsample.distributions.counts.pmf import OPEN, Count, IntegratedPmf
from jaxsample.numerics.arguments import as_parameter
from jaxsample.numerics.count_quantiles import invert_poisson_cdf
from jaxsample.numerics.curves import GammaCurve
from jaxsample.numerics.gamma_quantile import compute_gamma_tails
from jaxsample.numerics.requirements import Requirement
from jaxsample.numerics.special import log_of_ratio
from jaxsample.numerics.stirling import log_gamma_height, log_rising_excess
from jaxsample.numerics.uniforms import Level

MAX_RATE = 2e9
# Rounding in the gamma's tails moves a bound by about eps * rate, which may be this many counts.
_MAX_BOUND_SHIFT = 1e-3


def _fits(rate: Any) -> Any:
    return (rate >= 0) & (rate <= MAX_RATE)


class Poisson(CountFamily, IntegratedPmf):
    """Poisson(rate), with P(X = k) = rate**k * exp(-rate) / k!."""

    rate: Array

    high: ClassVar[float] = math.inf
    _has_quantile_formula: ClassVar[bool] = True
    _has_tail_formula: ClassVar[bool] = True
    _needs_no_table: ClassVar[bool] = True

    def __init__(self, rate: ArrayLike) -> None:
        self.rate = as_parameter("rate", rate)

    def _requirements(self) -> list[Requirement]:
        return [Requirement("rate must be in [0, 2e9], for counts to fit int32", _fits, {"rate": self.rate})]

    def _moments(self) -> tuple[Array, Array]:
        return self.rate, self.rate

    def _regular(self) -> tuple[Self, Array, Array]:
        return self._with(jnp.where(self.rate == 0, 1, self.rate)), *open_unless(self.rate == 0)

    def _invert_cdf(self, level: Level) -> Array:
        return invert_poisson_cdf(self.rate, level)

    def _compute_tails(self, count: Array) -> Level:
        shape = jnp.maximum(count, 0).astype(self.rate.dtype) + 1
        upper, lower = compute_gamma_tails(shape, self.rate)
        is_coarse = self.rate > _MAX_BOUND_SHIFT / float(jnp.finfo(shape.dtype).eps)
        lower, upper = (jnp.where(is_coarse, jnp.nan, tail) for tail in (lower, upper))
        is_before, is_after = count < 0, count == OPEN
        return Level(
            jnp.where(is_before, 0, jnp.where(is_after, 1, lower)),
            jnp.where(is_before, 1, jnp.where(is_after, 0, upper)),
        )

    def _mode(self) -> Array:
        return self.rate

    def _boundary(self, count: Count) -> tuple[GammaCurve, Array, Array]:
        return (
            GammaCurve(count.value, self.rate, jnp.log(self.rate), -count.minus(self.rate)),
            self.rate,
            count.value,
        )

    def _log_pmf(self, count: Count) -> Array:
        some = count.value > 0
        curve, _, over_own = self._boundary(count.plus(jnp.where(some, 0, 1)))
        return jnp.where(
            some, log_gamma_height(curve.shape, curve.log_x, curve.slope) - jnp.log(over_own), -self.rate
        )

    def _log_ratio(self, start: Count, end: Count) -> Array:
        first, step = start.plus(1), start.step_to(end)
        tilt = log_of_ratio(self.rate, first.value, -first.minus(self.rate))
        return step * tilt - log_rising_excess(first.value, end.value + 1, step)

    def _rise(self, count: Array) -> tuple[Array, Array]:
        return self.rate, count.astype(self.rate.dtype) + 1
