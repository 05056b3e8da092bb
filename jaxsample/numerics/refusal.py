"""Results that have no gradient, and say so where `stop_gradient` would give a silent zero."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxsample.numerics.arguments import is_traced


def _raise(cotangent: Array, tangent: Any, *, message: str) -> None:
    raise TypeError(message)


# An identity that cannot be transposed. A custom_vjp would also refuse forward mode under stop_gradient.
_one_way = Primitive("one_way")
_one_way.def_impl(lambda tangent, message: tangent)
_one_way.def_abstract_eval(lambda tangent, message: tangent)
mlir.register_lowering(_one_way, lambda context, tangent, message: [tangent])
batching.defvectorized(_one_way)
ad.deflinear2(_one_way, _raise)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _guarded(message: str, output: Array, inputs: list[Array]) -> Array:
    return output


@partial(_guarded.defjvp, symbolic_zeros=True)
def _guarded_rule(message: str, primals: tuple[Array, list[Array]], tangents: Any) -> tuple[Array, Array]:
    output = _guarded(message, *primals)
    moved = [
        tangent.sum().astype(output.dtype) for tangent in tangents[1] if not isinstance(tangent, SymbolicZero)
    ]
    change = _one_way.bind(sum(moved, jnp.zeros((), output.dtype)), message=message)
    return output, change * jnp.full_like(output, jnp.nan)


def refuse_gradient[T](outputs: T, inputs: Any, message: str) -> T:
    """`outputs`, whose derivative in `inputs` is NaN going forward, and raises `message` in reverse."""

    def is_float(leaf: Any) -> bool:
        return isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jnp.inexact)

    floats = list(filter(is_float, jax.tree.leaves(inputs)))
    return jax.tree.map(lambda leaf: _guarded(message, leaf, floats) if is_float(leaf) else leaf, outputs)


def without_gradient[T](run: Callable[..., T], inputs: tuple[Any, ...], message: str) -> T:
    """`run(*inputs)`, which is never differentiated, with `refuse_gradient` on its result."""
    if not is_traced(inputs):
        return run(*inputs)
    return refuse_gradient(run(*lax.stop_gradient(inputs)), inputs, message)
