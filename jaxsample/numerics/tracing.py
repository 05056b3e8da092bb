"""Users' functions as pytrees, so that compiled code is reused exactly when it is still right.

Caching on a function's identity recompiles for every fresh lambda, and returns stale results once a
global or an attribute that the function reads has changed. So a function is traced on every call,
the arrays that it closes over become leaves, and the cache key is the computation itself.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any
from weakref import WeakKeyDictionary

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, Var, jaxpr_as_fun, primitives

from jaxsample.numerics.arguments import is_traced
from jaxsample.numerics.backend import varying_like
from jaxsample.numerics.meshless import is_placed, meshless

_WITH_DERIVATIVE_RULES = (primitives.custom_jvp_call_p, primitives.custom_vjp_call_p)
_known: WeakKeyDictionary[Any, Hashable] = WeakKeyDictionary()


@dataclass(frozen=True)
class _Same:
    """Equal only for the very same object, which it keeps alive."""

    identity: int
    value: Any = field(compare=False)


def _describe_parameter(value: Any) -> Hashable:
    if isinstance(value, ClosedJaxpr):
        return _describe(value.jaxpr), tuple(_Same(id(const), const) for const in value.consts)
    if isinstance(value, Jaxpr):
        return _describe(value)
    if isinstance(value, tuple | list):
        return tuple(_describe_parameter(entry) for entry in value)
    try:
        hash(value)
    except TypeError:
        return _Same(id(value), value)
    return value


def _describe(jaxpr: Any) -> Hashable:
    """A value that is equal for two traces only if they compute the same results."""
    if jaxpr in _known:
        return _known[jaxpr]
    numbers: dict[Any, int] = {}

    def atom(variable: Any) -> Hashable:
        if isinstance(variable, Literal):
            return variable.aval, np.asarray(variable.val).tobytes()
        return numbers.setdefault(variable, len(numbers))

    parts: list[Hashable] = [(atom(v), v.aval) for v in (*jaxpr.constvars, *jaxpr.invars)]
    for equation in jaxpr.eqns:
        parameters = equation.params
        if equation.primitive in _WITH_DERIVATIVE_RULES:
            parameters = {"call_jaxpr": parameters["call_jaxpr"]}
        described = tuple((name, _describe_parameter(value)) for name, value in parameters.items())
        parts.append((equation.primitive, described, *map(atom, (*equation.invars, *equation.outvars))))
    _known[jaxpr] = (*parts, tuple(map(atom, jaxpr.outvars)))
    return _known[jaxpr]


@dataclass(frozen=True)
class _Program:
    description: Hashable
    input_structure: Any  # a part of its equality
    output_structure: Any
    is_placed: bool
    jaxpr: Any = field(compare=False)
    input_shapes: Any = field(compare=False)
    output_shapes: Any = field(compare=False)


class Traced(eqx.Module):
    """A function traced for arguments of one shape.

    Custom derivative rules are no part of its equality, so never differentiate a `jit` that takes
    one: use `call_compiled`.
    """

    constants: list[Any]
    program: _Program = eqx.field(static=True)

    @property
    def inputs(self) -> Any:
        """The shapes and dtypes of the arguments."""
        return self.program.input_shapes

    @property
    def output(self) -> Any:
        """The shapes and dtypes of the result."""
        return self.program.output_shapes

    @property
    def constant_ranks(self) -> list[int]:
        """Any axes before these are a batch, as `vmap` leaves on a result."""
        return [variable.aval.ndim for variable in self.program.jaxpr.constvars]

    @property
    def largest_array(self) -> int:
        jaxpr = self.program.jaxpr
        variables = [*jaxpr.constvars, *(output for equation in jaxpr.eqns for output in equation.outvars)]
        return max((getattr(variable.aval, "size", 1) for variable in variables), default=1)

    def with_numbers_lifted(self) -> "Traced":
        """With its float literals as constants too, so that one compilation serves all their values."""
        jaxpr, lifted = self.program.jaxpr, {}

        def variable(atom: Any) -> Any:
            kind = atom.aval
            if not isinstance(atom, Literal) or kind.shape or kind.dtype not in (np.float32, np.float64):
                return atom
            fresh, value = Var(kind), np.asarray(atom.val, kind.dtype)
            lifted[fresh] = float(value) if kind.weak_type else value
            return fresh

        equations = [equation.replace(invars=list(map(variable, equation.invars))) for equation in jaxpr.eqns]
        constants = [*jaxpr.constvars, *lifted]
        # In JAX 0.11 a jaxpr has constants only while values are attached to them.
        jaxpr = ClosedJaxpr(jaxpr.replace(constvars=constants, eqns=equations), [None] * len(constants)).jaxpr
        program = replace(self.program, description=_describe(jaxpr), jaxpr=jaxpr)
        return Traced([*self.constants, *lifted.values()], program)

    def flattened(self) -> "Traced":
        """With one axis to each constant, after any batch. `reshaped` undoes it for one element."""
        pairs = zip(self.constants, self.program.jaxpr.constvars, strict=True)
        flat = [jnp.reshape(x, (*np.shape(x)[: -v.aval.ndim or None], v.aval.size)) for x, v in pairs]
        return Traced(flat, self.program)

    def reshaped(self) -> "Traced":
        pairs = zip(self.constants, self.program.jaxpr.constvars, strict=True)
        return Traced([x.reshape(v.aval.shape) for x, v in pairs], self.program)

    def __call__(self, *arguments: Any) -> Any:
        jaxpr = self.program.jaxpr
        if self.program.is_placed and jax.sharding.get_abstract_mesh().manual_axes:
            jaxpr = meshless(jaxpr)
        outputs = jaxpr_as_fun(ClosedJaxpr(jaxpr, self.constants))(*jax.tree.leaves(arguments))
        return self.program.output_structure.unflatten(outputs)


def trace(function: Callable[..., Any], *examples: Any) -> Traced:
    # The fresh lambda gets past JAX's own cache, which goes by identity.
    closed, shapes = jax.make_jaxpr(lambda *arguments: function(*arguments), return_shape=True)(*examples)
    structures = jax.tree.structure(examples), jax.tree.structure(shapes)
    inputs = jax.tree.unflatten(
        structures[0], [jax.ShapeDtypeStruct(a.shape, a.dtype) for a in closed.in_avals]
    )
    program = _Program(
        _describe(closed.jaxpr), *structures, is_placed(closed.jaxpr), closed.jaxpr, inputs, shapes
    )
    return Traced(list(closed.consts), program)


def require_real_scalar(name: str, function: Traced, advice: str) -> None:
    """Raise unless that is what the function of one point returns."""
    output = function.output
    if getattr(output, "shape", None) != () or output.dtype == bool or np.dtype(output.dtype).kind == "c":
        both = function.inputs[0], output
        point, found = jax.tree.map(lambda leaf: f"{leaf.dtype}{list(leaf.shape)}", both)
        raise ValueError(f"{name} must map one point, {point}, to a real scalar, got {found}: {advice}")


def traced_for[S, T](source: S, make: Callable[[S], T], *others: Any) -> tuple[S, T]:
    """`source`, and the traces that `make(source)` makes for points that come from it.

    Under `shard_map`, a trace takes only points that vary across the very devices it was made for. Kernels
    mix points with `others` and with the traces' results, so there `source` is made to vary as those do.
    """
    if jax.sharding.get_abstract_mesh().manual_axes:
        source = varying_like(source, (source, make(source), others))
    return source, make(source)


def call_compiled(kernel: Any, *arguments: Any) -> Any:
    """Call a jitted kernel that takes a `Traced`, past its cache wherever it may be differentiated."""
    return (kernel.__wrapped__ if is_traced(arguments) else kernel)(*arguments)
