"""Objects as short text: small arrays by their values, and large ones by their type."""

import textwrap
from typing import Any

import equinox as eqx
import jax
import numpy as np

_MOST_VALUES, _WIDTH = 8, 100


class Text(str):
    """It prints as it is, without quotes."""

    __repr__ = str.__str__


def is_small(value: Any) -> bool:
    """Whether it is an array whose few values are at hand."""
    if isinstance(value, jax.core.Tracer) or not isinstance(value, jax.Array | np.ndarray | np.generic):
        return False
    is_here = getattr(value, "is_fully_addressable", True) or value.is_fully_replicated  # type: ignore[union-attr]
    return (
        value.size <= _MOST_VALUES and is_here and not jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
    )


def _leaf(value: Any) -> Any:
    if is_small(value):
        return jax.tree.map(
            lambda x: Text(f"{x:.6g}") if isinstance(x, float) else x, np.asarray(value).tolist()
        )
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        return Text(f"{value.dtype}{list(value.shape)}")
    return value


def as_call(name: str, fields: dict[str, Any]) -> str:
    """`name(field=value, ...)`. A field whose name is empty is positional, and None is left out."""
    shown = jax.tree.map(_leaf, list(fields.values()), is_leaf=lambda node: isinstance(node, eqx.Module))
    pairs = zip(fields, shown, strict=True)
    parts = [f"{field}={value!r}" if field else repr(value) for field, value in pairs if value is not None]
    line = f"{name}({', '.join(parts)})"
    return line if len(line) <= _WIDTH else name + "(\n" + textwrap.indent(",\n".join(parts), "  ") + "\n)"
