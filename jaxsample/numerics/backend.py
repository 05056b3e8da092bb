"""How work is scheduled on a CPU and on an accelerator. No choice made here changes a result."""

import math
import operator
import os
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

# Below this many elements, a second kernel launch costs more than storing an array saves.
_MIN_KERNEL_SIZE = 64
# From this many on, an array's run time matters more than the time to compile for it.
_LONG = 2048
_MIN_PADDED_TABLE, _TABLE_MULTIPLE = 2**14, 3360
# Numbers in one round of a loop: what fits a CPU's cache, and what fills an accelerator.
_CPU_ROUND = 2**17
_ACCELERATOR_ROUND = 2**23
# Numbers that take a CPU about as long as starting a round does.
_SHORT_ROUND = 2**13

# Within `as_accelerator(True)`, a CPU runs an accelerator's code, so that tests can hold the two together.
as_accelerator = jax.make_user_context(False)


def by_platform[T](*operands: Any, cpu: Callable[..., T], accelerator: Callable[..., T]) -> T:
    """One of two functions that agree. The choice is made on lowering, so an export gets its target's."""
    if as_accelerator.value:
        return accelerator(*operands)
    return lax.platform_dependent(*operands, cpu=cpu, default=accelerator)


# The identity, which lowers to an optimization barrier on a CPU and to nothing on other platforms.
_materialize_p = Primitive("materialize")
_materialize_p.def_impl(lambda x, min_size: x)
_materialize_p.def_abstract_eval(lambda x, min_size: x)
ad.deflinear2(_materialize_p, lambda cotangent, _, **params: [_materialize_p.bind(cotangent, **params)])
batching.defvectorized(_materialize_p)


def _insert_barrier(x: Array, min_size: int) -> Array:
    return lax.optimization_barrier(x) if x.size >= min_size else x


mlir.register_lowering(_materialize_p, lambda context, x, min_size: [x])
mlir.register_lowering(_materialize_p, mlir.lower_fun(_insert_barrier, multiple_results=False), "cpu")


def materialize[T](tree: T, min_size: int = 0) -> T:
    """Return `tree`, whose arrays of at least `min_size` elements a CPU writes to memory.

    XLA otherwise copies a chain of cheap operations into each kernel that reads it, and a long fused
    chain is bound by latency. The size includes `vmap` axes. An accelerator fuses as usual.
    """
    if as_accelerator.value:
        return tree
    return jax.tree.map(
        lambda leaf: _materialize_p.bind(leaf, min_size=min_size) if isinstance(leaf, Array) else leaf, tree
    )


def end_kernel[T](tree: T) -> T:
    """`materialize` the arrays that are long enough to repay another kernel launch."""
    return materialize(tree, _MIN_KERNEL_SIZE)


def run_unfused[T](compute: Callable[[Any], T], inputs: Any) -> T:
    """Return `compute(inputs)`, which a CPU fuses with neither its producers nor its consumers."""
    return end_kernel(compute(end_kernel(inputs)))


def force_recomputation(x: Array) -> Array:
    """`x`, as a new value on an accelerator, which then repeats the work on it and stores no result."""
    return by_platform(x, cpu=lambda x: x, accelerator=lax.optimization_barrier)


def evenly_split(size: int) -> int:
    """`size`, rounded up to whole vectors for each CPU thread. Uneven shares run as scalar code."""
    cores = os.cpu_count() or 1
    # XLA gives a kernel that is bound by memory the square root of the cores.
    multiple = 8 * math.lcm(cores, math.ceil(math.sqrt(cores)))
    return size if size < max(_LONG, 16 * multiple) else -(-size // multiple) * multiple


def compute_table_length(row_count: int) -> int:
    """`row_count`, rounded up for a CPU's threads. A table's shape is fixed while tracing, and may be stored.

    So it is the same on every host, with a multiple that suits the usual numbers of cores.
    """
    if row_count < _MIN_PADDED_TABLE or as_accelerator.value or jax.default_backend() != "cpu":
        return row_count
    return -(-row_count // _TABLE_MULTIPLE) * _TABLE_MULTIPLE


def call_with_even_sizes[T](compute: Callable[..., T], *sizes: int) -> T:
    """Return `compute(*sizes)`, whose result must not depend on them. A CPU rounds them up."""
    even_sizes = tuple(map(evenly_split, sizes))
    if even_sizes == sizes:
        return compute(*sizes)
    return by_platform(cpu=lambda: compute(*even_sizes), accelerator=lambda: compute(*sizes))


def padded(array: Array, rows: int, value: float = 0) -> Array:
    """`array`, with `value` appended up to this many rows."""
    widths = [(0, rows - len(array))] + [(0, 0)] * (array.ndim - 1)
    return (
        array
        if rows == len(array)
        else run_unfused(partial(jnp.pad, pad_width=widths, constant_values=value), array)
    )


def at_each[T](function: Callable[[Array], T], points: np.ndarray, size: int) -> list[T]:
    """`function` at a few constant points, where each result has `size` elements.

    One batch compiles sooner. But on long arrays, separate calls fuse with the code that reads them.
    """
    if size >= _LONG:
        return [function(point) for point in points]
    batch = jax.vmap(function)(jnp.asarray(points))
    return [jax.tree.map(operator.itemgetter(index), batch) for index in range(len(points))]


def _sum_terms[T](term: Callable[[Array, Array], T], points: Array, weights: Array) -> T:
    return jax.tree.map(lambda terms: terms.sum(axis=0), jax.vmap(term)(points, weights))


def weighted_sum[T](
    function: Callable[[Array], T], points: np.ndarray, weights: np.ndarray, size: int, together: int = 1
) -> T:
    """The sum of weight * function(point), where each result has `size` elements and memory stays linear.

    A CPU loops over the points, and takes short terms a few `together`. An accelerator fuses the reduction.
    """
    rule = jnp.asarray(points), jnp.asarray(weights, points.dtype)

    @jax.jit  # traced once, for both platforms
    def term(point: Array, weight: Array) -> T:
        return jax.tree.map(lambda value: weight * value, function(point))

    def add(total: T, node: tuple[Array, Array]) -> tuple[T, None]:
        return jax.tree.map(operator.add, total, term(*node)), None

    def sum_in_loop(points: Array, weights: Array) -> T:
        zeros = jax.tree.map(jnp.zeros_like, term(points[0], weights[0]))
        return lax.scan(add, zeros, (points, weights), unroll=together)[0]

    if len(points) == together:
        terms = map(term, points, weights.astype(points.dtype))
        return jax.tree.map(lambda *terms: reduce(operator.add, terms), *terms)
    if size < _LONG:
        return _sum_terms(term, *rule)
    return by_platform(*rule, cpu=sum_in_loop, accelerator=partial(_sum_terms, term))


def graded_sum[T](
    function: Callable[[Array], T], rules: list[tuple[np.ndarray, np.ndarray]], grade: Array, like: Array
) -> T:
    """`weighted_sum`, by the rule that each element's `grade` picks. Not differentiable.

    The rules grow longer, and the last serves every element. A CPU's loop ends with the longest in use.
    """
    function = jax.jit(function)  # traced once, for both platforms

    def sum_longest_rule() -> T:
        return weighted_sum(function, rules[-1][0].astype(like.dtype), rules[-1][1], size=0)

    if like.size < _LONG:
        return sum_longest_rule()
    lengths = [len(points) for points, _ in rules]
    table = np.stack([np.pad(rule, ((0, 0), (0, lengths[-1] - len(rule[0])))).T for rule in rules], axis=-1)
    # A few nodes a kernel share the cost of starting its threads.
    group = 3 if math.gcd(*lengths) % 3 == 0 else 1
    groups = jnp.asarray(table.reshape(-1, group, *table.shape[1:]), like.dtype)

    @jax.jit
    def term(node: Array) -> T:
        point, weight = (lax.select_n(grade, *(lax.broadcast(x, grade.shape) for x in row)) for row in node)
        return jax.tree.map(lambda value: weight * value, function(point))

    def add(index: Array, total: T) -> T:
        return jax.tree.map(lambda *terms: reduce(operator.add, terms), total, *map(term, groups[index]))

    def sum_by_grade() -> T:
        count = (jnp.asarray(lengths, jnp.int32) // group)[grade.max()]
        return lax.fori_loop(jnp.int32(0), count, add, jax.tree.map(jnp.zeros_like, term(groups[0, 0])))

    return by_platform(cpu=sum_by_grade, accelerator=sum_longest_rule)


def clamp_min(x: Array, bound: Array | float) -> Array:
    """The maximum in one CPU instruction, where `jnp.maximum` spends three on a NaN `bound`."""
    return jnp.where(x < bound, bound, x)


def clamp_max(x: Array, bound: Array | float) -> Array:
    return jnp.where(x > bound, bound, x)


def block_size(wanted: int, point_size: int) -> int:
    """Points in one round on a CPU: a power of two that stays in the cache.

    A short run is over in a round or two, whose fixed cost dominates. A long one wastes little of its last.
    """
    points = max(min(3 * wanted, _SHORT_ROUND // point_size), 2 * wanted // 3)
    return 2 ** max(3, min(points, _CPU_ROUND // point_size).bit_length() - 1)


def in_rounds[T](run: Callable[[int], T], wanted: int, block: int, point_size: int) -> T:
    """Call `run(blocks_per_round)`. An accelerator takes many, since each round waits for the host."""
    blocks = max(1, min(-(-3 * wanted // block), _ACCELERATOR_ROUND // (block * point_size)))
    return by_platform(cpu=lambda: run(1), accelerator=lambda: run(blocks))


def varying_like[T](tree: T, sources: Any) -> T:
    """`tree`, typed under `shard_map` as varying wherever `sources` do. It compiles to nothing."""
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return tree
    flag = jnp.zeros((), bool)
    for source in jax.tree.leaves(sources):
        is_key = isinstance(source, jax.Array) and jnp.issubdtype(source.dtype, jax.dtypes.prng_key)
        flag |= jnp.zeros_like(jax.random.key_data(source) if is_key else source, bool, ())
    return jax.tree.map(lambda leaf: lax.select(flag, leaf, leaf), tree)
