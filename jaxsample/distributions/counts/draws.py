"""Draws of counts: through a table where many share one distribution, and by a walk or a search elsewhere."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsample.distributions import tables
from jaxsample.distributions.counts.lattice import Lattice, Side
from jaxsample.distributions.counts.moments import extent
from jaxsample.distributions.counts.pmf import Count
from jaxsample.distributions.counts.search import search
from jaxsample.distributions.counts.walk import walked
from jaxsample.distributions.points import Point
from jaxsample.numerics.backend import materialize, run_unfused, varying_like
from jaxsample.numerics.batching import over_batch
from jaxsample.numerics.chunking import map_elements
from jaxsample.numerics.indexing import take
from jaxsample.numerics.patching import RARE_CHUNK, everywhere, if_any, patch
from jaxsample.numerics.summation import node_count, summation_node
from jaxsample.numerics.truncated_gamma import interpolate_tails
from jaxsample.numerics.uniforms import Level, level_of_words

# The first so many likely counts are listed. Past them, a distribution is smooth enough for polynomials.
_LISTED = 2**12
# A listing that holds less of the mass is not worth searching.
_LEAST_LISTED = 1e-3
_GUIDE = tables.Cells(6)
# For the few float64 levels that a formula leaves undecided. Each element of a chunk costs microseconds.
_SEARCH_CHUNK = 64

Sides = tuple[Side, Side]


class Listing(NamedTuple):
    """Entries run along the last axis."""

    ends: Array  # the first and the last listed count
    shares: Array  # of the mass that is listed, and that lies beyond
    tails: Array  # both, each from its end inward
    guide: Array  # each cell's first entry
    most: Array  # entries in one cell


def _weights(lattice: Lattice, counts: Array, start: Array, end: Array) -> tuple[Array, Array]:
    """Over the anchor's, the probabilities of `counts` and the mass from `start` to `end`."""
    nodes = jnp.arange(node_count(lattice.dtype), dtype=lattice.dtype)
    wholes, offsets, factors = summation_node(nodes, start, end)
    both = Count(jnp.append(counts, wholes), jnp.pad(offsets, (counts.size, 0)))
    found = materialize(jnp.exp(lattice.pmf._log_ratio(lattice.at(lattice.anchor()), both)))
    return found[: counts.size].reshape(counts.shape), jnp.sum(factors * found[counts.size :])


def _listing(lattice: Lattice) -> Listing:
    first, final = extent(lattice)
    last, steps = first + jnp.minimum(final - first, _LISTED - 1), jnp.arange(_LISTED, dtype=jnp.int32)[None]
    inward = jnp.minimum(steps, last - first)
    counts = jnp.concatenate([first + inward, last - inward])
    weights, beyond = _weights(lattice, counts, jnp.minimum(last + 1, final), final)
    sums, beyond = (
        jnp.cumsum(jnp.where(steps <= last - first, weights, 0), axis=1),
        jnp.where(last < final, beyond, 0),
    )
    totals = sums[:, -1] + beyond
    tails = jnp.stack([sums[0], sums[1] + beyond]) / totals[:, None]
    starts = jnp.asarray(np.append(_GUIDE.tails(np.zeros(1))[0, 1:], 0.5), lattice.dtype)
    passed = jax.vmap(jnp.searchsorted, (0, None))(tails, starts).astype(jnp.int32)
    guide, used = jnp.pad(passed[:, :-1], ((0, 0), (1, 0))), tails[0, -1] > _LEAST_LISTED
    return Listing(
        jnp.stack([first, last]),
        jnp.stack([jnp.where(used, tails[0, -1], 0), jnp.where(used, beyond / totals[1], 1)]),
        tails.ravel(),
        (guide + jnp.array([[0], [_LISTED]], jnp.int32)).ravel(),
        jnp.where(used, jnp.max(passed - guide), 0)[None],
    )


def _listings(lattice: Lattice) -> Listing:
    return over_batch(_listing, lattice, 4 * _LISTED)


def _from_listing(listing: Listing, words: list[Array]) -> Array:
    def passed(entry: Array, step: Array) -> Array:
        level = level_of_words(words)
        side_end = jnp.where(level.lower > level.upper, 2 * _LISTED, _LISTED).astype(jnp.int32)
        rows = tables.rows_of(jnp.minimum(entry + step, side_end) - 1, listing.tails)
        return jnp.where(take(listing.tails.ravel(), rows) < jnp.minimum(*level), entry + step, entry)

    def cells(words: list[Array]) -> Array:
        return tables.rows_of(_GUIDE.locate(level_of_words(words))[0], listing.guide)

    entry = take(listing.guide.ravel(), run_unfused(cells, words))
    # A binary search, as long as the fullest cell needs. Most need only its last step.
    longest = (1 << (31 - lax.clz(jnp.maximum(listing.most.max(), 1)))).astype(jnp.int32)
    start = (varying_like(entry, listing), longest)
    entry = lax.while_loop(lambda s: s[1] > 1, lambda s: (passed(*s), s[1] // 2), start)[0]
    entry = passed(entry, jnp.int32(1))
    first, last = (lax.broadcast_to_rank(listing.ends[..., side], entry.ndim) for side in range(2))
    return jnp.where(entry < _LISTED, first + entry, last - (entry - _LISTED))


def _table(lattice: Lattice, sides: Sides) -> tables.Table:
    """Of the quantiles of count + fraction, from the anchor."""
    counts, fractions = search(lattice, sides, tables.node_levels(lattice, lattice.dtype))
    return tables.tabulate(Point((counts - lattice.anchor()).astype(lattice.dtype), fractions), [])


def _from_table(lattice: Lattice, table: tables.Table, words: list[Array]) -> Array:
    """-1 where the quantiles are not smooth."""
    origin, step, _ = tables.look_up(table, words)
    count = lattice.anchor() + origin.astype(jnp.int32) + jnp.floor(step).astype(jnp.int32)
    return jnp.where(jnp.isnan(step), -1, jnp.clip(count, lattice.low, lattice.high))


def _searched(operands: tuple[Lattice, Sides | None, list[Array]]) -> Array:
    lattice, sides, words = operands
    return search(lattice, sides or lattice.sides(), level_of_words(words))[0]


def _walked(operands: tuple[Lattice, list[Array]]) -> Array:
    return walked(operands[0], level_of_words(operands[1]))


def _invert_cdf(operands: tuple[Lattice, list[Array]]) -> Array:
    lattice, words = operands
    count = lattice.pmf._invert_cdf(level_of_words(words))
    return jnp.where(count < 0, count, jnp.clip(count, lattice.low, lattice.high))


def _sample_by_formula(lattice: Lattice, words: list[Array], valid: Array) -> Array:
    counts = map_elements(_invert_cdf, (lattice, words))
    if lattice.dtype.itemsize == 4:  # the formulas cover every level of one word
        return counts
    return patch(counts, valid & (counts < 0), _searched, (lattice, None, words), _SEARCH_CHUNK)


def _invert_truncated_cdf(operands: tuple[Lattice, list[Array]]) -> Array:
    lattice, words = operands
    at_low, at_high = (lattice.pmf._compute_tails(count) for count in (lattice.low - 1, lattice.high))
    level, _, is_accurate = interpolate_tails(at_low, at_high, level_of_words(words))
    count = lattice.pmf._invert_cdf(level)
    return jnp.where(is_accurate & (count >= 0), jnp.clip(count, lattice.low, lattice.high), -1)


def _sample_iteratively(operands: tuple[Lattice, list[Array], Array]) -> Array:
    lattice, words, valid = operands
    counts = everywhere(_walked, (lattice, words), jnp.zeros(words[0].shape, jnp.int32))
    return patch(counts, valid & (counts < 0), _searched, (lattice, None, words))


def set_up(lattice: Lattice) -> tuple[Listing, tables.Table] | None:
    """What draws can reuse, unless the family has a short formula."""
    half = jnp.full((), 0.5, lattice.dtype)
    if lattice.pmf._direct_count(lattice.low, lattice.high, Level(half, half)) or (
        lattice.whole and lattice.pmf._needs_no_table
    ):
        return None
    listing = _listings(lattice)
    if listing.ends.ndim > 1:  # the axis of the draws
        listing = jax.tree.map(lambda leaf: leaf[0], listing)
    return listing, _table(lattice, lattice.sides())


def _tabulated(
    lattice: Lattice, words: list[Array], valid: Array, listing: Listing, table: tables.Table | None
) -> Array:
    listed, beyond = (lax.broadcast_to_rank(listing.shares[..., side], words[0].ndim) for side in range(2))

    def for_wide(found: Array) -> Array:
        sides, level = lattice.sides(), level_of_words(words)
        unlisted = jnp.where(level.lower > level.upper, level.upper <= beyond, level.lower > listed)
        unlisted &= jnp.broadcast_to(valid, found.shape)
        found = jnp.where(unlisted, _from_table(lattice, table or _table(lattice, sides), words), found)
        chunk = tables.node_count(lattice.dtype)
        return patch(found, unlisted & (found < 0), _searched, (lattice, sides, words), chunk, chunk)

    # No level lies nearer an end than half of its smallest step.
    return if_any(valid & (beyond >= 2.0 ** -(32 * len(words) + 2)), for_wide, _from_listing(listing, words))


def draw(
    lattice: Lattice, words: list[Array], valid: Array, prepared: tuple[Listing, tables.Table] | None = None
) -> Array:
    """The draws for some random words, and -1 where the lattice is not valid."""
    (lattice, prepared), shape = lax.stop_gradient((lattice, prepared)), words[0].shape
    tabulates = tables.worth_tabulating(lattice, shape, lattice.dtype)
    if prepared:
        found = _tabulated(lattice, words, valid, *prepared)
    elif direct := lattice.pmf._direct_count(lattice.low, lattice.high, level_of_words(words)):
        found = jnp.where(valid, direct[0], -1)
        return patch(found, valid & ~direct[1], _searched, (lattice, None, words))
    elif (
        lattice.whole and lattice.pmf._has_quantile_formula and (lattice.pmf._needs_no_table or not tabulates)
    ):
        found = _sample_by_formula(lattice, words, valid)
    elif tabulates:
        found = _tabulated(lattice, words, valid, run_unfused(_listings, lattice), None)
    elif lattice.pmf._has_tail_formula:
        found = map_elements(_invert_truncated_cdf, (lattice, words))
        found = patch(found, valid & (found < 0), _sample_iteratively, (lattice, words, valid), RARE_CHUNK)
    else:
        found = _sample_iteratively((lattice, words, valid))
    return jnp.where(valid, found, -1)
