"""Searching for the largest ratio of a target to a proposal.

The ratio may jump, peak on the edge of a support or take integers, so the search uses no derivatives.
Points are columns here, since few coordinates in a row would not vectorise.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsample.numerics.backend import varying_like
from jaxsample.numerics.batching import chunked_under_vmap
from jaxsample.numerics.flat import Flat
from jaxsample.numerics.uniforms import child_keys, random_levels
from jaxsample.samplers.proposals import Problem, size_of

_PILOT = 2**15
# Climbers start from the best pilot point in each slice of the proposal, and at each of some distances.
_SLICES, _DISTANCES = 24, 7
_MOVES = 32
_MOST_STEPS = 400
# A climber rests after so many steps that each gain less than this.
_PATIENCE, _LEAST_GAIN = 6, 1e-4
# Climbers stay where the proposal's log density, and their distance, are within this of the pilot's.
_DEEPEST, _FURTHEST = 1000, 1e6


class Peak(NamedTuple):
    log_ratio: Array  # less what rounding may have added
    point: Any
    unbounded: Array


class _Ground(NamedTuple):
    """What the pilot shows of the proposal."""

    problem: Problem
    pilot: Array
    centre: Array
    reach: Array  # of each coordinate from the centre
    least_log_prob: Array

    def read(self, columns: Array) -> tuple[Array, Array]:
        """The log ratio and the proposal's log density. Where a formula overflows, nothing is learnt."""
        rows = columns.reshape(len(columns), -1).T
        found = self.problem.densities(Flat.of(self.problem.point).points(rows))
        heights = found.log_ratio - found.rounding
        heights = jnp.where(jnp.isfinite(heights), heights, -jnp.inf)
        return heights.reshape(columns.shape[1:]), found.log_prob.reshape(columns.shape[1:])

    def heights(self, columns: Array) -> Array:
        """Of a grid of points, and -inf where climbers may not go."""
        heights, log_prob = self.read(columns)
        near = (jnp.abs(columns - self.centre[:, None, None]) <= _FURTHEST * self.reach[:, None, None]).all(0)
        return jnp.where(near & (log_prob > self.least_log_prob - _DEEPEST), heights, -jnp.inf)


class _Climbers(NamedTuple):
    places: Array
    heights: Array
    strides: Array  # as shares of the distance between two proposals
    drifts: Array  # recent moves, summed
    idle: Array  # steps since a real gain


def _best_move(grid: Array, heights: Array) -> tuple[Array, Array, Array]:
    """For each climber, along the last axis: the place, its height and its index."""
    best = jnp.argmax(heights, axis=0)
    return jnp.take_along_axis(grid, best[None, None], axis=1)[:, 0], heights.max(axis=0), best


def _best_of_slices(pilot: Array, heights: Array, reach: Array) -> Array:
    """A low peak then has a climber of its own, though the pilot saw only its flank."""
    along = jnp.sum(pilot / jnp.where(reach > 0, reach, 1)[:, None], axis=0)
    slices = sum((along > along[cut]).astype(jnp.int32) for cut in range(_SLICES - 1))
    tops = jax.ops.segment_max(heights, slices, _SLICES)
    indices = jnp.where(heights == tops[slices], jnp.arange(len(heights), dtype=jnp.int32), 0)
    return pilot[:, jnp.maximum(jax.ops.segment_max(indices, slices, _SLICES), 0)]


def _first_grid(ground: _Ground, heights: Array, hint: Array) -> Array:
    """At first, near climbers stay, and far ones choose among pilot points that are pushed outward."""
    near = jnp.concatenate([_best_of_slices(ground.pilot, heights, ground.reach), hint[:, None]], axis=1)
    centre, count = ground.centre[:, None, None], _MOVES * _DISTANCES
    octaves = np.linspace(1, 4.2, count, dtype=near.dtype).reshape(_DISTANCES, _MOVES).T ** 2
    far = centre + (ground.pilot[:, :count].reshape(-1, _MOVES, _DISTANCES) - centre) * 2 ** octaves[None]
    return jnp.concatenate([jnp.broadcast_to(near[:, None], (len(near), _MOVES, _SLICES + 1)), far], axis=2)


def _moves(ground: _Ground, climbers: _Climbers, key: Array, step: Array) -> tuple[Array, Array]:
    """Along differences of proposals, along one coordinate, or onward. And each move's stride."""
    (size, count), dtype = climbers.places.shape, climbers.places.dtype
    lanes, length = np.arange(_MOVES)[:, None], _MOVES * count
    start = (step * 97) % (ground.pilot.shape[1] - 2 * length + 1)
    pairs = lax.dynamic_slice_in_dim(ground.pilot, start, 2 * length, 1).reshape(size, 2, _MOVES, count)
    factors = 2 ** (7 * random_levels(key, (_MOVES, count), dtype).lower - 4)
    coordinates = lax.broadcasted_iota(jnp.int32, (size, 1, 1), 0)
    kept = (lanes[None] >= 12) | (coordinates == (lanes.astype(np.int32)[None] + 8 * step) % size)
    moves = jnp.where(kept, (pairs[:, 0] - pairs[:, 1]) * climbers.strides[None, None], 0)
    moves = jnp.where(lanes[None] < 4, climbers.drifts[:, None], moves) * factors[None]
    return moves, climbers.strides[None] * jnp.where(lanes < 4, 2, factors)


def _climb(ground: _Ground, first_grid: Array, key: Array) -> _Climbers:
    def one_step(state: tuple[Array, _Climbers]) -> tuple[Array, _Climbers]:
        step, old = state
        moves, strides = _moves(ground, old, child_keys(key, step.astype(jnp.uint32)), step)
        grid = jnp.where(step == 0, first_grid, old.places[:, None] + moves)
        places, heights, best = _best_move(grid, ground.heights(grid))
        gains, stride = heights > old.heights, jnp.take_along_axis(strides, best[None], axis=0)[0]
        places = jnp.where(gains[None], places, old.places)
        return step + 1, _Climbers(
            places,
            jnp.maximum(heights, old.heights),
            jnp.where(step == 0, old.strides, jnp.where(gains, stride, old.strides / 8)),
            jnp.where(step == 0, 0, 0.7 * old.drifts + (places - old.places)),
            jnp.where(heights > old.heights + _LEAST_GAIN, 0, old.idle + 1),
        )

    def unfinished(state: tuple[Array, _Climbers]) -> Array:
        return (state[1].idle < _PATIENCE).any() & (state[0] < _MOST_STEPS)

    places = first_grid[:, 0]
    zeros = jnp.zeros_like(places[0])
    start = _Climbers(places, zeros - jnp.inf, zeros + 0.1, jnp.zeros_like(places), zeros.astype(jnp.int32))
    return lax.while_loop(unfinished, one_step, varying_like((jnp.int32(0), start), (ground, key)))[1]


def _never_ends(ground: _Ground, place: Array, height: Array, log_mean: Array) -> Array:
    """Whether the best place is on a slope that goes on rising, at a pole, or out of the proposal's reach."""
    offset, dtype = place - ground.centre, place.dtype
    outward = jnp.where(jnp.abs(offset) > ground.reach, offset, 0)[:, None] * np.array(
        [[0, 3, 15, 63]], dtype
    )
    hair = 64 * float(jnp.finfo(dtype).eps) * jnp.abs(place) + float(jnp.finfo(dtype).tiny) ** 0.6
    around = hair[:, None] * jnp.sign(ground.pilot[:, :30] - ground.pilot[:, 30:60])
    heights, log_probs = ground.read(place[:, None] + jnp.concatenate([outward, around, -around], axis=1))
    beside = heights[4:].max()
    is_remote = (log_probs[0] < ground.least_log_prob - 10) & (height > log_mean + 20)
    return (heights[:4].max() > height + 0.05) | ((beside > -jnp.inf) & (beside < height - 0.3)) | is_remote


def _search(inputs: tuple[Problem, Array, Any]) -> Peak:
    problem, key, hint = inputs
    flat, keys = Flat.of(problem.point), child_keys(key, jnp.arange(2, dtype=jnp.uint32))
    count = max(2**11, _PILOT // -(-size_of(problem.point) // 16))
    pilot = flat.rows(problem.propose_many(keys[0], count), problem.dtype).T
    heights, log_probs = _Ground(problem, *[pilot] * 4).read(pilot)
    centre = pilot[:, jnp.argmax(log_probs[:256])]
    reach = jnp.abs(pilot - centre[:, None]).max(axis=1)
    ground = _Ground(problem, pilot, centre, reach, jnp.where(log_probs > -jnp.inf, log_probs, jnp.inf).min())

    climbers = _climb(ground, _first_grid(ground, heights, flat.rows(hint, problem.dtype)), keys[1])
    place, height = climbers.places[:, jnp.argmax(climbers.heights)], climbers.heights.max()
    log_mean = jax.nn.logsumexp(heights) - np.log(count).item()
    return Peak(
        height, flat.points(place), _never_ends(ground, place, height, log_mean) & (height > -jnp.inf)
    )


@jax.jit
def find_peak(problem: Problem, key: Array, hint: Any) -> Peak:
    """The largest ratio that is found where the proposal is positive. One climber starts at `hint`."""
    return chunked_under_vmap(_search, _PILOT)((problem, key, hint))
