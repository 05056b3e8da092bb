from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxsample.distributions.counts.family import as_count_bound, ordered_counts
from jaxsample.distributions.engine import Engine
from jaxsample.distributions.tabular import atoms, columns
from jaxsample.distributions.tabular.family import Tabular
from jaxsample.numerics.arguments import as_number
from jaxsample.numerics.requirements import Requirement
from jaxsample.numerics.scaled import Scaled


class Categorical(Tabular):
    """Classes 0, 1, 2, ... along the last axis of `probs` or `logits`. Neither need be normalised.

    The one that was not given is None. A draw resolves probabilities to 2**-63.
    """

    probs: Array | None
    logits: Array | None

    low: ClassVar[int] = 0
    _engine: ClassVar[Engine] = atoms.engine(
        integer=True, as_point=as_number, as_bound=as_count_bound, ordered=ordered_counts
    )

    def __init__(self, probs: ArrayLike | None = None, *, logits: ArrayLike | None = None) -> None:
        if (probs is None) == (logits is None):
            raise TypeError("give either probs or logits")
        self.probs = None if probs is None else columns.as_weights("probs", probs)
        self.logits = None if logits is None else columns.as_log_weights("logits", logits)

    @property
    def high(self) -> int:
        return jax.tree.leaves(self)[0].shape[-1] - 1

    def _requirements(self) -> list[Requirement]:
        return weight_requirements(self.probs, self.logits)

    def _check_columns(self, dtype: np.dtype) -> Array:
        # Logits that break a requirement are NaN once shifted. One sum is faster than a pass for each.
        logits = self._rows().logits
        return super()._check_columns(dtype) if logits is None else ~jnp.isnan(logits.sum(axis=-1))

    def _rows(self) -> atoms.Atoms:
        logits = None if self.logits is None else _subtract_maximum(self.logits)
        return atoms.Atoms(masses_of(self.probs, self.logits), None, logits)


def _subtract_maximum(logits: Array) -> Array:
    return logits - lax.stop_gradient(logits).max(axis=-1, keepdims=True)


def weight_requirements(probs: Array | None, logits: Array | None) -> list[Requirement]:
    if logits is not None:
        return columns.log_weights("logits", logits)
    return [] if probs is None else columns.weights("probs", probs)


def masses_of(probs: Array | None, logits: Array | None) -> Scaled:
    if logits is not None:
        return Scaled.of_log(_subtract_maximum(logits))
    assert probs is not None
    return Scaled.of(probs)
