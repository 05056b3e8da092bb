from typing import Any, ClassVar, Self, cast

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxsample.distributions.counts.family import CountFamily
from jaxsample.distributions.counts.pmf import MAX_COUNT, Count, IntegratedPmf
from jaxsample.numerics.arguments import as_number, as_parameter
from jaxsample.numerics.count_quantiles import invert_binomial_cdf
from jaxsample.numerics.curves import BetaCurve
from jaxsample.numerics.products import product_minus
from jaxsample.numerics.requirements import Requirement, probability
from jaxsample.numerics.special import log_of_ratio, log_quotient
from jaxsample.numerics.stirling import log_beta_height, log_rising_excess
from jaxsample.numerics.uniforms import Level


def _is_count(x: Any) -> Any:
    return (x >= 0) & (x <= MAX_COUNT) & (x % 1 == 0)


class Binomial(CountFamily, IntegratedPmf):
    """Binomial(total_count, probs): the successes in so many independent trials."""

    total_count: Array
    probs: Array

    _has_quantile_formula: ClassVar[bool] = True

    def __init__(self, total_count: ArrayLike, probs: ArrayLike) -> None:
        self.total_count = cast(Array, as_number("total_count", total_count))
        self.probs = as_parameter("probs", probs)

    @property
    def high(self) -> Array:
        return self.total_count

    def _requirements(self) -> list[Requirement]:
        wording = f"total_count must be a whole number in [0, {MAX_COUNT:,}]"
        return [
            Requirement(wording, _is_count, {"total_count": self.total_count}),
            probability("probs", self.probs),
        ]

    def _trials(self) -> Array:
        return self.total_count.astype(self.probs.dtype)

    def _moments(self) -> tuple[Array, Array]:
        mean = self._trials() * self.probs
        return mean, mean * (1 - self.probs)

    def _regular(self) -> tuple[Self, Array, Array]:
        trials, none, every = self.total_count.astype(jnp.int32), self.probs == 0, self.probs == 1
        regular = self._with(jnp.maximum(trials, 1), jnp.where(none | every, 0.5, self.probs))
        return regular, jnp.where(every, trials, 0), jnp.where(none, 0, trials)

    def _invert_cdf(self, level: Level) -> Array:
        return invert_binomial_cdf(self.total_count, self.probs, level)

    def _mode(self) -> Array:
        # As an int32, since a float may miss a sharp peak near a large total.
        rare = ((self._trials() + 1) * jnp.minimum(self.probs, 1 - self.probs)).astype(jnp.int32)
        return jnp.where(self.probs < 0.5, rare, self.total_count - rare)

    def _failures(self, count: Count) -> Count:
        return Count(self.total_count - count.whole, -count.offset)

    def _curve(self, successes: Count, failures: Count) -> BetaCurve:
        """The beta curve with these shapes, whose slope is found from the rarer outcome."""
        p, q = self.probs, 1 - self.probs
        total, total_rest = Count(
            successes.whole + failures.whole, successes.offset + failures.offset
        ).parts()
        rare, rest = (
            jnp.where(p < q, *pair) for pair in zip(successes.parts(), failures.parts(), strict=True)
        )
        share = jnp.where(p < q, p, q)
        slope = jnp.where(p < q, 1, -1) * product_minus(share, total, rare, rest - share * total_rest)
        return BetaCurve(successes.value, failures.value, log_quotient(p, q), slope)

    def _boundary(self, count: Count) -> tuple[BetaCurve, Array, Array]:
        failures = self._failures(count).plus(1)
        return self._curve(count, failures), failures.value * self.probs, count.value * (1 - self.probs)

    def _log_pmf(self, count: Count) -> Array:
        failures, trials = self._failures(count), self._trials()
        none, every = count.value == 0, failures.value == 0
        curve = self._curve(count.plus(jnp.where(none, 1, 0)), failures.plus(jnp.where(every, 1, 0)))
        mixed = log_beta_height(*curve) + jnp.log(1 / curve.a + 1 / curve.b)
        return jnp.where(
            none, trials * jnp.log1p(-self.probs), jnp.where(every, trials * jnp.log(self.probs), mixed)
        )

    def _log_ratio(self, start: Count, end: Count) -> Array:
        curve, step = self._curve(start.plus(1), self._failures(start).plus(1)), start.step_to(end)
        tilt = log_of_ratio(curve.b * self.probs, curve.a * (1 - self.probs), curve.slope)
        of_failures = log_rising_excess(curve.b, self._failures(end).value + 1, -step)
        return step * tilt - (log_rising_excess(curve.a, end.value + 1, step) + of_failures)

    def _rise(self, count: Array) -> tuple[Array, Array]:
        failures, successes = (k.astype(self.probs.dtype) for k in (self.total_count - count, count + 1))
        return failures * self.probs, successes * (1 - self.probs)
