"""A mixture between bounds: its truncated components, reweighted, and what follows from theirs."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsample.distributions import kernels
from jaxsample.distributions.counts.pmf import OPEN
from jaxsample.distributions.mixtures.components import Components
from jaxsample.distributions.probabilities import tails_of
from jaxsample.distributions.tabular.categorical import Categorical
from jaxsample.distributions.truncated import truncate
from jaxsample.distributions.univariate import Univariate
from jaxsample.numerics.arguments import Shape
from jaxsample.numerics.indexing import rows_at
from jaxsample.numerics.scaled import Scaled
from jaxsample.numerics.uniforms import Level, child_keys

# Past so many scalar components of one family, each draw takes its own parameters and is made once.
# Without a short formula such a draw is slow.
_GATHERED = 2
_GATHERED_SLOWLY = 64


class Blend(NamedTuple):
    components: Components
    weights: Scaled  # they sum to 1 along the last axis, before which they have the batch's rank
    log_mass: Array

    @property
    def dtype(self) -> np.dtype:
        return self.log_mass.dtype

    @property
    def shares(self) -> Array:
        return self.weights.to_float()

    def aligned(self, value: Array, rank: int | None = None) -> Array:
        value = value if value.dtype in (np.int32, bool) else value.astype(self.dtype)
        return lax.broadcast_to_rank(value, self.log_mass.ndim if rank is None else rank)

    def each(self, function: Callable[[Any], Any]) -> Any:
        return self.components.each(lambda component: jax.tree.map(self.aligned, function(component)))

    def weighted_sum(self, logs: Callable[[Any], Sequence[Array]]) -> list[Scaled]:
        """Of the exponential of each array in `logs(component)`."""

        def weighted(log: Array, index: Array) -> Scaled:
            rank = max(log.ndim, self.log_mass.ndim)
            weight = Scaled(*(self.aligned(leaf[..., index], rank) for leaf in self.weights))
            # A component without weight may have a pole.
            log = self.aligned(log, rank)
            return weight.times(Scaled.of_log(jnp.where(weight.is_zero & (log == jnp.inf), -jnp.inf, log)))

        return self.components.fold(
            lambda component, index: [weighted(log, index) for log in logs(component)],
            lambda firsts, seconds: list(map(Scaled.plus, firsts, seconds)),
        )


def blend(
    components: Components, weights: Scaled, low: Array | None, high: Array | None
) -> tuple[Blend, Array]:
    """And where it is valid. `weights` have the batch's rank and an axis more, and the bounds that rank."""
    rank, dtype = weights.mantissa.ndim - 1, weights.mantissa.dtype

    def cut(component: Any) -> tuple[Any, tuple[Array, ...]]:
        whole = component._settled()
        if low is None and high is None:
            return whole, tuple(lax.broadcast_to_rank(x, rank) for x in (whole.valid, jnp.zeros((), dtype)))
        misses = lax.broadcast_to_rank(component._parts()[0]._is_empty(truncate(component, low, high)), rank)
        # A component that the bounds miss is left whole, and gets no weight.
        bounds = (
            None
            if bound is None
            else jnp.where(misses, side * (OPEN if bound.dtype == np.int32 else jnp.inf), bound)
            for bound, side in ((low, -1), (high, 1))
        )
        part = truncate(component, *bounds)._settled()
        valid, *logs = (lax.broadcast_to_rank(x, rank) for x in (part.valid, part.log_mass, whole.log_mass))
        return part, (valid, jnp.where(misses, -jnp.inf, logs[0] - logs[1]).astype(dtype))

    components, (valid, log_masses) = components.changed(cut)
    kept = weights.times(Scaled.of_log(log_masses))
    kept = Scaled(*jnp.broadcast_arrays(*kept))
    total = kept.sum()
    lost = weights.times(-jnp.expm1(jnp.minimum(log_masses, 0))).sum()
    normalised = kept.times(Scaled(*(leaf[..., None] for leaf in total.inverse())))
    log_mass = tails_of(jnp.zeros_like(total.mantissa), total, lost)[1].lower
    return Blend(components, normalised, log_mass), valid.all(axis=-1) & (total.mantissa > 0)


def log_prob(blend: Blend, x: Any) -> Array:
    return blend.weighted_sum(lambda component: [component.log_prob(x)])[0].log()


def tails(blend: Blend, x: Array) -> tuple[Level, Level]:
    return tails_of(x, *blend.weighted_sum(lambda component: component._log_tails(x)))


def _averaged(shares: Array, values: Array) -> Array:
    """Along the last axis. What a component without weight gives may be infinite."""
    return jnp.sum(shares * jnp.where((shares == 0) & ~jnp.isfinite(values), 0, values), axis=-1)


def moment(blend: Blend, order: int) -> Array:
    shares, means = blend.shares, blend.each(lambda component: component.mean)
    mean = _averaged(shares, means)
    if order == 1:
        return mean
    spreads = blend.each(lambda component: component.variance) + (means - mean[..., None]) ** 2
    return jnp.where(jnp.isinf(mean), jnp.inf, _averaged(shares, spreads))


def expectation(blend: Blend, f: Any) -> tuple[Any, Array]:
    shares, rank = blend.shares, blend.log_mass.ndim

    def of_component(component: Univariate) -> tuple[Any, Array]:
        dtype = f.inputs[0].dtype
        values, resolved = component._expectation(lambda x: f(x.astype(dtype)))
        return jax.tree.map(
            lambda leaf: blend.aligned(leaf, rank + leaf.ndim - resolved.ndim), (values, resolved)
        )

    values, resolved = blend.components.each(of_component)

    def average(leaf: Array) -> Array:
        return _averaged(jnp.expand_dims(shares, tuple(range(rank, leaf.ndim - 1))), leaf)

    return jax.tree.map(average, values), (resolved | (shares == 0)).all(axis=-1)


def _is_worth_gathering(components: Components) -> bool:
    stacked = components.stacked
    if not isinstance(stacked, Univariate) or stacked._holds_functions() or components.size <= _GATHERED:
        return False
    if any(leaf.ndim > 1 for leaf in jax.tree.leaves(stacked)):
        return False
    return components.size > _GATHERED_SLOWLY or kernels.set_up.eval_shape(stacked)[0] is None


def chooser(blend: Blend) -> Categorical:
    return Categorical(lax.stop_gradient(blend.weights).relative()[0])


def composed_draws(blend: Blend, key: Array, shape: Shape) -> Any:
    """Each from a component that is chosen by its weight."""
    keys = child_keys(key, jnp.arange(blend.components.size + 1, dtype=jnp.uint32))
    chosen = chooser(blend)._draws(keys[-1], shape)
    stacked = blend.components.stacked
    if _is_worth_gathering(blend.components):
        return blend.aligned(rows_at(stacked, jnp.maximum(chosen, 0))._draws(keys[0], shape))
    return composed(blend, chosen, lambda component, index: component._draws(keys[index], shape))


def composed(blend: Blend, chosen: Array, draws: Callable[[Any, Array], Any]) -> Any:
    """At each place, what `draws(component, index)` has there for the chosen component."""

    def term(component: Any, index: Array) -> Any:
        def kept(leaf: Array) -> Array:
            return jnp.where(
                jnp.expand_dims(chosen == index, tuple(range(chosen.ndim, leaf.ndim))),
                blend.aligned(leaf, leaf.ndim),
                0,
            )

        return jax.tree.map(kept, draws(component, index))

    return blend.components.fold(term, lambda first, second: jax.tree.map(operator.add, first, second))
