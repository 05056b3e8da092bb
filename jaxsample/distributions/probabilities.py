"""The last steps of a probability, which the engines share."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsample.numerics.arguments import Real
from jaxsample.numerics.backend import varying_like
from jaxsample.numerics.derivatives import with_gradient_of
from jaxsample.numerics.floats import float_of, midway, rank_of
from jaxsample.numerics.scaled import Scaled
from jaxsample.numerics.uniforms import Level


def refined_log_mass(log_kept: Array, cut: Real, holds_mode: Array) -> Array:
    """Where little is cut off, only the cut's own mass gives the log to relative precision."""
    refined = jnp.where((log_kept > -0.1) & holds_mode, jnp.log1p(-cut), log_kept)
    return with_gradient_of(lax.stop_gradient(refined), log_kept)


def ordered_tails(
    x: Array, upward: Array, inner: Array, outer: Array, log_outer: Array
) -> tuple[Level, Level]:
    """Both tails at `x` and their logs, from the one that holds the anchor and the one that does not."""
    log_inner = jnp.where(inner > 0, jnp.log(jnp.where(inner > 0, inner, 1)), -jnp.inf)
    # The smaller of the two is the accurate one.
    outer_is_small = outer < inner
    small = jnp.where(outer_is_small, outer, inner)
    log_small = jnp.where(outer_is_small, log_outer, log_inner)
    return _both_tails(x, upward == outer_is_small, small, log_small)


def _both_tails(x: Array, upper_is_small: Array, small: Array, log_small: Array) -> tuple[Level, Level]:
    def ordered(small: Array, large: Array) -> Level:
        return Level(jnp.where(upper_is_small, large, small), jnp.where(upper_is_small, small, large))

    tails = ordered(small, 1 - small), ordered(log_small, jnp.log1p(-small))
    return jax.tree.map(lambda tail: jnp.where(jnp.isnan(x), jnp.nan, tail), tails)


def tails_of(x: Array, below: Scaled, above: Scaled) -> tuple[Level, Level]:
    """`ordered_tails`, from the masses on both sides of `x`."""
    total = below.plus(above)
    upper_is_small = above.over(total) < 0.5
    small = below.unless(upper_is_small, above)
    return _both_tails(x, upper_is_small, small.over(total), small.log_over(total))


def log_share(kept: Scaled, cut: Scaled) -> Array:
    """log(kept / (kept + cut)), accurate relative to itself."""
    return tails_of(jnp.zeros_like(kept.mantissa), kept, cut)[1].lower


def bisected(
    log_tails: Callable[[Array], Level],
    upward: Array,
    log_tail: Array,
    ends: tuple[Array, Array],
    slack: float = 0.0,
) -> Array:
    """The least float, or count, at which the CDF reaches a level, given as its upper or its lower tail."""
    integer = ends[0].dtype == jnp.int32
    to_rank, to_point = (lambda x: x, lambda x: x) if integer else (rank_of, float_of)

    def halve(bracket: tuple[Array, ...]) -> tuple[Array, ...]:
        middle = midway(*bracket)
        logs, room = log_tails(to_point(middle)), slack * (1 - log_tail)
        reached = jnp.where(upward, logs.upper <= log_tail + room, logs.lower >= log_tail - room)
        low = jnp.where(reached, bracket[0], jnp.minimum(middle + 1, bracket[1]))
        return low, jnp.where(reached, middle, bracket[1])

    shape = jnp.broadcast_shapes(upward.shape, *(end.shape for end in ends))
    start = varying_like(tuple(jnp.broadcast_to(to_rank(end), shape) for end in ends), (log_tail, ends))
    return to_point(lax.while_loop(lambda bracket: jnp.any(bracket[0] < bracket[1]), halve, start)[1])
