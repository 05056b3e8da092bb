"""The engine for a table of atoms: classes, or data."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsample.distributions.engine import Engine, aligned
from jaxsample.distributions.probabilities import log_share, tails_of
from jaxsample.distributions.tabular.family import (
    Tabular,
    View,
    batched,
    count_before,
    for_draws,
    per_table,
    set_up_each,
)
from jaxsample.faults import blank_unless, nan_unless
from jaxsample.numerics.arguments import Real, Shape, working_dtype
from jaxsample.numerics.backend import materialize, varying_like
from jaxsample.numerics.derivatives import where_live
from jaxsample.numerics.indexing import rows_at, take
from jaxsample.numerics.lottery import Lottery, lottery
from jaxsample.numerics.patching import if_any
from jaxsample.numerics.refusal import refuse_gradient
from jaxsample.numerics.scaled import Scaled
from jaxsample.numerics.sum_tree import SumTree, sum_tree
from jaxsample.numerics.uniforms import (
    BlockKey,
    Key,
    Level,
    child_keys,
    level_of_words,
    places_of,
    random_word_pairs_at,
    random_words,
    random_words_at,
)

_BLOCK_SIZE = 128

_NO_GRADIENT = (
    "draws from data have no pathwise gradient in the weights: differentiate mean, variance or expectation, "
    "or use jax.lax.stop_gradient"
)


class Atoms(NamedTuple):
    masses: Scaled
    data: Array | None  # in any order. Without them the atoms are 0, 1, 2, ...
    logits: Array | None = None  # the logs of the masses, with a maximum of 0, if they were given

    @property
    def values(self) -> Array:
        return lax.iota(jnp.int32, len(self.masses.mantissa)) if self.data is None else self.data

    def value_of(self, row: Array) -> Array:
        return row if self.data is None else take(self.data, row)

    def in_order(self) -> "Atoms":
        if self.data is None:
            return self
        data = lax.stop_gradient(self.data)
        rows = varying_like(jnp.arange(len(data), dtype=jnp.int32), data)
        return rows_at(self, if_any(data[1:] < data[:-1], lambda rows: lax.sort_key_val(data, rows)[1], rows))

    def count_before(self, x: Array, side: str) -> Array:
        if self.data is not None:
            return count_before(self.data, x, side)
        if jnp.issubdtype(x.dtype, jnp.floating):
            x = jnp.clip(jnp.floor(x) if side == "right" else jnp.ceil(x), -1, 2**30).astype(jnp.int32)
        count = len(self.masses.mantissa)
        return jnp.clip(jnp.minimum(x, count) + (side == "right") * 1, 0, count)


class _Range(NamedTuple):
    """Atoms in order, and the places between which the bounds hold them."""

    atoms: Atoms
    tree: SumTree
    start: Array
    stop: Array

    def place_of(self, x: Array, side: str) -> Array:
        return jnp.clip(self.atoms.count_before(x, side), self.start, self.stop)


def _range(view: View) -> _Range:
    atoms = view.rows.in_order()
    start, stop = atoms.count_before(view.low, "left"), atoms.count_before(view.high, "right")
    return _Range(atoms, sum_tree(atoms.masses), start, jnp.maximum(start, stop))


def _kept(view: View) -> Scaled:
    """For a view with one pair of bounds, the masses within them."""
    if view.whole:
        return view.rows.masses
    values = view.rows.values
    return view.rows.masses.only((values >= view.low.reshape(())) & (values <= view.high.reshape(())))


def _total(view: View) -> Scaled:
    if view.has_own_bounds:
        return jax.tree.map(lambda leaf: leaf.reshape(view.low.shape), _kept(view).sum())
    _, tree, start, stop = _range(view)
    return tree.between(start, stop)


def _has_mass(view: View) -> Array:
    return (view.low <= view.high) & (_total(view).mantissa > 0)


def _restrict(
    family: Tabular, low: Real | None, high: Real | None, dtype: np.dtype, rank: int
) -> tuple[View, Array]:
    atoms, valid = family._aligned(working_dtype(dtype), rank)
    ends = (0, atoms.masses.mantissa.shape[-1]) if atoms.data is None else (-math.inf, math.inf)
    bounds = (
        lax.broadcast_to_rank(
            aligned(end if given is None else given, atoms.masses.mantissa.dtype, rank), rank
        )
        for given, end in zip((low, high), ends, strict=True)
    )
    lowest, highest = jnp.broadcast_arrays(*bounds)
    view = View(atoms, lowest, highest, low is None and high is None, len(family.batch_shape))
    return view, valid if view.whole else valid & per_table(_has_mass, lax.stop_gradient(view))


def _log_prob(view: View, x: Array) -> Array:
    held = _range(view)
    start, stop = held.place_of(x, "left"), held.place_of(x, "right")
    # Data may repeat, and classes do not.
    mass = (
        rows_at(held.atoms.masses, start).only(stop > start)
        if held.atoms.data is None
        else held.tree.between(start, stop)
    )
    return jnp.where(jnp.isnan(x), jnp.nan, mass.log_over(_total(view)))


def _tails(view: View, x: Array) -> tuple[Level, Level]:
    held = _range(view)
    place = held.place_of(x, "right")
    return tails_of(x, held.tree.between(held.start, place), held.tree.between(place, held.stop))


def _log_mass(view: View) -> Array:
    _, tree, start, stop = _range(view)
    cut = tree.between(jnp.zeros_like(start), start).plus(tree.between(stop, jnp.full_like(stop, view.count)))
    return log_share(tree.between(start, stop), cut)


def _quantile(view: View, level: Level) -> Array:
    atoms, tree, start, stop = _range(view)
    tree, level = lax.stop_gradient((tree, level))
    downward = level.upper < level.lower
    # A sum that rounding left just short of its level still reaches it.
    slack = jnp.where(downward, 1, -1).astype(level.lower.dtype) * float(jnp.finfo(level.lower.dtype).eps)
    target = tree.between(start, stop).times(jnp.minimum(*level) * (1 + slack))
    ends = jnp.where(downward, stop - 1, start), jnp.where(downward, start, stop - 1)
    return atoms.value_of(tree.find(*ends, partial(rows_at, tree.rows), target)[0])


def _get_weights(view: View) -> tuple[Array, Callable[[Array], Array]]:
    """For a view with one pair of bounds: a column, and the map from its entries to masses of up to about 1.

    Applying the map where entries are read spares storing the masses.
    """
    view = lax.stop_gradient(view)
    if view.whole and view.rows.logits is not None:
        return view.rows.logits, jnp.exp
    return _kept(view).relative()[0], jnp.asarray


def _lottery(view: View, draws: int | None = None) -> Lottery:
    column, to_weights = _get_weights(view)
    return lottery(to_weights(column), draws)


def _choose_by_blocks(view: View, words: Array, key: Array, indices: Array) -> Array:
    """Choose a block of rows by its sum, and then a row in it. Few samples do not repay sums of every row."""
    (column, to_weights), size = _get_weights(view), view.count
    # A block size that divides the table spares a copy of it.
    block_size = next((x for x in range(_BLOCK_SIZE, _BLOCK_SIZE // 2, -1) if size % x == 0), _BLOCK_SIZE)
    full_size = size - size % block_size
    sums = to_weights(column[:full_size].reshape(-1, block_size)).sum(axis=1)
    if full_size < size:
        sums = jnp.append(sums, to_weights(column[full_size:]).sum())
    starts = block_size * lottery(sums, words.size).rows(words, partial(random_words_at, key), indices)

    def choose_row(start: Array, first: Array, second: Array) -> Array:
        # A last, short block is read with the rows before it, which get no weight.
        rows = jnp.minimum(start, size - block_size) + lax.iota(jnp.int32, block_size)
        block = jnp.where(rows >= start, to_weights(lax.dynamic_slice_in_dim(column, rows[0], block_size)), 0)
        odds = lottery(block / block.max(), 1)
        return rows[0] + odds.row_at(odds.position(first, second))

    inputs = jax.tree.map(jnp.ravel, (starts, *random_word_pairs_at(key, indices, stream=1)))
    return jax.vmap(choose_row)(*materialize(inputs)).reshape(words.shape)


def _randomness(key: Array, shape: Shape, dtype: np.dtype) -> tuple[Array, Array]:
    """A word for each draw, and the key of the second words that rare atoms need."""
    keys = child_keys(key, jnp.arange(2, dtype=jnp.uint32))
    return random_words(keys[0], shape), keys[1]


def _count_table_samples(view: View, key: Key, shape: Shape) -> int:
    """The samples from each table on all devices, so that a block takes the path of the whole array."""
    whole = key.extended(shape)[1] if isinstance(key, BlockKey) else shape
    tables, sample_rank = view.rows.masses.mantissa.shape[:-1], len(shape) - view.batch_rank
    return math.prod(
        length for axis, length in enumerate(whole) if axis < sample_rank or shape[axis] > tables[axis]
    )


def _draw(
    view: View, randomness: tuple[Array, Array], valid: Array, prepared: Lottery | None = None
) -> Array:
    words, key = randomness
    uses_blocks = (
        prepared is None and 8 * _BLOCK_SIZE * _count_table_samples(view, key, words.shape) <= view.count
    )

    def of_table(view: View, words: Array, places: Array, odds: Lottery | None = None) -> Array:
        if view.has_own_bounds and uses_blocks:
            return view.rows.value_of(_choose_by_blocks(view, words, key, places))
        if view.has_own_bounds:
            odds = odds if odds and odds.suits(words.size) else _lottery(view, words.size)
            rows = odds.rows(words, partial(random_words_at, key), places)
            return view.rows.value_of(rows)
        fine = view.rows.masses.mantissa.dtype.itemsize == 8
        return _quantile(view, level_of_words([words, random_words_at(key, places)] if fine else [words]))

    places = places_of(key, words.shape)
    found = per_table(of_table, for_draws(view, words.size, prepared), words, places, extra=prepared)
    if view.rows.data is not None:
        found += refuse_gradient(jnp.zeros((), found.dtype), view.rows.masses.mantissa, _NO_GRADIENT)
    return blank_unless(valid, found)


def _over_bounds(function: Callable[[Array, Array], Any], view: View) -> Any:
    """`function(values, probabilities)` for each pair of bounds."""

    def of_one(view: View) -> Any:
        masses = _kept(view).relative()[0]
        return function(view.rows.values, masses / masses.sum())

    return view.for_each_bounds(of_one, view.count)


def _moment(view: View, order: int) -> Array:
    def of(values: Array, shares: Array) -> Array:
        centre = lax.stop_gradient(values[jnp.argmax(shares)])
        steps = (values - centre).astype(shares.dtype)
        mean = jnp.sum(shares * steps)
        if order == 2:
            return jnp.sum(shares * (steps - mean) * (steps - mean))
        # A second pass takes off what a centre far from the mean cost the first.
        rough = lax.stop_gradient(centre.astype(shares.dtype) + mean)
        return rough + jnp.sum(shares * (values.astype(shares.dtype) - rough))

    return _over_bounds(of, view)


def _expectation(view: View, f: Callable[[Array], Any]) -> tuple[Any, Array]:
    def of(values: Array, shares: Array) -> tuple[Any, Array]:
        def average(leaf: Array) -> Array:
            return jnp.sum(shares.reshape(-1, *(1,) * (leaf.ndim - 1)) * leaf.astype(shares.dtype), axis=0)

        found = jax.tree.map(average, where_live(jax.vmap(f), values, shares > 0, values[jnp.argmax(shares)]))
        finite = jnp.all(jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(found)]))
        return jax.tree.map(partial(nan_unless, finite), found), finite

    return _over_bounds(of, view)


def engine(**kind: Any) -> Engine:
    """`kind` gives the fields that say what a point and a bound are."""
    return Engine(
        restrict=_restrict,
        log_prob=batched(_log_prob),
        tails=batched(_tails),
        log_mass=batched(_log_mass),
        quantile=batched(_quantile),
        set_up=partial(set_up_each, _lottery),
        draw=_draw,
        moment=lambda view, order: per_table(partial(_moment, order=order), view),
        expectation=lambda view, f: per_table(partial(_expectation, f=f), view),
        randomness=_randomness,
        has_round_steps=True,
        **kind,
    )
