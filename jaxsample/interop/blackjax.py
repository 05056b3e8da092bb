"""Resampling, as BlackJAX's SMC algorithms call it."""

from collections.abc import Callable

from jax import Array

from jaxsample.distributions.tabular import columns
from jaxsample.numerics import requirements
from jaxsample.samplers.resampling import checked_method, resample_checked
from jaxsample.samplers.weights import one_a_particle


def resampling_fn(method: str = "systematic") -> Callable[[Array, Array, int], Array]:
    """A function `(rng_key, weights, num_samples) -> indices`, to use for one of `blackjax.smc.resampling`.

    Its weights are linear, and need not be normalised. The methods are those of `resample`.
    """
    checked_method(method)

    def indices(rng_key: Array, weights: Array, num_samples: int) -> Array:
        linear = one_a_particle("weights", columns.as_weights("weights", weights))
        requirements.enforce(columns.weights("weights", linear), linear.dtype)
        return resample_checked(rng_key, linear, num_samples, method, None, linear=True).indices

    return indices
