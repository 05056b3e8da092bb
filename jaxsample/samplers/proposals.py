"""A target and a proposal, checked and traced once, as both rejection and importance sampling use them."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsample.distributions.interface import Distribution
from jaxsample.numerics import arguments
from jaxsample.numerics.flat import Flat
from jaxsample.numerics.shards import WHOLE, Shards
from jaxsample.numerics.tracing import Traced, require_real_scalar, trace
from jaxsample.numerics.uniforms import child_keys

LogTarget = Callable[[Any], Any]


class Proposal(Protocol):
    def sample(self, key: Array, sample_shape: tuple[int, ...], /) -> Any: ...

    def log_prob(self, x: Any, /) -> Any: ...


class _TracedProposal(eqx.Module):
    """Any object with the two methods, as a pytree. It draws only as many points as it was traced for."""

    draw: Traced
    log_prob: Traced

    def sample(self, key: Array, sample_shape: tuple[int, ...]) -> Any:
        return self.draw(key)


class Densities(NamedTuple):
    log_ratio: Array  # log_target - log_prob, and -inf where the target is zero
    rounding: Array  # how far rounding may have moved it
    log_prob: Array


class Problem(eqx.Module):
    log_target: Traced
    proposal: Distribution | _TracedProposal
    count: int = eqx.field(static=True)  # on each shard
    shards: Shards = eqx.field(static=True, default=WHOLE)

    @property
    def point(self) -> Any:
        """The shapes and dtypes of one point."""
        return self.log_target.inputs[0]

    @property
    def dtype(self) -> np.dtype:
        """Of log ratios: the widest of what the two densities return."""
        proposal = self.proposal
        proposed = self.point if isinstance(proposal, Distribution) else proposal.log_prob.output
        return arguments.computing_dtype(self.log_target.output, *jax.tree.leaves(proposed))

    def propose(self, key: Array) -> Any:
        return self.proposal.sample(key, (self.count,))

    def propose_rows(self, key: Array) -> Any:
        """This shard's points. Those of jaxsample's distributions are the same however they are cut."""
        if not isinstance(self.proposal, Distribution):
            return self.propose(self.shards.own_key(key))
        shape = (self.count, *self.proposal.batch_shape)
        return self.proposal._draws(self.shards.block_key(key, self.count), shape)

    def propose_many(self, key: Array, count: int) -> Any:
        if isinstance(self.proposal, Distribution):
            return self.proposal.sample(key, (count,))
        blocks = jax.vmap(self.propose)(
            child_keys(key, jnp.arange(-(-count // self.count), dtype=jnp.uint32))
        )
        return jax.tree.map(lambda leaf: lax.collapse(leaf, 0, 2)[:count], blocks)

    def proposal_is_valid(self) -> Array:
        return jnp.all(self.proposal.valid) if isinstance(self.proposal, Distribution) else jnp.array(True)

    def densities(self, points: Any) -> Densities:
        target, proposed = jax.vmap(self.log_target)(points), jax.vmap(self.proposal.log_prob)(points)
        floats = [x.dtype for x in (target, proposed) if jnp.issubdtype(x.dtype, jnp.floating)]
        eps = max(float(jnp.finfo(dtype).eps) for dtype in (*floats, self.dtype))
        target = target.astype(self.dtype)
        proposed = proposed.astype(self.dtype).sum(axis=tuple(range(1, proposed.ndim)))
        # A point that both densities rule out has weight zero, not 0 / 0.
        log_ratio = jnp.where((target == -jnp.inf) & (proposed == -jnp.inf), -jnp.inf, target - proposed)
        return Densities(log_ratio, 8 * eps * (1 + jnp.abs(target) + jnp.abs(proposed)), proposed)


@jax.jit
def _one_draw(distribution: Distribution, key: Array) -> Array:
    return distribution.sample(key)


def _drawn(proposal: Any, count: int, key: Array) -> Any:
    """Distrax and TFP name the key `seed`, and do not take it first."""
    if {"seed", "sample_shape"} <= inspect.signature(proposal.sample).parameters.keys():
        return proposal.sample(seed=key, sample_shape=(count,))
    return proposal.sample(key, (count,))


def log_prob_of(proposal: Any, point: Any) -> Any:
    """NumPyro's formulas may go on outside the support, where the search for a bound also looks."""
    log_prob, contains = proposal.log_prob(point), getattr(getattr(proposal, "support", None), "check", None)
    return log_prob if contains is None else jnp.where(contains(point), log_prob, -jnp.inf)


def _trace_proposal(proposal: Any, key: Array, count: int) -> _TracedProposal:
    draw = trace(partial(_drawn, proposal, count), key)
    shapes = [leaf.shape for leaf in jax.tree.leaves(draw.output)]
    if not shapes or any(shape[:1] != (count,) for shape in shapes):
        raise ValueError(f"proposal.sample(key, ({count},)) must give {count} points, got shapes {shapes}")
    return _TracedProposal(draw, trace(partial(log_prob_of, proposal), one_point_of(draw.output)))


@jax.jit
def _first_row(points: Any) -> Any:
    def typed_as_a_row(leaf: Array) -> Array:
        # JAX refuses to index along an explicitly sharded axis.
        return leaf.max(axis=0) if any(jax.typeof(leaf).sharding.spec) else leaf[0]

    return jax.tree.map(typed_as_a_row, points)


def one_point_of(points: Any) -> Any:
    """The type of one point, which under `shard_map` says across which devices it varies."""
    return _first_row.eval_shape(points)


def size_of(point: Any) -> int:
    return max(1, Flat.of(point).size)


def make_problem(
    key: Array,
    log_target: LogTarget,
    proposal: Proposal,
    count_for: Callable[[int], int],
    shards: Shards = WHOLE,
) -> Problem:
    """Trace the user's code and check what it returns. `count_for(point size)` points are drawn at a time."""
    arguments.require_function("log_target", log_target, "one point")
    if not all(callable(getattr(proposal, name, None)) for name in ("sample", "log_prob")):
        raise TypeError(
            f"proposal must have sample(key, sample_shape) and log_prob(x), got {type(proposal).__name__}"
        )
    source: Distribution | _TracedProposal
    if isinstance(proposal, Distribution):
        source = proposal._settled()
        point = _one_draw.eval_shape(source, key)
        count = count_for(size_of(point))
    else:
        count = count_for(size_of(jax.eval_shape(partial(_drawn, proposal, 1), key)))
        source = _trace_proposal(proposal, key, count)
        point = one_point_of(source.draw.output)
    target = trace(log_target, point)
    require_real_scalar("log_target", target, "sum over the point's axes, and batch problems with jax.vmap")
    return Problem(target, source, count, shards)


def where_rows(keep: Array, points: Any, otherwise: Callable[[Array], Array]) -> Any:
    """`points`, with `otherwise(leaf)` in the rows that are not kept."""

    def choose(leaf: Array) -> Array:
        rows = keep.reshape(keep.shape + (1,) * (leaf.ndim - keep.ndim))
        return jnp.where(rows, leaf, jnp.broadcast_to(otherwise(leaf), leaf.shape))

    return jax.tree.map(choose, points)


def revived(points: Any, live: Array, shards: Shards = WHOLE) -> Any:
    """`points`, with a live one in place of each dead one.

    User code may have NaN derivatives at a point of zero weight, which no later mask removes.
    """
    # Unlike argmax, a plain maximum is vectorised on a CPU.
    index = jnp.max(jnp.where(live, jnp.arange(live.size, dtype=jnp.int32), 0))
    return where_rows(live, points, lambda leaf: shards.best(leaf[index], live[index].astype(jnp.int32)))
