"""Exact draws and weighted points for one tilted problem, and the words for their faults."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsample.distributions.interface import Distribution
from jaxsample.faults import Status, first_status, nan_unless
from jaxsample.numerics.backend import block_size, clamp_max, run_unfused
from jaxsample.numerics.sobol import MOST_REPLICATES, sobol_words
from jaxsample.numerics.uniforms import random_level_words
from jaxsample.samplers.boxes.sweep import sweep
from jaxsample.samplers.boxes.tilt import Tilt
from jaxsample.samplers.draws import Draws
from jaxsample.samplers.estimates import Estimate, Origin
from jaxsample.samplers.rejection import sample_in_blocks
from jaxsample.samplers.weighted import Weighted


def status_of(tilt: Tilt, valid: Array) -> Array:
    return first_status((~valid, Status.INVALID_BOX), (~tilt.converged, Status.NO_TILT))


class _Proposal(Distribution):
    """A point is a pair: the place, and its log weight less the bound."""

    tilt: Tilt
    usable: Array

    def sample(self, key: Array, sample_shape: int | Sequence[int] = ()) -> Any:
        shape, scales = np.broadcast_shapes(sample_shape), self.tilt.scales
        words = random_level_words(key, (len(scales), int(np.prod(shape))), scales.dtype)
        x, log_weights = sweep(self.tilt, words)
        return x.reshape(*shape, -1), clamp_max(log_weights, 0).reshape(shape)

    def log_prob(self, x: Any) -> Array:
        return jnp.zeros_like(x[1])

    @property
    def event_shape(self) -> Any:
        return self.tilt.scales.shape, ()

    @property
    def valid(self) -> Array:
        return self.usable

    def _raise_if_faulty(self) -> None:
        """The box reports its own faults."""


class BoxDraws(Draws):
    def _advice(self, status: Status, index: tuple[int, ...]) -> str:
        if status != Status.BUDGET_EXHAUSTED:
            return super()._advice(status, index)
        return (
            f"{self._shortfall(index)}. Raise max_proposals in draws(), or take weighted() points, which "
            "need no rejection"
        )


def exact_draws(tilt: Tilt, status: Array, key: Array, count: int, budget: int | None) -> BoxDraws:
    def block_for(wanted: int, size: int) -> int:
        # A sweep takes one coordinate at a time, so long points need as many in a round as short ones.
        return block_size(wanted, min(size, 32))

    draws = sample_in_blocks(
        key, lambda point: point[1], _Proposal(tilt, status == 0), count, 0, budget, block_for
    )
    draws = replace(
        draws,
        samples=draws.samples[0],
        log_bound=tilt.log_bound,
        max_log_ratio=draws.max_log_ratio + tilt.log_bound,
        status=first_status((status != 0, status), (True, draws.status)),
    )
    return BoxDraws(**vars(draws))


def weighted_points(tilt: Tilt, status: Array, key: Array, count: int, log_scale: Array | float) -> Weighted:
    """From Sobol points. Weights are over the bound, and then times exp(log_scale)."""
    replicates = min(MOST_REPLICATES, count)
    words = sobol_words(key, count, len(tilt.scales), replicates, tilt.scales.dtype)
    x, log_weights = sweep(tilt, run_unfused(lambda words: [word.T for word in words], words))
    x, log_weights = (nan_unless(status == 0, part) for part in (x, log_weights + log_scale))
    return Weighted(x, log_weights, _inherited_status=status, _origin=Origin(replicates=replicates))


def with_rounding(mass: Estimate, tilt: Tilt) -> Estimate:
    """Sobol points may agree far more closely than the bound, which they all share, is computed."""
    # The last term is how much rounding the covariance moves it.
    variances = 1 + jnp.sum(tilt.coupling**2, axis=1)
    terms = jnp.abs(tilt.log_bound) + len(tilt.scales) + jnp.sum(tilt.summary.mean**2 * variances)
    relative = mass.relative_error + float(jnp.finfo(terms.dtype).eps) * jax.lax.stop_gradient(terms)
    return eqx.tree_at(
        lambda own: (own.relative_error, own.std_error), mass, (relative, relative * mass.value)
    )
