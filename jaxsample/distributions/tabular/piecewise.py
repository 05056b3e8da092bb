"""The base of densities that come in pieces, and the engine that serves them."""

import abc
from functools import partial
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsample.distributions.engine import Engine, aligned
from jaxsample.distributions.tabular import draws, motion, spans
from jaxsample.distributions.tabular.expectation import expectation
from jaxsample.distributions.tabular.family import Tabular, View, batched, per_table, set_up_each
from jaxsample.numerics import requirements
from jaxsample.numerics.arguments import Real, as_real, working_dtype
from jaxsample.numerics.backend import clamp_max, clamp_min


def _restrict(
    family: Tabular, low: Real | None, high: Real | None, dtype: np.dtype, rank: int
) -> tuple[View, Array]:
    working = working_dtype(dtype)
    pieces, valid = family._aligned(working, rank)
    lowest, highest = spans.support(pieces)
    if low is not None:
        lowest = clamp_min(aligned(jnp.asarray(low, dtype), working, rank), lowest)
    if high is not None:
        highest = clamp_max(aligned(jnp.asarray(high, dtype), working, rank), highest)
    lowest, highest = jnp.broadcast_arrays(lowest, highest)
    view = View(pieces, lowest, highest, whole=low is None and high is None)
    if view.whole:
        return view, valid
    return view, valid & per_table(spans.has_mass, lax.stop_gradient(view))


class Piecewise(Tabular):
    """`_rows` gives `Pieces`."""

    @abc.abstractmethod
    def _places(self) -> Array:
        """The column of the pieces' edges."""

    @property
    def low(self) -> Array:
        return jnp.minimum(self._places()[..., 0], self._places()[..., -1])

    @property
    def high(self) -> Array:
        return jnp.maximum(self._places()[..., 0], self._places()[..., -1])

    _engine: ClassVar[Engine] = Engine(
        integer=False,
        as_point=as_real,
        as_bound=as_real,
        ordered=requirements.ordered,
        restrict=_restrict,
        log_prob=batched(spans.log_prob),
        tails=batched(spans.tails),
        log_mass=batched(spans.log_mass),
        quantile=motion.quantile,
        set_up=partial(set_up_each, draws.set_up),
        draw=draws.draw,
        moment=lambda view, order: per_table(partial(spans.moment, order=order), view),
        expectation=lambda view, f: per_table(partial(expectation, f=f), view),
        stranded=lambda view, count: per_table(partial(motion.stranded, draws=count), view),
    )
