"""Quadrature weights that carry a density's derivatives, and moments by a rule with fixed nodes."""

from functools import cache, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsample.distributions.interval import Interval, reach
from jaxsample.distributions.points import Point
from jaxsample.numerics.backend import clamp_max, materialize
from jaxsample.numerics.batching import over_batch
from jaxsample.numerics.quadrature import gauss_legendre

# In units of the mass over the density at the anchor. A larger variance is carried by a heavy tail.
_MAX_FIXED_VARIANCE = 1e4


class _FixedRule(NamedTuple):
    orders: tuple[int, int]  # on each side of the anchor: of the rule, and of the one that checks it
    depth: float  # the cumulative hazard at which a tail is cut off
    tolerance: float  # of the mean, in standard deviations


_FIXED_RULES = {4: _FixedRule((28, 20), 26, 5e-6), 8: _FixedRule((56, 40), 46, 2e-12)}


def attach_derivatives(
    interval: Interval, anchor: Point, mass: Array, points: Point, weights: Array
) -> tuple[Point, Array]:
    """For a constant rule whose weights sum to about 1, normalized weights that carry the derivatives."""
    density = interval.density
    # Where a node overflowed, its weight is negligible, or else the rule is unresolved.
    points, _ = reach(density, anchor, points)
    log_ratio = density._log_ratio(anchor, points)
    weights *= jnp.exp(log_ratio - lax.stop_gradient(log_ratio))

    # A bound's motion adds a boundary term of zero width, whose midpoint rule is exact to second order.
    bounds = jnp.stack([interval.low, interval.high])
    ends, remote = reach(density, anchor, interval.at(bounds))
    constant_ends = lax.stop_gradient(ends)
    motion = jnp.where(remote, 0, constant_ends.step_to(ends))
    ends = constant_ends.moved(motion / 2)
    boundary_terms = jnp.array([-1, 1], motion.dtype) * motion * jnp.exp(density._log_ratio(anchor, ends))
    weights = jnp.concatenate([weights, jnp.where(remote, 0, boundary_terms) / mass])
    points = jax.tree.map(lambda *parts: jnp.concatenate(parts), points, ends)
    return points, weights / weights.sum()


def compute_average(weights: Array, values: Array) -> Array:
    """Centred first, so that a large constant in `values` does not drown the weights' derivative."""
    weights = weights.reshape(-1, *(1,) * (values.ndim - 1))
    centre = lax.stop_gradient(jnp.sum(weights * values, axis=0, keepdims=True))
    return centre[0] + jnp.sum(weights * (values - centre), axis=0)


def _place_nodes(interval: Interval, anchor: Point, upward: Array) -> tuple[Array, Array, Array]:
    """For one side of the anchor: the steps to the nodes, d step / d node, and the step to the cutoff.

    Nodes are even over about the side's scale, and geometric beyond. The cutoff is 0 if they reach the bound.
    """
    density, dtype = interval.density, interval.low.dtype
    direction, bound = interval.side(upward)
    tail, distance = density._tail_ratio(anchor, direction), direction * anchor.step_to(bound)
    hazard = jnp.asarray(_FIXED_RULES[dtype.itemsize].depth, dtype)
    cutoff = density._tail_step(anchor, direction, hazard, tail)
    length = jnp.where(cutoff < distance, cutoff, distance)
    bend = jnp.where(length > 0, clamp_max(2 * tail, length), 1)
    span = jnp.log1p(length / bend)
    steps = bend * jnp.expm1(span * _get_fixed_rules(dtype)[0])
    return direction * steps, span * (bend + steps), jnp.where(cutoff < distance, direction * cutoff, 0)


@cache
def _get_fixed_rules(dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """The nodes of two Gauss-Legendre rules, and a row of weights for each."""
    (nodes, weights), (check_nodes, check_weights) = map(gauss_legendre, _FIXED_RULES[dtype.itemsize].orders)
    rows = [np.append(weights, 0 * check_weights), np.append(0 * weights, check_weights)]
    return np.append(nodes, check_nodes).astype(dtype), np.array(rows, dtype)


def _integrate_moment(interval: Interval, order: int) -> Array:
    """For a scalar interval, a moment by quadrature in the density's own coordinate, or NaN."""
    constant, dtype = lax.stop_gradient(interval), interval.low.dtype
    anchor, tolerance = constant.anchor(), _FIXED_RULES[dtype.itemsize].tolerance
    steps, widths, cutoffs = jax.vmap(partial(_place_nodes, constant, anchor))(jnp.array([False, True]))
    steps = jnp.append(steps, cutoffs)
    heights = materialize(jnp.exp(constant.density._log_ratio(anchor, anchor.moved(steps))))
    rules = np.tile(_get_fixed_rules(dtype)[1], 2) * (widths.ravel() * heights[:-2])[None]
    masses = rules.sum(axis=1, keepdims=True)
    rules, mass = rules / masses, masses[0, 0]

    # Both rules must agree, and the tails past the cutoffs must add nothing.
    rises = materialize(anchor.rise_over(steps) / mass)
    means = jnp.sum(rules * rises[None, :-2], axis=1)
    variances = jnp.sum(rules * (rises[None, :-2] - means[0]) ** 2, axis=1)
    omitted = jnp.sum(heights[-2:] * jnp.abs(cutoffs) / mass * (rises[-2:] - means[0]) ** 2)
    is_resolved = jnp.abs(means[0] - means[1]) < tolerance * jnp.sqrt(variances[0])
    is_resolved &= jnp.abs(variances[0] - variances[1]) + 100 * omitted < 10 * tolerance * variances[0]
    unit = mass * anchor.stretch
    is_resolved &= (variances[0] < _MAX_FIXED_VARIANCE) & (unit > 0) & (unit < jnp.inf)

    # Safe values keep NaN out of the gradients of elements that take the adaptive rule.
    points = anchor.moved(jnp.where(is_resolved, steps[:-2], 0))
    mass, unit = jnp.where(is_resolved, mass, 1), jnp.where(is_resolved, unit, 1)
    points, weights = attach_derivatives(interval, anchor, mass, points, jnp.where(is_resolved, rules[0], 1))
    rises = jnp.where(is_resolved, anchor.rise_over(anchor.step_to(points)) / mass, 0)
    mean = compute_average(weights, rises)
    moment = (
        anchor.value + unit * mean if order == 1 else jnp.sum(weights * (rises - mean) ** 2) * unit * unit
    )
    return jnp.where(is_resolved, moment, jnp.nan)


def integrate_moments(interval: Interval, order: int) -> Array:
    """The mean (order 1) or the variance (order 2) of each element, or NaN where the fixed rule fails."""
    node_count = 2 * len(_get_fixed_rules(interval.low.dtype)[0])
    return over_batch(partial(_integrate_moment, order=order), interval, node_count)
