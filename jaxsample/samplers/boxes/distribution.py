"""The truncated multivariate normal."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxsample.distributions.interface import Distribution
from jaxsample.distributions.multivariate import MultivariateNormal
from jaxsample.distributions.sharded import placed_draws
from jaxsample.faults import Result, SamplingError, check_if_concrete
from jaxsample.numerics import arguments, requirements
from jaxsample.numerics.arguments import Real, Shape
from jaxsample.numerics.refusal import without_gradient
from jaxsample.numerics.sharding import Placement
from jaxsample.samplers.boxes import runs
from jaxsample.samplers.boxes.sweep import log_density
from jaxsample.samplers.boxes.tilt import Tilt, find_tilt
from jaxsample.samplers.draws import Draws
from jaxsample.samplers.estimates import Estimate, report
from jaxsample.samplers.weighted import Weighted

MAX_DIMENSIONS = 2**10
_MAX_COORDINATES = 2**30
_NORMALISING_POINTS = 2**12

_NO_GRADIENT = (
    "draws from a truncated multivariate normal come by rejection, and have no unbiased pathwise gradient. "
    "Differentiate mass(key, n), log_prob or weighted(key, n).expectation(f), or wrap the draws in "
    "jax.lax.stop_gradient and use the score function"
)


class _SetUp(NamedTuple):
    tilt: Tilt
    status: Array


class _Normaliser(Result):
    log_share: Array  # of the mass, over the bound
    log_mass: Array
    error: Array
    status: Array


class TruncatedMultivariateNormal(Distribution):
    """What `truncate` makes of a `MultivariateNormal`. Bounds hold along the last axis."""

    base: MultivariateNormal
    given_low: Real | None
    given_high: Real | None
    _stored: tuple[_SetUp, _Normaliser] | None = None

    @property
    def low(self) -> Real:
        return -math.inf if self.given_low is None else self.given_low

    @property
    def high(self) -> Real:
        return math.inf if self.given_high is None else self.given_high

    @property
    def event_shape(self) -> Shape:
        return self.base.event_shape

    @property
    def batch_shape(self) -> Shape:
        return np.broadcast_shapes(self.base.batch_shape, np.shape(self.low)[:-1], np.shape(self.high)[:-1])

    @property
    def valid(self) -> Array:
        return _valid(self)

    def sample(
        self, key: Array, sample_shape: int | Sequence[int] = (), *, out_sharding: Placement = None
    ) -> Array:
        """Exact and independent. Under tracing, those of a failed run are NaN, and `draws` says why.

        With `out_sharding`, each device runs its own rejection, on its own stream.
        """
        if out_sharding is not None:
            samples = placed_draws(self, key, sample_shape, out_sharding)
            if not arguments.is_traced(samples) and jnp.isnan(samples).any():
                self._raise_if_faulty()
                raise SamplingError(
                    "a device ran out of proposals: draws(key, n) says what to change", samples
                )
            return samples
        shape = arguments.as_shape("sample_shape", sample_shape, _MAX_COORDINATES)
        whole = shape + self.batch_shape + self.event_shape
        if not math.prod(whole):
            return jnp.zeros(whole, self._dtype)
        return jnp.moveaxis(self.draws(key, math.prod(shape)).samples, -2, 0).reshape(whole)

    def draws(self, key: Array, num_samples: int, *, max_proposals: int | None = None) -> Draws:
        """As `rejection_sample` gives them, with a status and an acceptance rate. Batch axes come first."""
        key, count = arguments.as_key(key), self._as_count(num_samples)
        return check_if_concrete(
            without_gradient(lambda d: _draws(d, key, count, max_proposals), (self,), _NO_GRADIENT)
        )

    def mass(self, key: Array, num_samples: int) -> Estimate:
        """The box's probability under the untruncated normal, with gradients in parameters and bounds."""
        return report(_mass(self, arguments.as_key(key), self._as_count(num_samples)), depth=1)

    def weighted(self, key: Array, num_samples: int) -> Weighted:
        """Tilted Sobol points, whose expectations have gradients. Batch axes come first."""
        return check_if_concrete(_weighted(self, arguments.as_key(key), self._as_count(num_samples)))

    def log_prob(self, x: ArrayLike) -> Array:
        """Normalised by `log_mass`, and so off by about `log_mass_error` at all points alike."""
        points, whole = self.base._as_points(x), self._settled()
        return _log_prob(whole._stored, jnp.asarray(points, self._dtype))

    @property
    def log_mass(self) -> Array:
        """An estimate from 4,096 points that are always the same."""
        return self._normaliser.log_mass

    @property
    def log_mass_error(self) -> Array:
        """The standard error of `log_mass`."""
        return self._normaliser.error

    @property
    def mean(self) -> NoReturn:
        raise AttributeError(
            "the moments have no closed form: estimate them by weighted(key, n).expectation(f)"
        )

    variance = mean

    def prepared(self) -> "TruncatedMultivariateNormal":
        """With the order, the factor, the tilt and `log_mass` stored."""
        if self._stored is not None:
            return self
        stored = _prepare(self)
        check_if_concrete(stored[1])
        return replace(self, _stored=stored)

    def _shown(self) -> dict[str, Any]:
        return {"": self.base, "low": self.given_low, "high": self.given_high}

    def _settled(self) -> "TruncatedMultivariateNormal":
        return self.prepared()

    @property
    def _normaliser(self) -> _Normaliser:
        return self.prepared()._stored[1]  # type: ignore[index]

    @property
    def _dtype(self) -> np.dtype:
        return arguments.result_dtype(*self._dtype_sources())

    def _dtype_sources(self) -> list[Any]:
        return jax.tree.leaves((self.base, self.given_low, self.given_high))

    def _core_ranks(self) -> list[int]:
        bounds = [min(1, np.ndim(bound)) for bound in jax.tree.leaves((self.given_low, self.given_high))]
        stored = [leaf.ndim - len(self.batch_shape) for leaf in jax.tree.leaves(self._stored)]
        return self.base._core_ranks() + bounds + stored

    def _as_count(self, num_samples: int) -> int:
        each = max(1, math.prod(self.batch_shape + self.event_shape))
        return arguments.as_count("num_samples", num_samples, _MAX_COORDINATES // each)

    def __check_init__(self) -> None:
        size = arguments.as_count("the number of dimensions", self.event_shape[0], MAX_DIMENSIONS)
        whole = self.base.batch_shape + self.event_shape
        if arguments.broadcast_shape(draws=whole, low=self.low, high=self.high)[-1] != size:
            raise ValueError(f"low and high must have a last axis of {size}, as the normal has")
        requirements.enforce([self._ordered], self._dtype)

    @property
    def _ordered(self) -> requirements.Requirement:
        return requirements.ordered("low", self.low, "high", self.high)

    def _raise_if_faulty(self) -> None:
        self.base._raise_if_faulty()
        requirements.enforce([self._ordered], self._dtype)
        self.prepared()._normaliser._raise_if_faulty()


def _over_problems(function: Callable[..., Any], rank: int) -> Callable[..., Any]:
    for _ in range(rank):
        function = jax.vmap(function)
    return function


@jax.jit
def _valid(d: TruncatedMultivariateNormal) -> Array:
    ordered = jnp.broadcast_to(requirements.satisfied([d._ordered], d._dtype), d.batch_shape + d.event_shape)
    return ordered.all(axis=-1) & jnp.broadcast_to(d.base.valid, d.batch_shape)


@jax.jit
def _set_up(d: TruncatedMultivariateNormal) -> _SetUp:
    if d._stored is not None:
        return d._stored[0]
    shape, working = d.batch_shape + d.event_shape, arguments.working_dtype(d._dtype)
    loc, low, high = (
        jnp.broadcast_to(jnp.asarray(x, d._dtype), shape).astype(working) for x in (d.base.loc, d.low, d.high)
    )
    factor = jnp.broadcast_to(d.base.scale_tril.astype(working), shape + d.event_shape)
    tilt = _over_problems(find_tilt, len(d.batch_shape))(loc, factor, low, high)
    return _SetUp(tilt, runs.status_of(tilt, d.valid))


def _each(run: Callable[[Tilt, Array, Array], Any], d: TruncatedMultivariateNormal, key: Array) -> Any:
    keys = jax.random.split(key, d.batch_shape) if d.batch_shape else key
    return _over_problems(run, len(d.batch_shape))(*_set_up(d), keys)


@partial(jax.jit, static_argnums=(2, 3))
def _draws(d: TruncatedMultivariateNormal, key: Array, count: int, budget: int | None) -> Draws:
    draws = _each(partial(runs.exact_draws, count=count, budget=budget), d, key)
    return replace(draws, samples=draws.samples.astype(d._dtype))


@partial(jax.jit, static_argnums=2)
def _weighted(d: TruncatedMultivariateNormal, key: Array, count: int) -> Weighted:
    return _each(
        lambda tilt, status, key: runs.weighted_points(tilt, status, key, count, tilt.log_bound), d, key
    )


@partial(jax.jit, static_argnums=2)
def _mass(d: TruncatedMultivariateNormal, key: Array, count: int) -> Estimate:
    def mass(tilt: Tilt, status: Array, key: Array) -> Estimate:
        return runs.with_rounding(
            runs.weighted_points(tilt, status, key, count, tilt.log_bound).integral(), tilt
        )

    return _each(mass, d, key)


@jax.jit
def _prepare(d: TruncatedMultivariateNormal) -> tuple[_SetUp, _Normaliser]:
    def normaliser(tilt: Tilt, status: Array) -> _Normaliser:
        key = jax.random.key(0, impl="threefry2x32")
        share = runs.weighted_points(tilt, status, key, _NORMALISING_POINTS, 0.0).integral()
        error = runs.with_rounding(share, tilt).relative_error
        return _Normaliser(share.log_value, share.log_value + tilt.log_bound, error, status)

    set_up = _set_up(d)
    return set_up, _over_problems(normaliser, len(d.batch_shape))(*set_up)


@jax.jit
def _log_prob(stored: tuple[_SetUp, _Normaliser], x: Array) -> Array:
    (tilt, status), normaliser = stored
    shape = arguments.broadcast_shape(batch_shape=status.shape, points=x.shape[:-1])
    # Each axis of the points is mapped alone, so that no matrix is copied for them.
    function, sizes = log_density, (1,) * (len(shape) - status.ndim) + status.shape
    for size in reversed(sizes):
        function = jax.vmap(function, (None if size == 1 else 0, 0))
    kept = tuple(size for size in sizes if size != 1)
    tilt = jax.tree.map(lambda leaf: leaf.reshape(kept + leaf.shape[status.ndim :]), tilt)
    found = function(tilt, jnp.broadcast_to(x, shape + x.shape[-1:]).astype(tilt.scales.dtype))
    return (found - jnp.broadcast_to(normaliser.log_share, shape)).astype(x.dtype)
