"""A distribution from an unnormalised log density."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxsample.distributions.engine import Engine
from jaxsample.distributions.fitted.advice import raise_for
from jaxsample.distributions.fitted.fitted import Fitted, Reading
from jaxsample.distributions.fitted.layout import Layout, Verdict, lay_out
from jaxsample.distributions.fitted.motion import pieces_of
from jaxsample.distributions.fitted.target import CHUNK, Target, settings_for
from jaxsample.distributions.tabular.curved import Curved
from jaxsample.distributions.univariate import Prepared, Purpose, Univariate, Untruncated
from jaxsample.faults import nan_unless
from jaxsample.numerics import arguments, requirements
from jaxsample.numerics.arguments import Real
from jaxsample.numerics.backend import clamp_max, clamp_min, varying_like
from jaxsample.numerics.batching import chunked_under_vmap, over_leaves
from jaxsample.numerics.derivatives import with_gradient_of
from jaxsample.numerics.requirements import Requirement
from jaxsample.numerics.scaled import Scaled
from jaxsample.numerics.tracing import Traced, require_real_scalar, trace

_MOST_HINTS = 2**10
_MOST_PANELS = 2**16
# Each takes some 30 kB.
_MOST_FITS = 2**16
# Numbers that one fit holds at once.
_FIT_SIZE = 2**13


class _Stored(NamedTuple):
    layout: Layout
    lottery: Any = None


class LogDensity(Untruncated):
    """What `from_log_density` returns. Its leaves are its bounds, hints and closed-over arrays."""

    log_density: Traced
    given_low: Real | None
    given_high: Real | None
    modes: Array | None
    jumps: Array | None
    max_u_error: float = eqx.field(static=True)
    max_panels: int = eqx.field(static=True)

    _engine: ClassVar[Engine] = Fitted._engine

    @property
    def low(self) -> Real:
        return -math.inf if self.given_low is None else self.given_low

    @property
    def high(self) -> Real:
        return math.inf if self.given_high is None else self.given_high

    def _shown(self) -> dict[str, Any]:
        return {"low": self.given_low, "high": self.given_high, "modes": self.modes, "jumps": self.jumps}

    @property
    def log_normalizer(self) -> Array:
        """The log of the integral of the density as it was given."""
        return _log_normalizer_of(self)

    @property
    def u_error(self) -> Array:
        """The measured bound on |F(x) - u| for a draw or quantile x, beyond the mass of one float."""
        return _u_error_of(self)

    def _requirements(self) -> list[Requirement]:
        hints = {"modes": self.modes, "jumps": self.jumps}
        return [
            requirements.ordered("low", self.low, "high", self.high),
            *(requirements.finite(name, hint) for name, hint in hints.items() if hint is not None),
        ]

    def _core_ranks(self) -> list[int]:
        bounds, hints = (
            jax.tree.leaves((self.given_low, self.given_high)),
            jax.tree.leaves((self.modes, self.jumps)),
        )
        return self.log_density.constant_ranks + [0] * len(bounds) + [1] * len(hints)

    def _dtype_sources(self) -> list[Any]:
        return [self.log_density.inputs[0].dtype]

    def _holds_functions(self) -> bool:
        return True

    def _batch_parts(self) -> dict[str, Any]:
        return {"low": self.given_low, "high": self.given_high}

    def _read_through(self, prepared: Univariate, name: str) -> Any:
        readers = {"log_normalizer": _log_normalizer_of, "u_error": _u_error_of}
        return readers[name](prepared) if name in readers else getattr(self, name)

    def _settle(self, distribution: Univariate) -> Univariate:
        if isinstance(distribution, Prepared):
            return distribution
        return Prepared(distribution, _Stored(_layouts(distribution)), distribution._dtype())

    def _prepare(self, distribution: Univariate) -> Univariate:
        layout = _layouts(distribution)
        fitted = Fitted(layout.pieces, _is_good(layout))
        stored = _Stored(layout, super()._prepare(fitted)._stored(fitted._dtype()))
        return Prepared(distribution, stored, distribution._dtype())

    def _stand_in(self, distribution: Univariate, purpose: Purpose) -> Univariate:
        settled = distribution._settled()
        layout, lottery = settled._stored(distribution._dtype())
        pieces, good = _pieces(settled, layout), _is_good(layout)
        if purpose == "density":
            return Fitted(
                pieces,
                good,
                Reading(self.log_density.with_numbers_lifted().flattened(), layout.report.log_trusted),
            )
        if purpose == "share":
            whole = self._stand_in(self, "masses")
            assert isinstance(whole, Fitted)
            return _share(Fitted(pieces, good), whole)
        fitted = Fitted(pieces, good)
        return fitted if lottery is None else Prepared(fitted, lottery, fitted._dtype())

    def _is_empty(self, distribution: Univariate) -> Array:
        return _layouts(distribution).report.verdict[..., 0] == Verdict.EMPTY.value

    def _raise_if_unusable(self, distribution: Univariate) -> None:
        arguments.as_count("the size of the batch", math.prod(distribution.batch_shape), _MOST_FITS, least=0)
        if not arguments.is_traced(distribution):
            with jax.ensure_compile_time_eval():
                report = jax.device_get(_layouts(distribution).report)
            raise_for(report, self.max_u_error, self.max_panels)


def _target(distribution: Univariate) -> tuple[Target, Array]:
    """For a distribution that is no batch, what to fit and whether the arguments are valid."""
    family, low, high = distribution._parts()
    assert isinstance(family, LogDensity)
    dtype = family._dtype()
    lowest, highest = (jnp.asarray(end, dtype) for end in (family.low, family.high))
    lowest = lowest if low is None else clamp_min(jnp.asarray(low, dtype), lowest)
    highest = highest if high is None else clamp_max(jnp.asarray(high, dtype), highest)
    lowest, highest = varying_like((lowest, highest), family)
    given = [hint.astype(dtype) for hint in (family.modes, family.jumps) if hint is not None]
    hints = jnp.concatenate([jnp.zeros(0, dtype), *given])
    valid = jnp.isfinite(hints).all() & ~jnp.isnan(lowest) & ~jnp.isnan(highest)
    return Target(family.log_density, lowest, highest, hints), valid


def _each[T](function: Callable[[Any], T], distribution: Univariate) -> T:
    return over_leaves(function, distribution, distribution._core_ranks(), _FIT_SIZE)


@jax.jit
def _fit_each(distribution: Univariate) -> Layout:
    family = distribution._parts()[0]
    assert isinstance(family, LogDensity)

    def of_one(distribution: Univariate) -> Layout:
        target, valid = _target(distribution)
        usable = valid & (target.low < target.high)
        harmless = Target(
            target.function,
            jnp.where(usable, target.low, 1),
            jnp.where(usable, target.high, 2),
            jnp.where(usable, target.hints, 1),
        )
        layout = lay_out(harmless, family.max_panels, family.max_u_error)
        verdict = jnp.where(
            usable, layout.report.verdict, jnp.where(valid, jnp.int32(Verdict.EMPTY), jnp.int32(Verdict.NAN))
        )
        return layout._replace(report=layout.report._replace(verdict=verdict))

    return chunked_under_vmap(partial(_each, of_one), _FIT_SIZE)(distribution)


def _layouts(distribution: Univariate) -> Layout:
    if isinstance(distribution, Prepared):
        return distribution.stored.layout
    general = jax.tree.map(
        lambda node: node.with_numbers_lifted() if isinstance(node, Traced) else node,
        lax.stop_gradient(distribution) if arguments.is_traced(distribution) else distribution,
        is_leaf=lambda node: isinstance(node, Traced),
    )
    return _fit_each(general)


@jax.jit
def _is_good(layout: Layout) -> Array:
    return layout.report.verdict == Verdict.OK.value


def _pieces(settled: Univariate, layout: Layout) -> Curved:
    if not arguments.is_traced(settled):
        return layout.pieces
    return _each(lambda one: pieces_of(_target(one)[0], one.stored.layout), settled)


def _total(fitted: Fitted) -> Scaled:
    return fitted.pieces.mass(fitted.pieces.start, fitted.pieces.end).sum()


@jax.jit
def _share(part: Fitted, whole: Fitted) -> Fitted:
    """`part`, with the log of its share of the whole."""
    good, *totals = jnp.broadcast_arrays(part.good[..., 0], *_total(part), *_total(whole))
    good &= jnp.broadcast_to(whole.good[..., 0], good.shape)
    share = Scaled(*totals[:2]).log_over(Scaled(*totals[2:]))
    return Fitted(
        part.pieces, good[..., None], log_share=with_gradient_of(jnp.minimum(share, 0), share)[..., None]
    )


@jax.jit
def _log_total(fitted: Fitted) -> Array:
    return nan_unless(fitted.good[..., 0], _total(fitted).log())


def _log_normalizer_of(distribution: Univariate) -> Array:
    layout = _layouts(settled := distribution._settled())
    return _log_total(Fitted(_pieces(settled, layout), _is_good(layout)))


def _u_error_of(distribution: Univariate) -> Array:
    layout = _layouts(distribution)
    return nan_unless(_is_good(layout), layout.report.u_error)[..., 0]


def _as_hints(name: str, value: ArrayLike | None) -> Array | None:
    if value is None:
        return None
    with jax.ensure_compile_time_eval():
        hints = jnp.atleast_1d(arguments.as_real(name, value))
    if hints.ndim > 1:
        raise ValueError(
            f"{name} must be a list of places, got shape {hints.shape}: batch densities with jax.vmap"
        )
    arguments.as_count(f"the number of {name}", len(hints), _MOST_HINTS, least=0)
    return hints


def from_log_density(
    log_density: Callable[[Array], ArrayLike],
    low: ArrayLike | None = None,
    high: ArrayLike | None = None,
    *,
    modes: ArrayLike | None = None,
    jumps: ArrayLike | None = None,
    max_u_error: float | None = None,
    max_panels: int | None = None,
) -> LogDensity:
    """The distribution on [low, high] whose density is proportional to exp(log_density(x)).

    `log_density` maps one scalar to one scalar, and is -inf where the density is zero. Gradients reach the
    bounds, the jumps and the arrays that it closes over.

    Args:
        modes: Places of peaks or poles that the search could miss.
        jumps: Places where the density jumps. One that moves with a parameter must be given.
        max_u_error: The limit on `u_error`: by default 1e-6 in float32 and 1e-10 in float64.
        max_panels: The most polynomial pieces that the fit may use.

    A density that is improper, zero everywhere, NaN in its range or unresolved raises an error, or under
    tracing gives NaN. Each method fits the density anew: `prepared()` does so once.
    """
    arguments.require_function("log_density", log_density, "one scalar")
    given = (
        None if low is None else arguments.as_real("low", low),
        None if high is None else arguments.as_real("high", high),
        _as_hints("modes", modes),
        _as_hints("jumps", jumps),
    )
    dtype = arguments.working_dtype(arguments.result_dtype(*jax.tree.leaves(given)))
    settings = settings_for(dtype)
    limit = settings.u_error if max_u_error is None else float(max_u_error)
    if not settings.u_error <= limit <= 0.01:
        raise ValueError(f"max_u_error must be between {settings.u_error} and 0.01 in {dtype}, got {limit}")
    hints = sum(hint.size for hint in given[2:] if hint is not None)
    least = settings.panels // 2 + 4 * hints
    panels = (
        settings.panels + 16 * hints
        if max_panels is None
        else arguments.as_count("max_panels", max_panels, _MOST_PANELS, least)
    )
    panels = -(-panels // CHUNK) * CHUNK

    def traced(sources: Any) -> Traced:
        return trace(log_density, jax.eval_shape(partial(_one_place, dtype), sources))

    function = traced(given)
    require_real_scalar("log_density", function, "sum over your data, and batch densities with jax.vmap")
    if jax.sharding.get_abstract_mesh().manual_axes:
        function = traced((given, function))
    return LogDensity(function, *given, limit, panels)


def _one_place(dtype: np.dtype, sources: Any) -> Array:
    """Under `shard_map`, it varies across devices as the sources do."""
    return varying_like(jnp.zeros((), dtype), sources)
