"""How a failure is reported: a status inside traced code, and an error outside it."""

import abc
import enum
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsample.numerics.arguments import at_index, first_false, is_traced
from jaxsample.numerics.printing import Text, as_call, is_small


class Status(enum.IntEnum):
    """The values of a result's `status` array."""

    OK = 0
    INVALID_PROPOSAL = 1
    INVALID_BOUND = 2
    NAN_WEIGHT = 3
    INFINITE_WEIGHT = 4
    ZERO_WEIGHTS = 5
    NAN_DENSITY = 6
    BOUND_VIOLATED = 7
    BUDGET_EXHAUSTED = 8
    NONFINITE_INTEGRAND = 9
    NO_HITS = 10
    LOW_ESS = 11
    HEAVY_TAILS = 12
    UNBOUNDED_RATIO = 13
    INVALID_START = 14
    NO_MODE = 15
    NAN_SCORE = 16
    INVALID_BOX = 17
    NO_TILT = 18


class SamplingError(RuntimeError):
    """A run failed. The message says what to change, and `result` holds what was reached."""

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


class BadValueError(SamplingError, ValueError):
    """A run failed on a bad argument, so it is caught as either kind."""


class SamplingWarning(UserWarning):
    """An estimate has a value, but its diagnostics distrust it."""


_ADVICE = {
    Status.INVALID_PROPOSAL: "the proposal has invalid parameters: js.check(proposal) names them",
    Status.INVALID_BOUND: "log_bound must be finite",
    Status.NAN_WEIGHT: "log_weights contain NaN: a point of zero density needs -inf, from log_target too",
    Status.INFINITE_WEIGHT: (
        "log_weights contain +inf: the target must be finite, and the proposal positive, at every point"
    ),
    Status.ZERO_WEIGHTS: (
        "log_weights are all -inf, so every weight is zero: move or widen the proposal to cover the target"
    ),
    Status.NAN_DENSITY: (
        "log_target or the proposal's log_prob was NaN at a proposal: return -inf where the density is zero"
    ),
    Status.NONFINITE_INTEGRAND: "f is NaN or infinite at a point of positive weight",
    Status.NO_HITS: (
        "f is zero at every point of positive weight, so the estimate's error is unknown: "
        "move the proposal to where f is not zero, or draw more"
    ),
    Status.LOW_ESS: (
        "a few points carry nearly all of the estimate, so neither it nor its error can be trusted: "
        "bring the proposal closer to |f| * target, or draw more"
    ),
    Status.HEAVY_TAILS: (
        "the estimate's terms have a Pareto k over 0.5, so their variance may be infinite and the error too "
        "small: use a proposal with heavier tails, or one closer to |f| * target"
    ),
    Status.INVALID_START: "log_target must be finite at initial_position: start inside the target's support",
    Status.NO_MODE: (
        "log_target has no peak to fit: it is flat or rises without end along some direction. Give every "
        "parameter a proper prior, and write a hierarchical model in its non-centred form"
    ),
    Status.NAN_SCORE: "score is NaN at points that matter: return -inf where they are no part of the event",
    Status.INVALID_BOX: "the normal is invalid, or its box is empty: js.check(distribution) says which",
    Status.NO_TILT: (
        "the tilt did not converge: for these floats, the box is too many conditional standard deviations "
        "from the mean. Enable x64, or check the bounds and any correlations near 1"
    ),
}
_BAD_VALUES = (
    *range(Status.INVALID_PROPOSAL, Status.ZERO_WEIGHTS + 1),
    Status.INVALID_START,
    Status.INVALID_BOX,
)


class Checkable(eqx.Module):
    if not TYPE_CHECKING:
        # Equinox would build a pytree for each method that is looked up: half the time of a small eager call.
        __getattribute__ = object.__getattribute__

    @abc.abstractmethod
    def _raise_if_faulty(self) -> None: ...

    def _shown(self) -> dict[str, Any]:
        """The fields that are printed."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def __repr__(self) -> str:
        return as_call(type(self).__name__, self._shown())


class Result(Checkable):
    """What a sampler returns. Under `vmap`, `status` has one entry for each problem."""

    if TYPE_CHECKING:  # an abstract variable would be read as a field, which no property may override

        @property
        def status(self) -> Array: ...

    @property
    def ok(self) -> Array:
        return self.status == Status.OK.value

    def _shown(self) -> dict[str, Any]:
        fields = super()._shown()
        if is_small(status := fields.get("status")) and np.asarray(status).dtype.kind == "i":
            names = {each.value: Text(each.name) for each in Status}
            fields["status"] = jax.tree.map(
                lambda value: names.get(value, value), np.asarray(status).tolist()
            )
        return fields

    def _advice(self, status: Status, index: tuple[int, ...]) -> str:
        """What went wrong in problem `index`, and what to change."""
        return _ADVICE[status]

    def _raise_if_faulty(self) -> None:
        statuses = np.asarray(self.status)
        if statuses.any():
            index = first_false(statuses == Status.OK)
            status = Status(statuses[index])
            count = f"{np.count_nonzero(statuses)} of {statuses.size} problems failed, the first"
            place = f" ({count}{at_index(index)})" if index else ""
            error = BadValueError if status in _BAD_VALUES else SamplingError
            raise error(self._advice(status, index) + place, self)


def check[C: Checkable](value: C) -> C:
    """Raise the error that tracing held back from a result or a distribution, or return it unchanged.

    Call it outside `jit`. An estimate that only warns when it is made raises here.
    """
    if not isinstance(value, Checkable):
        raise TypeError(f"check takes a jaxsample result or distribution, got {type(value).__name__}")
    if is_traced(value):
        raise TypeError(
            "check needs concrete values: return the result from the traced function, then check it"
        )
    value._raise_if_faulty()
    return value


def check_if_concrete[C: Checkable](result: C) -> C:
    if not is_traced(result):
        result._raise_if_faulty()
    return result


def first_status(*cases: tuple[Any, int | Array]) -> Array:
    """The status of the first case whose condition holds, or OK."""
    status = jnp.int32(Status.OK)
    for condition, value in reversed(cases):
        status = jnp.where(condition, jnp.int32(value), status)
    return status


def blank_like(array: Array) -> Array:
    """What stands in for an entry that failed: NaN, -1 (every bit set, if unsigned) or false."""
    if jnp.issubdtype(array.dtype, jnp.inexact):
        return jnp.array(jnp.nan, array.dtype)
    zero = jnp.zeros((), array.dtype)
    return zero if array.dtype == bool else ~zero


def nan_unless(valid: Array, value: Array) -> Array:
    """`value` where valid. Elsewhere NaN, with a NaN gradient where a `where` would give a silent 0."""
    factor = jnp.where(valid, 1, jnp.nan).astype(value.dtype)
    return value * jnp.broadcast_to(factor, value.shape)


def blank_unless(valid: Array, value: Array) -> Array:
    """`nan_unless` for floats, and -1 in place of a count."""
    is_float = jnp.issubdtype(value.dtype, jnp.inexact)
    return nan_unless(valid, value) if is_float else jnp.where(valid, value, blank_like(value))
