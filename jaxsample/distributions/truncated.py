"""Restricting a distribution to an interval."""

import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxsample.distributions.univariate import Univariate, Untruncated
from jaxsample.numerics.arguments import Real, at_index, broadcast_shape, first_false, is_traced
from jaxsample.numerics.requirements import Requirement


class Truncated(Univariate):
    """What `truncate` returns. `low` and `high` are the bounds as given, or else the support's ends."""

    base: Untruncated
    given_low: Real | None
    given_high: Real | None

    @property
    def low(self) -> Real:
        return self.base.low if self.given_low is None else self.given_low

    @property
    def high(self) -> Real:
        return self.base.high if self.given_high is None else self.given_high

    def _shown(self) -> dict[str, Any]:
        return {"": self.base, "low": self.given_low, "high": self.given_high}

    def _parts(self) -> tuple[Untruncated, Real | None, Real | None]:
        return self.base, self.given_low, self.given_high

    def _bound_requirements(self) -> list[Requirement]:
        with jax.ensure_compile_time_eval():
            start, end = self.base.low, self.base.high
        lowest, highest = ("the support's start", start), ("the support's end", end)
        low, high = ("low", self.given_low), ("high", self.given_high)
        pairs = ((low, high), (low, highest), (lowest, high))
        ordered = [
            self.base._engine.ordered(*below, *above)
            for below, above in pairs
            if below[1] is not None and above[1] is not None
        ]
        ends = (start if low[1] is None else low[1]), (end if high[1] is None else high[1])
        return ordered + self.base._interval_requirements(*ends)

    def _core_ranks(self) -> list[int]:
        return self.base._core_ranks() + [0] * len(jax.tree.leaves((self.given_low, self.given_high)))

    def _raise_if_faulty(self) -> None:
        super()._raise_if_faulty()
        if self.base._bounds_must and not is_traced(self):
            with jax.ensure_compile_time_eval():
                valid = np.asarray(self.valid)
                if not valid.all():
                    index = first_false(valid)
                    low, high = (np.broadcast_to(end, valid.shape)[index] for end in (self.low, self.high))
                    raise ValueError(
                        f"low and high must {self.base._bounds_must}, "
                        f"got low={low!s}, high={high!s}{at_index(index)}"
                    )

    def __check_init__(self) -> None:
        bounds = {"the bound low": self.given_low, "the bound high": self.given_high}
        broadcast_shape(**self.base._batch_parts(), **bounds)
        self._raise_if_faulty()


def tighter(old: Real | None, new: Real | None, is_tighter: Any) -> Real | None:
    if old is None or new is None:
        return new if old is None else old
    if isinstance(old, int | float) and isinstance(new, int | float):
        return new if is_tighter(new, old) or np.isnan(new) else old
    broadcast_shape(**{"the old bound": old, "the new bound": new})
    with jax.ensure_compile_time_eval():
        old, new = jnp.broadcast_arrays(old, new)
        return jnp.where(is_tighter(new, old) | jnp.isnan(new), new, old)


def truncate(
    distribution: Univariate, low: ArrayLike | None = None, high: ArrayLike | None = None
) -> Truncated:
    """The public `truncate`, for univariate distributions."""
    if not isinstance(distribution, Univariate):
        kind = type(distribution)
        raise TypeError(f"distribution must be one of jaxsample's, got {kind.__module__}.{kind.__name__}")
    family, old_low, old_high = distribution._parts()
    given_low = None if low is None else family._engine.as_bound("low", low)
    given_high = None if high is None else family._engine.as_bound("high", high)
    return Truncated(
        family,
        tighter(old_low, given_low, operator.ge),
        tighter(old_high, given_high, operator.le),
    )
