"""The base of continuous families, and the engine that serves them."""

import math
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsample.distributions import interval, moments, normalised
from jaxsample.distributions.density import Density
from jaxsample.distributions.draws import draw, set_up
from jaxsample.distributions.engine import Engine, aligned
from jaxsample.distributions.interval import Interval
from jaxsample.distributions.quantiles import quantile
from jaxsample.distributions.univariate import Untruncated
from jaxsample.numerics import requirements
from jaxsample.numerics.arguments import Real, as_real, working_dtype
from jaxsample.numerics.backend import clamp_max, clamp_min
from jaxsample.numerics.uniforms import Deferred


def _is_open(end: Real) -> bool:
    return isinstance(end, float) and math.isinf(end)


def _restrict(
    density: "Family", low: Real | None, high: Real | None, dtype: np.dtype, rank: int
) -> tuple[Interval, Array]:
    working = working_dtype(dtype)
    density = jax.tree.map(lambda leaf: aligned(jnp.asarray(leaf, working), working, rank), density)
    lowest, highest = (aligned(end, working, rank) for end in (density.low, density.high))
    valid = requirements.satisfied(density._requirements(), working)
    given = low is not None, high is not None
    if not any(given):
        return Interval(density, lowest, highest, given, dtype), valid

    # Bounds are rounded as results will be. One that equals the support's end keeps its gradient.
    if low is not None:
        low = aligned(jnp.asarray(low, dtype), working, rank)
        lowest = low if _is_open(density.low) else clamp_min(low, lowest)
    if high is not None:
        high = aligned(jnp.asarray(high, dtype), working, rank)
        highest = high if _is_open(density.high) else clamp_max(high, highest)
    of_bounds = [
        requirements.ordered("low", lowest, "high", highest),
        *density._interval_requirements(lowest, highest),
    ]
    return Interval(density, lowest, highest, given, dtype), valid & requirements.satisfied(
        of_bounds, working
    )


class Family(Untruncated, Density):
    """An untruncated continuous distribution with named parameters."""

    _engine: ClassVar[Engine] = Engine(
        integer=False,
        as_point=as_real,
        as_bound=as_real,
        ordered=requirements.ordered,
        restrict=_restrict,
        log_prob=normalised.log_prob,
        tails=interval.tails,
        log_mass=normalised.log_mass,
        quantile=quantile,
        set_up=set_up,
        draw=draw,
        moment=moments.moment,
        expectation=moments.expectation,
        randomness=Deferred,
    )
