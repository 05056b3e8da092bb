"""The multivariate normal and Student's t."""

import abc
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxsample.distributions.gamma import Gamma
from jaxsample.distributions.interface import Distribution
from jaxsample.distributions.sharded import placed_draws
from jaxsample.faults import nan_unless
from jaxsample.numerics import arguments, requirements
from jaxsample.numerics.arguments import Shape, as_parameter
from jaxsample.numerics.matrices import contract, diagonal, triangular_inverse
from jaxsample.numerics.noise import Noise, random_normals
from jaxsample.numerics.sharding import Placement
from jaxsample.numerics.special import LOG_SQRT_2PI
from jaxsample.numerics.stirling import log_rising_excess
from jaxsample.numerics.uniforms import MAX_DRAWS, child_keys

# Of a correlation. An inverse that was computed in float32 is no more symmetric than this.
_ASYMMETRY = 1e-3


class Elliptical(Distribution):
    """loc + scale_tril @ noise, where the noise has no preferred direction."""

    loc: Array
    _matrix: Array

    @property
    def _is_covariance(self) -> bool:
        return False

    @abc.abstractmethod
    def _log_standard(self, whitened: Array) -> Array:
        """The log density of the noise."""

    def _stretched(self, normal: Array, radii: Any) -> Array:
        """The noise, from normal coordinates and from `radii(distribution)`, a draw for each point."""
        return normal

    def _scalar_requirements(self) -> list[requirements.Requirement]:
        return []

    @property
    def scale_tril(self) -> Array:
        """The lower triangular factor of the covariance, or of a t's shape matrix."""
        return _factor(self)

    @property
    def event_shape(self) -> Shape:
        return self._matrix.shape[-1:]

    @property
    def valid(self) -> Array:
        return _valid(self)

    def sample(
        self, key: Array, sample_shape: int | Sequence[int] = (), *, out_sharding: Placement = None
    ) -> Array:
        return placed_draws(self, key, sample_shape, out_sharding)

    def _draws(self, key: Array, shape: Shape) -> Array:
        return _sample(self, key, shape)

    def log_prob(self, x: ArrayLike) -> Array:
        """The log density of the points along the last axis."""
        return _log_prob(self, self._as_points(x))

    def _as_points(self, x: ArrayLike) -> arguments.Real:
        points = arguments.as_real("x", x)
        if np.shape(points)[-1:] != self.event_shape:
            raise ValueError(
                f"x must have a last axis of {self.event_shape[0]}, got shape {np.shape(points)}"
            )
        return points

    @property
    def _noise_size(self) -> int:
        return math.prod(self.batch_shape + self.event_shape)

    def _from_noise(self, noise: Noise) -> Array:
        shape = self.batch_shape + self.event_shape
        rest = noise.take(math.prod(shape), (self._noise_size - math.prod(shape),))
        return _placed(self, noise.take(0, shape).normal, lambda radii: radii._from_noise(rest))

    def _core_ranks(self) -> list[int]:
        return [min(1, np.ndim(self.loc)), 2] + [0] * (len(jax.tree.leaves(self)) - 2)

    def _dtype(self, *points: Any) -> np.dtype:
        return arguments.result_dtype(*jax.tree.leaves(self), *points)

    def _working(self, value: Any) -> Array:
        return jnp.asarray(value, arguments.working_dtype(self._dtype()))

    @property
    def _matrix_name(self) -> str:
        return "covariance_matrix" if self._is_covariance else "scale_tril"

    def _shown(self) -> dict[str, Any]:
        return {**super()._shown(), self._matrix_name: self._matrix}

    def __check_init__(self) -> None:
        shape, name = np.shape(self._matrix), self._matrix_name
        if len(shape) < 2 or not 0 < shape[-1] == shape[-2]:
            raise ValueError(f"{name} must be square in its last two axes, got shape {shape}")
        if np.shape(self.loc)[-1:] not in ((), shape[-1:]):
            raise ValueError(f"loc must have a last axis of {shape[-1]} as {name} has, got {self.loc.shape}")
        batches = {"loc": np.shape(self.loc)[:-1], name: shape[:-2]}
        batches |= {
            name: np.shape(x) for rule in self._scalar_requirements() for name, x in rule.values.items()
        }
        arguments.broadcast_shape(**{f"the batch of {name}": shape for name, shape in batches.items()})
        self._raise_if_faulty()

    def _raise_if_faulty(self) -> None:
        name = self._matrix_name
        finite = requirements.finite("loc", self.loc), requirements.finite(name, self._matrix)
        requirements.enforce([*finite, *self._scalar_requirements()], self._dtype())
        if arguments.is_traced(self._matrix):
            return
        with jax.ensure_compile_time_eval():
            flags = jax.device_get(_matrix_flags(self._working(self._matrix), self._is_covariance))
        wordings = (
            ("symmetric", f"positive definite in {arguments.working_dtype(self._dtype())}")
            if self._is_covariance
            else ("lower triangular, as a Cholesky factor is", "positive on its diagonal")
        )
        for holds, wording in zip(flags, wordings, strict=True):
            if not holds.all():
                index = arguments.first_false(holds)
                matrix = np.array2string(np.asarray(self._matrix)[index], threshold=25, edgeitems=2)
                raise ValueError(f"{name} must be {wording}, got{arguments.at_index(index)}\n{matrix}")


class MultivariateNormal(Elliptical):
    """MultivariateNormal(loc, covariance_matrix), or with its Cholesky factor as `scale_tril`."""

    _given_factor: bool = eqx.field(static=True)

    def __init__(
        self,
        loc: ArrayLike = 0.0,
        covariance_matrix: ArrayLike | None = None,
        *,
        scale_tril: ArrayLike | None = None,
    ) -> None:
        if (covariance_matrix is None) == (scale_tril is None):
            raise TypeError("give either covariance_matrix or scale_tril")
        self.loc, self._given_factor = as_parameter("loc", loc), covariance_matrix is None
        self._matrix = as_parameter(
            self._matrix_name, scale_tril if self._given_factor else covariance_matrix
        )

    @property
    def _is_covariance(self) -> bool:
        return not self._given_factor

    @property
    def covariance_matrix(self) -> Array:
        return self._matrix if self._is_covariance else _squared(self.scale_tril)

    @property
    def mean(self) -> Array:
        return _each_coordinate(self, self.loc)

    @property
    def variance(self) -> Array:
        return _each_coordinate(self, diagonal(self.covariance_matrix))

    def _log_standard(self, whitened: Array) -> Array:
        return -jnp.sum(whitened * whitened, axis=-1) / 2 - whitened.shape[-1] * LOG_SQRT_2PI


class MultivariateStudentT(Elliptical):
    """MultivariateStudentT(df, loc, scale_tril): a normal whose precision is scaled by Gamma(df/2, df/2)."""

    df: Array

    def __init__(self, df: ArrayLike, loc: ArrayLike = 0.0, scale_tril: ArrayLike | None = None) -> None:
        if scale_tril is None:
            raise TypeError("give scale_tril, the Cholesky factor of the shape matrix")
        self.df, self.loc = as_parameter("df", df), as_parameter("loc", loc)
        self._matrix = as_parameter("scale_tril", scale_tril)

    @property
    def mean(self) -> Array:
        """NaN unless df > 1."""
        return nan_unless(self._above(1), _each_coordinate(self, self.loc))

    @property
    def variance(self) -> Array:
        """Infinite unless df > 2, and NaN where the mean is."""
        df, finite = self._working(self.df)[..., None], self._above(2)
        factor = jnp.where(finite, df / jnp.where(finite, df - 2, 1), jnp.inf).astype(self._dtype())
        spread = _each_coordinate(self, diagonal(_squared(self.scale_tril)))
        return nan_unless(self._above(1), jnp.broadcast_to(factor, spread.shape) * spread)

    def _above(self, order: int) -> Array:
        return self._working(self.df)[..., None] > order

    def _scalar_requirements(self) -> list[requirements.Requirement]:
        return [requirements.positive("df", self.df)]

    @property
    def _noise_size(self) -> int:
        return super()._noise_size + math.prod(self.batch_shape)

    def _stretched(self, normal: Array, radii: Any) -> Array:
        half = jnp.broadcast_to(self._working(self.df) / 2, self.batch_shape)
        return normal * lax.rsqrt(radii(Gamma(half, half)))[..., None]

    def _log_standard(self, whitened: Array) -> Array:
        df, size = jnp.asarray(self.df, whitened.dtype), whitened.shape[-1]
        df = lax.broadcast_to_rank(df, whitened.ndim - 1)
        # Squares overflow long before the density's log does.
        shift = jnp.finfo(df.dtype).maxexp // 2 + 8
        is_far = jnp.abs(whitened).max(axis=-1) > 2.0 ** (shift - 24)
        ratio = (
            jnp.sum((whitened * jnp.where(is_far, 2.0**-shift, 1).astype(df.dtype)[..., None]) ** 2, -1) / df
        )
        log_base = jnp.where(
            is_far, jnp.log(jnp.where(is_far, ratio, 1)) + shift * math.log(4), jnp.log1p(ratio)
        )
        return log_student_peak(df, size) - (df + size) / 2 * log_base


def log_student_peak(df: Array, size: int) -> Array:
    """The log density of a standard t in so many dimensions, at 0."""
    return log_rising_excess(df / 2, (df + size) / 2, jnp.full_like(df, size / 2)) - size * LOG_SQRT_2PI


def _squared(factor: Array) -> Array:
    return contract("...ik,...jk->...ij", factor, factor)


def _each_coordinate(distribution: Elliptical, value: Array) -> Array:
    shape = distribution.batch_shape + distribution.event_shape
    return nan_unless(
        distribution.valid[..., None], jnp.broadcast_to(value, shape).astype(distribution._dtype())
    )


@partial(jax.jit, static_argnums=1)
def _matrix_flags(matrix: Array, is_covariance: bool) -> tuple[Array, Array]:
    """Whether each matrix has the right form, and whether its factor has a positive diagonal."""
    if is_covariance:
        spreads = jnp.sqrt(jnp.abs(diagonal(matrix)))
        formed = jnp.abs(matrix - matrix.mT) <= _ASYMMETRY * spreads[..., None] * spreads[..., None, :]
        matrix = jnp.linalg.cholesky(matrix)
    else:
        formed = jnp.isfinite(matrix) & (matrix == jnp.tril(matrix))
    return formed.all(axis=(-2, -1)), (diagonal(matrix) >= jnp.finfo(matrix.dtype).tiny).all(axis=-1)


@jax.jit
def _valid(distribution: Elliptical) -> Array:
    matrix, dtype = lax.stop_gradient(distribution._working(distribution._matrix)), distribution._dtype()
    flags = [
        *_matrix_flags(matrix, distribution._is_covariance),
        jnp.isfinite(jnp.atleast_1d(distribution.loc)).all(axis=-1),
        *(requirements.satisfied([rule], dtype) for rule in distribution._scalar_requirements()),
    ]
    return jnp.stack([jnp.broadcast_to(flag, distribution.batch_shape) for flag in flags]).all(axis=0)


@jax.jit
def _factor(distribution: Elliptical) -> Array:
    matrix = distribution._working(distribution._matrix)
    return jnp.linalg.cholesky(matrix) if distribution._is_covariance else jnp.tril(matrix)


def _applied(matrix: Array, vectors: Array) -> Array:
    return contract("...ij,...j->...i", matrix, vectors)


def _placed(distribution: Elliptical, normal: Array, radii: Any) -> Array:
    steps = _applied(_factor(distribution), distribution._stretched(distribution._working(normal), radii))
    points = jnp.broadcast_to(distribution._working(distribution.loc), steps.shape) + steps
    largest = float(jnp.finfo(distribution._dtype()).max)
    return nan_unless(distribution.valid[..., None], jnp.clip(points, -largest, largest)).astype(
        distribution._dtype()
    )


@partial(jax.jit, static_argnums=2)
def _sample(distribution: Elliptical, key: Array, shape: Shape) -> Array:
    whole, keys = shape + distribution.event_shape, child_keys(key, jnp.arange(2, dtype=jnp.uint32))
    arguments.as_count("the number of coordinates in one call", math.prod(whole), MAX_DRAWS, least=0)
    normal = random_normals(keys[0], whole, arguments.working_dtype(distribution._dtype()))
    return _placed(distribution, normal, lambda radii: radii._draws(keys[1], shape))


@jax.jit
def _log_prob(distribution: Elliptical, x: Array) -> Array:
    dtype = distribution._dtype(x)
    shape = arguments.broadcast_shape(batch_shape=distribution.batch_shape, points=x.shape[:-1])
    x, loc, factor = (
        jnp.asarray(leaf, arguments.working_dtype(dtype))
        for leaf in (x, distribution.loc, _factor(distribution))
    )
    x, loc = (jnp.broadcast_to(leaf, shape + distribution.event_shape) for leaf in (x, loc))
    infinite = jnp.isinf(x)
    whitened = _applied(triangular_inverse(factor), jnp.where(infinite, 0, x - loc))
    found = distribution._log_standard(whitened)
    found -= jnp.broadcast_to(jnp.log(diagonal(factor)).sum(axis=-1), shape)
    return nan_unless(distribution.valid, jnp.where(infinite.any(axis=-1), -jnp.inf, found)).astype(dtype)
