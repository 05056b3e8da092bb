"""What kernels work on in a log density's place: its pieces, and the density itself only where it is read."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsample.distributions.engine import Engine
from jaxsample.distributions.fitted.draws import by_table
from jaxsample.distributions.fitted.target import defined, evaluate, settings_for
from jaxsample.distributions.tabular import draws, spans
from jaxsample.distributions.tabular.curved import Curved
from jaxsample.distributions.tabular.family import Tabular, View, per_table, with_batch
from jaxsample.distributions.tabular.piecewise import Piecewise
from jaxsample.numerics.arguments import Real
from jaxsample.numerics.backend import weighted_sum
from jaxsample.numerics.derivatives import with_gradient_of
from jaxsample.numerics.floats import strictly_inside
from jaxsample.numerics.patching import if_any
from jaxsample.numerics.requirements import Requirement
from jaxsample.numerics.tracing import Traced
from jaxsample.numerics.uniforms import Level

# The step, in the log of the distance, of the rule for a remote tail, and how many it takes.
_TAIL_RULES = {32: (0.4, 112), 64: (0.16, 480)}


class Reading(NamedTuple):
    function: Traced  # with each constant flattened to one axis
    log_trusted: Array


class _Fit(NamedTuple):
    view: View
    reading: Reading | None
    log_share: Array | None


def _log_density(view: View, function: Traced, x: Array) -> Array:
    """-inf outside the bounds and where the formula overflows, with no NaN in a derivative."""
    function, inside = function.reshaped(), (x >= view.low) & (x <= view.high) & jnp.isfinite(x)
    pieces = lax.stop_gradient(view.rows)
    typical = pieces.origin[jnp.argmax(pieces.scale.times(1 / pieces.rate).log())]
    # The density is never read on a bound, where its formula may be 0 * log 0.
    nearest = lax.stop_gradient(strictly_inside(x, view.low, view.high))
    x = jnp.where(inside, with_gradient_of(nearest, jnp.broadcast_to(x, nearest.shape)), typical)
    found = jnp.where(inside, defined(lax.stop_gradient(evaluate(function, x))), -jnp.inf)
    live = found > -jnp.inf
    return with_gradient_of(found, jnp.where(live, evaluate(function, jnp.where(live, x, typical)), 0))


def _log_prob(view: View, x: Array, reading: Reading) -> Array:
    found = _log_density(view, reading.function, x)
    found -= jnp.where(found > -jnp.inf, spans.span_of(view).total().log(), 0)
    # Hard by a pole at zero, the formula may overflow where the end piece does not.
    overflows = (found == -jnp.inf) & (x != 0) & (jnp.abs(x) < settings_for(x.dtype).furthest_start)
    found = if_any(overflows, lambda found: jnp.where(overflows, spans.log_prob(view, x), found), found)
    return jnp.where(jnp.isnan(x), jnp.nan, found)


def _remote_tail(view: View, function: Traced, x: Array, upward: Array) -> Array:
    """The log of the mass beyond `x`, by the trapezoidal rule in the log of the distance."""
    info = jnp.finfo(x.dtype)
    step, count = _TAIL_RULES[info.bits]
    direction, room = jnp.where(upward, 1, -1).astype(x.dtype), jnp.where(upward, view.high - x, x - view.low)
    log_nearest = (
        jnp.log(lax.stop_gradient(jnp.minimum(jnp.abs(x) + 1e-3 * jnp.minimum(room, 1), room)))
        + np.log(info.eps).item()
        - 3
    )
    is_open, base = jnp.isinf(room), _log_density(view, function, x)
    log_room, shift = (
        jnp.log(jnp.where(is_open, 1, room)),
        lax.stop_gradient(jnp.where(base > -jnp.inf, base, 0)),
    )

    @jax.checkpoint
    def term(index: Array) -> Array:
        # Toward a finite bound, distances level off at the room that is left.
        log_free = log_nearest + step * index
        log_share = jnp.where(is_open, 0, -jax.nn.softplus(log_free - log_room))
        found = _log_density(view, function, x + direction * jnp.exp(log_free + log_share))
        return jnp.exp((found - shift) + step * index + 2 * log_share)

    total = weighted_sum(term, np.arange(count, dtype=x.dtype), np.full(count, step), x.size)
    return jnp.where(total > 0, shift + log_nearest + jnp.log(jnp.where(total > 0, total, 1)), -jnp.inf)


def _tails(view: View, x: Array, reading: Reading) -> tuple[Level, Level]:
    """Deeper than the pieces follow a tail, its log comes from the density itself."""
    tails, logs = spans.tails(view, x)
    upward = logs.upper < logs.lower
    remote = (jnp.minimum(*logs) < reading.log_trusted[0]) & (x > view.low) & (x < view.high)

    def corrected(logs: Level) -> Level:
        harmless = lax.stop_gradient(strictly_inside(jnp.ones_like(x), view.low, view.high))
        found = _remote_tail(view, reading.function, jnp.where(remote, x, harmless), upward)
        found -= spans.span_of(view).total().log()
        return Level(
            jnp.where(remote & ~upward, found, logs.lower), jnp.where(remote & upward, found, logs.upper)
        )

    return tails, if_any(remote, corrected, logs)


def _restrict(
    family: "Fitted", low: Real | None, high: Real | None, dtype: np.dtype, rank: int
) -> tuple[_Fit, Array]:
    batch = (1,) * (rank - len(family.batch_shape)) + family.batch_shape
    pieces, good, share = with_batch((family.pieces, family.good, family.log_share), batch)
    view = View(pieces, *spans.support(pieces), whole=True)
    return _Fit(view, family.reading, None if share is None else share[..., 0]), good[..., 0]


def _on_pieces(function: Any) -> Callable[..., Any]:
    return lambda fit, *others: function(fit.view, *others)


def _either_tails(fit: _Fit, x: Array) -> tuple[Level, Level]:
    return per_table(spans.tails if fit.reading is None else _tails, fit.view, x, extra=fit.reading)


class Fitted(Tabular):
    pieces: Curved
    good: Array
    reading: Reading | None = None
    log_share: Array | None = None

    _engine: ClassVar[Engine] = Piecewise._engine._replace(
        restrict=_restrict,
        log_prob=lambda fit, x: per_table(_log_prob, fit.view, x, extra=fit.reading),
        tails=_either_tails,
        log_mass=lambda fit: fit.log_share,
        draw=_on_pieces(partial(draws.draw, method=by_table)),
        quantile=_on_pieces(Piecewise._engine.quantile),
        set_up=_on_pieces(Piecewise._engine.set_up),
        moment=_on_pieces(Piecewise._engine.moment),
        expectation=_on_pieces(Piecewise._engine.expectation),
        stranded=_on_pieces(Piecewise._engine.stranded),
    )

    def _rows(self) -> Curved:
        return self.pieces

    def _requirements(self) -> list[Requirement]:
        return []

    def _dtype_sources(self) -> list[Any]:
        return [self.pieces.start]

    def _dtype(self, *points: Real) -> np.dtype:
        return self.pieces.start.dtype

    def _holds_functions(self) -> bool:
        return self.reading is not None
