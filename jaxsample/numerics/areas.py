"""Areas under a log-concave curve, over its height at the start, and their inverse.

These are the incomplete gamma and beta functions without their prefactors. Continued fractions take
sqrt(shape) steps and lose their derivatives in the shapes. Gauss-Legendre quadrature does neither.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsample.numerics.backend import (
    clamp_max,
    clamp_min,
    graded_sum,
    materialize,
    varying_like,
    weighted_sum,
)
from jaxsample.numerics.curves import Curve
from jaxsample.numerics.derivatives import (
    linear_combination,
    partial_derivatives,
    perturbed,
    with_gradient_of,
)
from jaxsample.numerics.special import times_exp

# By float width: the nodes, and the fall in log density past which a tail is negligible.
_RULES = {32: (24, 18.0), 64: (64, 38.0)}
# A quarter of the nodes serve a short stretch with a small fall. Each further quarter serves a longer one.
_SMALL_FALL = 2.0
_LENGTHS = (1.8, 4.0, 9.0)
# A step over this share of the tail's area covers a quarter of the tail, so subtraction loses 2 bits.
_NARROW = 0.3
_MAX_STEPS = 16


@cache
def _rules(dtype: np.dtype) -> list[tuple[np.ndarray, np.ndarray]]:
    """Gauss-Legendre on [0, 1], with one to four quarters of the nodes."""
    nodes = _RULES[jnp.finfo(dtype).bits][0]
    rules = (np.polynomial.legendre.leggauss(nodes * quarters // 4) for quarters in range(1, 5))
    return [((points + 1) / 2, weights / 2) for points, weights in rules]


def _height(direction: Array, distance: Array, curve: Curve) -> Array:
    return jnp.exp(-curve.drop(direction * distance))


def _integrand(
    wanted: tuple[bool, ...], curve: Curve, direction: Array, length: Array
) -> Callable[[Array], Any]:
    """The height and its wanted slopes, at a node in [0, 1].

    Nodes are even up to a bend, and geometric beyond: a long, slow tail may start with a quick turn.
    """
    bend = 3 + 2 * lax.stop_gradient(curve).knee(direction)
    # A nearer bend costs a short stretch nothing, and lets exp stand in for the slower expm1.
    bend = clamp_min(clamp_max(bend, 2 * length), float(jnp.finfo(length.dtype).tiny))
    span = jnp.log1p(length / bend)

    def at_node(node: Array) -> Any:
        shifted = bend * jnp.exp(node * span)
        found = partial_derivatives(partial(_height, direction, shifted - bend), curve, wanted)
        return jax.tree.map(lambda value: shifted * span * value, found)

    return at_node


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _integrate(wanted: tuple[bool, ...], curve: Curve, direction: Array, length: Array) -> Any:
    """The area, and its slopes in the wanted leaves of the curve."""
    gentle = (length < _LENGTHS[0]) & (jnp.abs(curve.drop(direction * length)) < _SMALL_FALL)
    grade = sum((length > limit).astype(jnp.int32) for limit in _LENGTHS[1:]) + (~gentle).astype(jnp.int32)
    return graded_sum(_integrand(wanted, curve, direction, length), _rules(length.dtype), grade, length)


@_integrate.defjvp
def _integrate_rule(wanted: tuple[bool, ...], primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> Any:
    """Second derivatives take every node, in a loop that can run backward."""
    dtype, size = primals[2].dtype, primals[2].size
    points, weights = _rules(dtype)[-1]
    return jax.jvp(
        lambda *inputs: weighted_sum(_integrand(wanted, *inputs), points.astype(dtype), weights, size),
        primals,
        tangents,
    )


def _extent(curve: Curve, direction: Array, length: Array) -> Array:
    """As much of `length` as holds any area."""
    still = lax.stop_gradient(curve)
    depth = jnp.asarray(_RULES[jnp.finfo(length.dtype).bits][1], length.dtype)
    extent = clamp_max(length, still.reach(direction, depth))
    # Uphill, a whole tail is never used, but it must stay finite.
    return materialize(jnp.where(jnp.isinf(extent), 1 / (1 + jnp.abs(still.slope)), extent))


@jax.custom_jvp
def _area(curve: Curve, direction: Array, length: Array) -> Array:
    """The area out to `length`, which may be infinite, going away from the mode."""
    curve, length = materialize((curve, length))
    return _integrate((), curve, direction, _extent(curve, direction, length))[0]


@partial(_area.defjvp, symbolic_zeros=True)
def _area_rule(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    """Each node's derivatives are summed at once, so reverse mode stores nothing for each node."""
    (curve, length), direction = materialize(primals[::2]), primals[1]
    found, slopes = _integrate(perturbed(tangents[0]), curve, direction, _extent(curve, direction, length))
    # A second derivative takes this rule again: the quadrature's own is lost at a length of zero.
    found, endless = with_gradient_of(found, area(*primals)), jnp.isinf(length)
    at_end = jnp.where(endless, 0, _height(direction, jnp.where(endless, 0, length), curve))
    return found, linear_combination([*slopes, at_end], [*jax.tree.leaves(tangents[0]), tangents[2]], found)


area = jax.jit(_area)  # so that its many uses share one trace


def signed_area(curve: Curve, direction: Array, distance: Array) -> Array:
    """`area`, and its negative for a short way back."""
    sign = jnp.where(distance < 0, -1, 1).astype(distance.dtype)
    return sign * area(curve, sign * direction, sign * distance)


def tail_area(curve: Curve, direction: Array) -> Array:
    return area(curve, direction, jnp.full_like(curve.slope, jnp.inf))


def tail_area_over_peak(curve: Curve, direction: Array, climb: Array) -> Array:
    """`tail_area`, where the mode lies a distance `climb` ahead."""
    peak = curve.moved(direction * climb)
    behind = area(peak, -direction, climb)
    return jnp.exp(-curve.drop(direction * climb)) * (behind + tail_area(peak, direction))


class _Approach(NamedTuple):
    """A point on the way to a root, the hazard still lacking and the tail's area there, and the next step."""

    distance: Array
    lacking: Array
    tail: Array
    step: Array
    active: Array


def _advance(curve: Curve, direction: Array, step: Array, tail: Array) -> tuple[Array, Array]:
    """The hazard over a step, and the tail after it. A short step is integrated, and a long one's tail."""
    narrow, back = step < _NARROW * tail, step < 0
    start = curve.moved(direction * jnp.where(narrow & ~back, 0, step))
    found = area(start, direction, jnp.where(narrow, jnp.abs(step), jnp.inf))
    drop = curve.drop(direction * step)
    share = jnp.where(back, -times_exp(found, -drop), found) / tail
    hazard = jnp.where(narrow, -jnp.log1p(-share), drop - jnp.log(share))
    return hazard, jnp.where(narrow, tail * jnp.exp(drop - hazard), found)


@jax.jit
def distance_for(curve: Curve, direction: Array, hazard: Array, tail: Array) -> Array:
    """How far to go for the tail to shrink by exp(-hazard). Not differentiable.

    The hazard is convex in the distance, and Halley's method starts above the root. Each step
    integrates on from the last, so all but the first take few nodes.
    """
    curve = materialize(curve)
    tolerance = float(jnp.finfo(tail.dtype).eps) ** (1 / 3)

    def improve(state: tuple[_Approach, Array]) -> tuple[_Approach, Array]:
        last, count = state
        distance = last.distance + last.step
        here = materialize(curve.moved(direction * last.distance))
        covered, tail = _advance(here, direction, distance - last.distance, last.tail)
        newton = (last.lacking - covered) * tail
        bend = newton * (1 / tail - direction * curve.moved(direction * distance).slope) / 2
        step = newton / (1 + jnp.clip(bend, -0.5, 0.5))
        # Far out on a straight tail, the hazard's own rounding sets the floor.
        enough = tolerance * clamp_min(clamp_max(tail, 1), tolerance * tolerance * 16 * jnp.abs(distance))
        step = jnp.where(last.active, step, 0)
        return _Approach(distance, last.lacking - covered, tail, step, jnp.abs(step) > enough), count + 1

    guess = hazard * tail
    guess = jnp.where(hazard > 0.01, clamp_max(guess, curve.reach(direction, clamp_min(hazard, 0.01))), guess)
    start = _Approach(*jnp.broadcast_arrays(jnp.zeros_like(guess), hazard, tail, guess, jnp.array(True)))
    end, _ = lax.while_loop(
        lambda state: state[0].active.any() & (state[1] < _MAX_STEPS),
        improve,
        (varying_like(start, guess), jnp.int32(0)),
    )
    return end.distance + end.step
