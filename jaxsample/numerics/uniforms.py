"""Random bits and uniforms that fuse with the code that uses them."""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from jaxsample.numerics.arguments import Shape, as_count
from jaxsample.numerics.backend import by_platform, end_kernel, evenly_split, materialize

MAX_DRAWS = 2**32 - 1
# Fewer pairs than this fill no vector loop.
_MIN_PAIRED_SIZE = 64

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_KEY_PARITY = np.uint32(0x1BD11BDA)
# JAX's split and fold_in count from a high word of 0. Another one keeps draws apart from child keys.
STREAM = np.uint32(0xFFFFFFFF)


class Level(NamedTuple):
    """A probability and its complement, each accurate relative to its own size."""

    lower: Array
    upper: Array


def threefry(key_words: Array, high: Array | np.uint32, low: Array) -> tuple[Array, Array]:
    """Threefry-2x32 with 20 rounds (Salmon et al. 2011). JAX's own is a rolled loop on a CPU."""
    schedule = (key_words[0], key_words[1], key_words[0] ^ key_words[1] ^ _KEY_PARITY)
    first, second = jnp.broadcast_to(high + schedule[0], low.shape), low + schedule[1]
    for group in range(5):
        for rotation in _ROTATIONS[group % 2]:
            first = lax.add(first, second)
            left = lax.shift_left(second, np.uint32(rotation))
            right = lax.shift_right_logical(second, np.uint32(32 - rotation))
            second = lax.bitwise_xor(lax.bitwise_or(left, right), first)
        first = lax.add(first, schedule[(group + 1) % 3])
        second = lax.add(second, schedule[(group + 2) % 3] + np.uint32(group + 1))
    return first, second


@jax.jit
def _word_pairs(key_words: Array, high: Array | np.uint32, column: Array) -> Array:
    """Both words of each hash, side by side: the compiler then hashes once for two draws."""
    first, second = threefry(key_words, high, column)
    side = lax.broadcasted_iota(np.uint32, (*column.shape[:-1], 2), column.ndim - 1)
    return jnp.where(side == 0, first, second)


def _hash_indices(key_words: Array, indices: Array) -> Array:
    """The words of `_word_pairs` at these indices of the stream, with one hash for each."""
    return lax.select(indices & 1 == 0, *threefry(key_words, STREAM, indices >> 1))


@partial(jax.jit, static_argnums=1)
def _threefry_words(key_words: Array, size: int) -> Array:
    def hash_singly(key_words: Array) -> Array:
        return end_kernel(_hash_indices(key_words, lax.iota(np.uint32, size)))

    def hash_in_pairs(key_words: Array) -> Array:
        counters = lax.broadcasted_iota(np.uint32, ((evenly_split(size) + 1) // 2, 1), 0)
        return end_kernel(_word_pairs(key_words, STREAM, counters)).ravel()[:size]

    on_cpu = hash_in_pairs if size >= _MIN_PAIRED_SIZE else hash_singly
    return by_platform(key_words, cpu=on_cpu, accelerator=hash_singly)


class BlockKey(eqx.Module):
    """A key for one block of an array of draws. It gives the words that the whole array has there."""

    key: Array
    corner: tuple[Array, ...]
    whole: Shape = eqx.field(static=True)

    def __getitem__(self, index: Array | int) -> "BlockKey":
        return replace(self, key=self.key[index])

    def extended(self, shape: Shape) -> tuple[tuple[Array, ...], Shape]:
        """The corner and the whole, for a block of this shape. Its further axes are not split."""
        extra = shape[len(self.whole) :]
        return self.corner + (jnp.uint32(0),) * len(extra), self.whole + extra

    def own_key(self) -> Array:
        """A key for this block alone, for draws that are no function of their own words."""
        return child_keys(self.key, _places((1,) * len(self.whole), self.corner, self.whole).reshape(()))


Key = Array | BlockKey


def _places(shape: Shape, corner: tuple[Array, ...], whole: Shape) -> Array:
    """Where a block's entries lie in the flattened whole. They repeat along any further axes of `shape`."""
    places = jnp.zeros(shape, jnp.uint32)
    for axis, (start, length) in enumerate(zip(corner, whole, strict=True)):
        places = places * np.uint32(length) + (lax.broadcasted_iota(np.uint32, shape, axis) + start)
    return places


def places_of(key: Key, shape: Shape) -> Array:
    """Each draw's number, in the whole array."""
    if isinstance(key, BlockKey):
        return _places(shape, *key.extended(shape))
    return lax.iota(jnp.uint32, math.prod(shape)).reshape(shape)


def _block_words(block: BlockKey, shape: Shape) -> Array:
    corner, whole = block.extended(shape)
    as_count("with out_sharding, the random words in one call", math.prod(whole), MAX_DRAWS, least=0)
    if jax.random.key_impl(block.key) != "threefry2x32" or not shape:
        return lax.dynamic_slice(random_words(block.key, whole), corner, shape)
    # Last axes that are not cut join the one before, to make a long run of neighbours.
    rank = 1 + max((axis for axis, length in enumerate(shape) if length != whole[axis]), default=0)
    each = math.prod(shape[rank:])
    run, start, length = shape[rank - 1] * each, corner[rank - 1] * np.uint32(each), whole[rank - 1] * each

    def places(step: int, *repeats: int) -> Array:
        sizes = (*shape[: rank - 1], run // step, *repeats)
        return _places(sizes, (*corner[: rank - 1], start // step), (*whole[: rank - 1], length // step))

    # Even a short block is materialized: LLVM may never finish vectorizing its hash fused with a sampler.
    def hash_singly(key_words: Array) -> Array:
        return materialize(_hash_indices(key_words, places(1))).reshape(shape)

    def hash_in_pairs(key_words: Array) -> Array:
        return materialize(_word_pairs(key_words, STREAM, places(2, 1))).reshape(shape)

    on_cpu = hash_singly if run % 2 else hash_in_pairs
    return by_platform(jax.random.key_data(block.key), cpu=on_cpu, accelerator=hash_singly)


def random_words(key: Key, shape: Shape) -> Array:
    """Independent uint32 words from the generator that `key` belongs to."""
    if isinstance(key, BlockKey):
        return _block_words(key, shape)
    if jax.random.key_impl(key) != "threefry2x32":
        return jax.random.bits(key, shape, jnp.uint32)
    return _threefry_words(jax.random.key_data(key), math.prod(shape)).reshape(shape)


def random_word_pairs_at(key: Key, indices: Array, stream: Array | int = 0) -> tuple[Array, Array]:
    """Entries of an endless list of independent pairs of words. Hashing each index is faster than a gather.

    Each `stream` is another list. A key of another generator seeds Threefry, which has random access.
    """
    key = key.key if isinstance(key, BlockKey) else key
    is_threefry = jax.random.key_impl(key) == "threefry2x32"
    key_words = jax.random.key_data(key) if is_threefry else jax.random.bits(key, (2,), jnp.uint32)
    return threefry(key_words, STREAM - jnp.uint32(stream), indices.astype(jnp.uint32))


def random_words_at(key: Key, indices: Array) -> Array:
    return random_word_pairs_at(key, indices)[0]


def child_keys[K: (Array, BlockKey)](key: K, numbers: Array) -> K:
    """`jax.random.fold_in(key, number)` for each of the numbers, without its loop."""
    if isinstance(key, BlockKey):
        return replace(key, key=child_keys(key.key, numbers))
    if jax.random.key_impl(key) != "threefry2x32":
        return jax.vmap(jax.random.fold_in, (None, 0))(key, numbers.ravel()).reshape(numbers.shape)
    words = _word_pairs(jax.random.key_data(key), np.uint32(0), numbers[..., None])
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def random_level_words(key: Key, shape: Shape, dtype: DTypeLike) -> list[Array]:
    """The words for uniforms of this dtype: one each for float32, and two for float64."""
    if jnp.finfo(dtype).bits == 32:
        return [random_words(key, shape)]
    words = random_words(key, (*shape, 2))
    return [words[..., 0], words[..., 1]]


class Deferred(eqx.Module):
    """`random_level_words`, to be made inside whichever branch reads them."""

    key: Key
    shape: Shape = eqx.field(static=True)
    dtype: np.dtype = eqx.field(static=True)


Words = list[Array] | Deferred


def made(words: Words) -> list[Array]:
    return random_level_words(words.key, words.shape, words.dtype) if isinstance(words, Deferred) else words


def level_of_words(words: list[Array]) -> Level:
    """The middle of the cell of (0, 1) that `words` number, the most significant first."""
    dtype = jnp.float32 if len(words) == 1 else jnp.float64
    # The factor just under 1 keeps the last cell's middle from rounding up to 1.
    cell = 2.0 ** (-32 * len(words)) * (1 - float(jnp.finfo(dtype).epsneg))

    def middle(words: list[Array]) -> Array:
        number = words[0].astype(dtype)
        for word in words[1:]:
            number = number * 2.0**32 + word.astype(dtype)
        return number * cell + cell / 2

    return Level(middle(words), middle([~word for word in words]))


def random_levels(key: Key, shape: tuple[int, ...], dtype: DTypeLike) -> Level:
    """Uniforms in (0, 1) that resolve both tails: to 2**-33 in float32 and 2**-65 in float64."""
    return level_of_words(random_level_words(key, shape, dtype))
