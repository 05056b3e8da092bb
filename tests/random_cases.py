"""Seeded parameters and bounds: central or far out, from a few ulps to infinitely wide, at any scale."""

import mpmath as mp
import numpy as np

from tests.definitions import COUNTS
from tests.oracle import Truth


class Chooser:
    def __init__(self, rng):
        self.rng = rng

    def any_of(self, *options):
        return options[self.rng.integers(len(options))]

    def decades(self, low, high):
        return 10 ** self.rng.uniform(low, high)

    def signed(self, low, high):
        return self.any_of(-1, 1) * self.decades(low, high)

    def scale(self):
        return self.any_of(1, self.decades(-2, 2), self.decades(-12, 12))

    def shape(self):
        return self.any_of(self.decades(-0.5, 1.5), self.decades(-3, 2), self.decades(-3, 6))

    def interval(self, furthest=5):
        """A start and a width, in deviations from the mode."""
        start = self.any_of(0, self.rng.normal() * 2, self.rng.uniform(-10, 10), self.signed(-3, furthest))
        return start, self.any_of(self.decades(-1.5, 1), self.decades(-9, 0), self.decades(0, 9), np.inf)


def _on_the_line(family, choose):
    scale, (start, width) = choose.scale(), choose.interval()
    loc = choose.any_of(0, choose.rng.normal() * 3, choose.signed(0, 6)) * scale
    if family == "Uniform":
        low = loc + scale * choose.rng.uniform(-0.5, 1)
        return [loc, loc + scale], low, low + width * scale
    if family == "Exponential":
        return [1 / scale], start * scale, (start + width) * scale
    sense = choose.any_of(-1, 1)
    if family == "Gumbel":  # the log density is -exp(-z), which float32 loses further out
        start = sense * max(sense * start, -20)
    if choose.rng.random() < 0.25:  # a bound at zero shows detail that a large loc would hide
        loc = -start * scale
    low = loc + start * scale
    shapes = [choose.shape()] if family == "StudentT" else []
    return [*shapes, sense * loc, scale], *sorted([sense * low, sense * (low + width * scale)])


def _in_logs(family, choose):
    """The parameters, and the mode and the deviation in log x, or for a beta in logit x."""
    a, b, scale = choose.shape(), choose.shape(), choose.scale()
    if family == "PowerLaw":
        slope = choose.any_of(0, choose.signed(-7, 0), choose.signed(-1, 1), choose.signed(0, 3))
        ends = [scale, scale * np.exp(choose.decades(-2, 1.5))]
        if abs(slope) > 1e-3 and choose.rng.random() < 0.3:
            ends = [0, scale] if slope > 0 else [scale, np.inf]
        return [slope - 1, *ends], np.log(scale), 1.0
    sigma, k = choose.any_of(choose.decades(-1, 0.5), choose.decades(-2, 1)), choose.decades(-1.3, 3)
    return {
        "LogNormal": ([np.log(scale), sigma], np.log(scale), sigma),
        "Weibull": ([scale, k], np.log(scale), 1 / k),
        "Pareto": ([scale, a], np.log(scale), 1 / a),
        "Gamma": ([a, scale], np.log(a / scale), min(a**-0.5, 3)),
        "InverseGamma": ([a, scale], np.log(scale / a), min(a**-0.5, 3)),
        "Beta": ([a, b], np.log(a / b), min((1 / a + 1 / b) ** 0.5, 3)),
    }[family]


def _positive(family, choose):
    parameters, mode, deviation = _in_logs(family, choose)
    (start, width), sense = choose.interval(2.5), choose.any_of(-1, 1)
    if family in ("Gamma", "InverseGamma", "Weibull"):  # as for a Gumbel
        light = -sense if family == "InverseGamma" else sense
        start = light * min(light * start, 20 if family == "Weibull" else 16 / deviation)
    first = np.clip(mode + sense * start * deviation, -60, 60)
    ends = np.sort([first, first + sense * width * deviation])
    ends = np.where(abs(ends) > 69, np.copysign(np.inf, ends), ends)
    return parameters, *(1 / (1 + np.exp(-ends)) if family == "Beta" else np.exp(ends))


def random_counts(family, rng, dtype):
    """Parameters, and then bounds as integers."""
    choose = Chooser(rng)
    size = choose.any_of(choose.decades(-1, 2), choose.decades(-8, 9))
    if family == "Poisson":
        parameters = [size]
    elif family == "Geometric":
        parameters = [np.clip(1 / (1 + size), 1e-7, 1 - 1e-6)]
    elif family == "Binomial":
        rare = choose.any_of(rng.uniform(0, 0.5), choose.decades(-6, -1))
        parameters = [
            int(choose.any_of(choose.decades(0, 2), choose.decades(0, 9))),
            choose.any_of(rare, 1 - rare),
        ]
    else:
        shape = choose.shape()
        parameters = [min(size, 1e7 * shape), shape]
    parameters = [p if isinstance(p, int) else float(np.asarray(p, dtype)) for p in parameters]
    mean, variance = map(float, COUNTS[family](*map(mp.mpf, parameters)).moments)
    last = parameters[0] if family == "Binomial" else 2**31 - 1
    (start, width), sense, deviation = choose.interval(3), choose.any_of(-1, 1), max(variance**0.5, 1)
    first = np.clip(mean + sense * start * deviation, 0, min(last, 1.2e9))
    low, high = sorted(
        [first, first + sense * choose.any_of(width * deviation, width * deviation, rng.integers(60))]
    )
    return parameters, int(max(low, 0)), int(min(high, last))


def random_case(family, rng, dtype):
    on_line = family in (
        "Normal",
        "Cauchy",
        "Logistic",
        "Laplace",
        "StudentT",
        "Gumbel",
        "Uniform",
        "Exponential",
    )
    parameters, low, high = (_on_the_line if on_line else _positive)(family, Chooser(rng))
    if np.isfinite(low):
        high = max(high, low + 3 * float(np.spacing(np.abs(np.asarray(low, dtype)))))
    values = np.array([*parameters, low, high], dtype)
    truth = Truth(family, values)
    # Where a bound ties with an end that is a parameter, no derivative exists.
    ends = {"Uniform": values[:2], "Pareto": values[:1], "PowerLaw": values[1:3]}.get(family, ())
    tied = any(end in values[-2:] and (family == "Uniform" or 0 < end < np.inf) for end in ends)
    return values if truth.low < truth.high and not tied else random_case(family, rng, dtype)
