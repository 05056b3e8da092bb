"""Each job as a careful user would write it without jaxsample."""

import math

import jax
import jax.numpy as jnp
import numba
import numpy as np
from blackjax.smc import resampling

FLOAT = jnp.result_type(float).type
LOG_BOUND = math.log(2.3)
LOG_GAMMA_10 = math.lgamma(10)


def log_gamma_density(x):
    return jnp.where(x > 0, 9 * jnp.log(x) - x - LOG_GAMMA_10, -jnp.inf)


def truncated_exponential(key, rate, high, size):
    return -jnp.log1p(jax.random.uniform(key, (size,)) * jnp.expm1(-rate * high)) / rate


def numpy_rejection(rng, size):
    """In chunks that stay in cache, which is faster than one oversampled round."""
    draws, filled = np.empty(size, FLOAT), 0
    constant = FLOAT(math.log(5 * math.pi) - LOG_GAMMA_10 - LOG_BOUND)
    while filled < size:
        count = min(2**15, int((size - filled) * 2.4) + 64)
        z = np.tan(FLOAT(math.pi) * (rng.random(count, FLOAT) - FLOAT(0.5)))
        x = 10 + 5 * z
        log_ratio = 9 * np.log(np.maximum(x, FLOAT(1e-3))) - np.abs(x) + constant
        kept = x.compress(rng.random(count, FLOAT) < np.exp(log_ratio) * (1 + z * z))[: size - filled]
        draws[filled : filled + len(kept)] = kept
        filled += len(kept)
    return draws


def jax_rejection(key, loc, scale, size):
    """One oversampled round, which is told the acceptance rate and may come up short."""
    count = int(2.3 * size + 10 * math.sqrt(size))
    first, second = jax.random.split(key)
    x = loc + scale * jax.random.cauchy(first, (count,))
    log_ratio = log_gamma_density(x) - jax.scipy.stats.cauchy.logpdf(x, loc, scale) - LOG_BOUND
    return x[jnp.nonzero(jax.random.uniform(second, (count,)) < jnp.exp(log_ratio), size=size)]


def importance_estimate(key, loc, scale, size, log_target=log_gamma_density):
    x = loc + scale * jax.random.cauchy(key, (size,))
    weights = jax.nn.softmax(log_target(x) - jax.scipy.stats.cauchy.logpdf(x, loc, scale))
    mean = jnp.sum(weights * x)
    return mean, jnp.sqrt(jnp.sum((weights * (x - mean)) ** 2))


def blackjax_resample(key, log_weights, method):
    return getattr(resampling, method)(key, jax.nn.softmax(log_weights), len(log_weights))


def choice(key, log_weights):
    return jax.random.choice(key, len(log_weights), log_weights.shape, p=jax.nn.softmax(log_weights))


@numba.njit(fastmath=True)
def _walk(weights, offsets, stride):
    """The textbook loop. Its running sum is a float64, without which it is wrong at these sizes."""
    size = len(weights)
    total = 0.0
    for weight in weights:
        total += weight
    indices, step = np.empty(size, np.int32), total / size
    particle, reached = 0, np.float64(weights[0])
    for point in range(size):
        position = (point + np.float64(offsets[point * stride])) * step
        while reached <= position and particle < size - 1:
            particle += 1
            reached += weights[particle]
        indices[point] = particle
    return indices


def numba_resample(rng, log_weights, method):
    stratified = method == "stratified"
    offsets = rng.random(len(log_weights) if stratified else 1, FLOAT)
    return _walk(np.exp(log_weights - log_weights.max()), offsets, int(stratified))
