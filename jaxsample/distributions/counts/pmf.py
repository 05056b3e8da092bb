"""What a family of counts tells its engine."""

import abc
from typing import Any, ClassVar, NamedTuple, Self

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jaxsample.numerics.areas import tail_area
from jaxsample.numerics.arguments import Real
from jaxsample.numerics.curves import Curve
from jaxsample.numerics.requirements import Requirement
from jaxsample.numerics.uniforms import Level

# The largest int32 stands for an infinite bound.
OPEN = 2**31 - 1
# Parameters are refused if a draw could pass this.
MAX_COUNT = 2**31 - 2**8


class Count(NamedTuple):
    """whole + offset. A float32 alone holds counts only to 2**24, and sums are taken at real nodes too."""

    whole: Array
    offset: Array

    @property
    def value(self) -> Array:
        return self.whole.astype(self.offset.dtype) + self.offset

    def parts(self) -> tuple[Array, Array]:
        """Two floats with the same sum."""
        leading = self.whole & jnp.where(self.whole < 2**24, -1, -128).astype(jnp.int32)
        return leading.astype(self.offset.dtype), (self.whole - leading).astype(
            self.offset.dtype
        ) + self.offset

    def minus(self, x: Array) -> Array:
        leading, rest = self.parts()
        return (leading - x) + rest

    def step_to(self, other: "Count") -> Array:
        return (other.whole - self.whole).astype(self.offset.dtype) + (other.offset - self.offset)

    def plus(self, step: Real) -> "Count":
        return Count(self.whole, self.offset + step)


class Pmf(eqx.Module):
    """Probabilities on 0, 1, 2, ... with one peak. All methods are elementwise, as a `Density`'s are."""

    @abc.abstractmethod
    def _requirements(self) -> list[Requirement]: ...

    @abc.abstractmethod
    def _moments(self) -> tuple[Array, Array]:
        """The untruncated mean and variance."""

    @abc.abstractmethod
    def _regular(self) -> tuple[Self, Array, Array]:
        """The family and the ends of its support. If those are one count, it has stand-in parameters."""

    @abc.abstractmethod
    def _mode(self) -> Array:
        """The likeliest count, once rounded down, or one nearly as likely."""

    @abc.abstractmethod
    def _log_pmf(self, count: Count) -> Array: ...

    @abc.abstractmethod
    def _log_ratio(self, start: Count, end: Count) -> Array:
        """log pmf(end) - log pmf(start), without cancellation in the value or in its derivatives."""

    @abc.abstractmethod
    def _tail_ratio(self, count: Count, direction: Array) -> Array:
        """The mass strictly beyond `count`, over its own. Toward the mode, any finite value will do."""

    def _direct_count(self, low: Array, high: Array, level: Level) -> tuple[Array, Array] | None:
        """A short formula for draws, and where it is accurate."""
        return None

    # Whether `_invert_cdf` is implemented, and whether it is as fast as a table for shared parameters.
    _has_quantile_formula: ClassVar[bool] = False
    _needs_no_table: ClassVar[bool] = False

    def _invert_cdf(self, level: Level) -> Array:
        """The untruncated quantile with no iteration, or -1 where that is not accurate."""
        raise NotImplementedError

    _has_tail_formula: ClassVar[bool] = False

    def _compute_tails(self, count: Array) -> Level:
        """The untruncated P(X <= count) and P(X > count), as accurate as `compute_gamma_tails`, or NaN."""
        raise NotImplementedError


class IntegratedPmf(Pmf):
    """A family whose tails are incomplete gamma or beta functions."""

    @abc.abstractmethod
    def _boundary(self, count: Count) -> tuple[Curve, Array, Array]:
        """The incomplete gamma or beta curve whose areas are P(X >= count) below, and P(X < count) above.

        Beside it come its height over pmf(count - 1), and over pmf(count).
        """

    @abc.abstractmethod
    def _rise(self, count: Array) -> tuple[Array, Array]:
        """Two numbers whose quotient is pmf(count + 1) / pmf(count), for an int32 count."""

    def _area(self, curve: Any, direction: Array) -> Array:
        return tail_area(curve, direction)

    def _tail_ratio(self, count: Count, direction: Array) -> Array:
        curve, over_previous, over_own = self._boundary(count.plus(jnp.where(direction > 0, 1, 0)))
        area = self._area(curve, -direction.astype(count.offset.dtype))
        return jnp.where(direction > 0, over_previous, over_own) * area
