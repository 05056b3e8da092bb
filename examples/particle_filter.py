"""A bootstrap particle filter on a linear Gaussian model, where a Kalman filter is exact."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy import stats

import jaxsample as js

DECAY, DRIFT, NOISE = 0.9, 0.6, 0.8


def simulate(steps):
    rng, state, readings = np.random.default_rng(0), 0.0, []
    for _ in range(steps):
        state = rng.normal(DECAY * state, DRIFT)
        readings.append(rng.normal(state, NOISE))
    return np.array(readings)


def normal(key, count):
    return js.Normal().sample(key, count)


def resample(key, log_weights):
    chosen = js.resample(key, log_weights)
    return chosen.indices, chosen.log_mean_weight


def particle_filter(key, readings, count, normal=normal, resample=resample):
    """The log likelihood, and the mean and variance of the last state."""

    def step(particles, inputs):
        keys, reading = inputs
        particles = DECAY * particles + DRIFT * normal(keys[0], (count,))
        indices, log_mean_weight = resample(keys[1], jax.scipy.stats.norm.logpdf(reading, particles, NOISE))
        return particles[indices], log_mean_weight

    keys = jax.random.split(key, (len(readings), 2))
    particles, increments = jax.lax.scan(step, jnp.zeros(count), (keys, readings))
    return increments.sum(), particles.mean(), particles.var()


def kalman_filter(readings):
    log_likelihood = mean = variance = 0.0
    for reading in map(float, readings):
        mean, variance = DECAY * mean, DECAY**2 * variance + DRIFT**2
        log_likelihood += stats.norm.logpdf(reading, mean, np.sqrt(variance + NOISE**2))
        gain = variance / (variance + NOISE**2)
        mean, variance = mean + gain * (reading - mean), (1 - gain) * variance
    return log_likelihood, mean, variance


if __name__ == "__main__":
    readings = simulate(50)
    found = jax.jit(particle_filter, static_argnums=2)(jax.random.key(0), readings, 500_000)
    names = "log likelihood", "last mean", "last variance"
    for name, value, truth in zip(names, found, kalman_filter(readings), strict=True):
        print(f"{name:16}{value:.4f}, truth {truth:.4f}")
