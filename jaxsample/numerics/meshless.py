"""A trace that was made under a mesh, rewritten to run on one of its devices.

Under `jax.set_mesh`, every type in a trace names the mesh, and `shard_map` then refuses it. Tracing inside
`shard_map` is no way out, since a function there may not close over arrays on explicit axes.
"""

from functools import cache
from typing import Any

import jax
import numpy as np
from jax.extend import linear_util
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, Var, primitives
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec

_NO_MESH = AbstractMesh((), ())
# Parameters that trace a custom derivative rule when it is first needed.
_LAZY_RULES = ("jvp_jaxpr_fun", "fwd_jaxpr_thunk")


def is_placed(jaxpr: Any) -> bool:
    """Whether a trace that was just made names a mesh, outside `shard_map`."""
    arrays = (x.aval for x in (*jaxpr.constvars, *jaxpr.invars) if hasattr(x.aval, "sharding"))
    meshes = jax.sharding.get_abstract_mesh(), *(array.sharding.mesh for array in arrays)
    return any(not mesh.empty and not mesh.manual_axes for mesh in meshes)


@cache
def _plain_equation() -> Any:
    """An equation that names no mesh."""
    with jax.sharding.use_abstract_mesh(_NO_MESH):
        return jax.make_jaxpr(jax.lax.neg)(0).eqns[0]


def _parameter(name: str, value: Any) -> Any:
    if name in _LAZY_RULES:

        def rule(*flags: bool) -> Any:
            jaxpr, *rest = value.call_wrapped(*flags)
            return meshless(jaxpr), *rest

        return linear_util.wrap_init(rule, debug_info=value.debug_info)
    if isinstance(value, ClosedJaxpr):
        return ClosedJaxpr(meshless(value.jaxpr), value.consts)
    if isinstance(value, Jaxpr):
        return meshless(value)
    if name == "branches":
        return tuple(_parameter("", branch) for branch in value)
    return None if isinstance(value, NamedSharding) else value


def meshless(jaxpr: Any) -> Any:
    renamed: dict[Any, Any] = {}

    def atom(old: Any) -> Any:
        kind = old.aval
        if hasattr(kind, "sharding"):
            kind = kind.update(sharding=NamedSharding(_NO_MESH, PartitionSpec()))
        return (
            Literal(np.asarray(old.val), kind)
            if isinstance(old, Literal)
            else renamed.setdefault(old, Var(kind))
        )

    def equation(old: Any) -> Any:
        new = old.replace(
            invars=list(map(atom, old.invars)),
            outvars=list(map(atom, old.outvars)),
            params={name: _parameter(name, value) for name, value in old.params.items()},
            ctx=_plain_equation().ctx,
        )
        moves = old.primitive.name in ("reshard", "sharding_constraint")
        return new.replace(primitive=primitives.copy_p, params={}) if moves else new

    constants, inputs = list(map(atom, jaxpr.constvars)), list(map(atom, jaxpr.invars))
    equations = list(map(equation, jaxpr.eqns))
    return jaxpr.replace(
        constvars=constants, invars=inputs, eqns=equations, outvars=list(map(atom, jaxpr.outvars))
    )
