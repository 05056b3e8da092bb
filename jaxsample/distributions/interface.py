"""What every distribution offers, and all that the samplers know of one."""

import abc
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxsample.faults import Checkable
from jaxsample.numerics.arguments import Shape
from jaxsample.numerics.noise import Noise
from jaxsample.numerics.uniforms import BlockKey


class Distribution(Checkable):
    """An immutable pytree whose leaves are its parameters and nothing else."""

    @abc.abstractmethod
    def sample(self, key: Array, sample_shape: int | Sequence[int] = ()) -> Any:
        """Independent draws, of shape `sample_shape + batch_shape + event_shape`."""

    @abc.abstractmethod
    def log_prob(self, x: Any) -> Array:
        """The normalised log density: -inf outside the bounds."""

    def prepared(self) -> "Distribution":
        """The same distribution, with its costly set-up done."""
        return self

    def _draws(self, key: Any, shape: Shape) -> Any:
        """Independent draws for a shape that ends with the batch's. `key` may be a `BlockKey`."""
        key = key.own_key() if isinstance(key, BlockKey) else key
        return self.sample(key, shape[: len(shape) - len(self.batch_shape)])

    @property
    def _noise_size(self) -> int:
        """How many independent coordinates make one point, its batch included."""
        raise TypeError(f"a {type(self).__name__} of batch shape {self.batch_shape} has no inverse CDF")

    def _from_noise(self, noise: Noise) -> Any:
        """A point for each row. It follows this distribution if the noise is standard normal."""
        raise NotImplementedError

    def _settled(self) -> "Distribution":
        """The same distribution, with the set-up done that each of its methods would repeat."""
        return self

    def _core_ranks(self) -> list[int]:
        """For each leaf, how many of its last axes are no part of the batch."""
        return [0] * len(jax.tree.leaves(self))

    def _dtype_sources(self) -> list[Any]:
        """The values that decide the float type of results."""
        return jax.tree.leaves(self)

    def _holds_functions(self) -> bool:
        """Whether it holds a `Traced`, and so must be differentiated past `jit`'s cache."""
        return False

    @property
    def batch_shape(self) -> Shape:
        """The broadcast shape of the parameters and bounds."""
        leaves = zip(jax.tree.leaves(self), self._core_ranks(), strict=True)
        shapes = [np.shape(x)[: -rank or None] for x, rank in leaves if type(x) is not float]
        return np.broadcast_shapes(*shapes) if shapes else ()

    @property
    @abc.abstractmethod
    def event_shape(self) -> Any:
        """The shape of one draw from one element of the batch."""

    @property
    @abc.abstractmethod
    def valid(self) -> Array:
        """For each element of the batch, whether its parameters and bounds are valid."""
