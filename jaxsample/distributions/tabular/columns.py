"""Tables as users hold them, and what their columns must satisfy."""

import math
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxsample.numerics import arguments
from jaxsample.numerics.requirements import Requirement

MAX_ROWS = 2**28
# Rounding may move a grid's points by this share of its range.
_MOST_ROUNDING = 1e-3


def as_column(name: str, value: Any, least: int = 1) -> Array:
    """Floats whose last axis runs over rows. Any axes before it are a batch."""
    column = arguments.as_real(name, value)
    if not np.ndim(column):
        raise ValueError(f"{name} must be a sequence, got the number {column}")
    assert not isinstance(column, float)
    arguments.as_count(f"the length of {name}", column.shape[-1], MAX_ROWS, least)
    return column


def _wider_than_jax(name: str, value: Any) -> np.ndarray | None:
    """Host values, if they hold more than JAX's floats will."""
    if isinstance(value, jax.Array) or arguments.is_traced(value) or arguments.result_dtype() == np.float64:
        return None
    host = arguments.on_host(name, value)
    return host if host.dtype.kind in "fiu" and host.dtype.itemsize > 4 and host.ndim and host.size else None


def as_weights(name: str, value: Any, least: int = 1) -> Array:
    """A column whose scale does not matter. So one that float32 cannot hold is scaled by a power of two."""
    host = _wider_than_jax(name, value)
    if host is not None and host.min() >= 0 and (top := host.max(axis=-1, keepdims=True)).max() < np.inf:
        info = np.finfo(np.float32)
        if top.max() > float(info.max) or np.any((host > 0) & (host < float(info.tiny))):
            value = np.ldexp(host, 100 - np.frexp(top)[1])
    return as_column(name, value, least)


def as_log_weights(name: str, value: Any) -> Array:
    """A column whose offset does not matter. So one that would cost float32 its digits is taken off."""
    host = _wider_than_jax(name, value)
    if host is not None and 2**7 < np.abs(top := host.max(axis=-1, keepdims=True)).max() < np.inf:
        value = host - top
    return as_column(name, value)


def as_grid(name: str, value: Any, least: int = 2) -> Array:
    """A column of places, which rounding must leave much as they are."""
    column, host = as_column(name, value, least), _wider_than_jax(name, value)
    if host is not None:
        with np.errstate(all="ignore"):
            moved = np.abs(np.asarray(column) - host).max(axis=-1)
            if np.any(
                (moved > _MOST_ROUNDING * (span := np.ptp(host, axis=-1))) & (moved < np.inf) & (span > 0)
            ):
                raise ValueError(
                    f"{name} runs from {host.min()} to {host.max()}, which float32 cannot resolve: "
                    "subtract an offset, or enable x64"
                )
    return column


def require_lengths(first_name: str, first: Array, second_name: str, second: Array, excess: int = 0) -> None:
    if second.shape[-1] != first.shape[-1] + excess:
        wanted = "one more entry than" if excess else "as many entries as"
        raise ValueError(
            f"{second_name} must have {wanted} {first_name}, got {second.shape[-1]} and {first.shape[-1]}"
        )


def _anywhere(flags: Any) -> Any:
    return flags | flags.any(axis=-1, keepdims=True)


def _is_weight(x: Any) -> Any:
    return (x >= 0) & (x < math.inf)


def _is_somewhere_positive(x: Any) -> Any:
    return _anywhere(x >= np.finfo(x.dtype).tiny)


def weights(name: str, value: Array) -> list[Requirement]:
    return [
        Requirement(f"{name} must be finite and not negative", _is_weight, {name: value}),
        Requirement(f"{name} must not be zero throughout", _is_somewhere_positive, {name: value}),
    ]


def _is_log_weight(x: Any) -> Any:
    return x < math.inf


def _is_somewhere_finite(x: Any) -> Any:
    return _anywhere(x > -math.inf)


def log_weights(name: str, value: Array) -> list[Requirement]:
    return [
        Requirement(f"{name} must not be NaN or +inf", _is_log_weight, {name: value}),
        Requirement(f"{name} must not be -inf throughout", _is_somewhere_finite, {name: value}),
    ]


def _steps(x: Any) -> tuple[Any, Any]:
    """Where `x` goes on in its overall direction, and where it stands still."""
    arrays, rises = x.__array_namespace__(), x[..., -1:] > x[..., :1]
    before, after = x[..., :-1], x[..., 1:]
    onward = arrays.where(rises, after > before, after < before)
    first = arrays.ones_like(rises)
    return arrays.concat([first, onward], axis=-1), arrays.concat([~first, after == before], axis=-1)


def _is_monotonic(x: Any) -> Any:
    onward, still = _steps(x)
    return onward | still


def _is_strictly_monotonic(x: Any) -> Any:
    return _steps(x)[0]


def monotonic(name: str, value: Array, *, strictly: bool) -> Requirement:
    if strictly:
        wording = f"{name} must be ascending or descending, and distinct in {value.dtype}"
        return Requirement(wording, _is_strictly_monotonic, {name: value})
    return Requirement(f"{name} must be ascending or descending", _is_monotonic, {name: value})
