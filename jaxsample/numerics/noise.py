"""Independent coordinates that a caller chooses, for a distribution to turn into its own points."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import jax
from jax import Array
from jax.typing import DTypeLike

from jaxsample.numerics.arguments import Shape
from jaxsample.numerics.chunking import map_elements
from jaxsample.numerics.special import normal_quantile
from jaxsample.numerics.uniforms import Key, level_of_words, random_level_words


class Noise(NamedTuple):
    """Each row makes one point. Words are as in `random_level_words`, and stand for the same levels."""

    normal: Array
    words: list[Array] | None = None

    @staticmethod
    def of_words(words: list[Array]) -> "Noise":
        lower, upper = level_of_words(words)
        return Noise(normal_quantile(lower, upper, lower - upper), words)

    def take(self, start: int, shape: Shape) -> "Noise":
        """From this coordinate on, as many as fill `shape` in each row."""
        return jax.tree.map(lambda x: x[:, start : start + math.prod(shape)].reshape(len(x), *shape), self)

    def split(self, sizes: Sequence[int]) -> list["Noise"]:
        return [self.take(start, (end - start,)) for start, end in pairwise(accumulate(sizes, initial=0))]


def random_normals(key: Key, shape: Shape, dtype: DTypeLike) -> Array:
    return map_elements(lambda words: Noise.of_words(words).normal, random_level_words(key, shape, dtype))
