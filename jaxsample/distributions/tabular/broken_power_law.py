import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxsample.distributions.tabular import columns
from jaxsample.distributions.tabular.curved import Curved
from jaxsample.distributions.tabular.family import ascending
from jaxsample.distributions.tabular.piecewise import Piecewise
from jaxsample.numerics.requirements import Requirement, finite
from jaxsample.numerics.scaled import Scaled
from jaxsample.numerics.special import log_of_ratio


def _is_not_negative(x: Any) -> Any:
    return x >= 0


def _is_integrable(exponents: Any, first: Any, second: Any) -> Any:
    at_zero, at_infinity = (first == 0) | (second == 0), (first == math.inf) | (second == math.inf)
    return (~at_zero | (exponents > -1)) & (~at_infinity | (exponents < -1))


def _log_ratio(top: Array, bottom: Array) -> Array:
    return log_of_ratio(top, bottom, top - bottom)


class BrokenPowerLaw(Piecewise):
    """A continuous density, proportional to x**exponents[i] between edges[i] and edges[i + 1].

    The outer edges may be 0 and infinity, where the exponents keep the mass finite.
    """

    exponents: Array
    edges: Array

    def __init__(self, exponents: ArrayLike, edges: ArrayLike) -> None:
        self.exponents = columns.as_column("exponents", exponents)
        self.edges = columns.as_grid("edges", edges)
        columns.require_lengths("exponents", self.exponents, "edges", self.edges, 1)

    def _places(self) -> Array:
        return self.edges

    def _requirements(self) -> list[Requirement]:
        with jax.ensure_compile_time_eval():
            pieces = {"exponent": self.exponents, "from": self.edges[..., :-1], "to": self.edges[..., 1:]}
        return [
            finite("exponents", self.exponents),
            Requirement("edges must not be negative", _is_not_negative, {"edges": self.edges}),
            columns.monotonic("edges", self.edges, strictly=True),
            Requirement(
                "an exponent must be above -1 to reach 0, and below -1 to reach infinity",
                _is_integrable,
                pieces,
            ),
        ]

    def _rows(self) -> Curved:
        edges, exponents = ascending(self.edges, self.exponents)
        start, end = edges[..., :-1], edges[..., 1:]
        # An open end stands at the piece's other end, so that the density there is known.
        start, end = jnp.where(start == 0, end, start), jnp.where(jnp.isinf(end), start, end)
        rises = exponents * _log_ratio(end, start)
        # Heights are summed outward from the edge with the most mass, so those near it keep their digits.
        rows = lax.broadcasted_iota(jnp.int32, rises.shape, rises.ndim - 1)
        at_edges = jnp.cumsum(rises, axis=-1) + jnp.log(end)
        peak = jnp.argmax(
            jnp.concatenate([jnp.log(start[..., :1]), at_edges], axis=-1), axis=-1, keepdims=True
        )
        after = rows >= peak.astype(jnp.int32)
        above, below = jnp.where(after, rises, 0), jnp.where(after, 0, rises)
        log_heights = jnp.where(
            after,
            jnp.cumsum(jnp.roll(above, 1, -1).at[..., 0].set(0), axis=-1),
            -lax.cumsum(jnp.roll(below, -1, -1).at[..., -1].set(0), rises.ndim - 1, reverse=True),
        )
        place = jnp.where(after, start, end)
        origins = lax.stop_gradient(place)
        heights = Scaled.of_log(log_heights + exponents * _log_ratio(origins, place))
        return Curved.power_laws(edges, origins, exponents, heights)
