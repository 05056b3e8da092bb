"""A distribution as NumPyro sees it."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpyro import distributions
from numpyro.distributions.batch_util import promote_batch_shape

from jaxsample.distributions.interface import Distribution
from jaxsample.distributions.univariate import Univariate
from jaxsample.interop.supports import ends_of, support_of
from jaxsample.numerics.arguments import Shape, is_traced
from jaxsample.samplers.boxes.distribution import TruncatedMultivariateNormal

_MOST_ENUMERATED = 2**20


class Site(distributions.Distribution):
    """What `to_numpyro` returns. `distribution` is the one that it was given."""

    pytree_data_fields = ("distribution",)
    pytree_aux_fields = ("_ranks",)

    def __init__(self, distribution: Distribution) -> None:
        self.distribution = distribution
        leaves = jax.tree.leaves(distribution)
        self._ranks = tuple(zip(map(np.ndim, leaves), distribution._core_ranks(), strict=True))
        super().__init__(distribution.batch_shape, distribution.event_shape)

    def __repr__(self) -> str:
        return f"to_numpyro({self.distribution!r})"

    @property
    def support(self) -> distributions.constraints.Constraint:
        return support_of(self.distribution)

    @property
    def has_rsample(self) -> bool:
        return not (self.support.is_discrete or isinstance(self.distribution, TruncatedMultivariateNormal))

    def sample(self, key: Array, sample_shape: Shape = ()) -> Array:
        return self.distribution.sample(key, sample_shape)

    def log_prob(self, value: ArrayLike) -> Array:
        return self.distribution.log_prob(value)

    def cdf(self, value: ArrayLike) -> Array:
        return self._offered("cdf")(value)

    def icdf(self, q: ArrayLike) -> Array:
        return self._offered("icdf")(q)

    @property
    def mean(self) -> Array:
        return self._offered("mean")

    @property
    def variance(self) -> Array:
        return self._offered("variance")

    def _offered(self, name: str) -> Any:
        try:
            return getattr(self.distribution, name)
        except AttributeError as error:  # NumPyro's callers catch the other kind
            raise NotImplementedError(str(error)) from error

    def _largest_count(self) -> int | None:
        """A count that no draw exceeds, if a small one is known before tracing."""
        distribution = self.distribution
        if self.event_shape or not isinstance(distribution, Univariate):
            return None
        family = distribution._parts()[0]
        known = [np.max(end) for end in (ends_of(distribution)[1], ends_of(family)[1]) if not is_traced(end)]
        return int(known[0]) if family._engine.integer and known and known[0] < _MOST_ENUMERATED else None

    @property
    def has_enumerate_support(self) -> bool:
        return self._largest_count() is not None

    def enumerate_support(self, expand: bool = True) -> Array:
        """From 0, whatever the lower bound, since NumPyro's enumeration takes a count to be its own index."""
        if (largest := self._largest_count()) is None:
            raise NotImplementedError("only counts with a fixed upper bound can be enumerated")
        values = jnp.arange(largest + 1).reshape(-1, *(1,) * len(self.batch_shape))
        return jnp.broadcast_to(values, (largest + 1, *self.batch_shape)) if expand else values


@promote_batch_shape.register
def _with_steps_as_batch(site: Site) -> Site:
    """After NumPyro's `scan` has put an axis of steps before each leaf, whatever its rank."""
    leaves, structure = jax.tree.flatten(site.distribution)

    def aligned(leaf: Array, ranks: tuple[int, int], new_core: int) -> Array:
        (rank, core), shape = ranks, jnp.shape(leaf)
        steps, missing = len(shape) - rank, len(site.batch_shape) - (rank - core)
        return jnp.reshape(leaf, shape[:steps] + (1,) * missing + shape[steps:] + (1,) * (new_core - core))

    return Site(
        jax.tree.unflatten(structure, map(aligned, leaves, site._ranks, site.distribution._core_ranks()))
    )
