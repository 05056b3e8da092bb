"""The way into NumPyro, which is imported on the first call."""

from typing import Any

from jaxsample.distributions.interface import Distribution


def to_numpyro(distribution: Distribution) -> Any:
    """`distribution` as a NumPyro distribution, for a latent or an observed site.

    Its support follows the bounds, which may be one-sided, infinite or other latent variables.
    """
    if not isinstance(distribution, Distribution):
        kind = type(distribution)
        raise TypeError(f"distribution must be one of jaxsample's, got {kind.__module__}.{kind.__name__}")
    shape = distribution.event_shape
    if type(shape) is not tuple or not all(isinstance(length, int) for length in shape):
        raise TypeError("a NumPyro site holds one array, not a pytree: give each component a site of its own")
    from jaxsample.interop.site import Site

    return Site(distribution)
