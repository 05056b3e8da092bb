"""Rejection sampling under a bound that is given or found."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxsample.faults import Status, blank_like, check_if_concrete, first_status
from jaxsample.numerics import arguments, requirements
from jaxsample.numerics.arguments import Real
from jaxsample.numerics.backend import block_size, clamp_max, clamp_min, in_rounds, varying_like
from jaxsample.numerics.indexing import rows_at, take, write_kept
from jaxsample.numerics.patching import if_any
from jaxsample.numerics.prefix_sums import rank_flags
from jaxsample.numerics.refusal import without_gradient
from jaxsample.numerics.sharding import Placement
from jaxsample.numerics.shards import Shards
from jaxsample.numerics.tracing import traced_for
from jaxsample.numerics.uniforms import child_keys, level_of_words, random_level_words
from jaxsample.samplers.draws import Draws
from jaxsample.samplers.envelope import find_peak
from jaxsample.samplers.proposals import LogTarget, Problem, Proposal, make_problem, size_of, where_rows

MAX_SAMPLES = 2**30
_INT32_MAX = 2**31 - 1
_MAX_PROPOSALS = 2**62
# Of a bound over the largest log ratio that was found, and the most times that it is sought.
_MARGIN, _MOST_SEARCHES = 0.01, 16

_NO_GRADIENT = (
    "rejection draws have no unbiased pathwise gradient. Differentiate through an inverse CDF (js.truncate) "
    "or through js.importance_sample, or wrap the draws in jax.lax.stop_gradient and use the score function"
)


def _try_block(problem: Problem, log_bound: Array, keys: Array) -> tuple[Any, list[Array], Array]:
    """Points, the words that accept them, and log ratios marked so that their maximum tells of any fault.

    A ratio that passes the bound by rounding alone becomes the bound. A vectorised maximum may drop NaN,
    so NaN becomes infinity, and infinity the largest float.
    """
    points = problem.propose(keys[0])
    log_ratio, rounding, _ = problem.densities(points)
    log_bound = log_bound.astype(log_ratio.dtype)
    marked = clamp_max(
        log_ratio, jnp.where(log_ratio - log_bound < rounding, log_bound, jnp.finfo(log_ratio.dtype).max)
    )
    marked = jnp.where(jnp.isnan(log_ratio), jnp.inf, marked)
    return points, random_level_words(keys[1], (problem.count,), marked.dtype), marked


def _accepts(words: list[Array], marked: Array, log_bound: Array) -> Array:
    return level_of_words(words).lower < jnp.exp(marked - log_bound.astype(marked.dtype))


def _verdict(problem: Problem, log_bound: Array, highest: Array) -> tuple[Array, Array]:
    """The largest log ratio and the status, from the largest marked one."""
    status = first_status(
        (~problem.proposal_is_valid(), Status.INVALID_PROPOSAL),
        (~jnp.isfinite(log_bound), Status.INVALID_BOUND),
        (highest == jnp.inf, Status.NAN_DENSITY),
        (highest > log_bound.astype(highest.dtype), Status.BOUND_VIOLATED),
    )
    seen = jnp.where(highest == jnp.finfo(highest.dtype).max, jnp.inf, highest)
    return jnp.where(highest == jnp.inf, jnp.nan, seen), status


def _on_each_shard(run: Callable[..., Draws], problem: Problem, log_bound: Array | None, key: Array) -> Draws:
    cut = Draws(True, True, *[False] * 6)  # type: ignore[arg-type]
    return problem.shards.run(lambda _, *shared: run(*shared), None, problem, log_bound, key, cut=cut)


def _masked_round(problem: Problem, log_bound: Array, key: Array) -> Draws:
    shards, count = problem.shards, problem.count * problem.shards.parts
    keys = child_keys(shards.own_key(key), jnp.arange(2, dtype=jnp.uint32))
    points, words, marked = _try_block(problem, log_bound, keys)
    seen, status = _verdict(problem, log_bound, shards.max(jnp.max(marked)))
    ok, accepted = status == 0, _accepts(words, marked, log_bound)
    rate = jnp.where(ok, shards.sum(accepted.sum()).astype(seen.dtype) / count, jnp.nan)
    points = where_rows(ok, points, blank_like)
    return Draws(points, accepted & ok, jnp.int32(count), rate, log_bound.astype(seen.dtype), seen, status)


_one_round = jax.jit(partial(_on_each_shard, _masked_round))


class _Progress(NamedTuple):
    samples: Any
    accepted: Array
    rounds: Array
    highest: Array  # of the marked log ratios
    last_index: Array  # in the last round, of the proposal that completed the samples, or else its size
    peak: Any  # the point at `highest`, if that is over the bound and was asked for


def _fill(
    problem: Problem,
    log_bound: Array,
    key: Array,
    first_round: Array,
    wanted: int,
    budget: int,
    blocks: int,
    keeps_peak: bool = False,
) -> tuple[Draws, _Progress]:
    """The first `wanted` acceptances in a stream of blocks, which no choice of `blocks` a round changes.

    Rounds before `first_round` were spent under a bound that failed. The numbers are each shard's.
    """
    size, shards, key = blocks * problem.count, problem.shards, problem.shards.own_key(key)
    # Each block takes two of a key's 2**32 children.
    budget = min(budget, (_INT32_MAX // blocks) * size)
    full_rounds, leftover = divmod(budget, size)

    def allowed_in(index: Array) -> Array:
        return jnp.where(index < full_rounds, jnp.int32(size), leftover)

    def try_round(index: Array) -> tuple[Any, list[Array], Array]:
        numbers = index.astype(jnp.uint32) * (2 * blocks) + jnp.arange(2 * blocks, dtype=jnp.uint32)
        keys, try_block = child_keys(key, numbers), partial(_try_block, problem, log_bound)
        if blocks == 1:
            return try_block(keys)
        tried = jax.vmap(try_block)(keys.reshape(blocks, 2))
        return jax.tree.map(lambda leaf: leaf.reshape(size, *leaf.shape[2:]), tried)

    def unfinished(progress: _Progress) -> Array:
        in_budget = progress.rounds < full_rounds + (leftover > 0)
        return (progress.accepted < wanted) & in_budget & (progress.highest <= ceiling)

    def run_round(progress: _Progress) -> _Progress:
        points, words, marked = try_round(progress.rounds)
        in_budget = jnp.arange(size, dtype=jnp.int32) < allowed_in(progress.rounds)
        flags, ranks, count = rank_flags(_accepts(words, marked, log_bound) & in_budget)
        write = partial(write_kept, slots=ranks + (progress.accepted - 1), kept=flags)
        samples = jax.tree.map(write, progress.samples, points)
        # The proposal that completes the samples fills the last row, and ends the count.
        last_index = jnp.sum(ranks < wanted - progress.accepted, dtype=jnp.int32)
        samples = jax.tree.map(
            lambda leaf, source: leaf.at[-1].set(take(source, last_index)), samples, points
        )
        highest, peak = jnp.maximum(progress.highest, jnp.max(marked)), progress.peak
        if keeps_peak:
            peak = if_any(highest > ceiling, lambda _: rows_at(points, jnp.argmax(marked)), peak)
        return _Progress(samples, progress.accepted + count, progress.rounds + 1, highest, last_index, peak)

    def make_zero_points(*shape: int) -> Any:
        return jax.tree.map(lambda leaf: jnp.zeros((*shape, *leaf.shape), leaf.dtype), problem.point)

    zero, nothing_seen = jnp.int32(0), jnp.array(-jnp.inf, problem.dtype)
    ceiling = jnp.where(_verdict(problem, log_bound, nothing_seen)[1] == 0, log_bound, jnp.nan).astype(
        problem.dtype
    )
    start = _Progress(make_zero_points(wanted), zero, first_round, nothing_seen, zero, make_zero_points())
    end = lax.while_loop(unfinished, run_round, varying_like(start, key))
    samples, accepted, rounds, highest, last, _ = end

    # Past int32, a float count is inexact but cannot wrap.
    count_type = np.dtype(np.int32) if budget * shards.parts <= _INT32_MAX else arguments.result_dtype()
    in_last_round = jnp.minimum(last + 1, allowed_in(rounds - 1))
    proposed = (rounds - 1).astype(count_type) * size + in_last_round.astype(count_type)
    proposed = jnp.where(rounds > 0, proposed, 0)

    seen, status = _verdict(problem, log_bound, shards.max(highest))
    sound, accepted = status == 0, jnp.minimum(accepted, wanted)
    mask = jnp.arange(wanted, dtype=jnp.int32) < jnp.where(sound, accepted, 0)
    tried = proposed - first_round.astype(count_type) * size
    accepted, proposed, tried = map(shards.sum, (accepted, proposed, tried))
    rate = jnp.where(sound, accepted.astype(seen.dtype) / jnp.maximum(tried.astype(seen.dtype), 1), jnp.nan)
    status = first_status((~sound, status), (accepted < wanted * shards.parts, Status.BUDGET_EXHAUSTED))
    samples = where_rows(mask, samples, blank_like)
    return Draws(samples, mask, proposed, rate, log_bound.astype(seen.dtype), seen, status), end


class _Attempt(NamedTuple):
    number: Array
    rounds: Array  # spent so far
    draws: Draws


def _search_and_fill(problem: Problem, key: Array, wanted: int, budget: int, blocks: int) -> Draws:
    """A proposal over the bound starts a new search, and all the draws anew."""
    keys = child_keys(key, jnp.arange(2, dtype=jnp.uint32))

    @jax.jit  # traced once, for its shapes too
    def attempt(number: Array, rounds: Array, hint: Any, known: Array) -> _Attempt:
        peak = find_peak(problem, child_keys(keys[0], number.astype(jnp.uint32)), hint)
        known = clamp_min(jnp.maximum(known, peak.log_ratio), -float(jnp.finfo(known.dtype).max) / 2)
        bound = known + (_MARGIN + 16 * float(jnp.finfo(known.dtype).eps) * jnp.abs(known))
        draws, end = _fill(
            problem,
            jnp.where(peak.unbounded, jnp.inf, bound),
            keys[1],
            rounds,
            wanted,
            budget,
            blocks,
            keeps_peak=True,
        )
        seen = jnp.maximum(draws.max_log_ratio, peak.log_ratio)
        is_violated = draws.status == Status.BOUND_VIOLATED.value
        unbounded = (draws.status == Status.INVALID_BOUND.value) | (is_violated & (seen == jnp.inf))
        unbounded |= is_violated & (number == _MOST_SEARCHES - 1)
        highest = jax.tree.map(partial(jnp.where, is_violated), end.peak, peak.point)
        status = first_status((unbounded, Status.UNBOUNDED_RATIO), (True, draws.status))
        place = problem.shards.best(highest, end.highest)
        return _Attempt(number + 1, end.rounds, replace(draws, max_log_ratio=seen, status=status, peak=place))

    def again(last: _Attempt) -> _Attempt:
        return attempt(last.number, last.rounds, last.draws.peak, last.draws.max_log_ratio)

    def unfinished(last: _Attempt) -> Array:
        return (last.number == 0) | (last.draws.status == Status.BOUND_VIOLATED.value)

    zero, nothing = jnp.int32(0), jnp.array(-jnp.inf, problem.dtype)
    origin = varying_like(jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), problem.point), key)
    blank = jax.tree.map(
        lambda x: jnp.zeros(x.shape, x.dtype), attempt.eval_shape(zero, zero, origin, nothing)
    )
    start = blank._replace(draws=replace(blank.draws, max_log_ratio=nothing))
    return lax.while_loop(unfinished, again, varying_like(start, key)).draws


@partial(jax.jit, static_argnums=(3, 4))
def _many_rounds(problem: Problem, log_bound: Array | None, key: Array, wanted: int, budget: int) -> Draws:
    def run(problem: Problem, log_bound: Array | None, key: Array) -> Draws:
        def in_blocks(blocks: int) -> Draws:
            if log_bound is None:
                return _search_and_fill(problem, key, wanted, budget, blocks)
            return _fill(problem, log_bound, key, jnp.int32(0), wanted, budget, blocks)[0]

        return in_rounds(in_blocks, min(wanted, budget), problem.count, size_of(problem.point))

    return _on_each_shard(run, problem, log_bound, key)


def _run(
    kernel: Any, problem_for: Callable[[Array], Problem], bound: Real | None, key: Array, *sizes: int
) -> Draws:
    key, problem = traced_for(key, problem_for, bound)
    draws = without_gradient(lambda *inputs: kernel(*inputs, key, *sizes), (problem, bound), _NO_GRADIENT)
    return check_if_concrete(draws)


def rejection_batch(
    key: Array,
    log_target: LogTarget,
    proposal: Proposal,
    num_proposals: int,
    *,
    log_bound: ArrayLike,
    out_sharding: Placement = None,
) -> Draws:
    """One round of rejection, with no loop: every proposal, beside a mask of the accepted ones.

    `log_target` maps one point to its log density, which need not be normalised. `log_bound` must be at
    least log_target(x) - proposal.log_prob(x) everywhere, and is checked on every proposal.
    """
    key = arguments.as_key(key)
    count = arguments.as_count("num_proposals", num_proposals, MAX_SAMPLES)
    bound = requirements.finite_scalar("log_bound", log_bound)
    shards = Shards.asked(out_sharding, count)
    problem_for = partial(
        make_problem,
        log_target=log_target,
        proposal=proposal,
        count_for=lambda _: count // shards.parts,
        shards=shards,
    )
    return _run(_one_round, problem_for, bound, key)


def rejection_sample(
    key: Array,
    log_target: LogTarget,
    proposal: Proposal,
    num_samples: int,
    *,
    log_bound: ArrayLike | None = None,
    max_proposals: int | None = None,
    out_sharding: Placement = None,
) -> Draws:
    """Exactly `num_samples` independent draws from the target, by rejection.

    The arguments are those of `rejection_batch`. Without `log_bound`, it searches for one. If a proposal then
    exceeds it, the bound rises and all draws are made anew. Memory does not depend on the acceptance rate.
    `max_proposals` defaults to 10**6 + 10**4 * num_samples, and at most 2**31 - 1. If it runs out, the
    error's `result` holds the draws so far, marked by `mask`.

    With `out_sharding`, each device fills its own rows from its own stream, on an equal share of the budget.
    """
    return sample_in_blocks(
        key, log_target, proposal, num_samples, log_bound, max_proposals, block_size, out_sharding
    )


def sample_in_blocks(
    key: Array,
    log_target: LogTarget,
    proposal: Proposal,
    num_samples: int,
    log_bound: ArrayLike | None,
    max_proposals: int | None,
    block_for: Callable[[int, int], int],
    out_sharding: Placement = None,
) -> Draws:
    """`rejection_sample`, with `block_for(draws, point size)` proposals at a time."""
    key = arguments.as_key(key)
    wanted = arguments.as_count("num_samples", num_samples, MAX_SAMPLES)
    if max_proposals is None:
        max_proposals = min(10**6 + 10**4 * wanted, _INT32_MAX)
    shards = Shards.asked(out_sharding, wanted)
    budget = arguments.as_count("max_proposals", max_proposals, _MAX_PROPOSALS, shards.parts) // shards.parts
    wanted //= shards.parts
    problem_for = partial(
        make_problem,
        log_target=log_target,
        proposal=proposal,
        count_for=partial(block_for, wanted),
        shards=shards,
    )
    bound = None if log_bound is None else requirements.finite_scalar("log_bound", log_bound)
    return _run(_many_rounds, problem_for, bound, key, wanted, budget)
