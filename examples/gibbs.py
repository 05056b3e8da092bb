"""A Gibbs sampler for probit regression in `scan` (Albert and Chib 1993), checked by quadrature."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

import jaxsample as js


def simulate(count):
    rng = np.random.default_rng(0)
    features = np.array([np.ones(count), rng.normal(size=count)])
    return features, np.array([0.5, -1.0]) @ features + rng.normal(size=count) > 0


def chain(key, features, labels, steps, truncated_normal=js.random.truncated_normal):
    """Draws of the coefficients, under a standard normal prior."""
    covariance = jnp.linalg.inv(features @ features.T + jnp.eye(len(features)))
    factor = jnp.linalg.cholesky(covariance)

    def step(coefficients, keys):
        mean = coefficients @ features
        lower, upper = jnp.where(labels, -mean, -jnp.inf), jnp.where(labels, jnp.inf, -mean)
        latent = mean + truncated_normal(keys[0], lower, upper)
        coefficients = covariance @ (features @ latent) + factor @ jax.random.normal(keys[1], (len(factor),))
        return coefficients, coefficients

    return jax.lax.scan(step, jnp.zeros(len(features)), jax.random.split(key, (steps, 2)))[1]


def moments_on_a_grid(features, labels):
    grid = np.mgrid[-0.5:1.5:60j, -2:0:60j].reshape(2, -1).T
    logs = (
        special.log_ndtr(np.where(labels, 1, -1) * (grid @ features)).sum(axis=1) - (grid**2).sum(axis=1) / 2
    )
    shares = special.softmax(logs)
    return shares @ grid, np.sqrt(shares @ (grid - shares @ grid) ** 2)


if __name__ == "__main__":
    features, labels = simulate(300)
    draws = jax.jit(chain, static_argnums=3)(jax.random.key(0), features, labels, 40_000)[500:]
    means, deviations = moments_on_a_grid(features, labels)
    for index, name in enumerate(("intercept", "slope")):
        print(f"{name:10}mean      {draws[:, index].mean():.4f}, truth {means[index]:.4f}")
        print(f"{name:10}deviation {draws[:, index].std():.4f}, truth {deviations[index]:.4f}")
