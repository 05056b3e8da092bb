"""Normals in boxes, whose masses and means reduce to integrals over one common factor."""

from typing import NamedTuple

import numpy as np
from scipy import optimize, special, stats

import jaxsample as js

INF = np.inf


def log_between(low, high):
    low, high = np.where(low + high < 0, -high, low), np.where(low + high < 0, -low, high)
    near, far = special.log_ndtr(-low), special.log_ndtr(-high)
    return near + np.log(-np.expm1(far - near))


class Box(NamedTuple):
    """x = loc + scales * (loadings * common + sqrt(1 - loadings**2) * own)."""

    loadings: np.ndarray
    low: np.ndarray
    high: np.ndarray
    loc: np.ndarray = 0.0
    scales: np.ndarray = 1.0

    @property
    def covariance(self):
        correlation = np.outer(self.loadings, self.loadings) + np.diag(1 - self.loadings**2)
        return correlation * np.outer(*[self.scales * np.ones(len(correlation))] * 2)

    def distribution(self):
        return js.truncate(
            js.MultivariateNormal(*self.filled(self.loc), self.covariance), *self.filled(self.low, self.high)
        )

    def filled(self, *values):
        return [value * np.ones(len(self.loadings)) for value in values]

    def _given_common(self, common):
        spread = np.sqrt(1 - self.loadings**2)
        centres = np.multiply.outer(common, self.loadings)
        low, high = (
            np.clip(((x - self.loc) / self.scales - centres) / spread, -1e9, 1e9)
            for x in (self.low, self.high)
        )
        logs = log_between(low, high)
        steps = np.exp(stats.norm.logpdf(low) - logs) - np.exp(stats.norm.logpdf(high) - logs)
        return stats.norm.logpdf(common) + logs.sum(axis=-1), centres + spread * steps

    def truth(self):
        """The log mass and the mean. The integrand is log-concave, and no wider than a standard normal."""
        peak = optimize.minimize_scalar(lambda common: -self._given_common(common)[0]).x
        nodes, step = np.linspace(-11, 11, 8001, retstep=True)
        logs, means = self._given_common(peak + np.sinh(nodes) * 4e-4)
        logs += np.log(np.cosh(nodes) * 4e-4 * step)
        return special.logsumexp(logs), self.loc + self.scales * (special.softmax(logs) @ means)


def equal(size, correlation, low, high=INF, **rest):
    return Box(np.full(size, correlation**0.5), low, high, **rest)


def alternating(size, correlation, low, high=INF):
    return Box(correlation**0.5 * (-1.0) ** np.arange(size), low, high)


def mixed(size):
    rng = np.random.default_rng(size)
    low = rng.normal(size=size) - 1
    high = np.where(rng.random(size) < 0.3, INF, low + rng.uniform(0.5, 4, size))
    return Box(rng.uniform(-0.9, 0.9, size), np.where(rng.random(size) < 0.3, -INF, low), high)


SCALES = np.geomspace(1e-12, 1e12, 10)
BOXES = {
    **{f"orthant, {size}": equal(size, 0.5, 0) for size in (2, 10, 50, 100)},
    **{
        f"1e-15, {size}": equal(size, 0.5, low)
        for size, low in ((2, 6.75), (10, 5.35), (50, 4.6), (100, 4.35))
    },
    "two-sided, 10": equal(10, 0.5, 2, 3),
    "two-sided, 100": equal(100, 0.3, -0.5, 1.5),
    "mixed, 10": mixed(10),
    "mixed, 50": mixed(50),
    "negative, 2": alternating(2, 0.9, 1),
    "negative, 10": alternating(10, 0.6, 0),
    "near 1, 2": equal(2, 0.9999, [1, 0.99], [INF, 1.01]),
    "near 1, 10": equal(10, 0.999, 1, 2),
    "near -1, 2": alternating(2, 0.9999, 0),
    "narrow, 10": equal(10, 0.5, 1, 1 + 2.0**-17),
    "one narrow side, 2": equal(2, 0.8, [-(2.0**-14), 1], [2.0**-14, INF]),
    "scales, 10": equal(10, 0.5, SCALES, 3 * SCALES, scales=SCALES),
    "mean 30 away, 10": equal(10, 0.5, 0, 1, loc=-30),
    "mean 1,000 away, 2": equal(2, 0.5, -INF, 0, loc=1000),
    "no bounds, 10": equal(10, 0.5, -INF),
}
BOXES = {name: Box(*map(np.asarray, box)) for name, box in BOXES.items()}
