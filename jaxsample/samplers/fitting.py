"""Fitting a proposal to a target."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.special import gammaincinv

from jaxsample.distributions.interface import Distribution
from jaxsample.distributions.mixtures.mixture import Mixture
from jaxsample.distributions.multivariate import MultivariateStudentT
from jaxsample.faults import Result, Status, check_if_concrete, first_status, nan_unless
from jaxsample.numerics import arguments
from jaxsample.numerics.arguments import Shape
from jaxsample.numerics.backend import varying_like
from jaxsample.numerics.batching import chunked_under_vmap
from jaxsample.numerics.flat import Flat
from jaxsample.numerics.matrices import contract, lower_factor, product
from jaxsample.numerics.noise import Noise
from jaxsample.numerics.sharding import Placement
from jaxsample.numerics.tracing import Traced, require_real_scalar, trace, traced_for
from jaxsample.numerics.uniforms import child_keys
from jaxsample.samplers.adaptation import (
    Components,
    Progress,
    clipped_weights,
    covered_draws,
    grown,
    refitted,
)
from jaxsample.samplers.laplace import Laplace, laplace
from jaxsample.samplers.proposals import LogTarget
from jaxsample.samplers.weights import effective_size, weigh

MAX_PARAMETERS = 2**10
_MAX_ROUND = 2**22
_COMPONENTS = 6
# One draw in so many comes from the cover, which has one of these degrees of freedom.
_COVERED, _COVER_DFS = 10, (3.0, 1.0)
_MOST_ROUNDS, _PATIENCE = 40, 4
# Effective draws over draws, at which fitting ends.
_GOOD_ENOUGH = 0.9


class FittedProposal(Distribution, Result):
    """What `fit_proposal` returns. Its points have the structure of the initial position.

    Attributes:
        mixture: of Student t's, over the position's entries as one vector.
        efficiency: effective draws over draws, in the last round of fitting.
        status: a `Status`.
    """

    mixture: Mixture
    efficiency: Array
    status: Array
    _flat: Flat = eqx.field(static=True)

    @property
    def event_shape(self) -> Any:
        return self._flat.structure.unflatten(self._flat.shapes)

    @property
    def valid(self) -> Array:
        return self.ok

    def sample(
        self, key: Array, sample_shape: int | Sequence[int] = (), *, out_sharding: Placement = None
    ) -> Any:
        return self._flat.points(self.mixture.sample(key, sample_shape, out_sharding=out_sharding))

    def _draws(self, key: Array, shape: Shape) -> Any:
        return self._flat.points(self.mixture._draws(key, shape))

    def log_prob(self, x: Any) -> Array:
        return self.mixture.log_prob(self._flat.rows(x, self.efficiency.dtype))

    @property
    def batch_shape(self) -> Shape:
        return self.status.shape

    @property
    def _noise_size(self) -> int:
        return self.mixture._noise_size

    def _from_noise(self, noise: Noise) -> Any:
        return self._flat.points(self.mixture._from_noise(noise))

    def _core_ranks(self) -> list[int]:
        return [*self.mixture._core_ranks(), 0, 0]


def _stretches(df: float, count: int, dtype: np.dtype) -> np.ndarray:
    """What turns normals into t's, as evenly spread levels: far cheaper to compile than gamma draws."""
    levels = (np.argsort(np.arange(count) * (5**0.5 - 1) / 2 % 1).argsort() + 0.5) / count
    return (gammaincinv(df / 2, levels) / (df / 2)).astype(dtype) ** -0.5


def _cover(core: Components, df: Array) -> Components:
    """One component, with the core's mean and spread."""
    mean = product(core.shares, core.means)
    offsets = core.means - mean[None]
    spread = contract("k,kil,kjl->ij", core.shares, core.factors, core.factors)
    spread += contract("k,ki,kj->ij", core.shares, offsets, offsets)
    return Components(jnp.ones_like(core.shares[:1]), mean[None], jnp.linalg.cholesky(spread)[None], df)


def _adapted(
    log_density: Any, start: Laplace, key: Array, count: int
) -> tuple[Components, Components, Array]:
    """The core, its cover and their efficiency, in coordinates along the start's axes."""
    size, dtype = len(start.centre), start.centre.dtype
    core_df, counts = 20.0 + 2 * size, (count - count // _COVERED, count // _COVERED)
    cover_df = jnp.where(start.heavy, *_COVER_DFS[::-1]).astype(dtype)
    stretches = (
        jnp.asarray(_stretches(core_df, counts[0], dtype)),
        jnp.where(start.heavy, *(_stretches(df, counts[1], dtype) for df in _COVER_DFS[::-1])),
    )

    def one_round(state: tuple[Progress, Array, Components]) -> tuple[Progress, Array, Components]:
        progress, _, core = state
        own_key = child_keys(key, progress.rounds.astype(jnp.uint32))
        drawn = covered_draws(core, _cover(core, cover_df), own_key, counts, stretches)
        log_weights = jax.vmap(log_density, 1)(start.centre[:, None] + product(start.axes, drawn.points))
        log_weights = jnp.where(jnp.isfinite(log_weights), log_weights - drawn.log_probs, -jnp.inf)
        raw = weigh(log_weights)
        efficiency = effective_size(raw.relative) / count
        core = refitted(drawn, clipped_weights(log_weights, size))
        progress = progress.after(efficiency)
        # Once the components have settled, a point that stands out shows where one is missing.
        wanted = (progress.rounds > 1) & (progress.stale < _PATIENCE - 1) & (raw.total < count / 4)
        wanted &= (efficiency < _GOOD_ENOUGH) & (progress.rounds < _MOST_ROUNDS)
        return progress, efficiency, grown(core, drawn.points[:, jnp.argmax(log_weights)], wanted)

    def unfinished(state: tuple[Progress, Array, Components]) -> Array:
        progress, efficiency, _ = state
        patience = _PATIENCE + 2 * (efficiency < 0.3).astype(jnp.int32)
        patience = jnp.where(progress.best < 0.1, 3 * _PATIENCE, patience)
        improves = (progress.stale < patience) & (efficiency < _GOOD_ENOUGH)
        return start.found & (improves | (progress.rounds < 2)) & (progress.rounds < _MOST_ROUNDS)

    factors = jnp.broadcast_to(jnp.eye(size, dtype=dtype), (_COMPONENTS, size, size))
    core = Components(
        jnp.eye(_COMPONENTS, dtype=dtype)[0], factors[:, 0] * 0, factors, jnp.array(core_df, dtype)
    )
    first = varying_like((Progress.start(dtype), jnp.zeros((), dtype), core), (start, key))
    _, efficiency, core = lax.while_loop(unfinished, one_round, first)
    return core, _cover(core, cover_df), efficiency


def _fit_one(count: int, inputs: tuple[Traced, Any, Array]) -> FittedProposal:
    log_target, position, key = inputs
    flat, dtype = Flat.of(position), arguments.computing_dtype(*jax.tree.leaves(position))

    def log_density(x: Array) -> Array:
        return log_target(flat.points(x)).astype(dtype)

    first = flat.rows(position, dtype)
    start = laplace(log_density, first)
    core, cover, efficiency = _adapted(log_density, start, key, count)
    status = first_status(
        (~jnp.isfinite(log_density(first)) | ~jnp.isfinite(first).all(), Status.INVALID_START),
        (~start.found | ~(efficiency > 0), Status.NO_MODE),
    )
    shares = jnp.concatenate([core.shares * (1 - 1 / _COVERED), cover.shares / _COVERED])
    means, size = jnp.concatenate([core.means, cover.means]), len(first)
    # Wider than the best fit, the weights have a lighter tail and the estimates are as precise.
    factors = jnp.concatenate([core.factors * (1 + 0.25 / math.sqrt(max(size, 10))), cover.factors * 1.5])
    df = jnp.array([6 + size] * _COMPONENTS + [cover.df], dtype)
    means = nan_unless(status == 0, start.centre[None] + product(means, start.axes.T))
    components = MultivariateStudentT(df, means, lower_factor(product(start.axes[None], factors)))
    return FittedProposal(
        Mixture(components, probs=shares), nan_unless(status == 0, efficiency), status, flat
    )


@partial(jax.jit, static_argnums=3)
def _fit(log_target: Traced, position: Any, key: Array, count: int) -> FittedProposal:
    return chunked_under_vmap(partial(_fit_one, count), count)((log_target, position, key))


def fit_proposal(
    key: Array, log_target: LogTarget, initial_position: Any, *, num_samples: int | None = None
) -> FittedProposal:
    """A heavy-tailed mixture that is close to the target, for importance or rejection sampling.

    It climbs from `initial_position`, an array or a pytree, to a mode, and then adapts to its own weighted
    draws, `num_samples` a round. `log_target` must be differentiable by JAX. Modes far from the first may
    be missed. The result is held still under differentiation, as importance weights need.
    """
    arguments.require_function("log_target", log_target, "one point")
    position = arguments.as_tree(_as_floats, initial_position)
    size = arguments.as_count("the number of parameters", Flat.of(position).size, MAX_PARAMETERS)
    if num_samples is None:
        num_samples = min(max(2**12, 512 * size), 2**16)
    count = arguments.as_count("num_samples", num_samples, _MAX_ROUND, least=2**8)
    key = arguments.as_key(key)
    position, target = traced_for(position, partial(trace, log_target), key)
    require_real_scalar("log_target", target, "sum over the point's axes, and batch problems with jax.vmap")
    inputs = target, position
    return check_if_concrete(
        _fit(*lax.stop_gradient(inputs) if arguments.is_traced(inputs) else inputs, key, count)
    )


def _as_floats(value: Any) -> Array:
    real = arguments.as_real("initial_position", value)
    return jnp.asarray(real, arguments.result_dtype(real))
