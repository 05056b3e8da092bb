import operator
from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxsample.distributions.engine import Engine
from jaxsample.distributions.tabular import atoms, columns
from jaxsample.distributions.tabular.family import Tabular
from jaxsample.numerics.arguments import as_real
from jaxsample.numerics.requirements import Requirement, finite
from jaxsample.numerics.scaled import Scaled


def _ordered(low_name: str, low: Any, high_name: str, high: Any) -> Requirement:
    return Requirement(
        f"{low_name} must not be above {high_name}", operator.le, {low_name: low, high_name: high}
    )


class Empirical(Tabular):
    """The data themselves, in any order, each with equal probability or with its weight.

    `log_prob` is the log of a value's probability, with its repeats, and `icdf` always gives a datum.
    """

    data: Array
    weights: Array | None

    _engine: ClassVar[Engine] = atoms.engine(
        integer=False, as_point=as_real, as_bound=as_real, ordered=_ordered
    )

    def __init__(self, data: ArrayLike, weights: ArrayLike | None = None) -> None:
        self.data = columns.as_grid("data", data, least=1)
        if self.data.ndim > 1:
            raise ValueError(
                f"data must have one axis, got shape {self.data.shape}: to draw rows, index them by draws "
                "from a Categorical, and for a batch of data sets use jax.vmap"
            )
        self.weights = None if weights is None else columns.as_weights("weights", weights)
        if self.weights is not None:
            columns.require_lengths("data", self.data, "weights", self.weights)

    @property
    def low(self) -> Array:
        return self.data.min(axis=-1)

    @property
    def high(self) -> Array:
        return self.data.max(axis=-1)

    def _requirements(self) -> list[Requirement]:
        return [
            finite("data", self.data),
            *([] if self.weights is None else columns.weights("weights", self.weights)),
        ]

    def _rows(self) -> atoms.Atoms:
        return atoms.Atoms(
            Scaled.of(jnp.ones_like(self.data) if self.weights is None else self.weights), self.data
        )
