"""Weighted points: importance sampling's result, and what can be estimated from it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxsample.faults import Result, blank_like, check_if_concrete, first_status, nan_unless
from jaxsample.numerics import arguments
from jaxsample.numerics.derivatives import with_gradient_of
from jaxsample.numerics.shards import Shards
from jaxsample.numerics.tracing import Traced, call_compiled, trace, traced_for
from jaxsample.samplers import pareto
from jaxsample.samplers.estimates import Ancestry, Estimate, Origin, assembled, estimate, report
from jaxsample.samplers.proposals import one_point_of, revived, where_rows
from jaxsample.samplers.resampling import RESAMPLED_ROWS, Resampled, checked_options, resample_rows
from jaxsample.samplers.weights import as_log_weights, effective_size, weigh


class Weighted(Result):
    """Independent points with unnormalised log-weights.

    `samples` is an array or a pytree of arrays, whose leading axis matches `log_weights`. A list of
    numbers is one array. Diagnostics are computed when they are asked for.
    """

    samples: Any
    log_weights: Array
    _inherited_status: Array | None
    _origin: Origin

    def __init__(
        self,
        samples: Any,
        log_weights: ArrayLike,
        *,
        _inherited_status: Array | None = None,
        _origin: Origin | None = None,
    ) -> None:
        self.log_weights = as_log_weights(log_weights)
        self.samples = _as_points(samples, self.log_weights.size)
        self._inherited_status = _inherited_status
        self._origin = _origin or Origin()

    def __check_init__(self) -> None:
        with jax.ensure_compile_time_eval():
            check_if_concrete(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        raise TypeError(
            "weighted points are not draws: use samples with log_weights, or resample(key).samples"
        )

    @property
    def status(self) -> Array:
        """A `Status`: whether the weights are usable."""
        return _status(self.log_weights, self._inherited_status)

    @property
    def ess(self) -> Array:
        """The effective sample size. After resampling, copies of one point count as one heavier point."""
        return _ess(self.log_weights, self._origin.ancestry, self._shards)

    @property
    def pareto_k(self) -> Array:
        """The shape of the weights' tail, before smoothing or resampling. Over 0.5, variance is infinite."""
        known = self._origin.pareto_k
        return (
            _pareto_k(self._raw_log_weights, self._inherited_status, self._shards) if known is None else known
        )

    @property
    def _shards(self) -> Shards:
        """How the rows are cut. Where tracing hides that, as they were made."""
        shown = Shards.holding(self.log_weights)
        is_hidden = not shown and self.log_weights.ndim == 1 and arguments.is_traced(self.log_weights)
        return self._origin.shards if is_hidden else shown

    @property
    def _raw_log_weights(self) -> Array:
        return self.log_weights if self._origin.raw_log_weights is None else self._origin.raw_log_weights

    def smoothed(self) -> "Weighted":
        """The same points, with the largest weights replaced by quantiles of their fitted tail (PSIS).

        That trades a little bias for less variance. The weights keep their scale and their gradient.
        """
        as_log_weights(self.log_weights)
        if self._origin.raw_log_weights is not None:
            return self
        log_weights, shape = _smoothed(self.log_weights, self._inherited_status, self._shards)
        origin = replace(self._origin, raw_log_weights=self.log_weights, pareto_k=shape)
        return Weighted(self.samples, log_weights, _inherited_status=self._inherited_status, _origin=origin)

    def expectation(self, f: Callable[[Any], Any]) -> Estimate:
        """The self-normalised estimate of E[f(X)], for a target known only up to a constant.

        `f` maps one point to an array or a pytree. Its value at a point of zero weight is never used.
        """
        return self._estimate(_expectation, f)

    def integral(self, f: Callable[[Any], Any] | None = None) -> Estimate:
        """The unbiased estimate of the integral of f * target. Without `f`, the normalising constant."""
        return self._estimate(_integral, (lambda point: 1.0) if f is None else f)

    def _estimate(self, kernel: Any, f: Callable[[Any], Any]) -> Estimate:
        as_log_weights(self.log_weights)
        arguments.require_function("f", f, "one point")
        weighted, traced = traced_for(self, lambda weighted: trace(f, one_point_of(weighted.samples)))
        return report(call_compiled(kernel, weighted, traced, self._shards))

    def resample(
        self, key: Array, num_samples: int | None = None, *, method: str = "systematic"
    ) -> "Weighted":
        """Equally weighted copies of the points, in their order, chosen as `jaxsample.resample` does.

        The mean weight and the weights' gradient are kept, and error bars still count copies as one.
        """
        count, method = checked_options(as_log_weights(self.log_weights).size, num_samples, method)
        shards = self._shards.sharing("num_samples", count)
        return check_if_concrete(_resample(self, arguments.as_key(key), count, method, shards))


def _as_points(samples: Any, count: int) -> Any:
    points = arguments.as_tree(partial(arguments.as_array, "samples"), samples)
    shapes = [leaf.shape for leaf in jax.tree.leaves(points)]
    if not shapes or any(shape[:1] != (count,) for shape in shapes):
        raise ValueError(
            f"each array in samples must have {count} rows, one a log-weight, got shapes {shapes!r:.200}"
        )
    return points


@jax.jit
def _status(log_weights: Array, inherited: Array | None) -> Array:
    own = jnp.vectorize(lambda row: weigh(row).status, signature="(n)->()")(log_weights)
    return own if inherited is None else first_status((inherited != 0, inherited), (own != 0, own))


@partial(jax.jit, static_argnums=2)
def _ess(log_weights: Array, ancestry: Ancestry | None, shards: Shards) -> Array:
    if log_weights.ndim > 1:
        return jax.vmap(_ess, (0, 0, None))(log_weights, ancestry, shards)
    relative = weigh(log_weights).relative
    return effective_size(relative if ancestry is None else ancestry.group(relative, shards))


@partial(jax.jit, static_argnums=2)
def _pareto_k(log_weights: Array, inherited: Array | None, shards: Shards) -> Array:
    columns = jnp.moveaxis(log_weights, -1, 0).astype(arguments.working_dtype(log_weights.dtype))
    return nan_unless(_status(log_weights, inherited) == 0, pareto.diagnose(columns, shards).shape)


@partial(jax.jit, static_argnums=2)
def _smoothed(log_weights: Array, inherited: Array | None, shards: Shards) -> tuple[Array, Array]:
    raw = log_weights.astype(arguments.working_dtype(log_weights.dtype))
    usable, (smoothed, shape) = _status(raw, inherited) == 0, pareto.smoothed(raw, shards)
    return with_gradient_of(jnp.where(usable, smoothed, raw), raw), nan_unless(usable, shape)


def integrands(weighted: Weighted, f: Traced, shards: Shards) -> list[tuple[Array, Array, Origin]]:
    """What `estimate` takes, for each leaf of f's result. Values are 0 where the weight is."""

    def of_leaf(live: Array, typed: Any, plain: Array, safe: Array) -> Array:
        if jnp.iscomplexobj(plain):
            raise TypeError("f must be real: return the real and imaginary parts as a pair")
        dtype = arguments.computing_dtype(weighted.log_weights, typed)
        values = with_gradient_of(lax.stop_gradient(plain.astype(dtype)), safe.astype(dtype))
        return where_rows(live, values, jnp.zeros_like)

    def of_rows(rows: tuple[Any, Array], f: Traced) -> list[Array]:
        points, live = rows
        found = f.output, jax.vmap(f)(points), jax.vmap(f)(revived(points, live, shards))
        return list(map(partial(of_leaf, live), *map(jax.tree.leaves, found)))

    origin = replace(weighted._origin, shards=shards)
    leaves = shards.run(of_rows, (weighted.samples, weighted.log_weights > -jnp.inf), f)
    return [(values, weighted.log_weights.astype(values.dtype), origin) for values in leaves]


def _estimate(weighted: Weighted, f: Traced, shards: Shards, *, normalise: bool) -> Estimate:
    parts = [estimate(*integrand, normalise=normalise) for integrand in integrands(weighted, f, shards)]
    return assembled(jax.tree.structure(f.output), parts, weighted.status)


_expectation = jax.jit(partial(_estimate, normalise=True), static_argnums=2)
_integral = jax.jit(partial(_estimate, normalise=False), static_argnums=2)


@partial(jax.jit, static_argnums=(2, 3, 4))
def _resample(weighted: Weighted, key: Array, count: int, method: str, shards: Shards) -> Weighted:
    def of_rows(rows: tuple[Array, Any], key: Array) -> tuple[Resampled, Any]:
        chosen = resample_rows(lax.stop_gradient(rows[0]), key, count=count, method=method, shards=shards)
        return chosen, shards.take(rows, chosen.indices)

    earlier, status = weighted._origin.ancestry, weighted.status
    rows = weighted.log_weights, (weighted.samples, earlier and earlier.ancestors)
    chosen, (inherited, (samples, ancestors)) = shards.run(of_rows, rows, key, cut=(RESAMPLED_ROWS, True))
    # Equal weights that keep their ancestors' gradient (Ścibior and Wood 2021).
    inherited = inherited.astype(chosen.log_mean_weight.dtype)
    log_weights = with_gradient_of(jnp.zeros_like(inherited) + chosen.log_mean_weight, inherited)
    if earlier is None:
        weights = weigh(weighted.log_weights)
        ancestry = Ancestry(chosen.indices, weights.relative / weights.total)
    else:
        ancestry = Ancestry(ancestors, earlier.shares)
    origin = replace(
        weighted._origin, ancestry=ancestry, raw_log_weights=weighted._raw_log_weights, shards=shards
    )
    samples = where_rows(status == 0, samples, blank_like)
    return Weighted(samples, log_weights, _inherited_status=status, _origin=origin)
