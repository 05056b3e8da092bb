import equinox as eqx
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxsample.distributions.tabular import columns
from jaxsample.distributions.tabular.family import ascending
from jaxsample.distributions.tabular.pieces import Flat
from jaxsample.distributions.tabular.piecewise import Piecewise
from jaxsample.numerics.requirements import Requirement, finite
from jaxsample.numerics.scaled import Scaled


class Histogram(Piecewise):
    """A density that is constant in each bin: `Histogram(*numpy.histogram(data))`.

    With `density=True`, as there, `counts` are heights and not masses. Neither need be normalised.
    """

    counts: Array
    edges: Array
    density: bool = eqx.field(static=True)

    def __init__(self, counts: ArrayLike, edges: ArrayLike, *, density: bool = False) -> None:
        self.counts = columns.as_weights("counts", counts)
        self.edges = columns.as_grid("edges", edges)
        self.density = bool(density)
        columns.require_lengths("counts", self.counts, "edges", self.edges, 1)

    def _places(self) -> Array:
        return self.edges

    def _requirements(self) -> list[Requirement]:
        return [
            *columns.weights("counts", self.counts),
            finite("edges", self.edges),
            columns.monotonic("edges", self.edges, strictly=True),
        ]

    def _rows(self) -> Flat:
        edges, counts = ascending(self.edges, self.counts)
        amounts = Scaled.of(counts).times(jnp.diff(edges)) if self.density else Scaled.of(counts)
        return Flat(edges[..., :-1], edges[..., 1:], amounts)
