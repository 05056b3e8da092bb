"""Steps in the log of the distance from a pivot, and log densities that are polynomials in them."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsample.distributions.exponential import exponential_step
from jaxsample.distributions.points import Point
from jaxsample.numerics.backend import clamp_max, clamp_min, materialize, varying_like, weighted_sum
from jaxsample.numerics.derivatives import linear_combination
from jaxsample.numerics.elementary import horner
from jaxsample.numerics.floats import strictly_inside
from jaxsample.numerics.quadrature import gauss_legendre
from jaxsample.numerics.special import exp_remainder, log_of_ratio, times_exp
from jaxsample.numerics.uniforms import Level


class Settings(NamedTuple):
    nodes: int
    depth: float  # the fall of the log density past which the rest of a part is left out
    steps: int  # of the solver, which converges cubically


SETTINGS = {32: Settings(8, 15.0, 2), 64: Settings(16, 30.0, 3)}


def log_step(pivot: Array, start: Array, end: Array) -> Array:
    """The change in the log of the distance from `pivot`, signed so that it grows with x."""
    side = jnp.where(start > pivot, 1, -1).astype(start.dtype)
    return side * log_of_ratio(side * (end - pivot), side * (start - pivot), side * (end - start))


def stepped(pivot: Array, start: Array, step: Array) -> Point:
    """The point whose `log_step` from `start` is `step`."""
    outward = jnp.where(start > pivot, step, -step)
    near = jnp.abs(outward) < 0.5
    short = jnp.where(near, outward, 0)
    rise = jnp.where(
        near, (start - pivot) * (short + exp_remainder(short)), times_exp(start - pivot, outward)
    )
    return Point(jnp.where(near, start, pivot), rise)


def off_pivot(x: Array, a: Array, b: Array, pivot: Array) -> Array:
    """`strictly_inside`, and off a pole where the part has no float inside it."""
    x = strictly_inside(x, a, b)
    return jnp.where(x == pivot, b, x)


class LogShape(NamedTuple):
    """The log of the mass per step, less that at the origin."""

    rate: Array
    terms: list[Array]

    def log_at(self, place: Array) -> Array:
        return self.rate * place * horner(self.terms, self.rate * place)

    def slope_at(self, place: Array) -> Array:
        return self.rate * horner(
            [(power + 1) * term for power, term in enumerate(self.terms)], self.rate * place
        )

    def mean_over(
        self,
        place: Array,
        step: Array,
        nodes: int,
        factor: Callable[[Array], Array] | None = None,
        together: int = 1,
    ) -> Array:
        """The mean over a step of the mass per step, relative to that at `place`."""
        base = materialize(self.log_at(place))

        def term(node: Array) -> Array:
            ratio = jnp.exp(self.log_at(place + node * step) - base)
            return ratio if factor is None else materialize(ratio) * materialize(factor(node * step))

        points, weights = gauss_legendre(nodes)
        return weighted_sum(term, points.astype(step.dtype), weights, step.size, together)


@jax.custom_jvp
def mean_ratio(shape: LogShape, place: Array, step: Array) -> Array:
    """`mean_over`, with its nodes in one kernel. That form's derivative would take minutes to compile."""
    return shape.mean_over(place, step, SETTINGS[jnp.finfo(step.dtype).bits].nodes, together=8)


@partial(mean_ratio.defjvp, symbolic_zeros=True)
def _mean_ratio_rule(primals: tuple[LogShape, Array, Array], tangents: Any) -> tuple[Array, Array]:
    """The slopes are means too, so reverse mode stores nothing for each node."""
    shape, place, step = primals
    base, start_slope = materialize((shape.log_at(place), shape.slope_at(place)))

    def term(node: Array) -> list[Array]:
        here = place + node * step
        ratio, slope = materialize((jnp.exp(shape.log_at(here) - base), shape.slope_at(here)))
        rises = [(shape.rate * here) ** k - (shape.rate * place) ** k for k in range(1, len(shape.terms) + 1)]
        in_rate = (here * slope - place * start_slope) / shape.rate
        return [ratio, *(ratio * factor for factor in (in_rate, *rises, slope - start_slope, node * slope))]

    points, weights = gauss_legendre(SETTINGS[jnp.finfo(step.dtype).bits].nodes)
    mean, *slopes = weighted_sum(term, points.astype(step.dtype), weights, step.size)
    return mean, linear_combination(slopes, jax.tree.leaves(tangents), mean)


class CurvedInverse(NamedTuple):
    a: Array
    b: Array
    pivot: Array
    decay: Array
    width: Array  # the step from the denser end to the other
    bent: (
        tuple[LogShape, Array, Array] | None
    )  # with the denser end's place, and the mass over that per step there

    def point(self, level: Level) -> Point:
        onward = ~jnp.signbit(self.width)
        direction = jnp.where(onward, 1, -1).astype(self.width.dtype)
        level = Level(
            jnp.where(onward, level.lower, level.upper), jnp.where(onward, level.upper, level.lower)
        )
        from_far, step = exponential_step(self.decay, jnp.abs(self.width), level)
        if self.bent:
            step = self._corrected(*materialize((direction, level, from_far, step)))
        return stepped(self.pivot, jnp.where(from_far == onward, self.b, self.a), direction * step)

    def inside(self, x: Array) -> Array:
        return off_pivot(x, self.a, self.b, self.pivot)

    def _corrected(self, direction: Array, level: Level, from_far: Array, guess: Array) -> Array:
        """From a straight piece's step to this one's. Each move is exact for the tangent where it starts."""
        assert self.bent
        (shape, near, extent), width = self.bent, jnp.abs(self.width)
        _, depth, steps = SETTINGS[jnp.finfo(guess.dtype).bits]
        base, outer = jnp.where(from_far, width, 0), level.upper < level.lower
        least, most, longest, wanted, log_near = materialize(
            (-base, width - base, depth / self.decay, jnp.minimum(*level) * extent, shape.log_at(near))
        )

        def move(_: Array, step: Array) -> Array:
            place = near + direction * (step - least)
            reach = jnp.where(outer, clamp_max(most - step, jnp.abs(longest)), least - step)
            held = reach * mean_ratio(shape, materialize(place), materialize(direction * reach))
            target = times_exp(wanted, log_near - shape.log_at(place))
            missing = materialize(jnp.where(outer, held - target, held + target))
            growth = clamp_min(direction * shape.slope_at(place) * missing, -0.9)
            ratio = jnp.where(
                jnp.abs(growth) < 0.01,
                horner([1, -1 / 2, 1 / 3, -1 / 4], growth),
                jnp.log(1 + growth) / growth,
            )
            moved = step + missing * ratio
            return jnp.where(jnp.isfinite(moved), clamp_max(clamp_min(moved, least), most), step)

        return lax.fori_loop(0, steps, move, varying_like(guess, (self, level)))
