"""Targets and proposals, with the supremum of their ratio, or None where there is none."""

import math

import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm
from scipy import optimize, stats

import jaxsample as js
from tests.helpers import log_gamma_density


def supremum(log_ratio, low, high):
    return -optimize.minimize_scalar(lambda x: -log_ratio(x), bounds=(low, high), options={"xatol": 1e-9}).fun


def spiked(width, weight):
    def log_target(x):
        return jnp.logaddexp(norm.logpdf(x), math.log(weight) + norm.logpdf(x, 5, width))

    return (
        log_target,
        js.Normal(0, 3),
        math.log(weight) + stats.norm.logpdf(0, 0, width) - stats.norm.logpdf(5, 0, 3),
    )


def log_t(df):
    return lambda x: -(df + 1) / 2 * jnp.log1p(x * x / df)


def shifted_normals(size):
    log_bound = size * (math.log(1.2) + 0.09 / (2 * (1.44 - 1)))
    return lambda x: norm.logpdf(x, 0.3).sum(), js.Normal(np.zeros(size), 1.2), log_bound


def banana(x):
    return -(x[0] ** 2 + (x[1] - x[0] ** 2) ** 2) / 2


BOUNDED = {
    "gamma under Cauchy": lambda: (log_gamma_density, js.Cauchy(10, 5), math.log(2.2628)),
    "narrow second mode": lambda: spiked(0.01, 0.01),
    "low, very narrow second mode": lambda: spiked(1e-3, 1e-3),
    "equal": lambda: (lambda x: 1e3 - x * x / 2, js.Normal(), 1e3 + math.log(2 * math.pi) / 2),
    "peak on an edge": lambda: (
        lambda x: jnp.where(x > 2, -x * x / 2, -jnp.inf),
        js.Normal(2, 1),
        -2 + math.log(2 * math.pi) / 2,
    ),
    "peak at infinity": lambda: (lambda x: -jnp.log(1 + x * x / 4), js.Cauchy(), math.log(4 * math.pi)),
    "peak far in the tail": lambda: (
        lambda x: norm.logpdf(x, 0.2, 0.99),
        js.Normal(),
        0.02 / (1 - 0.99**2) - math.log(0.99),
    ),
    "unmasked target": lambda: (lambda x: 3 * x, js.Uniform(0, 2), 6 + math.log(2)),
    "counts": lambda: (
        js.Poisson(4.0).log_prob,
        js.Geometric(0.2),
        max(stats.poisson(4).logpmf(k) - stats.geom(0.2).logpmf(k + 1) for k in range(30)),
    ),
    "ten dimensions": lambda: shifted_normals(10),
    "thirty dimensions": lambda: shifted_normals(30),
    "pytree": lambda: (
        lambda p: norm.logpdf(p["x"]) + jnp.log(p["u"]),
        js.Joint({"x": js.Cauchy(), "u": js.Uniform()}),
        stats.norm.logpdf(1) - stats.cauchy.logpdf(1),
    ),
}
UNBOUNDED = {
    "Cauchy under normal": lambda: (log_t(1), js.Normal(0, 3)),
    "t of 30 under a wide normal": lambda: (log_t(30), js.Normal(0, 2)),
    "wider normal": lambda: (lambda x: -x * x / 2.02, js.Normal()),
    "shifted normal": lambda: (lambda x: -((x - 0.1) ** 2) / 2, js.Normal()),
    "slightly heavier than Cauchy": lambda: (log_t(0.9), js.Cauchy()),
    "gamma under its own rate": lambda: (lambda x: jnp.log(x) - x, js.Exponential(1.0)),
    "pole at 0": lambda: (lambda x: -jnp.log(x) / 2, js.Uniform()),
    "pole at 1": lambda: (lambda x: -jnp.log1p(-x) / 2, js.Uniform()),
    "banana": lambda: (banana, js.Normal(np.zeros(2), 3)),
    "one heavy coordinate": lambda: (lambda x: log_t(3)(x[0]) - x[1:] @ x[1:], js.Normal(np.zeros(5), 1.5)),
}
