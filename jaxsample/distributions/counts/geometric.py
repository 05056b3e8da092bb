import math
from typing import Any, ClassVar, Self

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxsample.distributions.counts.family import CountFamily, open_unless
from jaxsample.distributions.counts.pmf import OPEN, Count
from jaxsample.distributions.exponential import exponential_step
from jaxsample.numerics.arguments import as_parameter
from jaxsample.numerics.derivatives import divide
from jaxsample.numerics.requirements import Requirement
from jaxsample.numerics.uniforms import Level


def _fits(probs: Any) -> Any:
    return (probs >= 2e-8) & (probs <= 1)


class Geometric(CountFamily):
    """Geometric(probs): the failures before the first success."""

    probs: Array

    high: ClassVar[float] = math.inf

    def __init__(self, probs: ArrayLike) -> None:
        self.probs = as_parameter("probs", probs)

    def _requirements(self) -> list[Requirement]:
        return [
            Requirement("probs must be in [2e-8, 1], for counts to fit int32", _fits, {"probs": self.probs})
        ]

    def _moments(self) -> tuple[Array, Array]:
        mean = divide(1 - self.probs, self.probs)
        return mean, divide(mean, self.probs)

    def _regular(self) -> tuple[Self, Array, Array]:
        return self._with(jnp.where(self.probs == 1, 0.5, self.probs)), *open_unless(self.probs == 1)

    def _mode(self) -> Array:
        return jnp.zeros_like(self.probs)

    def _log_pmf(self, count: Count) -> Array:
        return jnp.log(self.probs) + count.value * jnp.log1p(-self.probs)

    def _log_ratio(self, start: Count, end: Count) -> Array:
        return start.step_to(end) * jnp.log1p(-self.probs)

    def _tail_ratio(self, count: Count, direction: Array) -> Array:
        return self._moments()[0]

    def _direct_count(self, low: Array, high: Array, level: Level) -> tuple[Array, Array]:
        width = jnp.where(high == OPEN, jnp.inf, (high - low).astype(self.probs.dtype) + 1)
        from_high, step = exponential_step(-jnp.log1p(-self.probs), width, level)
        count = (
            jnp.where(from_high, high, low) + jnp.floor(step).astype(jnp.int32) + from_high.astype(jnp.int32)
        )
        # Longer steps would skip counts, since a float holds too few of their digits.
        return jnp.clip(count, low, high), self.probs > 256 * jnp.finfo(self.probs.dtype).eps
