from collections.abc import Sequence
from functools import cache, partial, reduce
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxsample.distributions.engine import Engine, aligned
from jaxsample.distributions.interface import Distribution
from jaxsample.distributions.mixtures import blend, quantiles
from jaxsample.distributions.mixtures.components import Components
from jaxsample.distributions.tabular import columns
from jaxsample.distributions.tabular.categorical import masses_of, weight_requirements
from jaxsample.distributions.univariate import Purpose, Univariate, Untruncated
from jaxsample.faults import blank_unless
from jaxsample.numerics import arguments, requirements
from jaxsample.numerics.arguments import Real, Shape
from jaxsample.numerics.noise import Noise
from jaxsample.numerics.refusal import refuse_gradient
from jaxsample.numerics.requirements import Requirement


def _restrict(
    mixture: "Mixture", low: Real | None, high: Real | None, dtype: np.dtype, rank: int
) -> tuple[blend.Blend, Array]:
    working = arguments.working_dtype(dtype)
    given = (
        None if x is None else lax.broadcast_to_rank(x.astype(working), rank + 1)
        for x in (mixture.probs, mixture.logits)
    )
    probs, logits = given
    if probs is None and logits is None:
        probs = jnp.ones((1,) * rank + (mixture._count,), working)
    flags = [
        requirements.satisfied([wanted], working).all(axis=-1)
        for wanted in weight_requirements(probs, logits)
    ]
    bounds = (
        None if x is None else lax.broadcast_to_rank(aligned(x, working, rank), rank) for x in (low, high)
    )
    # Half precision is computed in float32.
    components = jax.tree.map(
        lambda leaf: leaf.astype(working) if dtype != working and leaf.dtype == dtype else leaf,
        jax.tree.map(jnp.asarray, mixture.components),
    )
    view, valid = blend.blend(Components.of(components), masses_of(probs, logits), *bounds)
    return view, reduce(jnp.logical_and, flags, valid)


@cache
def _engine_like(engine: Engine) -> Engine:
    has_atoms = engine.integer or engine.has_round_steps
    return engine._replace(
        restrict=_restrict,
        log_prob=blend.log_prob,
        tails=blend.tails,
        log_mass=lambda view: view.log_mass,
        quantile=partial(quantiles.quantile, integer=engine.integer, has_atoms=has_atoms),
        set_up=lambda view: None,
        draw=partial(quantiles.draw, has_atoms=has_atoms),
        moment=blend.moment,
        expectation=blend.expectation,
        randomness=lambda key, shape, dtype: (key, shape),
        stranded=None if has_atoms else quantiles.stranded,
        has_round_steps=has_atoms,
    )


def _kind(component: Distribution) -> Any:
    """What must agree for log_prob to mean the same in each."""
    if not isinstance(component, Univariate):
        return f"points of shape {component.event_shape}"
    engine = component._parts()[0]._engine
    return "counts" if engine.integer else "data" if engine.has_round_steps else "a density"


class Mixture(Untruncated):
    """A weighted sum of distributions: a list of any, or one whose last batch axis runs over the components.

    Weights are `probs` or `logits`, which need not be normalised, or else equal. Univariate components give
    the whole interface, and others `sample` and `log_prob`.
    """

    components: tuple[Distribution, ...] | Distribution
    probs: Array | None
    logits: Array | None

    _bounds_must: ClassVar[str | None] = "enclose some of the probability"

    def __init__(
        self,
        components: Sequence[Distribution] | Distribution,
        *,
        probs: ArrayLike | None = None,
        logits: ArrayLike | None = None,
    ) -> None:
        self.components = components if isinstance(components, Distribution) else tuple(components)
        for component in self._members:
            if not isinstance(component, Distribution):
                raise TypeError(f"components must be jaxsample's distributions, got {component!r:.80}")
        if not self._members or (isinstance(components, Distribution) and not components.batch_shape):
            raise ValueError("components must be a list of distributions, or one with a batch axis over them")
        if len(kinds := dict.fromkeys(map(_kind, self._members))) > 1:
            raise TypeError(f"components must be of one kind, got {' and '.join(kinds)}")
        if probs is not None and logits is not None:
            raise TypeError("give probs or logits, not both")
        self.probs = None if probs is None else columns.as_weights("probs", probs)
        self.logits = None if logits is None else columns.as_log_weights("logits", logits)
        for name, weights in (("probs", self.probs), ("logits", self.logits)):
            if weights is not None and weights.shape[-1] != self._count:
                raise ValueError(
                    f"{name} must have an entry for each of {self._count} components, got {weights.shape[-1]}"
                )

    @property
    def _members(self) -> tuple[Any, ...]:
        return (self.components,) if isinstance(self.components, Distribution) else self.components

    @property
    def _count(self) -> int:
        return (
            self.components.batch_shape[-1]
            if isinstance(self.components, Distribution)
            else len(self.components)
        )

    @property
    def _is_univariate(self) -> bool:
        first = self._members[0]
        return first._is_univariate if isinstance(first, Mixture) else isinstance(first, Univariate)

    @property
    def _engine(self) -> Engine:  # type: ignore[override]
        if not self._is_univariate:
            raise TypeError("a mixture of multivariate components has only sample and log_prob")
        return _engine_like(self._members[0]._parts()[0]._engine)

    def _extreme(self, name: str, pick: Any) -> Array:
        ends = [jnp.asarray(getattr(member, name)) for member in self._members]
        if isinstance(self.components, Distribution):
            return pick(jnp.broadcast_to(ends[0], self.components.batch_shape), axis=-1)
        with jax.numpy_dtype_promotion("standard"):
            return pick(jnp.stack(jnp.broadcast_arrays(*ends)), axis=0)

    @property
    def low(self) -> Array:
        return self._extreme("low", jnp.min)

    @property
    def high(self) -> Array:
        return self._extreme("high", jnp.max)

    @property
    def event_shape(self) -> Any:
        return self._members[0].event_shape

    @property
    def valid(self) -> Array:
        return super().valid if self._is_univariate else self._run(_valid)

    def _draws(self, key: Array, shape: Shape) -> Any:
        return super()._draws(key, shape) if self._is_univariate else self._run(_sample, key, shape)

    def log_prob(self, x: Any) -> Array:
        return super().log_prob(x) if self._is_univariate else _log_prob(self, x)

    @property
    def _noise_size(self) -> int:
        if self._is_univariate:
            return super()._noise_size
        if self.batch_shape:
            raise TypeError("a batch of multivariate mixtures has no inverse CDF: batch with jax.vmap")
        each = self._count if isinstance(self.components, Distribution) else 1
        return 1 + max(member._noise_size for member in self._members) // each

    def _from_noise(self, noise: Noise) -> Any:
        return super()._from_noise(noise) if self._is_univariate else self._run(_from_noise, noise)

    def _requirements(self) -> list[Requirement]:
        return weight_requirements(self.probs, self.logits)

    def _core_ranks(self) -> list[int]:
        extra = isinstance(self.components, Distribution)
        ranks = [rank + extra for member in self._members for rank in member._core_ranks()]
        return ranks + [1] * len(jax.tree.leaves((self.probs, self.logits)))

    def _dtype_sources(self) -> list[Any]:
        return [x for member in self._members for x in member._dtype_sources()] + jax.tree.leaves(
            (self.probs, self.logits)
        )

    def _holds_functions(self) -> bool:
        return any(member._holds_functions() for member in self._members)

    def _batch_parts(self) -> dict[str, Any]:
        last = -1 if isinstance(self.components, Distribution) else None
        shapes = {
            f"component {index}": member.batch_shape[:last] for index, member in enumerate(self._members)
        }
        for weights in jax.tree.leaves((self.probs, self.logits)):
            shapes["the batch of weights"] = weights.shape[:-1]
        return shapes

    def _changed(self, distribution: Univariate, method: str) -> Univariate:
        """With that method called on each component. Bounds would undo it, so a truncated one is left."""
        if distribution is not self:
            return distribution
        members = tuple(getattr(member, method)() for member in self._members)
        if all(new is old for new, old in zip(members, self._members, strict=True)):
            return self
        return eqx.tree_at(
            lambda own: own.components, self, members if isinstance(self.components, tuple) else members[0]
        )

    def _settle(self, distribution: Univariate) -> Univariate:
        return self._changed(distribution, "_settled")

    def _prepare(self, distribution: Univariate) -> Univariate:
        return self._changed(distribution, "prepared")

    def _stand_in(self, distribution: Univariate, purpose: Purpose) -> Univariate:
        return self._settle(distribution)

    def _raise_if_unusable(self, distribution: Univariate) -> None:
        if distribution is self:
            for member in self._members:
                member._raise_if_faulty()


_NO_GRADIENT = (
    "draws from a multivariate mixture have no pathwise gradient in its weights: weigh each "
    "component's draws yourself, or use jax.lax.stop_gradient"
)


def _view(mixture: Mixture, rank: int) -> tuple[blend.Blend, Array]:
    return _restrict(mixture, None, None, mixture._dtype(), rank)


@jax.jit
def _valid(mixture: Mixture) -> Array:
    return jnp.broadcast_to(_view(mixture, len(mixture.batch_shape))[1], mixture.batch_shape)


@partial(jax.jit, static_argnums=2)
def _sample(mixture: Mixture, key: Array, shape: Shape) -> Any:
    view, valid = _view(mixture, len(shape))
    return _finished(view, valid, blend.composed_draws(view, key, shape))


@jax.jit
def _from_noise(mixture: Mixture, noise: Noise) -> Any:
    (view, valid), (first, rest) = _view(mixture, 1), noise.split([1, mixture._noise_size - 1])
    chosen = blend.chooser(view)._from_noise(first)[:, 0]
    return _finished(view, valid, blend.composed(view, chosen, lambda one, _: one._from_noise(rest)))


def _finished(view: blend.Blend, valid: Array, draws: Any) -> Any:
    def of_leaf(leaf: Array) -> Array:
        leaf += refuse_gradient(jnp.zeros((), leaf.dtype), view.weights.mantissa, _NO_GRADIENT)
        return blank_unless(jnp.expand_dims(valid, tuple(range(valid.ndim, leaf.ndim))), leaf)

    return jax.tree.map(of_leaf, draws)


def _log_prob(mixture: Mixture, x: Any) -> Array:
    view, valid = _view(mixture, len(mixture.batch_shape))
    return blank_unless(valid, blend.log_prob(view, x))
