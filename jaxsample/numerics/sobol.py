"""Sobol points in independently scrambled replicates.

Words are held with their bits reversed. Sums and products carry only upward, so there they flip each digit
by a function of the digits before it: Owen's nested scramble, as a hash (Laine and Karras 2011).
"""

from functools import lru_cache

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from jaxsample.numerics.backend import run_unfused
from jaxsample.numerics.uniforms import child_keys, random_level_words, random_words

MAX_COORDINATES = 21201
# With fewer, 1.96 standard errors would cover too little. With more, each would gain less on random points.
MOST_REPLICATES = 32
_ROUNDS = 2


def _reversed(words: Array) -> Array:
    for width in (1, 2, 4, 8, 16):
        mask = np.uint32((2**32 - 1) // (2**width + 1))
        words = ((words >> width) & mask) | ((words & mask) << width)
    return words


@lru_cache(maxsize=32)
def _directions(coordinates: int, bits: int) -> np.ndarray:
    """Joe and Kuo's direction numbers, a row for each bit. In SciPy's order, each is point 2**k - 1."""
    from scipy.stats import qmc  # slow to import

    sequence, rows = qmc.Sobol(coordinates, scramble=False, bits=32), []
    for bit in range(bits):
        rows.append(sequence.fast_forward(2 ** (bit + 1) - 1 - sequence.num_generated).random(1)[0])
    return (np.array(rows) * 2.0**32).astype(np.uint32)


def _plain(count: int, coordinates: int) -> Array:
    """The first points, reversed."""
    directions = _reversed(jnp.asarray(_directions(coordinates, max(count - 1, 1).bit_length())))
    indices = lax.broadcasted_iota(np.uint32, (count, coordinates), 0)
    points = jnp.zeros_like(indices)
    for bit, direction in enumerate(directions):
        points ^= ((indices >> bit) & 1) * direction[None]
    return points


def sobol_words(key: Array, count: int, coordinates: int, replicates: int, dtype: DTypeLike) -> list[Array]:
    """As `random_level_words` for this many rows. Row i belongs to replicate i % replicates."""
    keys, length = child_keys(key, jnp.arange(2, dtype=jnp.uint32)), -(-count // replicates)
    seeds = random_words(keys[0], (3 * _ROUNDS + 1, 1, replicates * coordinates))

    def scrambled(inputs: tuple[Array, Array]) -> Array:
        words, seeds = inputs
        for shift, odd, even in seeds[1:].reshape(_ROUNDS, 3, 1, -1):
            words = (words + shift) * (odd | 1)
            words ^= words * (even << 1)
        # Whatever the hash does, the last word makes each point exactly uniform.
        return _reversed(words) ^ seeds[0]

    plain = run_unfused(lambda words: jnp.tile(words, (1, replicates)), _plain(length, coordinates))
    words = run_unfused(scrambled, (plain, seeds)).reshape(-1, coordinates)[:count]
    return [words, *random_level_words(keys[1], words.shape, dtype)[1:]]
