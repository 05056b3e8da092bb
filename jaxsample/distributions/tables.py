"""Many draws from one distribution, through a table of polynomials that is built on each call.

A level's cell is read from the bits of its smaller tail, so cells shrink toward both ends and no search
or logarithm is needed. Each cell checks its own error, and gives NaN if that is too large.
"""

import math
from functools import cache, partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsample.distributions.points import Point
from jaxsample.numerics.arguments import Shape
from jaxsample.numerics.backend import clamp_max, clamp_min, materialize, run_unfused
from jaxsample.numerics.elementary import horner
from jaxsample.numerics.indexing import set_rows, take
from jaxsample.numerics.uniforms import Level, level_of_words


def worth_tabulating(tree: object, shape: Shape, dtype: np.dtype) -> bool:
    """Whether each element of the batch is drawn from more often than its table would solve."""
    batch = math.prod(jnp.broadcast_shapes(*(leaf.shape for leaf in jax.tree.leaves(tree))))
    return batch > 0 and math.prod(shape) >= batch * 1024 * dtype.itemsize


class Cells(NamedTuple):
    """Cells of 2**-bits of an octave: the lower tail's and then the upper's, each from its end inward."""

    bits: int
    octaves: int = 33  # of tails, down from 1/2

    @property
    def per_side(self) -> int:
        return self.octaves << self.bits

    def tails(self, positions: np.ndarray) -> np.ndarray:
        """The smaller tail at positions in [0, 1] of each cell of one side: (positions, cells)."""
        octave, part = np.divmod(np.arange(self.per_side), 2**self.bits)
        return 2.0 ** (octave - self.octaves - 1) * (1 + (part + positions[:, None]) / 2**self.bits)

    def locate(self, level: Level) -> tuple[Array, Array, Array]:
        """A level's cell, its position there in [-1, 1), and whether it lies beyond the outermost."""
        info = jnp.finfo(level.lower.dtype)
        tail = clamp_max(clamp_max(level.lower, level.upper), (1 - float(info.epsneg)) / 2)
        word = lax.bitcast_convert_type(tail, f"int{info.bits}")
        shift = info.nmant - self.bits
        cell = (word >> shift).astype(jnp.int32) - ((info.maxexp - 2 - self.octaves) << self.bits)
        position = (word & (2**shift - 1)).astype(tail.dtype) * 2.0 ** (1 - shift) - 1
        return (
            clamp_min(cell, 0) + jnp.where(level.lower > level.upper, self.per_side, 0).astype(jnp.int32),
            position,
            cell < 0,
        )


class _Settings(NamedTuple):
    cells: Cells
    degree: int
    tolerance: float  # of a step, relative to min(u, 1 - u) / pdf: a quarter of the limit on draws
    slope_tolerance: float
    checks: int = 1  # Chebyshev terms past the degree, which measure the error
    u_error: float = math.inf


Precision = dict[int, _Settings]
_SMOOTH: Precision = {32: _Settings(Cells(3), 3, 5e-6, 2e-4), 64: _Settings(Cells(3), 8, 2.5e-12, 2e-8)}
# For quantiles that may have a kink, where one term alone can vanish by chance and small cells lose less.
CAUTIOUS: Precision = {
    32: _Settings(Cells(6, 9), 3, 5e-6, 2e-4, 2, 2e-7),
    64: _Settings(Cells(5, 10), 7, 2e-11, 2e-8, 2, 5e-12),
}


def rows_of(index: Array, table: Array) -> Array:
    """Each element's entry `index` in a table of shape (*batch_shape, entries), once that is flattened."""
    *batch_shape, entries = table.shape
    starts = entries * jnp.arange(math.prod(batch_shape), dtype=jnp.int32).reshape(batch_shape)
    return index if starts.size == 1 else index + lax.broadcast_to_rank(starts, index.ndim)


@cache
def _fitting(settings: _Settings) -> tuple[np.ndarray, np.ndarray]:
    """Nodes in [0, 1], and the map from values there to a polynomial and its next Chebyshev terms."""
    chebyshev, degree = np.polynomial.chebyshev, settings.degree
    nodes = chebyshev.chebpts2(degree + 1 + settings.checks)
    series = np.linalg.inv(chebyshev.chebvander(nodes, len(nodes) - 1))
    powers = np.stack(
        [np.pad(chebyshev.cheb2poly([0] * k + [1]), (0, degree - k)) for k in range(degree + 1)], 1
    )
    return (nodes + 1) / 2, np.vstack([powers @ series[: degree + 1], series[degree + 1 :]])


def node_count(dtype: np.dtype, precision: Precision = _SMOOTH) -> int:
    settings = precision[jnp.finfo(dtype).bits]
    return 2 * settings.cells.per_side * len(_fitting(settings)[0])


def node_levels(tree: object, dtype: np.dtype, precision: Precision = _SMOOTH) -> Level:
    """The levels at which to solve, along the first axis of the leaves of `tree`."""
    settings = precision[jnp.finfo(dtype).bits]
    tails = settings.cells.tails(_fitting(settings)[0])
    pair = np.hstack([tails, 1 - tails]), np.hstack([1 - tails, tails])
    rank = max(leaf.ndim for leaf in jax.tree.leaves(tree))
    return Level(*(jnp.asarray(side.reshape(-1, *(1,) * (rank - 1)), dtype) for side in pair))


def _by_cell(cells: Cells, values: Array) -> Array:
    return values.reshape(-1, 2 * cells.per_side, *values.shape[1:])


def _fit(values: Array, settings: _Settings) -> tuple[list[Array], Array]:
    """Each cell's coefficients and error, from values by node and cell. Centring keeps rounding out."""
    matrix = _fitting(settings)[1].astype(values.dtype)
    middle = values[len(values) // 2]
    constant, *rest = jnp.tensordot(matrix, values - middle[None], 1, precision="highest")
    return [middle + constant, *rest[: settings.degree]], reduce(
        jnp.add, map(jnp.abs, rest[settings.degree :])
    )


class Table(NamedTuple):
    """Polynomials for each cell, along the last axis. A cell that is not accurate has a NaN constant."""

    origins: Array
    steps: list[Array]
    slopes: list[Any]  # for each leaf that is wanted


def _unless_inaccurate(terms: list[Array], good: Array) -> list[Array]:
    return [jnp.where(good, terms[0], jnp.nan), *terms[1:]]


def _fit_slopes(slopes: list[Any], good: Array, settings: _Settings) -> list[Any]:
    fits = [
        slope if slope is None else _fit(_by_cell(settings.cells, materialize(slope)), settings)
        for slope in slopes
    ]
    errors = [
        (error, jnp.abs(terms[0]) + 2**settings.cells.bits * jnp.abs(terms[1]))
        for terms, error in filter(None, fits)
    ]
    for error, size in errors:
        floor = 0.01 * reduce(jnp.maximum, [size for _, size in errors])
        good &= error <= settings.slope_tolerance * (size + floor)
    return [fit and _unless_inaccurate(fit[0], good) for fit in fits]


def tabulate(nodes: Point, slopes: list[Any], precision: Precision = _SMOOTH) -> Table:
    """Fit the quantiles at `node_levels`, and the slopes of their steps."""
    settings = precision[jnp.finfo(nodes.origin.dtype).bits]
    nodes = jax.tree.map(
        partial(_by_cell, settings.cells),
        nodes._replace(origin=jnp.broadcast_to(nodes.origin, nodes.step.shape)),
    )
    origins = type(nodes)(nodes.origin[len(nodes.origin) // 2])
    steps, error = _fit(type(nodes)(origins.origin[None]).step_to(nodes), settings)
    tolerance = np.minimum(
        settings.tolerance, settings.u_error / np.tile(settings.cells.tails(np.zeros(1))[0], 2)
    )
    # Over a cell the tail changes by at most 2**-bits of itself, and the position by 2.
    room = (
        (tolerance * 2 ** (settings.cells.bits + 1)).astype(error.dtype).reshape(-1, *(1,) * (error.ndim - 1))
    )
    good = error <= room * jnp.abs(steps[1])
    table = Table(origins.origin, _unless_inaccurate(steps, good), _fit_slopes(slopes, good, settings))
    return jax.tree.map(lambda leaf: jnp.moveaxis(leaf, 0, -1), table)


def avoiding(table: Table, level: Level, avoided: Array, precision: Precision) -> Table:
    """One table, with the cells at and just beside the avoided levels marked as inaccurate."""
    constant = table.steps[0]
    nudge = (
        32
        * float(jnp.finfo(constant.dtype).eps)
        * jnp.minimum(*level)[None]
        * np.array([[-1], [1]], constant.dtype)
    )
    cells, _, beyond = precision[jnp.finfo(constant.dtype).bits].cells.locate(
        Level(level.lower[None] + nudge, level.upper[None] - nudge)
    )
    cells = jnp.where(avoided[None] & ~beyond, cells, len(constant)).ravel()
    marked = set_rows(constant, cells, jnp.full(cells.shape, jnp.nan, constant.dtype))
    return table._replace(steps=[marked, *table.steps[1:]])


def look_up(
    table: Table, words: list[Array], precision: Precision = _SMOOTH
) -> tuple[Array, Array, list[Any]]:
    """Origins, steps and slopes for some random words. The last two are NaN in an inaccurate cell."""

    def place(words: list[Array]) -> tuple[Array, Array]:
        cell, position, beyond = precision[32 * len(words)].cells.locate(level_of_words(words))
        return rows_of(cell, table.steps[0]), jnp.where(beyond, jnp.nan, position)

    def read(inputs: tuple[list[Any], tuple[Array, Array]]) -> list[Any]:
        polynomials, (rows, position) = inputs
        return [terms and horner([take(term, rows) for term in terms], position) for terms in polynomials]

    # A kernel that gathers runs as scalar code, so it does little else.
    polynomials = jax.tree.map(jnp.ravel, [[table.origins], table.steps, *table.slopes])
    origin, step, *slopes = run_unfused(read, (polynomials, run_unfused(place, words)))
    return origin, step, slopes
