"""A multivariate probit model, fitted by gradient descent on box probabilities.

Each subject has three correlated latent scores, and we see only their signs.
"""

import jax
import jax.numpy as jnp
import numpy as np

import jaxsample as js

SUBJECTS = 4000
SLOPES = np.array([1.0, -0.7, 0.5])
CORRELATION = np.array([[1, 0.7, -0.5], [0.7, 1, -0.6], [-0.5, -0.6, 1]])
PAIRS = np.tril_indices(3, -1)

rng = np.random.default_rng(0)
covariates = rng.normal(size=(SUBJECTS, 3))
outcomes = covariates * SLOPES + rng.multivariate_normal(np.zeros(3), CORRELATION, SUBJECTS) > 0
low, high = np.where(outcomes, 0, -np.inf), np.where(outcomes, np.inf, 0)


def factor_of(links):
    """Rows of length 1 make it the factor of a correlation matrix."""
    factor = jnp.eye(3).at[PAIRS].set(links)
    return factor / jnp.linalg.norm(factor, axis=1, keepdims=True)


def loss(parameters, key):
    slopes, links = parameters
    latent = js.MultivariateNormal(covariates * slopes, scale_tril=factor_of(links))
    return -js.truncate(latent, low, high).mass(key, 32).log_value.mean()


@jax.jit
def step(parameters, key):
    return jax.tree.map(lambda value, slope: value - 1.5 * slope, parameters, jax.grad(loss)(parameters, key))


if __name__ == "__main__":
    parameters = jnp.zeros(3), jnp.zeros(3)
    for key in jax.random.split(jax.random.key(0), 50):
        parameters = step(parameters, key)
    slopes, factor = parameters[0], factor_of(parameters[1])
    for value, truth in zip(slopes, SLOPES, strict=True):
        print(f"slope {value:.3f}, truth {truth}")
    for value, truth in zip((factor @ factor.T)[PAIRS], CORRELATION[PAIRS], strict=True):
        print(f"correlation {value:.3f}, truth {truth}")
