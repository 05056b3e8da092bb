"""Estimates from weighted points, with their errors."""

import math
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsample.faults import Result, SamplingError, SamplingWarning, Status, first_status, nan_unless
from jaxsample.numerics.arguments import is_traced, one_array
from jaxsample.numerics.backend import force_recomputation, padded
from jaxsample.numerics.derivatives import divide
from jaxsample.numerics.patching import if_any
from jaxsample.numerics.shards import WHOLE, Shards
from jaxsample.numerics.special import times_exp
from jaxsample.samplers import pareto
from jaxsample.samplers.weights import kish_size, weigh

# An estimate that rests on fewer effective points than this, and under a tenth of all, is distrusted.
_LEAST_ESS = 10
_DISTRUSTED = (Status.OK, Status.NO_HITS, Status.LOW_ESS, Status.HEAVY_TAILS)
_BY_GRAVITY = (Status.NONFINITE_INTEGRAND, *_DISTRUSTED[1:])


class Estimate(Result):
    """A Monte Carlo estimate. Every field but `status` has the shape and structure of f's result.

    Attributes:
        value: the estimate.
        std_error: its standard error. It is infinite if f was zero at every point.
        log_value: log(value), which stays finite where `value` underflows. NaN for a negative value.
        relative_error: std_error / |value|, which does not underflow either.
        ess: the effective sample size of this integrand, |f| * weight.
        pareto_k: the shape of this integrand's tail. Over 0.5, its variance is infinite.
        status: a `Status`, the worst over f's components.
    """

    value: Any
    std_error: Any
    log_value: Any
    relative_error: Any
    ess: Any
    pareto_k: Any
    status: Array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(one_array("value", self.value), dtype, copy=copy)

    def __float__(self) -> float:
        return float(np.asarray(self))


class Ancestry(NamedTuple):
    """Where resampled points came from. Copies of one ancestor are not independent."""

    ancestors: Array  # for each point, its index among the original independent points
    shares: Array  # the original points' normalised weights

    def group(self, terms: Array, shards: Shards) -> Array:
        size = self.shares.size
        return shards.run(lambda rows: shards.segment_sums(rows[0], rows[1], size), (terms, self.ancestors))


class Origin(eqx.Module):
    """How weighted points were made, as far as their errors depend on it."""

    ancestry: Ancestry | None = None
    raw_log_weights: Array | None = None  # of the first points, before any smoothing or resampling
    pareto_k: Array | None = None  # of those, if smoothing has found it
    # If they are quasi-random, point i is in replicate i % replicates.
    replicates: int | None = eqx.field(default=None, static=True)
    # Whether they come in runs of a fixed length, each from one part of a mixture.
    stratified: bool = eqx.field(default=False, static=True)
    shards: Shards = eqx.field(default=WHOLE, static=True)


class Sums(NamedTuple):
    """What an estimate needs of its terms, f * weight / exp(log_scale). It is total / divisor."""

    total: Array
    absolute: Array
    squares: Array
    spread: Array  # the standard error of `total`
    divisor: Array  # the sum of a base for each point: its weight / exp(log_unit), or 1
    log_unit: Array
    shift: Array  # log_scale - log_unit
    # The sums of influence * base and of base**2. With them, estimates merge as if their points were pooled.
    coupling: Array
    base_squares: Array


def summed(values: Array, log_weights: Array, origin: Origin, *, normalise: bool) -> Sums:
    """For the self-normalised or plain estimate of each component of `values`, whose rows are points."""
    weights, ancestry = weigh(log_weights), origin.ancestry

    def column(array: Array) -> Array:
        return array.reshape(-1, *(1,) * (values.ndim - 1))

    # Each component is scaled by its own largest term. In a rare event, the largest weights are misses.
    offsets = column(log_weights - weights.log_peak)
    sizes = offsets + jnp.log(jnp.abs(values))
    largest = lax.stop_gradient(jnp.max(sizes, axis=0, keepdims=True))
    shift = jnp.where(jnp.isfinite(largest), largest, 0)

    def compute_terms(shift: Array) -> Array:
        # The cap touches only terms where f is zero, whose weight may be out of range at this scale.
        return jnp.exp(jnp.minimum(offsets - shift, math.log(jnp.finfo(values.dtype).max) - 1)) * values

    terms = compute_terms(shift)
    total = jnp.sum(terms, axis=0, keepdims=True)

    # Each independent point's influence on the estimate, by the delta method.
    count, relative = independent_points(values, origin), column(weights.relative)
    if ancestry is None:
        influence = compute_terms(force_recomputation(shift)) - (
            total / weights.total * relative if normalise else total / count
        )
    else:
        influence = ancestry.group(terms - total / weights.total * relative, origin.shards)
        if not normalise:
            influence += total * column(ancestry.shares - 1 / count)
        terms = ancestry.group(terms, origin.shards)
    is_plain = normalise and ancestry is None and origin.replicates is None
    coupling = jnp.sum(influence * relative, axis=0) if is_plain else jnp.zeros_like(total[0])
    if origin.stratified:  # neighbours share their stratum's mean, so their differences are free of it
        influence = jnp.diff(influence, axis=0) * 0.5**0.5
    spread = (
        _spread(influence) if origin.replicates is None else _replicated(influence, origin.replicates, terms)
    )

    of_terms = total[0], jnp.sum(jnp.abs(terms), axis=0), jnp.sum(terms * terms, axis=0), spread
    if normalise:
        return Sums(*of_terms, weights.total, weights.log_peak, shift[0], coupling, jnp.sum(relative**2))
    rows = jnp.asarray(len(values), values.dtype)
    return Sums(*of_terms, rows, jnp.zeros_like(rows), shift[0] + weights.log_peak, coupling, rows)


def independent_points(rows: Array, origin: Origin) -> int:
    return len(rows) if origin.ancestry is None else origin.ancestry.shares.size


def value_of(sums: Sums) -> Array:
    return jnp.where(sums.total == 0, sums.total, times_exp(divide(sums.total, sums.divisor), sums.shift))


def finished(sums: Sums, count: int, diagnosis: pareto.Diagnosis) -> Estimate:
    """From the sums over `count` independent points."""
    total, divisor, ess = sums.total, sums.divisor, kish_size(sums.absolute, sums.squares)
    spread = jnp.where((ess == 0) | (count == 1), jnp.inf, sums.spread)
    status = first_status(
        (~jnp.isfinite(total).all(), Status.NONFINITE_INTEGRAND),
        ((ess == 0).any(), Status.NO_HITS),
        ((ess < min(_LEAST_ESS, count / 10)).any(), Status.LOW_ESS),
        (diagnosis.is_heavy.any(), Status.HEAVY_TAILS),
    )
    fields = (
        value_of(sums),
        jnp.where(jnp.isinf(spread) | (spread == 0), spread, times_exp(spread / divisor, sums.shift)),
        jnp.log(divide(total, divisor)) + sums.shift,
        spread / jnp.abs(total),
        ess,
        diagnosis.shape,
    )
    return Estimate(*(nan_unless(jnp.isfinite(total), x) for x in fields), status)  # type: ignore[call-arg]


def estimate(values: Array, log_weights: Array, origin: Origin, *, normalise: bool) -> Estimate:
    sums = summed(values, log_weights, origin, normalise=normalise)
    sizes, raw = term_sizes(values - value_of(sums)[None] if normalise else values, log_weights, origin)
    diagnose = partial(pareto.diagnose, shards=origin.shards)
    diagnosis = verdict(diagnose(sizes), partial(diagnose, raw), len(values), origin.ancestry is not None)
    return finished(sums, independent_points(values, origin), diagnosis)


def assembled(structure: Any, parts: list[Estimate], given: Array) -> Estimate:
    """One estimate from those of a pytree's leaves, and from the status of the weights."""
    worst = [(part.status == status.value, status) for status in _BY_GRAVITY for part in parts]
    fields = {
        name: jax.tree.unflatten(structure, [nan_unless(given == 0, getattr(part, name)) for part in parts])
        for name in ("value", "std_error", "log_value", "relative_error", "ess", "pareto_k")
    }
    return Estimate(**fields, status=first_status((given != 0, given), *worst))


def _spread(influence: Array) -> Array:
    """The standard error of the sum of independent rows, which are centred."""
    count, squares = len(influence), jnp.sum(influence * influence, axis=0)
    return jnp.where(
        squares > 0, jnp.sqrt(jnp.where(squares > 0, squares, 1) * (count / max(count - 1, 1))), 0
    )


def _replicated(influence: Array, replicates: int, terms: Array) -> Array:
    rows = padded(influence, -(-len(influence) // replicates) * replicates)
    spread = _spread(rows.reshape(-1, replicates, *rows.shape[1:]).sum(axis=0))
    # Replicates may agree more closely than rounding, which they share, lets them be right.
    return jnp.maximum(spread, 2 * float(jnp.finfo(terms.dtype).eps) * jnp.abs(terms).sum(axis=0))


def term_sizes(values: Array, log_weights: Array, origin: Origin) -> tuple[Array, Array]:
    """The logs whose tails are judged: of the terms over the largest weight, and of the first weights."""
    raw = log_weights if origin.raw_log_weights is None else origin.raw_log_weights.astype(values.dtype)
    log_sizes = jnp.log(jnp.abs(values))
    if origin.ancestry is None:
        log_sizes += (raw - weigh(raw).log_peak).reshape(-1, *(1,) * (values.ndim - 1))
    return log_sizes, raw


def verdict(
    of_terms: pareto.Diagnosis, of_weights: Callable[[], pareto.Diagnosis], size: int, is_resampled: bool
) -> pareto.Diagnosis:
    shape, is_heavy = of_terms
    is_clear = pareto.is_clear(shape, size)
    if is_resampled:
        inherited = of_weights()
        return pareto.Diagnosis(
            jnp.maximum(shape, inherited.shape), (is_heavy & is_clear) | inherited.is_heavy
        )
    # Of many components, some pass 1/2 by chance. The weights settle a close call.
    unsure = (is_heavy & ~is_clear).any()
    is_confirmed = if_any(unsure, lambda _: of_weights().is_heavy, unsure)
    return pareto.Diagnosis(shape, is_heavy & (is_clear | is_confirmed))


def report[E: Estimate](result: E, depth: int = 2) -> E:
    """With concrete values, raise on a failure, and warn of an estimate that is only distrusted.

    The user's call is `depth` calls up.
    """
    if not is_traced(result):
        try:
            result._raise_if_faulty()
        except SamplingError as error:
            if not np.isin(result.status, _DISTRUSTED).all():
                raise
            warnings.warn(str(error), SamplingWarning, stacklevel=depth + 2)
    return result
