"""What the public methods need of an engine. Each serves one kind of distribution."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsample.numerics.arguments import Real, Shape
from jaxsample.numerics.requirements import Requirement
from jaxsample.numerics.uniforms import Level, random_level_words


class Engine(NamedTuple):
    integer: bool  # whether points are int32
    # What users pass, made ready for a kernel.
    as_point: Callable[[str, Any], Real]
    as_bound: Callable[[str, Any], Real | None]
    ordered: Callable[[str, Any, str, Any], Requirement]
    # (family, low, high, dtype, rank) to the first argument of the rest, and where that is valid.
    restrict: Callable[..., tuple[Any, Array]]
    log_prob: Callable[[Any, Array], Array]
    tails: Callable[[Any, Array], tuple[Level, Level]]
    log_mass: Callable[[Any], Array]
    quantile: Callable[[Any, Level], Array]
    # What `prepared` stores, or None. It is the last argument of `draw`.
    set_up: Callable[[Any], Any]
    draw: Callable[[Any, Any, Array, Any], Array]
    moment: Callable[[Any, int], Array]
    expectation: Callable[[Any, Callable[[Array], Any]], tuple[Any, Array]]
    # (key, shape, dtype) to the second argument of `draw`.
    randomness: Callable[[Array, Shape, np.dtype], Any] = random_level_words
    # The mass on one side of gaps that so many draws do not reach, times their relative width.
    stranded: Callable[[Any, int], Array] | None = None
    # Whether users ask for levels at which the CDF steps, as 0.99 is for 100 data.
    has_round_steps: bool = False


def aligned(value: Any, dtype: np.dtype, rank: int) -> Array:
    """An array of this rank or a scalar: of `dtype`, or int32 for a count."""
    is_count = jnp.issubdtype(jnp.result_type(value), jnp.integer)
    array = jnp.asarray(value, jnp.int32 if is_count else dtype)
    return lax.broadcast_to_rank(array, rank) if array.ndim else array
