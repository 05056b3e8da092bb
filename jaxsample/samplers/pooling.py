"""One estimate from many independent sets of weighted points, as if their points were pooled."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import logsumexp

from jaxsample.faults import Status
from jaxsample.numerics.indexing import largest, rows_at
from jaxsample.numerics.tracing import trace
from jaxsample.samplers import estimates, pareto
from jaxsample.samplers.estimates import Estimate, Origin, Sums
from jaxsample.samplers.pareto import Summit
from jaxsample.samplers.proposals import one_point_of
from jaxsample.samplers.weighted import Weighted, integrands
from jaxsample.samplers.weights import weigh

# Summaries that wait to be merged together.
_BACKLOG = 256


class Summary(NamedTuple):
    """Of one leaf of f's result. Its `spread` lacks the factor for a sample's own mean."""

    sums: Sums
    # The largest terms, as values and log-weights: their sizes depend on the estimate from all the points.
    candidates: tuple[Any, Any]
    log_total: Any  # of the sizes of all terms
    of_weights: Summit
    independent: Any  # points
    is_centred: Any
    is_resampled: Any


def _candidates(rows: tuple[Array, Array, Array], count: int) -> tuple[Array, Array]:
    log_sizes, values, log_weights = rows
    if values.ndim > 1:
        return jax.vmap(partial(_candidates, count=count), ((1, 1, None),), 1)(rows)
    return rows_at((values, log_weights), largest(log_sizes, min(count, len(values)))[1])


def summarised(weighted: Weighted, f: Callable[[Any], Any], total: int, *, normalise: bool) -> Any:
    """A `Summary` for each leaf of f's result, where these points are among `total`."""
    traced, shards = trace(f, one_point_of(weighted.samples)), weighted._shards
    longest = pareto.tail_length(total)
    # A set holds more of the whole tail than this with probability below 1e-40.
    kept = min(longest + 2, 4 * longest * weighted.log_weights.size // total + 64)

    def of_leaf(values: Array, log_weights: Array, origin: Origin) -> Summary:
        sums = estimates.summed(values, log_weights, origin, normalise=normalise)
        count, is_resampled = estimates.independent_points(values, origin), origin.ancestry is not None
        centre = jnp.nan_to_num(estimates.value_of(sums))[None] if normalise else 0
        log_sizes, raw = estimates.term_sizes(values - centre, log_weights, origin)
        factors = jnp.zeros_like(log_weights) if is_resampled else raw
        weights = weigh(factors)
        # A point with most of the weight is its own set's centre, but perhaps not the whole's.
        dominates = (weights.relative > weights.total / 2).reshape(-1, *(1,) * (values.ndim - 1))
        rows = jnp.where(dominates & normalise, jnp.inf, log_sizes), values, factors
        return Summary(
            sums._replace(spread=sums.spread * (1 - 1 / count) ** 0.5),
            shards.run(partial(_candidates, count=kept), rows),
            jax.nn.logsumexp(log_sizes, axis=0) + weights.log_peak,
            shards.run(partial(pareto.summit, count=kept, shards=shards), raw, cut=Summit(True, False)),
            count,
            normalise,
            is_resampled,
        )

    leaves = [of_leaf(*integrand) for integrand in integrands(weighted, traced, shards)]
    return jax.tree.unflatten(jax.tree.structure(traced.output), leaves)


def _rescaled(logs: Any, is_used: Any) -> tuple[Any, Any]:
    """The largest of the logs in use, and each one's factor relative to it."""
    logs = np.where(is_used, logs, -np.inf)
    peak = np.nan_to_num(logs.max(axis=0), neginf=0)
    return peak, np.exp(logs - peak)


def _merged_sums(parts: list[Sums]) -> Sums:
    """Each part's influences move by a multiple of its bases, since its ratio is not the whole's."""
    each: Any = Sums._make(np.stack([np.broadcast_arrays(*part) for part in parts], axis=1))
    has_weight = each.divisor > 0
    log_unit, of_base = _rescaled(each.log_unit, has_weight)
    log_scale, of_term = _rescaled(each.log_unit + each.shift, each.absolute > 0)
    total, divisor = (of_term * each.total).sum(axis=0), (of_base * each.divisor).sum(axis=0)
    moved = np.where(has_weight, of_term * each.total / each.divisor - of_base * total / divisor, 0)
    coupling = np.where(has_weight, of_term * each.coupling, 0)
    variance = (of_term * each.spread) ** 2 + moved * (2 * coupling + moved * each.base_squares)
    return Sums(
        total,
        (of_term * each.absolute).sum(axis=0),
        (of_term**2 * each.squares).sum(axis=0),
        np.sqrt(np.maximum(variance.sum(axis=0), 0)),
        divisor,
        log_unit,
        log_scale - log_unit,
        (of_base * (coupling + moved * each.base_squares)).sum(axis=0),
        (of_base**2 * each.base_squares).sum(axis=0),
    )


def _log_sizes(summary: Summary) -> Any:
    sums, (values, log_weights) = summary.sums, summary.candidates
    centre = np.nan_to_num(sums.total / sums.divisor * np.exp(sums.shift)) if summary.is_centred else 0
    return np.log(np.abs(values - centre)) + log_weights


def _merged(parts: list[Summary], kept: int) -> Summary:
    """With the `kept` largest terms and weights, in descending order."""
    sums, candidates, log_totals, of_weights, counts, *_ = zip(*parts, strict=True)
    tops, weight_totals = zip(*of_weights, strict=True)
    whole = parts[0]._replace(
        sums=_merged_sums(list(sums)),
        candidates=jax.tree.map(lambda *rows: np.concatenate(rows), *candidates),
        log_total=logsumexp(log_totals, axis=0),
        of_weights=Summit(-np.sort(-np.concatenate(tops))[:kept], logsumexp(weight_totals)),
        independent=sum(counts),
    )
    order = np.argsort(-_log_sizes(whole), axis=0)[:kept]
    return whole._replace(
        candidates=jax.tree.map(lambda x: np.take_along_axis(x, order, 0), whole.candidates)
    )


@partial(jax.jit, static_argnums=(3, 4, 5))
def _finished(
    sums: Sums, of_terms: Summit, of_weights: Summit, size: int, count: int, is_resampled: bool
) -> Estimate:
    sums = sums._replace(spread=sums.spread * (count / max(count - 1, 1)) ** 0.5)
    diagnosis = estimates.verdict(
        pareto.judged(of_terms, size), lambda: pareto.judged(of_weights, size), size, is_resampled
    )
    return estimates.finished(sums, count, diagnosis)


class Pool:
    """What `summarised` gave for sets of `size` points in all. It is merged on the host, in float64."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.backlog: list[list[Summary]] = []

    def add(self, summaries: Any) -> None:
        leaves, self.structure = jax.tree.flatten(summaries, lambda node: isinstance(node, Summary))
        self.dtypes = [leaf.sums.total.dtype for leaf in leaves]
        self.backlog.append(jax.tree.map(np.float64, leaves))
        if len(self.backlog) > _BACKLOG:
            self.backlog = [self._merged()]

    @np.errstate(all="ignore")
    def _merged(self) -> list[Summary]:
        # Twice the tail, since later sets move the centre a little.
        kept = 2 * pareto.tail_length(self.size) + 2
        return [_merged(list(parts), kept) for parts in zip(*self.backlog, strict=True)]

    def estimate(self) -> Estimate:
        def from_peak(summit: Summit) -> Any:
            return jax.tree.map(lambda logs: logs - np.nan_to_num(summit.top[0], neginf=0), summit)

        def of_leaf(summary: Summary, dtype: np.dtype) -> Estimate:
            with np.errstate(all="ignore"):
                summits = Summit(_log_sizes(summary), summary.log_total), summary.of_weights
                numbers = jax.tree.map(
                    lambda x: np.asarray(x, dtype), (summary.sums, *map(from_peak, summits))
                )
            return _finished(*numbers, self.size, int(summary.independent), bool(summary.is_resampled))

        merged = self._merged()
        status = Status.OK if np.isfinite(merged[0].of_weights.top[0]) else Status.ZERO_WEIGHTS
        return estimates.assembled(self.structure, list(map(of_leaf, merged, self.dtypes)), jnp.int32(status))
