"""A mixture's quantiles, and how they and its draws move with its weights and components."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsample.distributions.counts.pmf import OPEN
from jaxsample.distributions.gaps import mass_before_gaps
from jaxsample.distributions.mixtures.blend import Blend, composed_draws, log_prob, tails
from jaxsample.distributions.probabilities import bisected
from jaxsample.faults import blank_unless
from jaxsample.numerics.arguments import Shape
from jaxsample.numerics.backend import varying_like
from jaxsample.numerics.derivatives import of_perturbed, perturbed, with_gradient_of
from jaxsample.numerics.refusal import refuse_gradient
from jaxsample.numerics.uniforms import Level

_NO_GRADIENT = (
    "a mixture of data has no pathwise gradient in its weights, and its quantiles have none at all: "
    "differentiate mean, variance or expectation, or use jax.lax.stop_gradient"
)
# Places at which gaps are looked for.
_STATIONS = 2**12


def _ends(blend: Blend, integer: bool) -> tuple[Array, Array]:
    """Of the components that have weight."""

    def of_component(component: Any) -> list[Array]:
        base, *_given = component._parts()
        ends = [jnp.asarray(end) for end in (base.low, base.high, component.low, component.high)]
        ends = [
            jnp.where(jnp.isinf(end), OPEN, jnp.where(jnp.isinf(end), 0, end).astype(jnp.int32))
            if integer
            else end.astype(blend.dtype)
            for end in ends
        ]
        ends = [blend.aligned(end) for end in ends]
        return [
            jnp.where(ends[2] >= ends[0], ends[2], ends[0]),
            jnp.where(ends[3] <= ends[1], ends[3], ends[1]),
        ]

    (lows, highs), absent, far = (
        blend.each(of_component),
        blend.weights.is_zero,
        OPEN if integer else math.inf,
    )
    return jnp.where(absent, far, lows).min(axis=-1), jnp.where(absent, -far, highs).max(axis=-1)


@jax.custom_jvp
def _moving(blend: Blend, x: Array, lower: Array) -> Array:
    """`x`, which moves so that the CDF there stays at the level `lower`."""
    return x


@partial(_moving.defjvp, symbolic_zeros=True)
def _moving_rule(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    x, blend = _moving(*primals), primals[0]
    log_density = log_prob(blend, x)
    log_density = jnp.where(log_density == -jnp.inf, jnp.inf, log_density)

    def lag(blend: Blend) -> Array:
        """The smaller tail at `x`, over the density."""
        logs = tails(blend, x)[1]
        upward = logs.upper < logs.lower
        return jnp.where(upward, 1, -1).astype(x.dtype) * jnp.exp(
            jnp.where(upward, logs.upper, logs.lower) - log_density
        )

    change = jax.jvp(*of_perturbed(lag, blend, tangents[0]))[1]
    return x, change + tangents[2] * jnp.exp(-log_density) if any(perturbed(tangents[2])) else change


def quantile(blend: Blend, level: Level, *, integer: bool, has_atoms: bool) -> Array:
    ends = _ends(blend, integer)
    slack = 2 * float(jnp.finfo(blend.dtype).eps) * has_atoms
    still, (lower, upper), bracket = lax.stop_gradient((blend, level, ends))
    log_tail = varying_like(jnp.log(jnp.minimum(lower, upper)), still)
    x = bisected(lambda x: tails(still, x)[1], upper < lower, log_tail, bracket, slack)
    at_low, at_high = (jnp.broadcast_to(side == 0, x.shape) for side in level)
    if not has_atoms:
        at_end = at_low | at_high | jnp.isinf(x)
        harmless = jnp.where(at_end, lax.stop_gradient(jnp.clip(jnp.ones_like(x), *ends)), x)
        x = with_gradient_of(
            x, jnp.where(at_end, 0, _moving(blend, harmless, jnp.where(at_end, 0, level.lower)))
        )
    x = jnp.where(at_low, ends[0], jnp.where(at_high, ends[1], x))
    return refuse_gradient(x, blend, _NO_GRADIENT) if has_atoms else x


def draw(
    blend: Blend, randomness: tuple[Array, Shape], valid: Array, prepared: None, *, has_atoms: bool
) -> Array:
    if not has_atoms:
        x = composed_draws(lax.stop_gradient(blend), *randomness)
        return blank_unless(valid, _moving(blend, x, jnp.zeros((), x.dtype)))
    x = composed_draws(blend, *randomness)
    return blank_unless(
        valid, x + refuse_gradient(jnp.zeros((), x.dtype), blend.weights.mantissa, _NO_GRADIENT)
    )


def stranded(blend: Blend, draws: int) -> Array:
    """Gaps are looked for midway between the components' quantiles."""
    count, rank = blend.components.size, blend.log_mass.ndim
    tails_out = np.array(
        [0.1 / draws, 1e-3, *np.linspace(0.02, 0.5, 8)] if 20 * count <= _STATIONS else [0.1 / draws],
        blend.dtype,
    )
    levels = np.concatenate([tails_out, np.minimum(1 - tails_out, 1 - np.finfo(blend.dtype).eps)]).reshape(
        -1, *(1,) * rank
    )
    quantiles = lax.stop_gradient(
        blend.components.each(lambda one: lax.stop_gradient(one).icdf(levels).astype(blend.dtype))
    )
    stations = lax.collapse(jnp.moveaxis(quantiles, -1, 0), 0, 2)
    stations = jnp.sort(
        jnp.broadcast_to(
            stations, (len(stations), *jnp.broadcast_shapes(stations.shape[1:], blend.log_mass.shape))
        ),
        axis=0,
    )
    stations = stations[:: -(-len(stations) // _STATIONS)]
    middles = stations[:-1] / 2 + stations[1:] / 2
    columns = (
        lax.stop_gradient(log_prob(blend, middles)),
        jnp.diff(stations, axis=0),
        tails(blend, middles)[0].lower,
    )
    log_heights, widths, below = (jnp.moveaxis(column, 0, -1) for column in columns)
    return mass_before_gaps(log_heights, widths, below, draws)
