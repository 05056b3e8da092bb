"""`truncate`, for every distribution that has one."""

import operator
from typing import overload

from jax.typing import ArrayLike

from jaxsample.distributions import truncated
from jaxsample.distributions.multivariate import MultivariateNormal, MultivariateStudentT
from jaxsample.distributions.truncated import Truncated, tighter
from jaxsample.distributions.univariate import Univariate
from jaxsample.numerics.arguments import as_real
from jaxsample.samplers.boxes.distribution import TruncatedMultivariateNormal

Bound = ArrayLike | None
Boxed = MultivariateNormal | TruncatedMultivariateNormal


@overload
def truncate(distribution: Univariate, low: Bound = None, high: Bound = None) -> Truncated: ...
@overload
def truncate(distribution: Boxed, low: Bound = None, high: Bound = None) -> TruncatedMultivariateNormal: ...
def truncate(
    distribution: Univariate | Boxed, low: Bound = None, high: Bound = None
) -> Truncated | TruncatedMultivariateNormal:
    """`distribution`, conditioned on low <= x <= high: an interval, or for a multivariate normal a box.

    Bounds broadcast against the parameters, and may be traced or infinite. Truncating again
    intersects the intervals. Bounds on counts are rounded inward. An empty interval
    raises `ValueError`, or under tracing gives NaN.
    """
    if isinstance(distribution, MultivariateStudentT):
        raise TypeError("of the multivariate distributions, only MultivariateNormal can be truncated")
    if not isinstance(distribution, Boxed):
        return truncated.truncate(distribution, low, high)
    old = distribution
    if isinstance(old, MultivariateNormal):
        old = TruncatedMultivariateNormal(old, None, None)
    return TruncatedMultivariateNormal(
        old.base,
        tighter(old.given_low, None if low is None else as_real("low", low), operator.ge),
        tighter(old.given_high, None if high is None else as_real("high", high), operator.le),
    )
