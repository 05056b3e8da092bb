"""What rejection sampling returns, and the words for its faults."""

from typing import Any

import jax
import numpy as np
from jax import Array

from jaxsample.faults import Result, Status
from jaxsample.numerics.arguments import one_array


class Draws(Result):
    """The result of rejection sampling.

    Attributes:
        samples: the points, along the leading axis of each leaf.
        mask: which of them are accepted draws.
        num_proposed: the proposals that these draws cost.
        acceptance_rate: accepted draws over `num_proposed`.
        log_bound: the bound that was used.
        max_log_ratio: the largest log_target - log_prob seen. A valid bound is at least this.
        status: a `Status`.
        peak: where the search for a bound found the largest ratio, or None if the bound was given.
    """

    samples: Any
    mask: Array
    num_proposed: Array
    acceptance_rate: Array
    log_bound: Array
    max_log_ratio: Array
    status: Array
    peak: Any = None

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """The accepted draws. A run whose draws are void raises its error."""
        if not np.isin(self.status, (Status.OK, Status.BUDGET_EXHAUSTED)).all():
            self._raise_if_faulty()
        samples, mask = one_array("samples", self.samples), np.asarray(self.mask)
        if mask.ndim > 1 and not mask.all():
            raise ValueError("these problems have different numbers of draws: use samples and mask")
        return np.array(samples if mask.all() else samples[mask], dtype, copy=copy)

    def _shortfall(self, index: tuple[int, ...]) -> str:
        mask, rate, spent = (
            np.asarray(x)[index] for x in (self.mask, self.acceptance_rate, self.num_proposed)
        )
        return (
            f"max_proposals={spent:,.0f} gave {mask.sum():,} of {mask.size:,} draws, "
            f"an acceptance rate of {rate:.3g}"
        )

    def _advice(self, status: Status, index: tuple[int, ...]) -> str:
        bound, seen = (float(np.asarray(value)[index]) for value in (self.log_bound, self.max_log_ratio))
        if status == Status.UNBOUNDED_RATIO:
            place = jax.tree.map(
                lambda leaf: np.array2string(np.asarray(leaf)[index], threshold=12), self.peak
            )
            return (
                "target / proposal has no finite bound, or none that could be used: its log reaches "
                f"{seen:.4g} at x={place}, far in the proposal's tail or at a pole. Use a proposal with "
                "heavier tails that covers the target (js.fit_proposal makes one), or truncate both"
            )
        if status == Status.BOUND_VIOLATED:
            return (
                f"the envelope is too low: log_target - log_prob reached {seen:.7g}, "
                f"above log_bound={bound:.7g}. Raise log_bound past that; "
                "if the ratio keeps growing, use a proposal with heavier tails"
            )
        if status == Status.BUDGET_EXHAUSTED:
            lower = f"lower log_bound={bound:.7g} toward the largest log ratio seen, {seen:.7g}, "
            lower = lower if self.peak is None else ""
            remedy = (
                f"Raise max_proposals, {lower}or bring the proposal closer to the target"
                if seen > -np.inf
                else "log_target was -inf at every proposal: move the proposal to cover the target"
            )
            return f"{self._shortfall(index)}. {remedy}"
        return super()._advice(status, index)
