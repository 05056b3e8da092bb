"""Expectations over a table of pieces, by a quadrature whose panels follow the pieces' edges."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from jaxsample.distributions.tabular.family import View
from jaxsample.distributions.tabular.spans import Parts, all_parts
from jaxsample.faults import nan_unless
from jaxsample.numerics.batching import over_batch
from jaxsample.numerics.derivatives import where_live
from jaxsample.numerics.indexing import rows_at, take
from jaxsample.numerics.quadrature import Estimates, clenshaw_curtis, estimate, refine
from jaxsample.numerics.scaled import Scaled

# Few pieces are cut into at least so many panels. So many of the worst may be split, so many times in all.
_FEWEST_PANELS = 32
_POOL = 256
_SPLITS = 400
# Past so many pieces, each is so short that half the nodes do.
_MANY = 2**12
# Where no float is near, f may be this many times its mean before that counts as an error.
_TOLERATED = 10


class _Panel(NamedTuple):
    """A stretch of the shares from 0 to 1 of one row."""

    row: Array
    start: Array
    width: Array


class _Sums(NamedTuple):
    mass: Array
    integral: Array
    remote_mass: Array
    remote_size: Array


class _Integrand(NamedTuple):
    """Its methods take one panel."""

    parts: Parts
    total: Scaled
    typical: Array
    values_at: Callable[[Array], Array]  # n points to (n, components)
    nodes: np.ndarray
    rule: np.ndarray

    @property
    def _least(self) -> float:
        """Nodes keep this far from a piece's start, so a pole of f there soon shows if it is integrable."""
        return float(np.finfo(self.nodes.dtype).eps) ** 2.5

    def _points(self, panel: _Panel) -> tuple[Array, Array, Array]:
        """With their mass per share of the piece, and which are too remote to trust."""
        pieces, a, b = rows_at(self.parts, panel.row)
        node = pieces.node(a, b, jnp.maximum(panel.start + panel.width * self.nodes, self._least))
        weight = node.weight.over(self.total)
        return node.x + pieces.drift, weight, node.beyond | (weight < float(jnp.finfo(a.dtype).tiny) * 2**16)

    def _slivers(self, row: Array) -> tuple[Array, Array, Array]:
        """An edge's motion adds a sliver of zero width, whose midpoint rule is exact to second order."""
        pieces, *ends = rows_at(self.parts, row)
        edges, still = jnp.stack(ends), lax.stop_gradient(jnp.stack(ends))
        counts = jnp.isfinite(still) & (still[0] < still[1])
        motion = jnp.where(counts, edges - still - pieces.drift, 0)
        height = pieces.density(still + pieces.drift + motion / 2).over(self.total)
        counts &= (height > 0) & (height < jnp.inf)
        x = lax.stop_gradient(pieces).inverse(still[0], still[1]).inside(still) + pieces.drift + motion / 2
        return x, np.array([-1, 1], x.dtype) * motion * jnp.where(counts, height, 0), counts

    def measure(self, panel: _Panel) -> Estimates:
        x, weight, _ = lax.stop_gradient(self._points(panel))
        terms = (weight * panel.width)[:, None] * self.values_at(jnp.where(weight > 0, x, self.typical))
        sizes, errors = lax.stop_gradient(estimate(terms[None]))
        return Estimates(sizes[0], jnp.where(panel.width < 16 * self._least, sizes, errors)[0])

    def sums(self, panel: _Panel, has_edges: Array, centre: Array) -> _Sums:
        (x, weight, remote), (edges, slivers, counts) = self._points(panel), self._slivers(panel.row)
        live = jnp.append((weight > 0) & (panel.width > 0), counts & has_edges)
        weight = jnp.append(weight * self.rule * panel.width, jnp.where(has_edges, slivers, 0))
        values = where_live(self.values_at, jnp.append(x, edges), live, self.typical)
        doubted = lax.stop_gradient(jnp.where(jnp.pad(remote, (0, 2)), weight, 0))
        return _Sums(
            weight.sum(),
            jnp.sum(weight[:, None] * (values - centre[None]), axis=0),
            doubted.sum(),
            jnp.sum(doubted[:, None] * jnp.abs(lax.stop_gradient(values)), axis=0),
        )


def _panels(integrand: _Integrand, rows: int) -> tuple[_Panel, Array, Estimates]:
    """Panels that resolve the integrand, which of them stand for their row's edges, and their errors."""
    cuts, dtype = max(1, _FEWEST_PANELS // rows), integrand.nodes.dtype
    row, cut = jnp.divmod(jnp.arange(rows * cuts, dtype=jnp.int32), cuts)
    first = _Panel(row, cut.astype(dtype) / cuts, jnp.full(row.shape, 1 / cuts, dtype))
    found = over_batch(integrand.measure, first, len(integrand.nodes))
    worst = lax.top_k(found.relative(found.errors).max(axis=1).astype(jnp.float32), min(len(row), _POOL))[1]

    def in_pool(pool: Array) -> _Panel:
        return _Panel(take(row[worst], pool[:, 2].astype(jnp.int32)), pool[:, 0], pool[:, 1])

    pool, found = refine(
        lambda pool: jax.vmap(integrand.measure)(in_pool(pool)),
        jnp.stack([first.start[worst], first.width[worst], jnp.arange(len(worst), dtype=dtype)], axis=1),
        jax.tree.map(lambda leaf: jnp.concatenate([leaf[worst], leaf.at[worst].set(0)]), found),
        _SPLITS,
    )
    rest = first._replace(width=first.width.at[worst].set(0))
    return jax.tree.map(jnp.append, rest, in_pool(pool)), jnp.pad(cut == 0, (0, len(pool))), found


def _expectation(view: View, f: Callable[[Array], Any]) -> tuple[Any, Array]:
    parts, dtype = all_parts(view), view.low.dtype
    typical = parts.typical()

    def flat(x: Array) -> tuple[Array, Callable[[Array], Any]]:
        return ravel_pytree(jax.tree.map(lambda leaf: leaf.astype(dtype), f(x)))

    nodes, rule = clenshaw_curtis(dtype.itemsize * (4 if view.count <= _MANY else 2))
    total, values_at = lax.stop_gradient(parts.mass().sum()), jax.vmap(lambda x: flat(x)[0])
    integrand = _Integrand(parts, total, typical, values_at, nodes.astype(dtype), rule.astype(dtype))
    panels, has_edges, found = _panels(integrand, view.count)

    # Centred, so that a large constant in f does not drown the weights' derivative.
    (centre, unflatten), size = flat(typical), found.sizes.sum(axis=0)
    centre = lax.stop_gradient(jnp.where(jnp.abs(centre) <= 2 * size, centre, 0))
    each = over_batch(lambda both: integrand.sums(both[0], both[1], centre), (panels, has_edges), len(nodes))
    sums = _Sums(*(leaf.sum(axis=0) for leaf in each))
    resolved = found.suffice(jnp.maximum(sums.remote_size - _TOLERATED * sums.remote_mass * size, 0)[None])
    return unflatten(nan_unless(resolved, centre + sums.integral / sums.mass)), resolved


def expectation(view: View, f: Callable[[Array], Any]) -> tuple[Any, Array]:
    return view.for_each_bounds(lambda one: _expectation(one, f), 16 * (view.count + _POOL + _SPLITS))
