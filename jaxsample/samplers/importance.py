"""Importance sampling."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsample.distributions.interface import Distribution
from jaxsample.faults import Status, check_if_concrete, first_status
from jaxsample.numerics import arguments
from jaxsample.numerics.chunking import map_rows
from jaxsample.numerics.derivatives import with_gradient_of
from jaxsample.numerics.noise import Noise
from jaxsample.numerics.sharding import Placement
from jaxsample.numerics.shards import Shards
from jaxsample.numerics.sobol import MAX_COORDINATES, MOST_REPLICATES, sobol_words
from jaxsample.numerics.tracing import call_compiled, traced_for
from jaxsample.numerics.uniforms import MAX_DRAWS
from jaxsample.samplers.estimates import Origin
from jaxsample.samplers.proposals import LogTarget, Problem, Proposal, make_problem, revived
from jaxsample.samplers.weighted import Weighted
from jaxsample.samplers.weights import MAX_PARTICLES


def _quasi_random_points(problem: Problem, key: Array, replicates: int) -> Any:
    proposal = problem.proposal
    if not isinstance(proposal, Distribution):
        raise TypeError(
            "qmc=True needs an inverse CDF, so the proposal must be one of jaxsample's distributions"
        )
    size = arguments.as_count("with qmc, the number of coordinates", proposal._noise_size, MAX_COORDINATES)
    arguments.as_count("with qmc, the coordinates of all points", size * problem.count, MAX_DRAWS)
    words = sobol_words(key, problem.count, size, replicates, problem.dtype)
    return proposal._from_noise(Noise.of_words(words))


def _weighted_rows(problem: Problem, key: Array, replicates: int | None) -> tuple[Any, Array, Array]:
    points = _quasi_random_points(problem, key, replicates) if replicates else problem.propose_rows(key)
    log_weights = lax.stop_gradient(map_rows(lambda rows: problem.densities(rows).log_ratio, points))
    live = log_weights != -jnp.inf
    safe = jnp.where(live, problem.densities(revived(points, live, problem.shards)).log_ratio, 0)
    status = first_status((~problem.proposal_is_valid(), Status.INVALID_PROPOSAL))
    return points, with_gradient_of(log_weights, safe), status


@partial(jax.jit, static_argnums=2)
def _importance_sample(problem: Problem, key: Array, qmc: bool) -> Weighted:
    replicates = min(MOST_REPLICATES, problem.count) if qmc else None
    points, log_weights, status = problem.shards.run(
        lambda _, problem, key: _weighted_rows(problem, key, replicates),
        None,
        problem,
        key,
        cut=(True, True, False),
    )
    origin = Origin(replicates=replicates, shards=problem.shards)
    return Weighted(points, log_weights, _inherited_status=status, _origin=origin)


def importance_sample(
    key: Array,
    log_target: LogTarget,
    proposal: Proposal,
    num_samples: int,
    *,
    qmc: bool = False,
    out_sharding: Placement = None,
) -> Weighted:
    """Draw from `proposal`, and weigh each point by log_target(x) - proposal.log_prob(x).

    `log_target` maps one point to its log density, which need not be normalised, and is -inf where the
    density is zero. The proposal must cover the target, with tails at least as heavy.

    With `qmc`, the points are 32 independently scrambled Sobol sets, taken through the proposal's inverse
    CDF, and error bars come from their spread. `num_samples` is then best a power of two.

    `out_sharding` cuts the points among devices, where they stay for estimates and resampling.
    """
    key = arguments.as_key(key)
    count = arguments.as_count("num_samples", num_samples, MAX_PARTICLES)
    shards = Shards.asked(out_sharding, count)
    if qmc and shards:
        raise ValueError("qmc=True takes no out_sharding: under jax.shard_map, give each device its own key")
    key, problem = traced_for(
        key, lambda key: make_problem(key, log_target, proposal, lambda _: count // shards.parts, shards)
    )
    return check_if_concrete(call_compiled(_importance_sample, problem, key, bool(qmc)))
