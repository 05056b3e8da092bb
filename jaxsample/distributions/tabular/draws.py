"""Draws from a table of pieces, by inversion: a lottery picks the piece, and says how far into it to go."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsample.distributions.points import Point
from jaxsample.distributions.tabular.family import View, for_draws, per_table
from jaxsample.distributions.tabular.motion import moving
from jaxsample.distributions.tabular.pieces import Inverse
from jaxsample.distributions.tabular.spans import all_parts, search
from jaxsample.faults import nan_unless
from jaxsample.numerics.backend import materialize, run_unfused
from jaxsample.numerics.chunking import map_elements
from jaxsample.numerics.indexing import rows_at
from jaxsample.numerics.lottery import Lottery, level_between, lottery
from jaxsample.numerics.uniforms import level_of_words
from jaxsample.numerics.wide import Wide

_LONG = 2**11
_SCRATCH_ARRAYS = 12


def lottery_of(view: View, draws: int | None = None) -> Lottery:
    return lottery(materialize(all_parts(view).mass()).relative()[0], draws)


def point_at(inverse: Inverse, odds: Lottery, row: Array, position: Wide) -> tuple[Point, Array]:
    """And the nearest float at which the density is positive and finite."""

    def gather_rows(inputs: tuple[Inverse, Wide, Array]) -> tuple[Inverse, Wide, Wide]:
        inverse, starts, row = inputs
        return rows_at(inverse, row), rows_at(starts, row), rows_at(starts, row + 1)

    # A kernel that gathers runs as scalar code, so it does nothing else.
    inverse, start, end = run_unfused(gather_rows, (inverse, odds.starts, row))
    dtype = jax.tree.leaves(inverse)[0].dtype
    point = inverse.point(level_between(start, position, end, dtype))
    return Point(point.origin, point.step), inverse.inside(point.value)


def both_words(words: list[Array]) -> list[Array]:
    """One word stands for the middle of its cell."""
    return [*words, jnp.full((1,) * words[0].ndim, np.uint32(2**31))][:2]


class Stored(NamedTuple):
    odds: Lottery
    inverse: Inverse | None  # only of a long table


def set_up(view: View) -> Stored:
    return Stored(lottery_of(view), all_parts(view).inverse() if view.count > _LONG else None)


def by_lottery(view: View, words: list[Array], prepared: Stored | None = None) -> Array:
    odds = (
        prepared.odds if prepared and prepared.odds.suits(words[0].size) else lottery_of(view, words[0].size)
    )
    inverse = (prepared and prepared.inverse) or run_unfused(lambda view: all_parts(view).inverse(), view)

    def invert_words(words: list[Array]) -> Array:
        first, second = both_words(words)
        rows = odds.rows(first, lambda second: second, second)
        return point_at(inverse, odds, rows, odds.position(first, second))[1]

    return map_elements(invert_words, words, _SCRATCH_ARRAYS)


def _searched(view: View, words: list[Array]) -> Array:
    return search(view, level_of_words(words))[1]


def draw(
    view: View,
    words: list[Array],
    valid: Array,
    prepared: Any = None,
    method: Callable[..., Array] = by_lottery,
) -> Array:
    still = for_draws(lax.stop_gradient(view), words[0].size, prepared)
    x = per_table(
        method if still.has_own_bounds else _searched, still, words, extra=lax.stop_gradient(prepared)
    )
    level = level_of_words(words)
    return nan_unless(valid, moving(view, x, level.upper < level.lower, level.lower))
