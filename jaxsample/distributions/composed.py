"""Families whose untruncated samples are a formula of two uniforms, where inversion would iterate."""

import abc
from functools import partial
from typing import Any, cast

import jax
import jax.numpy as jnp
from jax import Array

from jaxsample.distributions import kernels
from jaxsample.distributions.continuous import Family
from jaxsample.distributions.interval import Interval
from jaxsample.faults import nan_unless
from jaxsample.numerics.arguments import Shape
from jaxsample.numerics.chunking import map_elements
from jaxsample.numerics.derivatives import linear_combination, partial_derivatives, perturbed
from jaxsample.numerics.uniforms import Level, child_keys, level_of_words, random_level_words

_Operands = tuple[Interval, list[list[Array]], Array]


class ComposedFamily(Family):
    @abc.abstractmethod
    def _compose_samples(self, first: Level, second: Level) -> Array:
        """Untruncated samples from two independent uniforms. They are differentiable in the parameters."""

    def _draws(self, key: Array, shape: Shape) -> Array:
        return _sample_family(self, key, shape)


def _compose_with_derivatives(
    perturbed_mask: tuple[bool, ...], operands: _Operands
) -> tuple[Array, list[Any]]:
    interval, words, valid = operands
    family, levels = cast(ComposedFamily, interval.density), list(map(level_of_words, words))
    x, derivatives = partial_derivatives(
        lambda moved: moved._compose_samples(*levels), family, perturbed_mask, together=False
    )
    clamped = interval.as_draw(x)
    # A sample that overflows or underflows is constant.
    derivatives = jax.tree.map(lambda derivative: jnp.where(clamped == x, derivative, 0), derivatives)
    return jax.tree.map(partial(nan_unless, valid), (clamped, derivatives))


@jax.custom_jvp
def _compose_samples(operands: _Operands) -> Array:
    return map_elements(partial(_compose_with_derivatives, ()), operands)[0]


@partial(_compose_samples.defjvp, symbolic_zeros=True)
def _compose_samples_rule(primals: tuple[_Operands], tangents: tuple[Any]) -> tuple[Array, Array]:
    parameter_tangents = jax.tree.leaves(tangents[0][0].density)
    x, derivatives = map_elements(partial(_compose_with_derivatives, perturbed(parameter_tangents)), *primals)
    return x, linear_combination(derivatives, parameter_tangents, x)


@partial(jax.jit, static_argnums=2)
def _sample_family(family: ComposedFamily, key: Array, shape: Shape) -> Array:
    _, interval, valid = kernels.restricted(family, family._dtype(), len(shape))
    keys = child_keys(key, jnp.arange(2, dtype=jnp.uint32))
    words = [random_level_words(keys[index], shape, interval.low.dtype) for index in range(2)]
    return _compose_samples((interval, words, valid)).astype(interval.dtype)
