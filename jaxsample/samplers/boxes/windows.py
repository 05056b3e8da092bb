"""A standard normal in a window that shifts: the conditional of one coordinate, given those before it.

Masses are those of the univariate normal. The quantile is one formula with no branch, whose derivatives are
finite everywhere, since it runs once a coordinate in a sequential loop that is differentiated.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxsample.numerics import special
from jaxsample.numerics.backend import clamp_max, clamp_min, materialize
from jaxsample.numerics.truncated_normal import MAX_DISTANCE, NormalInterval
from jaxsample.numerics.uniforms import Level

# It stands for an infinite end or width, and has no infinite derivatives.
OPEN = 1e30
_SQRT_2PI = math.sqrt(2 * math.pi)


class Window(NamedTuple):
    low: Array
    high: Array
    width: Array  # exact, where high - low has been rounded

    def nearest(self, shift: Array | float) -> Array:
        return clamp_max(clamp_min(shift, self.low), self.high)  # type: ignore[arg-type]


class Section(NamedTuple):
    """A window, mirrored so that its start is the denser end. Areas are over the anchor's density."""

    mirrored: Array
    start: Array
    width: Array
    beyond_start: Array
    beyond_end: Array
    area: Array
    start_height: Array  # over the density at 0
    start_tail: Array  # the smaller of the two

    @staticmethod
    def of(window: Window, shift: Array) -> "Section":
        interval = NormalInterval.from_bounds(window.low - shift, window.high - shift, window.width)
        start = interval.start
        height = jnp.exp(-(clamp_max(start, MAX_DISTANCE) ** 2) / 2)
        # A narrow interval around 0 is anchored at its start, and a window at its densest point.
        factor = jnp.where(interval.is_anchored & (start <= 0), height, 1)
        areas = (factor * x for x in (interval.mass_above_start, interval.end_tail, interval.mass))
        beyond_start, beyond_end, area = materialize(tuple(areas))
        start_tail = jnp.where(start > 0, height * beyond_start, _SQRT_2PI - beyond_start)
        start_tail = jnp.where(interval.is_anchored, start_tail, interval.start_tail) / _SQRT_2PI
        return Section(
            interval.is_mirrored, start, window.width, beyond_start, beyond_end, area, height, start_tail
        )

    def quantile(self, level: Level) -> tuple[Array, Array]:
        """The quantile's distance from the start, and its signed offset from the anchor."""
        lower, upper = jnp.where(self.mirrored, *level[::-1]), jnp.where(self.mirrored, *level)
        start, outside = self.start, self.start > 0
        passed, left = lower * self.area, self.beyond_end + upper * self.area
        furthest, narrowest = (9, 0.02) if start.itemsize == 4 else (30, 2e-5)
        is_linear = (start > furthest) | (self.width < narrowest)

        density = jnp.where(outside & ~is_linear, self.start_height, 1) / _SQRT_2PI
        below = jnp.where(outside, 1 - self.start_tail, self.start_tail) + passed * density
        above = jnp.where(is_linear, 0.5, left * density)
        z = special.normal_quantile(below, above, below - above)

        # The hazard rate is nearly linear over a short step, and over any step far out.
        rate = jnp.where(outside | ~is_linear, 1, self.start_height) / self.beyond_start
        hazard = -special.log_of_complement(left / self.beyond_start, passed / self.beyond_start)
        step = special.step_of_hazard(hazard / rate, clamp_min(rate - start, 0))

        found = materialize(jnp.where(is_linear, step, z))
        distance = jnp.where(is_linear, found, found - start)
        offset = jnp.where(outside, distance, jnp.where(is_linear, start + found, found))
        return distance, jnp.where(self.mirrored, -offset, offset)


class Summary(NamedTuple):
    """The mass is exp(log_area) times the density at the anchor, and the mean is anchor + excess."""

    anchor: Array
    log_area: Array
    excess: Array

    @staticmethod
    def of(window: Window, shift: Array) -> "Summary":
        log_area, excess = jax.jvp(
            lambda at: jnp.log(Section.of(window, at).area), (shift,), (shift * 0 + 1,)
        )
        return Summary(window.nearest(shift) - shift, log_area, excess)

    @property
    def mean(self) -> Array:
        return self.anchor + self.excess

    @property
    def log_mass(self) -> Array:
        return self.log_area - self.anchor * self.anchor / 2 - special.LOG_SQRT_2PI

    def bend(self, window: Window, shift: Array, log_area: Array) -> Array:
        """The log mass after a shift, less its tangent here. It is concave, so this is never positive."""
        slide = window.nearest(shift) - self.anchor
        return log_area - self.log_area - self.anchor * slide - (slide - shift) ** 2 / 2 - self.excess * shift
