"""A distribution's support as a NumPyro constraint, and the map to it from the real line."""

import math
import operator
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from numpyro.distributions import constraints
from numpyro.distributions.transforms import Transform, biject_to

from jaxsample.distributions.interface import Distribution
from jaxsample.distributions.truncated import tighter
from jaxsample.distributions.univariate import Univariate
from jaxsample.numerics.floats import strictly_inside


class Bounds(constraints.interval):
    """An interval whose ends may be infinite, element by element and under tracing.

    NumPyro runs a model again to transform its draws only if a support of this base class has array bounds.
    """

    def feasible_like(self, prototype: Any) -> Array:
        return ToBounds(self)(jnp.zeros(jnp.shape(prototype)))


class _Data(Bounds):
    is_discrete = True

    def feasible_like(self, prototype: Any) -> Array:
        return jnp.broadcast_to(self.lower_bound, jnp.shape(prototype))


class ToBounds(Transform):
    """Increasing: a logistic curve between two finite ends, an exponential from one, or the identity."""

    def __init__(self, bounds: Bounds) -> None:
        self.bounds = bounds

    @property
    def codomain(self) -> Bounds:
        return self.bounds

    @property
    def sign(self) -> int:
        return 1

    def _ends(self, like: Any) -> tuple[Array, Array, Array, Array]:
        """Which ends are finite, and the ends with harmless stand-ins, so that no gradient is NaN."""
        dtype = jnp.result_type(float, like)
        low, high = (jnp.asarray(end, dtype) for end in (self.bounds.lower_bound, self.bounds.upper_bound))
        has_low, has_high = low != -jnp.inf, high != jnp.inf
        return has_low, has_high, jnp.where(has_low, low, 0), jnp.where(has_high, high, 0)

    def __call__(self, x: Any) -> Array:
        has_low, has_high, low, high = self._ends(x)
        both = has_low & has_high
        # Measured from the nearer end, points beside either keep their digits.
        upward = jnp.where(both, x < 0, has_low)
        growth = jnp.exp(jnp.where(has_low | has_high, jnp.where(upward, x, -x), 0))
        share = jnp.where(both, growth, 0)
        distance = jnp.where(both, (high - low) * (share / (1 + share)), growth)
        y = jnp.where(has_low | has_high, jnp.where(upward, low + distance, high - distance), x)
        return strictly_inside(y, jnp.where(has_low, low, -jnp.inf), jnp.where(has_high, high, jnp.inf))

    def _inverse(self, y: Any) -> Array:
        has_low, has_high, low, high = self._ends(y)
        x = jnp.log(jnp.where(has_low, y - low, 1)) - jnp.log(jnp.where(has_high, high - y, 1))
        return jnp.where(has_low | has_high, x, y)

    def log_abs_det_jacobian(self, x: Any, y: Any, intermediates: Any = None) -> Array:
        has_low, has_high, low, high = self._ends(x)
        both = has_low & has_high
        between = jnp.log(jnp.where(both, high - low, 1)) + x - 2 * jax.nn.softplus(x)
        return jnp.where(both, between, jnp.where(has_low, x, jnp.where(has_high, -x, 0)))

    def tree_flatten(self) -> Any:
        return (self.bounds,), (("bounds",), {})

    def eq(self, other: object, static: bool = False) -> Any:
        return isinstance(other, ToBounds) and self.bounds.eq(other.bounds, static=static)


biject_to.register(Bounds, ToBounds)


def _is_open(end: Any) -> bool:
    return isinstance(end, float) and math.isinf(end)


def ends_of(distribution: Univariate) -> tuple[Any, Any]:
    """The bounds, brought within the family's support."""
    family, low, high = distribution._parts()
    with jax.ensure_compile_time_eval(), jax.numpy_dtype_promotion("standard"):
        start, end = family.low, family.high
        return (
            low if _is_open(start) and low is not None else tighter(start, low, operator.ge),
            high if _is_open(end) and high is not None else tighter(end, high, operator.le),
        )


def _interval(low: Any, high: Any) -> constraints.Constraint:
    if not (isinstance(low, float) and _is_open(high)):
        return Bounds(low, high)
    return constraints.real if _is_open(low) else constraints.greater_than_eq(low)


def support_of(distribution: Distribution) -> constraints.Constraint:
    rank = len(distribution.event_shape)
    if rank or not isinstance(distribution, Univariate):
        each = _interval(getattr(distribution, "low", -math.inf), getattr(distribution, "high", math.inf))
        return constraints.independent(each, rank) if rank else each
    (low, high), engine = ends_of(distribution), distribution._parts()[0]._engine
    if engine.integer:
        return (
            constraints.integer_greater_than(low)
            if _is_open(high)
            else constraints.integer_interval(low, high)
        )
    return _Data(low, high) if engine.has_round_steps else _interval(low, high)
