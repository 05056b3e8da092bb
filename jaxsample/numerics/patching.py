"""Running a costly path only for the elements that need it."""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from jaxsample.numerics.backend import by_platform, varying_like
from jaxsample.numerics.derivatives import linear_combination, partial_derivatives, perturbed
from jaxsample.numerics.indexing import set_rows, take
from jaxsample.numerics.prefix_sums import count_bits, pack_flags, prefix_sums

# On a CPU a long path stores dozens of intermediate arrays. At this length they stay in the cache.
_CHUNK = 2**14
# A `chunk` for a fallback that few elements need.
RARE_CHUNK = 2**12
# This many elements fill an accelerator, so fewer would take as long.
_ACCELERATOR_CHUNK = 2**18


@custom_vmap
def any_in_batch(flags: Array) -> Array:
    """`any` over every axis, those of `vmap` too, so that a `cond` on it remains a true branch."""
    return jnp.any(flags)


@any_in_batch.def_vmap
def _any_in_batch_rule(size: int, batched: list[bool], flags: Array) -> tuple[Array, bool]:
    return any_in_batch(flags), False


def if_any[T](needed: Array, change: Callable[[T], T], values: T) -> T:
    return lax.cond(any_in_batch(needed), change, lambda values: values, values)


def branch_first[T](needed: Array, patched: Callable[[], T], plain: Callable[[], T]) -> T:
    """`patched()`, which is `plain()` unless some element is `needed`. An accelerator looks first.

    A branch stores its operands and copies its result, which there takes longer than a short formula does.
    """
    compiled = jax.jit(patched)  # traced once, for both platforms
    return by_platform(cpu=compiled, accelerator=lambda: lax.cond(any_in_batch(needed), compiled, plain))


def replace_nans[T](values: T, compute: Callable[[], T]) -> T:
    """Return `compute()` where the first leaf of `values` is NaN, for a short, loop-free `compute`.

    A CPU skips it if no element needs it. On an accelerator a branch costs more than the formula does.
    """
    marked = jax.tree.leaves(values)[0]
    values = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, marked.shape), values)

    @jax.jit  # traced once, for both platforms
    def select_values(values: T) -> T:
        return jax.tree.map(partial(jnp.where, jnp.isnan(jax.tree.leaves(values)[0])), compute(), values)

    def select_on_cpu(values: T) -> T:
        # Summing floats is faster than reducing flags. Infinities of both signs only waste time.
        total = jnp.sum(lax.stop_gradient(jax.tree.leaves(values)[0]))
        return if_any(jnp.isnan(total), select_values, values)

    return by_platform(values, cpu=select_on_cpu, accelerator=select_values)


def _union(needed: Any) -> Array:
    return reduce(operator.or_, jax.tree.leaves(needed))


def _equal_chunk(size: int) -> int:
    """A length in whole vectors, of which the last chunk wastes little."""
    return 64 * math.ceil(size / math.ceil(size / _CHUNK) / 64)


def _needed_places(needed: Array, shape: tuple[int, ...], chunk: int) -> tuple[Array, Callable[..., Array]]:
    """How many elements are computed, and a function from a rank among them to the next `chunk` places."""
    size = math.prod(shape)
    if needed.size == 1:
        return size * needed.reshape(()).astype(jnp.int32), lambda start: start + lax.iota(jnp.int32, chunk)
    words = pack_flags(jnp.broadcast_to(needed, shape).ravel())
    ends = prefix_sums(count_bits(words))

    def ranked(ranks: Array) -> Array:
        rows = jnp.searchsorted(ends, ranks, side="right").astype(jnp.int32)
        word, remaining, bit = take(words, rows), take(ends, rows) - ranks, jnp.zeros(chunk, jnp.uint32)
        for width in (16, 8, 4, 2, 1):
            bit = jnp.where(count_bits(word >> (bit + width)) >= remaining, bit + width, bit)
        return 32 * rows + bit.astype(jnp.int32)

    # If most are needed, computing the rest too costs less than searching.
    is_dense = ends[-1] > 2 * size // 3

    def places_from(start: Array) -> Array:
        ranks = varying_like(start + lax.iota(jnp.int32, chunk), ends)
        return lax.cond(is_dense, lambda ranks: ranks, ranked, ranks)

    return jnp.where(is_dense, size, ends[-1]), places_from


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _in_chunks[T](compute: Callable[[Any], T], chunk: int, operands: Any, needed: T, values: T) -> T:
    """`patch` in place, with the needed elements packed into as few chunks as hold them."""
    shape = jax.tree.leaves(values)[0].shape
    count, places_from = _needed_places(_union(needed), shape, chunk)
    flat = jax.tree.map(
        lambda x: x.reshape(()) if x.size == 1 else jnp.broadcast_to(x, shape).ravel(), (operands, needed)
    )

    def run_chunk(state: tuple[Array, T]) -> tuple[Array, T]:
        start, values = state
        places = places_from(start)
        inputs, flags = jax.tree.map(lambda x: take(x, places) if x.ndim else x, flat)

        def written(target: Array, found: Array, flag: Array) -> Array:
            return set_rows(target, jnp.where(flag, places, len(target)), jnp.broadcast_to(found, (chunk,)))

        return start + chunk, jax.tree.map(written, values, compute(inputs), flags)

    start = jnp.int32(0), jax.tree.map(jnp.ravel, values)
    done = lax.while_loop(lambda state: any_in_batch(state[0] < count), run_chunk, start)[1]
    return jax.tree.map(lambda x: x.reshape(shape), done)


@partial(_in_chunks.defjvp, symbolic_zeros=True)
def _in_chunks_rule[T](compute: Callable[[Any], T], chunk: int, primals: Any, tangents: Any) -> tuple[T, T]:
    """The slopes are patched in as the values were, so reverse mode never runs the loop backward."""
    operands, needed, values = primals
    changes, wanted = jax.tree.leaves(tangents[0]), perturbed(tangents[0])

    def each_leaf(tree: Any) -> list[Any]:
        return [tree if is_wanted else None for is_wanted in wanted]

    found, slopes = _in_chunks(
        partial(partial_derivatives, compute, wanted=wanted),
        chunk,
        operands,
        (needed, each_leaf(needed)),
        (values, each_leaf(varying_like(jax.tree.map(jnp.zeros_like, values), values))),
    )

    def change(value: Array, flag: Array, old: Array, *slopes: Array) -> Array:
        moving = [change for change, is_wanted in zip(changes, wanted, strict=True) if is_wanted]
        return linear_combination([jnp.where(flag, 0, 1).astype(value.dtype), *slopes], [old, *moving], value)

    return found, jax.tree.map(change, found, needed, tangents[2], *(s for s in slopes if s is not None))


def everywhere(compute: Callable[[Any], Any], operands: Any, blank: Any) -> Any:
    """The long elementwise `compute(operands)`, which a CPU takes in chunks. `blank` is typed as it is."""
    size = jax.tree.leaves(blank)[0].size
    if not _CHUNK < size < 2**31 - _CHUNK:
        return compute(operands)

    def compute_all(operands: Any) -> Any:
        return jax.tree.map(
            lambda result, like: jnp.broadcast_to(result, like.shape), compute(operands), blank
        )

    def compute_in_chunks(operands: Any) -> Any:
        needed = jax.tree.map(lambda _: jnp.array(True), blank)
        return _in_chunks(compute, _equal_chunk(size), operands, needed, varying_like(blank, operands))

    return by_platform(operands, cpu=compute_in_chunks, accelerator=compute_all)


def patch[T](
    values: T,
    needed: T,
    compute: Callable[[Any], T],
    operands: Any,
    chunk: int | None = None,
    accelerator_chunk: int = _ACCELERATOR_CHUNK,
) -> T:
    """Take the elementwise `compute(operands)` where `needed`, and `values` elsewhere, leaf by leaf.

    In a long array the needed elements are packed into chunks, so the others cost little. A CPU's chunks have
    the length `chunk`, if that is given. An equal `accelerator_chunk` saves tracing `compute` twice.
    """
    shape = jnp.broadcast_shapes(*(leaf.shape for leaf in jax.tree.leaves((values, operands))))
    size = math.prod(shape)

    def patch_in_chunks(chunk_size: int, values: T) -> T:
        if chunk_size < size < 2**31 - chunk_size:
            return _in_chunks(compute, chunk_size, operands, needed, values)

        def select_values(flags: Array, new: Array, old: Array) -> Array:
            return jnp.where(jnp.broadcast_to(flags, shape), new, old)

        return jax.tree.map(select_values, needed, compute(operands), values)

    def patch_values(values: T) -> T:
        on_cpu = partial(patch_in_chunks, chunk or (_equal_chunk(size) if size > _CHUNK else _CHUNK))
        if size <= (chunk or _CHUNK) or chunk == accelerator_chunk:
            return on_cpu(values)
        return by_platform(values, cpu=on_cpu, accelerator=partial(patch_in_chunks, accelerator_chunk))

    values = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, shape), values)
    return if_any(_union(needed), patch_values, varying_like(values, (needed, operands)))
