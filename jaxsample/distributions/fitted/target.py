"""One log density on one range, and the settings for fitting it."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsample.numerics.batching import over_batch
from jaxsample.numerics.tracing import Traced


class Settings(NamedTuple):
    u_error: float  # the default limit
    allowance: float  # of that, what the inverse and the rounding of levels may add to the fit's error
    tail_error: float  # of a panel's mass, relative to the smaller tail there
    degree: int
    panels: int
    least: float  # the nearest to zero that the density is read
    overflow: float  # past this, a density that stops may only have overflowed

    @property
    def furthest_start(self) -> float:
        """The nearest to zero that it is read if its formula fails nearer."""
        return self.least**0.4


_SETTINGS = {
    32: Settings(1e-6, 3e-7, 3e-5, 8, 512, 2.0**-110, 2.0**30),
    64: Settings(1e-10, 1e-11, 1e-9, 12, 1024, 2.0**-990, 2.0**100),
}


# Panels that are fitted at a time. Work goes by the panels in use, not by the most allowed.
CHUNK = 128


def settings_for(dtype: np.dtype) -> Settings:
    return _SETTINGS[jnp.finfo(dtype).bits]


def evaluate(function: Traced, x: Array) -> Array:
    """At each point, a few at a time if each takes large arrays."""
    return (
        over_batch(function, x, math.ceil(function.largest_array / 64)).astype(x.dtype)
        if function.largest_array > 64
        else jnp.vectorize(function)(x).astype(x.dtype)
    )


class Target(NamedTuple):
    function: Traced
    low: Array
    high: Array
    hints: Array

    @property
    def settings(self) -> Settings:
        return settings_for(self.low.dtype)

    @property
    def depth(self) -> float:
        """How far below the total, in its log, a tail is still followed."""
        return 3 - math.log(jnp.finfo(self.low.dtype).tiny)

    def anchors(self) -> Array:
        """Where the density may have a pole or a jump, in order. It is never read at one."""
        inner = jnp.clip(jnp.append(self.hints, jnp.zeros(1, self.low.dtype)), self.low, self.high)
        return jnp.concatenate([self.low[None], jnp.sort(inner), self.high[None]])

    def __call__(self, x: Array) -> Array:
        return evaluate(self.function, x)


def defined(values: Array) -> Array:
    """NaN and +inf as -inf. Whether they are faults is judged once the mass is known."""
    return jnp.where(values < jnp.inf, values, -jnp.inf)
