"""The public methods of a distribution on the line: thin checks over compiled kernels."""

import abc
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import equinox as eqx
import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxsample.distributions import kernels
from jaxsample.distributions.engine import Engine
from jaxsample.distributions.gaps import unless_mass_crosses
from jaxsample.distributions.interface import Distribution
from jaxsample.distributions.sharded import placed_draws
from jaxsample.faults import SamplingError
from jaxsample.numerics import arguments, requirements
from jaxsample.numerics.arguments import Real, Shape
from jaxsample.numerics.noise import Noise
from jaxsample.numerics.requirements import Requirement
from jaxsample.numerics.sharding import Placement
from jaxsample.numerics.tracing import call_compiled, trace, traced_for
from jaxsample.numerics.uniforms import Level

# A table takes 11 kB, and one of counts 60 kB.
_MOST_PREPARED = 2**12
# A smaller call may be one of many, so gaps are judged as for this many draws.
_FEWEST_DRAWS = 10**4

# What a kernel reads: the masses between points, the density itself, or the bounds' share of the whole.
Purpose = Literal["masses", "density", "share"]


class Univariate(Distribution):
    """A distribution on the line or on the counts, truncated or not.

    Every method broadcasts its argument against `batch_shape`, and is differentiable in the argument,
    the parameters and the bounds. Tails keep their relative precision, in float32 too.
    """

    @abc.abstractmethod
    def _parts(self) -> tuple["Untruncated", Real | None, Real | None]:
        """The untruncated distribution, and the bounds that were given."""

    def _stored(self, dtype: np.dtype) -> Any:
        """What `prepared` set up for draws of this dtype, or None."""
        return None

    def _known_valid(self) -> Array | None:
        return None

    def _read_through(self, prepared: "Univariate", name: str) -> Any:
        """An attribute, for a wrapper whose stored set-up may serve it."""
        return getattr(self, name)

    def _as_point(self, x: ArrayLike) -> Real:
        return self._parts()[0]._engine.as_point("x", x)

    def _bound_requirements(self) -> list[Requirement]:
        return []

    def _dtype_sources(self) -> list[Any]:
        family, *bounds = self._parts()
        return family._dtype_sources() + jax.tree.leaves(bounds)

    def _dtype(self, *points: Real) -> np.dtype:
        return _dtype_of(*self._dtype_sources(), *points)

    def _holds_functions(self) -> bool:
        return self._parts()[0]._holds_functions()

    def _settled(self) -> "Univariate":
        return self._parts()[0]._settle(self)

    def _raise_if_faulty(self) -> None:
        family, dtype = self._parts()[0], self._dtype()
        requirements.enforce(family._requirements(), arguments.working_dtype(dtype))
        requirements.enforce(self._bound_requirements(), dtype)
        family._raise_if_unusable(self)

    def _run(self, kernel: Any, *others: Any, purpose: Purpose = "masses") -> Any:
        distribution = self._parts()[0]._stand_in(self, purpose)
        if distribution._holds_functions():
            return call_compiled(kernel, distribution, *others)
        return kernel(distribution, *others)

    @property
    def event_shape(self) -> Shape:
        return ()

    @property
    def valid(self) -> Array:
        return self._run(kernels.validity)

    def sample(
        self, key: Array, sample_shape: int | Sequence[int] = (), *, out_sharding: Placement = None
    ) -> Array:
        """Independent draws, of shape `sample_shape + batch_shape`.

        A draw is finite and within the bounds. Its uniform resolves both tails to 2**-33.
        It is found by inversion, or for an untruncated beta, t or negative binomial from two uniforms.
        With `out_sharding`, each device makes its own block of the same draws.
        """
        return placed_draws(self, key, sample_shape, out_sharding)

    def _draws(self, key: Array, shape: Shape) -> Array:
        """The batch need only broadcast to `shape`."""
        return self._drawn_by(shape, kernels.sample, key, shape)

    def _drawn_by(self, shape: Shape, kernel: Any, *others: Any, purpose: Purpose = "masses") -> Array:
        if not (self._parts()[0]._engine.stranded and arguments.is_traced(self)):
            return self._run(kernel, *others, purpose=purpose)
        settled, each = self._settled(), math.prod(shape) // max(math.prod(self.batch_shape), 1)
        return unless_mass_crosses(
            lambda moved: moved._run(kernels.stranded, max(each, _FEWEST_DRAWS)),
            settled._run(kernel, *others, purpose=purpose),
            settled,
        )

    @property
    def _noise_size(self) -> int:
        return math.prod(self.batch_shape)

    def _from_noise(self, noise: Noise) -> Array:
        noise = noise.take(0, self.batch_shape)
        purpose: Purpose = "masses" if noise.words else "density"
        return self._drawn_by(noise.normal.shape, kernels.from_noise, noise, purpose=purpose)

    def log_prob(self, x: ArrayLike) -> Array:
        """The log density: -inf outside the bounds, which are inclusive."""
        return self._run(kernels.elementwise, kernels.log_prob, self._as_point(x), purpose="density")

    def cdf(self, x: ArrayLike) -> Array:
        """P(X <= x)."""
        return self._run(kernels.elementwise, kernels.cdf, self._as_point(x))

    def ccdf(self, x: ArrayLike) -> Array:
        """P(X > x), which stays accurate where 1 - cdf(x) rounds to 0."""
        return self._run(kernels.elementwise, kernels.ccdf, self._as_point(x))

    def log_cdf(self, x: ArrayLike) -> Array:
        """log P(X <= x), which stays finite where cdf(x) underflows."""
        return self._run(kernels.elementwise, kernels.log_cdf, self._as_point(x), purpose="density")

    def log_ccdf(self, x: ArrayLike) -> Array:
        """log P(X > x)."""
        return self._run(kernels.elementwise, kernels.log_ccdf, self._as_point(x), purpose="density")

    def _log_tails(self, x: ArrayLike) -> Level:
        return self._run(kernels.elementwise, kernels.log_tails, self._as_point(x), purpose="density")

    def icdf(self, u: ArrayLike) -> Array:
        """The x with P(X <= x) = u. Levels 0 and 1 give the bounds."""
        return self._run(kernels.elementwise, kernels.icdf, _as_level(u))

    def iccdf(self, u: ArrayLike) -> Array:
        """The x with P(X > x) = u, for upper tails that 1 - u cannot express."""
        return self._run(kernels.elementwise, kernels.iccdf, _as_level(u))

    @property
    def log_mass(self) -> Array:
        """The log of the probability that the untruncated distribution gives to the interval."""
        if all(bound is None for bound in self._parts()[1:]):
            return self._run(kernels.elementwise, kernels.log_of_all)
        return self._run(kernels.elementwise, kernels.log_mass, purpose="share")

    @property
    def mean(self) -> Array:
        """The mean: infinite if one tail diverges, and NaN if both do."""
        return self._run(kernels.elementwise, kernels.mean)

    @property
    def variance(self) -> Array:
        """The variance: infinite if it diverges, and NaN if the mean is undefined."""
        return self._run(kernels.elementwise, kernels.variance)

    def expectation(self, f: Callable[[Array], Any]) -> Any:
        """E[f(X)] by adaptive quadrature. `f` maps one scalar to an array or a pytree, and may jump.

        Raises `SamplingError`, or under tracing gives NaN, if the integral diverges or is unresolved.
        """
        values, resolved = self._expectation(f)
        if not arguments.is_traced(values) and not np.all(resolved):
            self._raise_if_faulty()
            raise SamplingError(
                f"the expectation did not converge{arguments.at_index(arguments.first_false(resolved))}: "
                "it diverges, or f is not finite, or f has too many jumps or oscillations. "
                "Truncate the distribution, or average f over draws",
                values,
            )
        return values

    def _expectation(self, f: Callable[[Array], Any]) -> tuple[Any, Array]:
        source = self._parts()[0]._stand_in(self, "masses")
        distribution, traced = traced_for(
            source, lambda source: trace(f, kernels.one_point.eval_shape(source))
        )
        return call_compiled(kernels.expectation, distribution, traced)

    def prepared(self) -> "Univariate":
        """The same distribution, with the table for its draws built once. It makes small calls fast.

        The table is stored as leaves, so train the distribution itself. A family with a short formula
        needs none, and a batch of over 4,096 gets none.
        """
        return self._parts()[0]._prepare(self) if 0 < math.prod(self.batch_shape) <= _MOST_PREPARED else self


class Prepared(Univariate):
    """What `prepared` returns. It has the attributes of `distribution`."""

    distribution: Univariate
    stored: Any
    dtype: np.dtype = eqx.field(static=True)
    known_valid: Array | None = None  # spares draws a pass over a table

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "distribution":
            raise AttributeError(name)
        return self.distribution._read_through(self, name)

    def _shown(self) -> dict[str, Any]:
        return {"": self.distribution}

    def _core_ranks(self) -> list[int]:
        return (
            self.distribution._core_ranks()
            + [1] * len(jax.tree.leaves(self.stored))
            + [0] * (self.known_valid is not None)
        )

    def _parts(self) -> tuple["Untruncated", Real | None, Real | None]:
        return self.distribution._parts()

    def _stored(self, dtype: np.dtype) -> Any:
        return self.stored if dtype == self.dtype else None

    def _known_valid(self) -> Array | None:
        return self.known_valid

    def _raise_if_faulty(self) -> None:
        self.distribution._raise_if_faulty()

    def prepared(self) -> Self:
        return self


class Untruncated(Univariate):
    """A member of a family, with named parameters."""

    _engine: ClassVar[Engine]
    # What bounds must do beside lying in order, if the engine may still find them invalid.
    _bounds_must: ClassVar[str | None] = None

    if TYPE_CHECKING:  # a family may give these as constants, fields or properties

        @property
        def low(self) -> Real: ...

        @property
        def high(self) -> Real: ...

        def _requirements(self) -> list[Requirement]: ...

    def _parts(self) -> tuple[Self, None, None]:
        return self, None, None

    def _interval_requirements(self, low: Real, high: Real) -> list[Requirement]:
        """What this family asks of bounds, beside their order."""
        return []

    def _dtype_sources(self) -> list[Any]:
        return jax.tree.leaves(self)

    def _holds_functions(self) -> bool:
        return False

    def _batch_parts(self) -> dict[str, Any]:
        """By name, things whose shapes make up the batch's."""
        return vars(self)

    # Each of the next few takes this distribution, perhaps truncated or prepared.

    def _stand_in(self, distribution: Univariate, purpose: Purpose) -> Univariate:
        """What kernels work on in its place."""
        return distribution

    def _settle(self, distribution: Univariate) -> Univariate:
        return distribution

    def _prepare(self, distribution: Univariate) -> Univariate:
        stored, valid = kernels.set_up(distribution)
        return (
            distribution if stored is None else Prepared(distribution, stored, distribution._dtype(), valid)
        )

    def _is_empty(self, distribution: Univariate) -> Array:
        """Where the bounds enclose none of its mass."""
        return ~distribution.valid

    def _raise_if_unusable(self, distribution: Univariate) -> None:
        """Raise what no requirement states."""

    def _with(self, *parameters: Array) -> Self:
        """Another member of the family, unchecked."""
        return jax.tree.unflatten(jax.tree.structure(self), parameters)

    def __check_init__(self) -> None:
        arguments.broadcast_shape(**self._batch_parts())
        self._raise_if_faulty()


def _dtype_of(*values: Any) -> np.dtype:
    return arguments.result_dtype(*(x for x in values if getattr(x, "dtype", None) != np.int32))


def _as_level(u: ArrayLike) -> Real:
    level = arguments.as_real("u", u)
    requirements.enforce([requirements.probability("u", level)], _dtype_of(level))
    return level
