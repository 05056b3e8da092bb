"""Rare events with known probabilities: the inputs, the score, the threshold and the log probability."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from scipy import integrate, stats

import jaxsample as js

NORMAL = stats.norm()


class Event(NamedTuple):
    inputs: Any
    score: Any
    threshold: float
    log_truth: float


def normals(size):
    return js.Normal(np.zeros(size), 1.0)


def log_integral(f, low, high):
    return math.log(integrate.quad(f, low, high, epsabs=0, epsrel=1e-9, limit=400)[0])


def linear(size, depth=6.0):
    return Event(normals(size), lambda x: x.sum() / size**0.5, depth, NORMAL.logsf(depth))


def any_side(size, depth=6.5):
    """2 * size separate regions."""
    log_truth = math.log(-math.expm1(size * math.log1p(-2 * NORMAL.sf(depth))))
    return Event(normals(size), lambda x: jnp.abs(x).max(), depth, log_truth)


def hidden_side(size):
    """The score gives no sign of the second region until it is near."""
    return Event(
        normals(size), lambda x: jnp.maximum(x[0], 5 * x[1] - 24), 6.0, math.log(2) + NORMAL.logsf(6)
    )


def shell(size):
    return Event(normals(size), lambda x: x @ x, stats.chi2(size).isf(1e-9), math.log(1e-9))


def paraboloid(size, curvature, depth):
    """Positive curvature bends the boundary toward the origin."""

    def given(square):
        return stats.chi2.pdf(square, size - 1) * NORMAL.sf(depth - curvature * square)

    return Event(
        normals(size), lambda x: x[0] + curvature * x[1:] @ x[1:], depth, log_integral(given, 0, 200)
    )


def orthant(size):
    return Event(normals(size), lambda x: x.min(), NORMAL.isf(1e-9 ** (1 / size)), math.log(1e-9))


def ball(size, radius):
    """A bounded region."""
    log_truth = stats.ncx2(size, 49).logcdf(radius**2)
    return Event(normals(size), lambda x: -jnp.linalg.norm(x - 7 / size**0.5), -radius, log_truth)


def waiting_time(size, tail=1e-9):
    return Event(js.Exponential(np.ones(size)), jnp.sum, stats.gamma(size).isf(tail), math.log(tail))


def largest_claim(size):
    return Event(
        js.Pareto(np.ones(size), 2.0), jnp.max, 1e5, math.log(-math.expm1(size * math.log1p(-1e-10)))
    )


def correlated(size):
    covariance = 0.9 ** np.abs(np.subtract.outer(*[np.arange(size)] * 2))
    threshold = size + 6 * covariance.sum() ** 0.5
    return Event(js.MultivariateNormal(np.ones(size), covariance), jnp.sum, threshold, NORMAL.logsf(6))


def four_branch(margin=0.0, gap=7):
    """The series system of Waarts (2000), in the form of Schueremans and Van Gemert (2005)."""

    def score(x):
        along, across = (x[0] + x[1]) / 2**0.5, x[0] - x[1]
        return -jnp.minimum(3 + 0.1 * across**2 - jnp.abs(along), gap / 2**0.5 - jnp.abs(across))

    edge = gap / 2 + margin / 2**0.5
    inside = math.exp(
        log_integral(lambda v: NORMAL.pdf(v) * 2 * NORMAL.sf(3 + margin + 0.2 * v * v), -edge, edge)
    )
    return Event(normals(2), score, margin, math.log(2 * NORMAL.sf(edge) + inside))


def parabolic(depth=5.0):
    """The limit state of Der Kiureghian and Dakessian (1998), which has two design points."""
    log_truth = log_integral(lambda x: NORMAL.pdf(x) * NORMAL.sf(depth - 0.5 * (x - 0.1) ** 2), -15, 15)
    return Event(normals(2), lambda x: x[1] + 0.5 * (x[0] - 0.1) ** 2, depth, log_truth)


def load_and_strength():
    load, strength = stats.gumbel_r(1, 0.2), stats.weibull_min(20, scale=8)
    inputs = {"load": js.Gumbel(1.0, 0.2), "strength": js.Weibull(8.0, 20.0)}
    log_truth = log_integral(lambda x: load.pdf(x) * strength.cdf(x), 0, 12)
    return Event(inputs, lambda x: x["load"] - x["strength"], 0.0, log_truth)


EVENTS = {
    **{f"linear, {size}": lambda size=size: linear(size) for size in (2, 10, 20)},
    **{f"any side, {size}": lambda size=size: any_side(size) for size in (2, 20)},
    "hidden side, 10": lambda: hidden_side(10),
    **{f"shell, {size}": lambda size=size: shell(size) for size in (2, 20)},
    "concave, 10": lambda: paraboloid(10, 0.07, 7.0),
    "convex, 10": lambda: paraboloid(10, -0.3, 4.5),
    **{f"orthant, {size}": lambda size=size: orthant(size) for size in (2, 5, 10)},
    "ball, 10": lambda: ball(10, 2.0),
    "exponential sum, 20": lambda: waiting_time(20),
    "Pareto maximum, 10": lambda: largest_claim(10),
    "correlated, 20": lambda: correlated(20),
    "load and strength": load_and_strength,
    "four-branch": four_branch,
    "four-branch, far": lambda: four_branch(3.5),
    "parabolic": parabolic,
    "parabolic, far": lambda: parabolic(20.0),
    "linear at 1e-89, 10": lambda: linear(10, 20.0),
    "exponential sum at 1e-100, 2": lambda: waiting_time(2, 1e-100),
}
