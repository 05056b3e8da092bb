"""A log density's mode, and its widths there."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsample.numerics.backend import clamp_min, varying_like
from jaxsample.numerics.matrices import diagonal, product

_MOST_STEPS = 100
_LEAST_GAIN = 1e-3
# Multiples of a step that are all tried at once, and of a width.
_LENGTHS = 2.0 ** np.arange(-24, 16)
_LADDER = 2.0 ** np.arange(-20, 24)

LogDensity = Callable[[Array], Array]


class Laplace(NamedTuple):
    centre: Array
    axes: Array  # columns, each a standard deviation long
    found: Array  # whether the climb ended, and the density falls on all sides
    heavy: Array  # whether some tail is heavier than a t's of 3 degrees of freedom


def _finite_or(value: Array, other: float) -> Array:
    return jnp.where(jnp.isfinite(value), value, other)


def _curved_axes(log_density: LogDensity, x: Array) -> tuple[Array, Array]:
    """The gradient, and axes along which the curvature is 1 in size, where there is any."""
    gradient, pull_back = jax.vjp(jax.grad(log_density), x)
    hessian = jax.vmap(pull_back)(varying_like(jnp.eye(len(x), dtype=x.dtype), gradient))[0]
    gradient, hessian = _finite_or(gradient, 0), _finite_or(hessian, 0)
    # In units of their own, parameters of very different sizes keep the small eigenvalues.
    sizes = jnp.maximum(jnp.sqrt(jnp.abs(diagonal(hessian))), 1e-3 * jnp.abs(gradient))
    units = 1 / jnp.where(sizes > 0, sizes, 1)
    values, vectors = jnp.linalg.eigh(hessian * units[:, None] * units[None])
    floor = 16 * float(jnp.finfo(x.dtype).eps) * clamp_min(jnp.abs(values).max(), 1)
    return gradient, units[:, None] * vectors * lax.rsqrt(clamp_min(jnp.abs(values), floor))[None]


def _climb(log_density: LogDensity, start: Array) -> tuple[Array, ...]:
    """Newton's method, which takes the best of many lengths of its step and of the gradient's."""

    def one_step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        steps, x = state[:2]
        gradient, axes = _curved_axes(log_density, x)
        steepest = gradient / clamp_min(jnp.abs(gradient).max(), 1e-30)
        directions = jnp.stack([product(axes, product(gradient, axes)), steepest])
        moves = (_LENGTHS.astype(x.dtype)[:, None, None] * directions[None]).reshape(-1, len(x))
        tried = x[None] + jnp.concatenate([jnp.zeros_like(x)[None], moves])
        heights = _finite_or(jax.vmap(log_density)(tried), -jnp.inf)
        enough = _LEAST_GAIN + 4 * float(jnp.finfo(x.dtype).eps) * jnp.abs(heights[0])
        # The last step is not taken, so that the axes are those at the point.
        goes_on = heights.max() > heights[0] + enough
        return steps + 1, jnp.where(goes_on, tried[jnp.argmax(heights)], x), heights[0], axes, goes_on

    identity = jnp.eye(len(start), dtype=start.dtype)
    first: tuple[Array, ...] = jnp.int32(0), start, start[0], identity, jnp.array(True)
    return lax.while_loop(
        lambda state: state[-1] & (state[0] < _MOST_STEPS), one_step, varying_like(first, log_density(start))
    )[1:]


def laplace(log_density: LogDensity, start: Array) -> Laplace:
    """Widths come from how far the density holds up along each axis, so kinks, edges and skew count."""
    mode, height, axes, unfinished = _climb(log_density, start)
    ladder = _LADDER.astype(mode.dtype)

    def falls_along(direction: Array) -> Array:
        return height - _finite_or(
            jax.vmap(log_density)(mode[None] + ladder[:, None] * direction[None]), -jnp.inf
        )

    falls = lax.map(falls_along, jnp.concatenate([axes.T, -axes.T]), batch_size=min(64, 2 * len(mode)))
    # A normal falls by 2 at two standard deviations.
    rung = jnp.argmax(falls >= 2, axis=1)
    fall, further = (jnp.take_along_axis(falls, rung[:, None] + up, 1, mode="clip")[:, 0] for up in (0, 6))
    ahead, behind = (jnp.asarray(ladder)[rung] * clamp_min(lax.rsqrt(2 * fall), 0.25)).reshape(2, -1)
    # In a corner of the support, an axis may be blocked both ways.
    widths = jnp.where((rung == 0).reshape(2, -1).all(axis=0), 1, (ahead + behind) / 2)
    return Laplace(
        mode + product(axes, ahead - behind) / 2,
        axes * widths[None],
        ~unfinished & jnp.isfinite(height) & (falls[:, -1] >= 2).all() & jnp.isfinite(axes).all(),
        (further - fall < 3.5 * np.log(2.0**6).item()).any(),
    )
