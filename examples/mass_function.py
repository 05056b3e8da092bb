"""A stellar mass function, whose upper slope is fitted by gradient descent through its draws."""

import jax
import jax.numpy as jnp

import jaxsample as js

EDGES = jnp.array([0.01, 0.08, 0.5, 100.0])  # solar masses
TRUE_SLOPE = -2.3


def mass_function(upper_slope):
    return js.BrokenPowerLaw(jnp.array([-0.3, -1.3, upper_slope]), EDGES)


def mean_magnitude(key, upper_slope, stars):
    """A stand-in for a simulator: the stars that a survey sees, with luminosity as mass**3.5."""
    masses = js.truncate(mass_function(upper_slope), low=0.2).sample(key, stars)
    return jnp.mean(-2.5 * jnp.log10(masses**3.5))


@jax.jit
def fit(key, observed):
    def step(slope, key):
        loss_slope = jax.grad(lambda slope: (mean_magnitude(key, slope, 10_000) - observed) ** 2)(slope)
        return slope - 0.03 * loss_slope, slope

    slopes = jax.lax.scan(step, jnp.float32(-1.5), jax.random.split(key, 100))[1]
    return slopes[50:].mean()


if __name__ == "__main__":
    survey, descent = jax.random.split(jax.random.key(0))
    observed = jax.jit(mean_magnitude, static_argnums=2)(survey, TRUE_SLOPE, 10**6)
    print(f"upper slope {fit(descent, observed):.4f}, truth {TRUE_SLOPE}")
