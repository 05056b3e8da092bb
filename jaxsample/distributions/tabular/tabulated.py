from typing import Any, Literal

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxsample.distributions.tabular import columns
from jaxsample.distributions.tabular.curved import Curved
from jaxsample.distributions.tabular.family import ascending
from jaxsample.distributions.tabular.pieces import Sloped
from jaxsample.distributions.tabular.piecewise import Piecewise
from jaxsample.numerics.backend import compute_table_length
from jaxsample.numerics.derivatives import divide
from jaxsample.numerics.requirements import Requirement, finite, positive
from jaxsample.numerics.scaled import Scaled
from jaxsample.numerics.special import log_of_ratio


def _has_area(x: Any, density: Any, both: bool = False) -> Any:
    positive = density >= np.finfo(density.dtype).tiny
    left, right = positive[..., :-1], positive[..., 1:]
    filled = (x[..., 1:] != x[..., :-1]) & (left & right if both else left | right)
    return (x == x) & filled.any(axis=-1, keepdims=True)


def _has_area_in_logs(x: Any, density: Any) -> Any:
    return _has_area(x, density, both=True)


def _power_laws(x: Array, density: Array) -> Curved:
    """An interval with a zero at either end is empty, as it is in the limit."""
    start, end = x[..., :-1], x[..., 1:]
    filled = (density[..., :-1] > 0) & (density[..., 1:] > 0) & (end > start)
    left, right = jnp.where(filled, density[..., :-1], 1), jnp.where(filled, density[..., 1:], 1)
    width = jnp.where(filled, log_of_ratio(end, start, end - start), 1)
    exponents = divide(log_of_ratio(right, left, right - left), width)
    # From the denser end, where the exponent's rounding matters least.
    place, height = jnp.where(right > left, end, start), jnp.where(right > left, right, left)
    origins = lax.stop_gradient(place)
    heights = Scaled.of(height).times(jnp.exp(exponents * jnp.log1p(divide(origins - place, place))))
    return Curved.power_laws(x, origins, exponents, heights.only(filled))


class Tabulated(Piecewise):
    """The density that interpolates a table, exactly. It need not be normalised.

    `interpolation` is "linear", or "loglog" for a power law between each two rows. `x` may descend, and a
    repeated `x` makes a step.
    """

    x: Array
    density: Array
    interpolation: str = eqx.field(static=True)

    def __init__(
        self, x: ArrayLike, density: ArrayLike, *, interpolation: Literal["linear", "loglog"] = "linear"
    ) -> None:
        if interpolation not in ("linear", "loglog"):
            raise ValueError(f'interpolation must be "linear" or "loglog", got {interpolation!r}')
        self.x = columns.as_grid("x", x)
        self.density = columns.as_weights("density", density)
        self.interpolation = interpolation
        columns.require_lengths("x", self.x, "density", self.density)

    def _places(self) -> Array:
        return self.x

    def _requirements(self) -> list[Requirement]:
        in_logs, both = self.interpolation == "loglog", {"x": self.x, "density": self.density}
        return [
            positive("x", self.x) if in_logs else finite("x", self.x),
            columns.monotonic("x", self.x, strictly=False),
            *columns.weights("density", self.density),
            Requirement(
                "the table must enclose some area", _has_area_in_logs if in_logs else _has_area, both
            ),
        ]

    def _rows(self) -> Sloped | Curved:
        # Pieces with no width make up a number that threads split evenly.
        count = self.x.shape[-1] - 1
        x, density = ascending(self.x, self.density, repeats=compute_table_length(count) - count)
        if self.interpolation == "loglog":
            return _power_laws(x, density)
        # Small heights are lifted by a power of two, so that they do not underflow as they are blended.
        top = Scaled.of(lax.stop_gradient(density.max(axis=-1, keepdims=True)))
        heights = density * Scaled(jnp.ones_like(top.mantissa), jnp.maximum(-top.exponent, 0)).to_float()
        return Sloped(x[..., :-1], x[..., 1:], heights[..., :-1], heights[..., 1:])
