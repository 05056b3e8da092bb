"""Independent distributions, as one over pytrees."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import count
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxsample.distributions.interface import Distribution
from jaxsample.distributions.sharded import placed_draws
from jaxsample.numerics import arguments
from jaxsample.numerics.arguments import Shape
from jaxsample.numerics.noise import Noise
from jaxsample.numerics.sharding import Placement
from jaxsample.numerics.uniforms import child_keys


def _is_distribution(node: Any) -> bool:
    return isinstance(node, Distribution)


class Joint(Distribution):
    """The product of a pytree of distributions. A point is a pytree of the same structure.

    A component's batch is part of the point, so `log_prob` sums over it and `batch_shape` is ().
    """

    components: Any

    def __check_init__(self) -> None:
        if not (paths := jax.tree.leaves_with_path(self.components, _is_distribution)):
            raise ValueError(f"components must hold a distribution, got {self.components!r:.80}")
        for path, member in paths:
            if not _is_distribution(member):
                raise TypeError(
                    f"components{jax.tree_util.keystr(path)} must be a distribution, got {member!r:.80}"
                )

    @property
    def _members(self) -> list[Any]:
        return jax.tree.leaves(self.components, _is_distribution)

    def _map(self, function: Callable[[Any], Any]) -> Any:
        return jax.tree.map(function, self.components, is_leaf=_is_distribution)

    @property
    def batch_shape(self) -> Shape:
        return ()

    @property
    def event_shape(self) -> Any:
        """A pytree of shapes."""
        return self._map(
            lambda one: one.batch_shape + one.event_shape if one.batch_shape else one.event_shape
        )

    @property
    def valid(self) -> Array:
        return reduce(jnp.logical_and, (member.valid.all() for member in self._members))

    @property
    def mean(self) -> Any:
        return self._map(lambda member: member.mean)

    @property
    def variance(self) -> Any:
        return self._map(lambda member: member.variance)

    def sample(
        self, key: Array, sample_shape: int | Sequence[int] = (), *, out_sharding: Placement = None
    ) -> Any:
        return placed_draws(self, key, sample_shape, out_sharding)

    def _draws(self, key: Array, shape: Shape) -> Any:
        keys, numbers = child_keys(key, jnp.arange(len(self._members), dtype=jnp.uint32)), count()
        return self._map(lambda member: member._draws(keys[next(numbers)], shape + member.batch_shape))

    @property
    def _noise_size(self) -> int:
        return sum(member._noise_size for member in self._members)

    def _from_noise(self, noise: Noise) -> Any:
        parts = iter(noise.split([member._noise_size for member in self._members]))
        return self._map(lambda member: member._from_noise(next(parts)))

    def log_prob(self, x: Any) -> Array:
        structure: Any = jax.tree.structure(self.components, _is_distribution)
        try:
            points = structure.flatten_up_to(x)
        except ValueError as error:
            raise ValueError(f"x must have the structure of the components: {error}") from None
        terms = [
            member.log_prob(point).sum(axis=tuple(range(-len(member.batch_shape), 0)))
            for member, point in zip(self._members, points, strict=True)
        ]
        dtype = arguments.computing_dtype(*terms)
        return reduce(jnp.add, jnp.broadcast_arrays(*(term.astype(dtype) for term in terms)))

    def prepared(self) -> "Joint":
        return Joint(self._map(lambda member: member.prepared()))

    def _settled(self) -> "Joint":
        return Joint(self._map(lambda member: member._settled()))

    def _core_ranks(self) -> list[int]:
        return [jnp.ndim(leaf) for leaf in jax.tree.leaves(self)]

    def _dtype_sources(self) -> list[Any]:
        return [source for member in self._members for source in member._dtype_sources()]

    def _holds_functions(self) -> bool:
        return any(member._holds_functions() for member in self._members)

    def _raise_if_faulty(self) -> None:
        for member in self._members:
            member._raise_if_faulty()
