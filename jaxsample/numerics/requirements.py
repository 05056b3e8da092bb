"""Conditions on arguments, stated once: an error for concrete values, and a mask for traced ones."""

import operator
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsample.numerics.arguments import (
    Real,
    as_real,
    at_index,
    first_false,
    is_traced,
    result_dtype,
    working_dtype,
)

# Larger arrays are checked where they are, to spare a copy from the device.
_HOST_LIMIT = 2**14


class Requirement(NamedTuple):
    """`holds(*values)` must be true. It uses only operators, so it runs on NumPy and JAX arrays alike."""

    wording: str
    holds: Callable[..., Any]
    values: dict[str, Any]


def _is_finite(x: Any) -> Any:
    return abs(x) < np.inf


def _is_positive(x: Any) -> Any:
    # XLA flushes subnormal numbers to zero.
    return (x >= np.finfo(x.dtype).tiny) & (x < np.inf)


def _is_probability(x: Any) -> Any:
    return (x >= 0) & (x <= 1)


def finite(name: str, value: Any) -> Requirement:
    return Requirement(f"{name} must be finite", _is_finite, {name: value})


def positive(name: str, value: Any) -> Requirement:
    return Requirement(f"{name} must be positive and finite", _is_positive, {name: value})


def probability(name: str, value: Any) -> Requirement:
    return Requirement(f"{name} must be in [0, 1]", _is_probability, {name: value})


def ordered(low_name: str, low: Any, high_name: str, high: Any) -> Requirement:
    return Requirement(f"{low_name} must be below {high_name}", operator.lt, {low_name: low, high_name: high})


def _rounded(module: Any, dtype: np.dtype, values: Iterable[Any]) -> list[Any]:
    """As results will be, unless all are counts."""
    arrays = [module.asarray(value) for value in values]
    if all(jnp.issubdtype(array.dtype, jnp.integer) for array in arrays):
        return arrays
    return [array.astype(dtype).astype(working_dtype(dtype)) for array in arrays]


def _evaluate(holds: Callable[..., Any], dtype: np.dtype, *values: Any) -> Array:
    return holds(*jnp.broadcast_arrays(*_rounded(jnp, dtype, values)))


_evaluate_on_device = jax.jit(lambda *arguments: _evaluate(*arguments).all(), static_argnums=(0, 1))


def satisfied(requirements: Iterable[Requirement], dtype: np.dtype) -> Array:
    """Where every requirement holds once its values are rounded to `dtype`."""
    flags = [_evaluate(holds, dtype, *values.values()) for _, holds, values in requirements]
    return jax.tree.reduce(jnp.logical_and, list(jnp.broadcast_arrays(*flags)))


def enforce(requirements: Iterable[Requirement], dtype: np.dtype) -> None:
    """Raise a ValueError for the first requirement that concrete values break."""
    for wording, holds, values in requirements:
        if is_traced(list(values.values())):
            continue
        if any(getattr(value, "size", 1) > _HOST_LIMIT for value in values.values()):
            with jax.ensure_compile_time_eval():
                if _evaluate_on_device(holds, dtype, *values.values()):
                    continue
        with np.errstate(all="ignore"):
            flags = holds(*_rounded(np, dtype, values.values()))
        if not flags.all():
            index = first_false(flags)
            given = {name: np.broadcast_to(value, flags.shape)[index] for name, value in values.items()}
            listed = ", ".join(f"{name}={value!s}" for name, value in given.items())
            with np.errstate(all="ignore"):
                unrounded = holds(*(np.asarray(value, np.float64) for value in values.values()))
            rounding = f" in {dtype}" if unrounded[index] else ""
            raise ValueError(f"{wording}{rounding}, got {listed}{at_index(index)}")


def finite_scalar(name: str, value: Any) -> Real:
    scalar = as_real(name, value)
    if np.shape(scalar):
        raise ValueError(
            f"{name} must be a scalar, got shape {np.shape(scalar)}: batch problems with jax.vmap"
        )
    enforce([finite(name, scalar)], result_dtype(scalar))
    return scalar
