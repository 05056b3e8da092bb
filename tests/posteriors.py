"""Small posteriors that are far from normal: each is a log density and where to start."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special


def logistic_data(size, count, seed=0):
    """Rows that are signed by their outcome."""
    rng = np.random.default_rng(seed)
    x = np.column_stack([np.ones(count), rng.normal(size=(count, size - 1))])
    outcomes = rng.random(count) < special.expit(x @ rng.normal(size=size) * 2 / size**0.5)
    return np.float32(x * np.where(outcomes, 1, -1)[:, None])


def logistic(size, count, seed=0, prior=2.5):
    signed = logistic_data(size, count, seed)
    return lambda w: jax.nn.log_sigmoid(signed @ w).sum() - w @ w / (2 * prior**2), np.zeros(size)


def logistic_truth(count, prior=2.5):
    """The evidence and the mean for two parameters, by the trapezoid rule, which converges geometrically."""
    axis, step = np.linspace(-25, 25, 501, retstep=True)
    w = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    logs = special.log_expit(w @ logistic_data(2, count).T).sum(axis=1) - (w * w).sum(axis=1) / (2 * prior**2)
    return np.exp(logs).sum() * step**2, special.softmax(logs) @ w


def log_gammas(size, shape=2.0):
    """Skewed along every axis, rotated, and with scales from 1e-3 to 1e3."""
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(size, size)))[0]
    matrix = np.float32(rotation / np.geomspace(1e-3, 1e3, size))
    return lambda x: jnp.sum(shape * (matrix @ x) - jnp.exp(matrix @ x)), np.zeros(size)


def eight_schools():
    """Rubin's (1981) data, in the non-centred form."""
    effects, errors = np.float32([[28, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]])

    def log_density(p):
        spread = jnp.exp(p["log_spread"])
        misfit = (p["mean"] + spread * p["z"] - effects) / errors
        log_prior = p["log_spread"] - jnp.log1p((spread / 5) ** 2) - (p["mean"] / 5) ** 2 / 2
        return log_prior - (p["z"] @ p["z"] + misfit @ misfit) / 2

    return log_density, {"mean": 0, "log_spread": 0, "z": [0] * 8}


def unknown_scale():
    data = np.float32([1.2, -0.4, 2.9, 0.7, 1.8])
    return lambda p: -5 * p[1] - jnp.sum((data - p[0]) ** 2) / 2 * jnp.exp(-2 * p[1]), [0, 0]


def positive(size):
    """The mode is in a corner of the support."""
    return lambda x: jnp.where((x > 0).all(), -x.sum(), -jnp.inf), np.ones(size)


def two_modes(x):
    return jnp.logaddexp(-jnp.sum((x - 2) ** 2) / 2, 0.5 - jnp.sum((x + 2) ** 2))


POSTERIORS = {
    "logistic, 2 from 8 data": lambda: logistic(2, 8),
    "logistic, 5 from 15": lambda: logistic(5, 15),
    "logistic, 10 from 25": lambda: logistic(10, 25),
    "logistic, 10 from 12, vague": lambda: logistic(10, 12, prior=10.0),
    "logistic, 20 from 60": lambda: logistic(20, 60),
    "logistic, 50 from 200": lambda: logistic(50, 200),
    "log-gammas, 3": lambda: log_gammas(3),
    "log-gammas, 10": lambda: log_gammas(10),
    "eight schools, 10": eight_schools,
    "mean and scale, 2": unknown_scale,
    "banana, 2": lambda: (lambda x: -(x[0] ** 2) / 2 - 2 * (x[1] - x[0] ** 2) ** 2, [1, 1]),
    "two modes, 2": lambda: (two_modes, [1, 1]),
    "corner, 3": lambda: positive(3),
    "kinks, 5": lambda: (lambda x: -jnp.abs(x - 3).sum(), np.zeros(5)),
    "Cauchy, 1": lambda: (lambda x: -jnp.log1p((x - 100) ** 2), 0),
}
