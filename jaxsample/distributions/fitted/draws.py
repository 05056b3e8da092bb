"""Many draws from a fitted density, through the table of polynomials that slow families use."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxsample.distributions import tables
from jaxsample.distributions.fitted.target import settings_for
from jaxsample.distributions.points import Point
from jaxsample.distributions.tabular.draws import Stored, both_words, by_lottery, lottery_of, point_at
from jaxsample.distributions.tabular.family import View
from jaxsample.distributions.tabular.spans import all_parts
from jaxsample.numerics.backend import clamp_max, clamp_min, materialize
from jaxsample.numerics.floats import strictly_inside
from jaxsample.numerics.patching import patch
from jaxsample.numerics.uniforms import Level
from jaxsample.numerics.wide import Wide


def by_table(view: View, words: list[Array], prepared: Stored | None = None) -> Array:
    """For one table with its own bounds."""
    dtype = view.low.dtype
    count = tables.node_count(dtype, tables.CAUTIOUS)
    if words[0].size < 2 * count:
        return by_lottery(view, words, prepared)
    odds, inverse = lottery_of(view, count), all_parts(view).inverse()

    @jax.jit  # so that the table and the draws that it misses share their compiled kernels
    def solved(position: Wide) -> tuple[Point, Array]:
        return point_at(inverse, odds, odds.row_at(position), position)

    nodes, x = solved(odds.position_at(tables.node_levels(view.low.ravel(), dtype, tables.CAUTIOUS)))
    # Steps between such nodes would be flushed to zero.
    nodes = nodes._replace(offset=jnp.where(jnp.abs(x) < settings_for(dtype).least, jnp.nan, nodes.offset))
    table = tables.tabulate(nodes, [], tables.CAUTIOUS)

    # Beside a gap, a polynomial's own rounding could put a draw inside it.
    pieces, total = view.rows, odds.total
    sides = (
        side.to_float(dtype)[:-1] / total.to_float(dtype) for side in (odds.starts, total.minus(odds.starts))
    )
    table = tables.avoiding(
        table, Level(*sides), pieces.scale.is_zero & (pieces.start < pieces.end), tables.CAUTIOUS
    )

    origin, step, _ = tables.look_up(table, words, tables.CAUTIOUS)
    lowest, highest = materialize(
        [strictly_inside(end, view.low, view.high) for end in (view.low, view.high)]
    )
    x = clamp_max(clamp_min(origin + step, lowest), highest)
    return patch(
        x, jnp.isnan(x), lambda words: solved(odds.position(*both_words(words)))[1], words, count, count
    )
