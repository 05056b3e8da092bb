"""Unsigned 64-bit arithmetic on pairs of uint32, since JAX has no uint64 unless x64 is on."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike


def high_product(first: Array, second: Array) -> Array:
    """(first * second) >> 32. `lax.mulhi` fails to compile in any program for several devices."""
    (first_high, first_low), (second_high, second_low) = ((x >> 16, x & 0xFFFF) for x in (first, second))
    middle = first_high * second_low + (first_low * second_low >> 16)
    other_middle = first_low * second_high + (middle & 0xFFFF)
    return first_high * second_high + (middle >> 16) + (other_middle >> 16)


class Wide(NamedTuple):
    """high * 2**32 + low. Arithmetic wraps modulo 2**64."""

    high: Array
    low: Array

    @staticmethod
    def of_high_units(value: Array) -> "Wide":
        """floor(value * 2**32), for a float in [0, 2**31)."""
        whole = jnp.floor(value)
        return Wide(
            whole.astype(jnp.int32).astype(jnp.uint32), ((value - whole) * 2.0**32).astype(jnp.uint32)
        )

    def to_float(self, dtype: DTypeLike = jnp.float32) -> Array:
        return self.high.astype(dtype) * 2.0**32 + self.low.astype(dtype)

    def plus(self, other: "Wide") -> "Wide":
        low = self.low + other.low
        return Wide(self.high + other.high + (low < self.low).astype(jnp.uint32), low)

    def minus(self, other: "Wide") -> "Wide":
        borrow = (self.low < other.low).astype(jnp.uint32)
        return Wide(self.high - other.high - borrow, self.low - other.low)

    def times(self, factor: Array) -> "Wide":
        return Wide(self.high * factor + high_product(self.low, factor), self.low * factor)

    def at_least(self, other: "Wide") -> Array:
        return (self.high > other.high) | ((self.high == other.high) & (self.low >= other.low))

    def shifted_right(self, bits: int) -> Array:
        """The low word of self >> bits, for 0 < bits < 32."""
        return (self.high << np.uint32(32 - bits)) | (self.low >> np.uint32(bits))


def total_bits(factor: int) -> int:
    """The log2 of the largest total that `scaled_divmod` takes with this factor."""
    return 59 - max(0, (factor - 1).bit_length() - 24)


def scaled_divmod(part: Wide, factor: int, total: Wide) -> tuple[Array, Wide]:
    """Exactly divmod(part * factor, total), for part <= total <= 1.01 * 2**total_bits(factor).

    The product may need 90 bits. But a float32 quotient is within 12 units per 2**24, so the
    remainder that it leaves fits in 64, and wrapping arithmetic finds that remainder.
    """
    reciprocal = 1 / total.to_float()
    margin = 12 * 2 ** (59 - total_bits(factor))
    estimate = (part.to_float() * (reciprocal * float(factor))).astype(jnp.int32)
    quotient = jnp.maximum(estimate - margin, 0).astype(jnp.uint32)
    remainder = part.times(jnp.uint32(factor)).minus(total.times(quotient))

    # Rounded down by a half, this leaves less than two totals.
    more = jnp.maximum(remainder.to_float() * reciprocal - 0.5, 0).astype(jnp.int32).astype(jnp.uint32)
    remainder = remainder.minus(total.times(more))
    last = remainder.at_least(total)
    remainder = remainder.minus(Wide(*(jnp.where(last, word, np.uint32(0)) for word in total)))
    return (quotient + more + last.astype(jnp.uint32)).astype(jnp.int32), remainder
