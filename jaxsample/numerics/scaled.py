"""Floats with an exponent of any size, for masses that span more decades than the dtype does."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsample.numerics.backend import clamp_max, clamp_min
from jaxsample.numerics.derivatives import divide

# log 2 in two parts. The first is short, so its product with an exponent is exact.
_LOG_2_HEAD = 355 / 512
_LOG_2_REST = -2.1219444005469058e-4
# The derivative in a zero is capped at 2 to this power, so that a zero factor still cancels it.
_STEEPEST = 64


def _power_of_two(exponent: Array) -> Array:
    """0 below the dtype's range, and its largest power above."""
    info = jnp.finfo(exponent.dtype)
    biased = clamp_max(clamp_min(exponent + (info.maxexp - 1), 0), 2 * info.maxexp - 2)
    return lax.bitcast_convert_type(
        biased.astype(jnp.int32).astype(f"int{info.bits}") << info.nmant, exponent.dtype
    )


class Scaled(NamedTuple):
    """mantissa * 2**exponent. The exponent is a whole float, and the mantissa carries the derivative."""

    mantissa: Array
    exponent: Array

    @staticmethod
    def of(x: Array) -> "Scaled":
        info = jnp.finfo(x.dtype)
        bits = lax.bitcast_convert_type(jnp.abs(lax.stop_gradient(x)), f"int{info.bits}")
        exponent = (bits >> info.nmant).astype(jnp.int32).astype(x.dtype) - (info.maxexp - 1)
        exponent = jnp.where(x == 0, 0, clamp_max(exponent, info.maxexp - 2))
        return Scaled(x * _power_of_two(-exponent), exponent)

    @staticmethod
    def of_log(log: Array) -> "Scaled":
        is_zero, is_infinite = log == -jnp.inf, log == jnp.inf
        log = jnp.where(is_zero | is_infinite, 0, log)
        still = clamp_min(lax.stop_gradient(log), -float(jnp.finfo(log.dtype).max) / 4)
        exponent = jnp.floor(still * (1 / math.log(2)) + 0.5)
        rest = clamp_max(clamp_min((still - exponent * _LOG_2_HEAD) - exponent * _LOG_2_REST, -1), 1)
        mantissa = jnp.exp(rest + (log - lax.stop_gradient(log)))
        return Scaled(jnp.where(is_zero, 0, jnp.where(is_infinite, jnp.inf, mantissa)), exponent)

    @property
    def is_zero(self) -> Array:
        return self.mantissa == 0

    def _in_units(self, exponent: Array) -> Array:
        return self.mantissa * _power_of_two(clamp_max(self.exponent - exponent, _STEEPEST))

    def unless(self, condition: Array, other: "Scaled") -> "Scaled":
        return jax.tree.map(lambda own, others: jnp.where(condition, others, own), self, other)

    def only(self, condition: Array) -> "Scaled":
        return Scaled(jnp.where(condition, self.mantissa, 0), jnp.where(condition, self.exponent, 0))

    def times(self, other: "Scaled | Array") -> "Scaled":
        other = other if isinstance(other, Scaled) else Scaled.of(other)
        return Scaled(self.mantissa * other.mantissa, self.exponent + other.exponent)

    def inverse(self) -> "Scaled":
        return Scaled(1 / self.mantissa, -self.exponent)

    def plus(self, other: "Scaled") -> "Scaled":
        leads = other.is_zero | (~self.is_zero & (self.exponent > other.exponent))
        exponent = jnp.where(leads, self.exponent, other.exponent)
        return Scaled(self._in_units(exponent) + other._in_units(exponent), exponent)

    def relative(self) -> tuple[Array, Array]:
        """Plain floats whose largest along the last axis is near 1, and the exponent of their unit."""
        top = jnp.max(jnp.where(self.is_zero, -jnp.inf, self.exponent), axis=-1, keepdims=True)
        top = jnp.where(top == -jnp.inf, 0, top)
        return self._in_units(top), top[..., 0]

    def sum(self) -> "Scaled":
        values, exponent = self.relative()
        return Scaled(values.sum(axis=-1), exponent)

    def to_float(self) -> Array:
        exponent = jnp.where(self.is_zero, clamp_max(self.exponent, _STEEPEST), self.exponent)
        half = jnp.floor(exponent / 2)
        return self.mantissa * _power_of_two(half) * _power_of_two(exponent - half)

    def divided_by(self, other: "Scaled") -> "Scaled":
        return Scaled(divide(self.mantissa, other.mantissa), self.exponent - other.exponent)

    def over(self, other: "Scaled") -> Array:
        return self.divided_by(other).to_float()

    def log(self) -> Array:
        """-inf for zero, which poisons no derivative."""
        found = jnp.log(jnp.where(self.is_zero, 1, self.mantissa)) + self.exponent * math.log(2)
        return jnp.where(self.is_zero, -jnp.inf, found)

    def log_over(self, other: "Scaled") -> Array:
        return self.divided_by(other).log()
