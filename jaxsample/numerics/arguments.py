"""Turning what users pass into clean values, with errors that name the argument."""

import numbers
import operator
from collections.abc import Callable, Collection, Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

Real = Array | float
Shape = tuple[int, ...]

_INT32_MAX = 2**31 - 1


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def on_host(name: str, value: Any) -> np.ndarray:
    if np.ma.is_masked(value):
        raise ValueError(f"{name} has masked entries: fill or drop them first")
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is not a rectangular array: {error}") from None
    if array.dtype == object and all(isinstance(entry, numbers.Real) for entry in array.flat):
        return array.astype(float)
    if array.dtype.kind in "OSUMm":
        raise TypeError(f"{name} must be a number or an array of numbers, got {value!r:.80}")
    return array


def one_array(name: str, value: Any) -> np.ndarray:
    if not jax.tree_util.all_leaves([value]):
        raise TypeError(f"{name} is a pytree, not one array: convert its leaves")
    return np.asarray(value)


def as_array(name: str, value: Any) -> Array:
    """A JAX array that stays concrete inside `jit` if `value` is, so that it can still be checked."""
    if isinstance(value, jax.Array):
        return value
    if is_traced(value):
        return jnp.asarray(value)
    host = on_host(name, value)
    if (
        host.dtype.kind in "iu"
        and host.size
        and (kept := jax.dtypes.canonicalize_dtype(host.dtype)) != host.dtype
    ):
        for extreme in (host.min(), host.max()):
            if not np.iinfo(kept).min <= extreme <= np.iinfo(kept).max:
                raise ValueError(
                    f"{name} holds {extreme}, which {kept} cannot: enable x64, or use its indices"
                )
    # What float32 cannot hold becomes infinite, and is then judged as any infinity is.
    with jax.ensure_compile_time_eval(), np.errstate(over="ignore"):
        return jnp.array(host)


def as_real(name: str, value: Any) -> Real:
    """A Python float or a floating-point array. Integer JAX arrays become weakly typed floats."""
    if isinstance(value, numbers.Real) and not isinstance(value, np.floating):
        return float(value)
    if not isinstance(value, jax.Array) and not is_traced(value):
        value = on_host(name, value)
        if value.dtype.kind in "iu":
            value = value.astype(float)  # int32 would wrap what int64 holds
    array = as_array(name, value)
    if jnp.issubdtype(array.dtype, jnp.floating):
        return array
    if not (jnp.issubdtype(array.dtype, jnp.integer) or array.dtype == bool):
        raise TypeError(f"{name} must be real, got dtype {array.dtype}")
    with jax.ensure_compile_time_eval(), jax.numpy_dtype_promotion("standard"):
        return array * 1.0


def as_tree(convert: Callable[[Any], Array], tree: Any) -> Any:
    """`convert` of each array in a pytree. A list or a tuple of numbers is one array."""

    def is_array(node: Any) -> bool:
        if isinstance(node, tuple):  # one of arrays or lists, or one with names, holds a point's parts
            return not hasattr(node, "_fields") and all(np.isscalar(entry) for entry in node)
        return isinstance(node, list | range) and not any(
            getattr(x, "ndim", 0) for x in jax.tree.leaves(node)
        )

    return jax.tree.map(convert, tree, is_leaf=is_array)


def as_number(name: str, value: Any, rounding: Callable[[Any], Any] = np.asarray) -> Real:
    """`as_real`, but whole numbers become int32, since float32 holds them only to 2**24.

    Host values that hold more than JAX's floats go through `rounding` first.
    """
    if isinstance(value, jax.Array) or is_traced(value):
        array = jnp.asarray(value)
        if not jnp.issubdtype(array.dtype, jnp.integer):
            return as_real(name, array)
        with jax.ensure_compile_time_eval():
            limits = np.iinfo(array.dtype)
            return jnp.clip(array, max(limits.min, -_INT32_MAX), min(limits.max, _INT32_MAX)).astype(
                jnp.int32
            )
    host = on_host(name, value)
    if host.dtype.kind == "c":
        return as_real(name, host)
    exact = rounding(host.astype(float))
    if (not exact.ndim and np.isinf(exact)) or np.any(exact != np.floor(exact)):
        return as_real(name, value)
    whole = np.clip(exact, -_INT32_MAX, _INT32_MAX).astype(np.int32)
    return as_array(name, whole) if whole.ndim else int(whole)


def as_parameter(name: str, value: Any) -> Array:
    """`as_real`, typed as kernels see it: `jit` has made Python floats arrays by then."""
    return cast(Array, as_real(name, value))


def result_dtype(*values: Any) -> np.dtype:
    """The float type of a result, by JAX's promotion rules."""
    typed = [value for value in values if type(value) not in (int, float)]
    return jnp.result_type(float, *typed) if typed else jax.dtypes.canonicalize_dtype(float)


def working_dtype(dtype: np.dtype) -> np.dtype:
    """Half precision is computed in float32."""
    return dtype if dtype.itemsize >= 4 else np.dtype(np.float32)


def computing_dtype(*values: Any) -> np.dtype:
    """The float type in which to combine what users' functions return, integers and booleans too."""
    strong = [v.dtype for v in values if jnp.issubdtype(v.dtype, jnp.floating) and not v.weak_type]
    return working_dtype(max(strong, key=lambda dtype: dtype.itemsize, default=result_dtype()))


def as_count(name: str, value: Any, limit: int, least: int = 1) -> int:
    """A size that is known before tracing. A whole float, such as 1e6, will do."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    try:
        count = operator.index(value)
    except TypeError:
        if is_traced(value):
            raise TypeError(f"{name} sets a size, so it cannot be traced: make it static under jit") from None
        raise TypeError(f"{name} must be an integer, got {value!r:.80}") from None
    if not least <= count <= limit:
        raise ValueError(f"{name} must be between {least} and {limit:,}, got {count:,}")
    return count


def as_shape(name: str, value: Any, limit: int) -> Shape:
    sizes = value if isinstance(value, Sequence) or np.ndim(value) else (value,)
    return tuple(as_count(name, size, limit, least=0) for size in sizes)


def require_function(name: str, value: Any, takes: str) -> None:
    if not callable(value):
        raise TypeError(f"{name} must be a function of {takes}, got {type(value).__name__}")


def one_of[T](name: str, value: T, known: Collection[T]) -> T:
    if value not in known:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, known))}, got {value!r}")
    return value


def as_key(key: Any) -> Array:
    """One typed key, from a typed or a legacy one."""
    dtype = getattr(key, "dtype", None)
    if dtype == np.uint32 and key.ndim:
        key = jax.random.wrap_key_data(key)
    elif dtype is None or not jnp.issubdtype(dtype, jax.dtypes.prng_key):
        raise TypeError(f"key must be a JAX random key, such as jax.random.key(0), got {key!r:.80}")
    if key.shape:
        raise ValueError(f"key must be one key, got an array of shape {key.shape}: use jax.vmap for many")
    return key


def broadcast_shape(**values: Any) -> Shape:
    """Of arrays and numbers, or of shapes as tuples."""
    shapes = {
        name: value if isinstance(value, tuple) else getattr(value, "shape", ())
        for name, value in values.items()
        if value is not None
    }
    try:
        return np.broadcast_shapes(*shapes.values()) if any(shapes.values()) else ()
    except ValueError:
        listed = ", ".join(f"{name} {shape}" for name, shape in shapes.items())
        raise ValueError(f"shapes do not broadcast: {listed}") from None


def first_false(flags: Any) -> Shape:
    flags = np.asarray(flags)
    return tuple(int(i) for i in np.unravel_index(np.argmin(flags), flags.shape))


def at_index(index: Shape) -> str:
    """Words that place an element in a message."""
    return f" at index {index[0] if len(index) == 1 else index}" if index else ""
