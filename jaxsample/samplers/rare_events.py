"""The probability that a score reaches a threshold, by importance sampling in standard normal space."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxsample.distributions.interface import Distribution
from jaxsample.distributions.joint import Joint
from jaxsample.faults import Status, first_status, nan_unless
from jaxsample.numerics import arguments, requirements
from jaxsample.numerics.backend import clamp_min, varying_like
from jaxsample.numerics.batching import chunked_under_vmap
from jaxsample.numerics.indexing import largest
from jaxsample.numerics.matrices import contract, identity_like, squared_lengths, triangular_inverse
from jaxsample.numerics.noise import Noise
from jaxsample.numerics.refusal import without_gradient
from jaxsample.numerics.special import LOG_SQRT_2PI
from jaxsample.numerics.tracing import Traced, require_real_scalar, trace, traced_for
from jaxsample.numerics.uniforms import child_keys
from jaxsample.samplers.adaptation import (
    Components,
    Covered,
    Progress,
    clipped_weights,
    covered_draws,
    grown,
    refitted,
)
from jaxsample.samplers.design_points import Searchers, radius, search
from jaxsample.samplers.estimates import Estimate, Origin, estimate, report
from jaxsample.samplers.pareto import UNRELIABLE
from jaxsample.samplers.proposals import one_point_of
from jaxsample.samplers.weights import effective_size, weigh

MAX_INPUTS = 2**9
_MAX_COORDINATES = 2**30
_MOST_ROUNDS, _PATIENCE = 60, 3
# Effective draws over draws, at which adapting ends, and below which the result is widened.
_GOOD_ENOUGH, _ROUGH = 0.15, 0.3
# The share of the draws that all components divide equally, and one in how many comes from the covers.
_EVEN_SHARE, _COVERED = 0.15, 5

_NO_GRADIENT = (
    "rare_event counts hits, which have no pathwise gradient. Differentiate an integral of "
    "js.importance_sample in the inputs' density, with the proposal held still, or wrap the result in "
    "jax.lax.stop_gradient"
)

Score = Callable[[Array], Array]


class RareEvent(Estimate):
    """The `Estimate` of a probability, and what it took.

    Attributes:
        num_evaluations: of the score, in the search, the adaptation and the final draws together.
        max_score: the highest score among the final draws.
    """

    num_evaluations: Array
    max_score: Array

    def _advice(self, status: Status, index: tuple[int, ...]) -> str:
        spent, highest = (np.asarray(value)[index] for value in (self.num_evaluations, self.max_score))
        misfit = (
            "the proposal did not fit the event, so a few draws carry the estimate and its error cannot be "
            "trusted: raise num_samples, or split the event into simpler ones"
        )
        wordings = {
            Status.NO_HITS: (
                f"the threshold was not reached in {spent:,} evaluations, and the search ended at a score of "
                f"{highest:.7g}, so the probability is unknown: check that the score can reach the "
                "threshold, and that it rises on the way there"
            ),
            Status.LOW_ESS: misfit,
            Status.HEAVY_TAILS: misfit,
            Status.INVALID_BOUND: "threshold must be finite",
            Status.INVALID_PROPOSAL: "the inputs have invalid parameters: js.check(distribution) names them",
        }
        return wordings.get(status) or super()._advice(status, index)


def _first_components(found: Searchers, threshold: Array) -> Components:
    """One at each separate place where searchers ended, the nearest first, and one around the origin."""
    (size, count), hits, radii = found.places.shape, found.scores >= threshold, radius(found.places)
    room = min(max(2 * size, 62), 2**24 // size**2, count)
    ranks = jnp.where(hits.any(), jnp.where(hits, -radii, -jnp.inf), found.scores)

    def keep_best(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        used, kept, ranks = state
        best = jnp.argmax(ranks).astype(jnp.int32)
        return (
            used + 1,
            kept.at[used].set(best),
            jnp.where(radius(found.places - found.places[:, best, None]) > 1.2, ranks, -jnp.inf),
        )

    used, kept, _ = lax.while_loop(
        lambda state: (state[0] == 0) | ((state[0] < room) & (state[2].max() > -jnp.inf)),
        keep_best,
        varying_like((jnp.int32(0), jnp.zeros(room, jnp.int32), ranks), ranks),
    )
    places, radii = found.places[:, kept].T, radii[kept]
    # Past a flat boundary, the mass lies within about 1 / radius of it.
    units = places / clamp_min(radii, 1)[:, None]
    flattening = (1 - 1.5 / clamp_min(radii, 2))[:, None, None] * units[:, :, None] * units[:, None]
    means, factors = places + units / clamp_min(radii, 1.5)[:, None], identity_like(flattening) - flattening
    shares = jnp.where(
        jnp.arange(room, dtype=jnp.int32) < used, 1e-3 + jnp.exp((radii.min() ** 2 - radii**2) / 2), 0
    )
    wide = jnp.sqrt(1 + radii[0] ** 2 / size) * identity_like(factors[:2])
    return Components(
        jnp.concatenate([shares, shares.sum() * np.array([0.1, 0], shares.dtype)]),
        jnp.concatenate([means, 0 * means[:2]]),
        jnp.concatenate([jnp.linalg.cholesky(contract("kil,kjl->kij", factors, factors)), wide]),
    ).pruned()


def _spread_out(core: Components) -> Components:
    live = (core.shares > 0).astype(core.shares.dtype)
    return core._replace(shares=(1 - _EVEN_SHARE) * core.shares + _EVEN_SHARE * live / live.sum())


def _reshaped(core: Components, change: Callable[[Array], Array]) -> Components:
    def reshape(index: Array, factors: Array) -> Array:
        spread = contract("il,jl->ij", core.factors[index], core.factors[index])
        return factors.at[index].set(jnp.linalg.cholesky(change(spread)))

    return core._replace(factors=lax.fori_loop(jnp.int32(0), core.in_use, reshape, core.factors))


def _covering(spread: Array) -> Array:
    """No tail of the event is wider than a standard normal's, so this keeps the variance finite."""
    return 0.4 * spread + 0.7 * identity_like(spread)


def _eased(spread: Array) -> Array:
    """Up to twice the variance where it is small. Past a boundary the mass has an exponential's tail."""
    inverse = triangular_inverse(jnp.linalg.cholesky(identity_like(spread) + 2 * spread))
    damping = contract("ki,kj->ij", inverse, inverse)
    return spread + contract("ij,jk,kl->il", damping, spread, damping)


def _draws(core: Components, key: Array, count: int) -> tuple[Covered, Array]:
    """And their log weights, were all hits."""
    counts = count - count // _COVERED, count // _COVERED
    drawn = covered_draws(core, _reshaped(core, _covering), key, counts)
    log_normal = -squared_lengths(drawn.points) / 2 - len(drawn.points) * LOG_SQRT_2PI
    return drawn, log_normal - drawn.log_probs


def _adapted(score: Score, threshold: Array, first: Components, key: Array) -> tuple[Components, Array]:
    """By the cross-entropy method, at a lower level while hits are few. And how many scores it took."""
    size = first.means.shape[1]
    count = 2**12 if size <= 8 else 2**13

    def one_round(state: tuple[Progress, Array, Components]) -> tuple[Progress, Array, Components]:
        progress, highest, core = state
        core = _spread_out(core)
        drawn, log_weights = _draws(core, child_keys(key, progress.rounds.astype(jnp.uint32)), count)
        scores = score(drawn.points)
        top = largest(scores[::16], count // 256)[0]
        # On a plateau, the level is the first score above it.
        above = jnp.where(scores > top[-1], scores, jnp.inf).min()
        level = jnp.minimum(threshold, jnp.where(above < jnp.inf, above, top[-1]))
        log_weights = jnp.where(scores >= level, log_weights, -jnp.inf)
        efficiency = jnp.where(level >= threshold, effective_size(weigh(log_weights).relative) / count, 0)
        core = refitted(drawn, clipped_weights(log_weights, size))
        core = grown(
            core, drawn.points[:, jnp.argmax(log_weights)], (efficiency > 0) & (efficiency < _GOOD_ENOUGH / 3)
        )
        progress = progress.after(efficiency)
        rises = (level > highest) & (level < threshold)
        return progress._replace(stale=jnp.where(rises, 0, progress.stale)), jnp.maximum(level, highest), core

    def unfinished(state: tuple[Progress, Array, Components]) -> Array:
        progress = state[0]
        patience = jnp.where(progress.best < 0.02, 4 * _PATIENCE, _PATIENCE)
        return (progress.best < _GOOD_ENOUGH) & (progress.stale < patience) & (progress.rounds < _MOST_ROUNDS)

    start = varying_like((Progress.start(threshold.dtype), threshold - jnp.inf, first), (key, threshold))
    progress, _, core = lax.while_loop(unfinished, one_round, start)
    core = _reshaped(core, lambda spread: jnp.where(progress.best < _ROUGH, _eased(spread), spread))
    return _spread_out(core), progress.rounds * count


def _one_event(count: int, inputs: tuple[Traced, Distribution, Array, Array]) -> RareEvent:
    function, distribution, threshold, key = inputs
    dtype = arguments.computing_dtype(function.output, *jax.tree.leaves(function.inputs))
    threshold, keys = jnp.asarray(threshold, dtype), child_keys(key, jnp.arange(3, dtype=jnp.uint32))

    def raw_score(columns: Array) -> Array:
        return jax.vmap(function)(distribution._from_noise(Noise(columns.T))).astype(dtype)

    def score(columns: Array) -> Array:
        scores = raw_score(columns)
        return jnp.where(jnp.isnan(scores), -jnp.inf, scores)

    found, searched = search(score, threshold, keys[0], distribution._noise_size)
    core, adapted = _adapted(score, threshold, _first_components(found, threshold), keys[1])
    drawn, log_weights = _draws(core, keys[2], count)
    scores = raw_score(drawn.points)
    hits, undefined = (
        jnp.where(flags, log_weights, -jnp.inf) for flags in (scores >= threshold, jnp.isnan(scores))
    )
    result = estimate((scores >= threshold).astype(dtype), hits, Origin(stratified=True), normalise=False)
    fault = first_status(
        (~distribution.valid.all(), Status.INVALID_PROPOSAL),
        (~jnp.isfinite(threshold), Status.INVALID_BOUND),
        # Far beyond the event, a score may only have overflowed.
        (undefined.max() > hits.max() - 5, Status.NAN_SCORE),
    )
    fields = [nan_unless(fault == 0, field) for field in jax.tree.leaves(result)[:-1]]
    # The covers keep the variance finite, so only a tail that slows convergence is a fault.
    is_harmless = (result.status == Status.HEAVY_TAILS.value) & (result.pareto_k <= UNRELIABLE)
    status = first_status((fault != 0, fault), (~is_harmless, result.status))
    return RareEvent(*fields, status, searched + adapted + count, jnp.nanmax(scores))  # type: ignore[call-arg]


@partial(jax.jit, static_argnums=4)
def _rare_event(
    score: Traced, distribution: Distribution, threshold: Array, key: Array, count: int
) -> RareEvent:
    return chunked_under_vmap(partial(_one_event, count), max(count, 2**14))(
        (score, distribution, threshold, key)
    )


@jax.jit
def _some_points(distribution: Distribution, key: Array) -> Any:
    normal = varying_like(jnp.zeros((1, distribution._noise_size)), key)
    return distribution._from_noise(Noise(normal))


def rare_event(
    key: Array, score: Callable[[Any], Any], distribution: Any, threshold: ArrayLike, num_samples: int
) -> RareEvent:
    """P(score(X) >= threshold), from `num_samples` draws of a proposal that is first adapted to the event.

    `score` maps one point of `distribution` to a scalar, and should rise on the way to the event. It need
    not be differentiable. A batch, a `Joint`, or a list or dict of distributions gives independent inputs.
    Probabilities below the range of floats are in `log_value`.
    """
    arguments.require_function("score", score, "one point")
    source = (distribution if isinstance(distribution, Distribution) else Joint(distribution))._settled()
    size = arguments.as_count("the number of inputs", source._noise_size, MAX_INPUTS)
    count = arguments.as_count("num_samples", num_samples, _MAX_COORDINATES // size, least=2 * _COVERED)
    level = requirements.finite_scalar("threshold", threshold)
    key, function = traced_for(
        arguments.as_key(key),
        lambda key: trace(score, one_point_of(_some_points.eval_shape(source, key))),
        level,
    )
    require_real_scalar(
        "score", function, "return how far the point is toward the event, not whether it is in it"
    )
    found = without_gradient(
        lambda *inputs: _rare_event(*inputs, key, count), (function, source, level), _NO_GRADIENT
    )
    return report(found, depth=1)
