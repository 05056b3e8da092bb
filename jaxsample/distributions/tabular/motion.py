"""How quantiles and draws of a table of pieces move with it, and the mass that their motion misses."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsample.distributions.gaps import mass_before_gaps
from jaxsample.distributions.tabular.family import View, per_table
from jaxsample.distributions.tabular.spans import Span, all_parts, search, span_of
from jaxsample.numerics.backend import materialize
from jaxsample.numerics.batching import over_chunks
from jaxsample.numerics.derivatives import of_perturbed, perturbed, with_gradient_of
from jaxsample.numerics.scaled import Scaled
from jaxsample.numerics.uniforms import Level

# Sets the length of a chunk of points, whose derivatives take dozens of arrays.
_NODES = 4


@jax.custom_jvp
def moving(view: View, x: Array, upward: Array, lower: Array) -> Array:
    """`x`, which moves to keep its CDF at the level `lower`. `upward` says which tail is the smaller."""
    return x


@partial(moving.defjvp, symbolic_zeros=True)
def _moving_rule(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    x, (view, _, upward, lower) = moving(*primals), primals

    def lag(span: Span, still: Span, points: tuple[Array, Array, Array | None]) -> Array:
        """How far the tail at `x` is from its level, in units of x."""
        (x, upward, rise), total = points, span.total()
        tail, density = span.beyond(x, upward), materialize(still.density(x))
        flat = density.is_zero
        density = density._replace(mantissa=jnp.where(flat, 1, density.mantissa))
        # Both terms are the tail, one as it changes and one as its share of the total does.
        excess = tail.over(density) - lax.stop_gradient(tail.divided_by(total)).times(total).over(density)
        found = jnp.where(upward, excess, -excess)
        return jnp.where(flat, 0, found if rise is None else found + rise * total.over(density))

    def lags(inputs: tuple[View, Array]) -> Array:
        def of_table(moved: View, low: Array, high: Array, points: Any, rows: Any) -> Array:
            views = moved, View(rows, low, high, moved.whole)
            if not moved.has_own_bounds:
                return lag(span_of(views[0]), span_of(views[1]), points)
            span, still = (span_of(one.between(one.low.reshape(()), one.high.reshape(()))) for one in views)
            return over_chunks(partial(lag, span.for_points(points[0].size), still), points, _NODES)

        rise = inputs[1] - lax.stop_gradient(inputs[1]) if any(perturbed(tangents[3])) else None
        return per_table(of_table, inputs[0], view.low, view.high, (x, upward, rise), extra=view.rows)

    return x, jax.jvp(*of_perturbed(lags, (view, lower), (tangents[0], tangents[3])))[1]


def quantile(view: View, level: Level) -> Array:
    x, inside = per_table(search, view, level)
    at_low, at_high = level.lower == 0, level.upper == 0
    lower = jnp.where(at_low | at_high, lax.stop_gradient(level.lower), level.lower)
    x = with_gradient_of(x, moving(view, inside, level.upper < level.lower, lower))
    return jnp.where(jnp.broadcast_to(at_low, x.shape), view.low, jnp.where(at_high, view.high, x))


def stranded(view: View, draws: int) -> Array:
    def of_one(view: View) -> Array:
        parts = all_parts(view)
        masses, widths = parts.mass(), lax.stop_gradient(parts.b - parts.a)
        shares, widths = masses.over(masses.sum()), jnp.where(jnp.isfinite(widths), widths, 0)
        log_heights = lax.stop_gradient(masses.log_over(Scaled.of(jnp.where(widths > 0, widths, 1))))
        return mass_before_gaps(log_heights, widths, jnp.cumsum(shares) - shares / 2, draws)

    return view.for_each_bounds(of_one, view.count)
