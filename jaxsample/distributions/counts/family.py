"""The base of families of counts, and the engine that serves them."""

import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsample.distributions.counts import draws, lattice, moments, search
from jaxsample.distributions.counts.lattice import Lattice
from jaxsample.distributions.counts.pmf import MAX_COUNT, OPEN, Pmf
from jaxsample.distributions.engine import Engine, aligned
from jaxsample.distributions.univariate import Untruncated
from jaxsample.numerics.arguments import Real, as_number, is_traced, working_dtype
from jaxsample.numerics.requirements import Requirement, satisfied


def as_count_bound(name: str, value: Any) -> Real | None:
    """An int32, rounded inward. A traced NaN empties the interval."""
    is_low = name == "low"
    number = as_number(name, value, np.ceil if is_low else np.floor)
    if isinstance(number, float) and number == (-math.inf if is_low else math.inf):
        return None
    with jax.ensure_compile_time_eval():
        array = jnp.asarray(number)
        if jnp.issubdtype(array.dtype, jnp.integer):
            return number
        if not is_traced(array) and jnp.isnan(array).any():
            raise ValueError(f"{name} must not be NaN")
        array = (jnp.ceil if is_low else jnp.floor)(array.astype(working_dtype(array.dtype)))
        rounded = jnp.where(array > MAX_COUNT, OPEN, jnp.clip(array, -MAX_COUNT, MAX_COUNT).astype(jnp.int32))
        return jnp.where(jnp.isnan(array), OPEN if is_low else -1, rounded)


def _holds_a_count(low: Any, high: Any) -> Any:
    return (low <= high) & (low <= MAX_COUNT)


def ordered_counts(low_name: str, low: Any, high_name: str, high: Any) -> Requirement:
    wording = f"{low_name} must not be above {high_name} or {MAX_COUNT:,}, once bounds are rounded inward"
    ends = (OPEN if isinstance(end, float) and end == math.inf else end for end in (low, high))
    return Requirement(wording, _holds_a_count, dict(zip((low_name, high_name), ends, strict=True)))


def _restrict(
    pmf: Pmf, low: Real | None, high: Real | None, dtype: np.dtype, rank: int
) -> tuple[Lattice, Array]:
    working = working_dtype(dtype)
    pmf = jax.tree.map(lambda leaf: aligned(leaf, working, rank), pmf)
    valid = satisfied(pmf._requirements(), working)
    pmf, first, last = pmf._regular()
    lowest = first if low is None else jnp.maximum(aligned(low, working, rank), first)
    highest = last if high is None else jnp.minimum(aligned(high, working, rank), last)
    mean, variance = pmf._moments()
    spread = 7 * jnp.sqrt(variance) + 23 * variance / mean  # past this, under 2**-33 of the mass is left
    fits = (highest <= MAX_COUNT) | (lowest.astype(working) + spread <= MAX_COUNT)
    valid &= _holds_a_count(lowest, highest) & fits
    lowest, highest = jnp.where(valid, lowest, first), jnp.where(valid, highest, first)
    return Lattice(pmf, lowest, highest, first, last, low is None and high is None, working), valid


class CountFamily(Untruncated, Pmf):
    """An untruncated distribution on 0, 1, 2, ... Its draws and quantiles are int32."""

    low: ClassVar[int] = 0

    _bounds_must: ClassVar[str | None] = "enclose a possible count, and keep draws within int32"

    _engine: ClassVar[Engine] = Engine(
        integer=True,
        as_point=as_number,
        as_bound=as_count_bound,
        ordered=ordered_counts,
        restrict=_restrict,
        log_prob=lattice.log_prob,
        tails=lattice.tails,
        log_mass=lattice.log_mass,
        quantile=search.quantile,
        set_up=draws.set_up,
        draw=draws.draw,
        moment=moments.moment,
        expectation=moments.expectation,
    )


def open_unless(certain: Array) -> tuple[Array, Array]:
    """The ends of a support that is 0 alone where `certain`, and otherwise has no end."""
    return jnp.zeros((), jnp.int32), jnp.where(certain, 0, OPEN).astype(jnp.int32)
