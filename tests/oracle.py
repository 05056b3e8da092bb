"""Truncated distributions in mpmath, with enough digits to be naive."""

from functools import cached_property

import mpmath as mp
import numpy as np

from tests.definitions import FAMILIES, LINEAR


class Truth:
    """`values` are the family's parameters and then the two bounds. Use it under mp.workdps(DIGITS)."""

    def __init__(self, family, values):
        self.family, self.values = family, [v if isinstance(v, mp.mpf) else mp.mpf(float(v)) for v in values]
        self.whole = FAMILIES[family](*self.values[:-2])
        self.chart, support = self.whole.chart, self.whole.support
        self.low, self.high = max(self.values[-2], support[0]), min(self.values[-1], support[1])
        self.mass = self.between(self.low, self.high)

    def tails(self, x):
        start, end = self.whole.support
        return (0, 1) if x <= start else (1, 0) if x >= end else self.whole.tails(x)

    def between(self, a, b):
        (below_a, above_a), (below_b, above_b) = self.tails(a), self.tails(b)
        return mp.mpf(above_a - above_b if above_a < 0.5 else below_b - below_a)

    def pdf(self, x):
        return self.whole.density(x) / self.mass

    def cdf(self, x):
        return self.between(self.low, x) / self.mass

    def ccdf(self, x):
        return self.between(x, self.high) / self.mass

    @cached_property
    def ends(self):
        """The bounds in the chart's coordinate, as far as that reaches."""
        least, most = map(mp.mpf, self.chart.limits)
        return max(self.chart.forward(mp.mpf(self.low)), least), min(
            self.chart.forward(mp.mpf(self.high)), most
        )

    def quantile(self, lower, upper, start):
        """Newton's method on the log-odds inside a bracket, so `start` affects only the time taken."""
        target, (left, right), chart = mp.log(mp.mpf(lower) / upper), self.ends, self.chart
        y = chart.forward(mp.mpf(min(max(start, self.low), self.high)))
        inset = mp.mpf(10) ** -60 * min(right - left, 1 + abs(y))
        y = min(max(y, left + inset), right - inset) if mp.isfinite(y) else (left + right) / 2
        for _ in range(5000):
            x = chart.back(y)
            below, above = self.cdf(x), self.ccdf(x)
            miss = mp.log(below) - mp.log(above) - target if below > 0 < above else (above - below) * -mp.inf
            if (
                abs(miss) < 1e-25
                or (miss < 0 and chart.limits[1] - y < 1)
                or (miss > 0 and y - chart.limits[0] < 1)
            ):
                return x
            left, right = (y, right) if miss < 0 else (left, y)
            # Beside a bound, the level is nearer to linear than its log is.
            steps = (miss, -mp.expm1(-miss) if below < above else mp.expm1(miss)) if abs(miss) < 300 else ()
            guesses = [y - step * below * above / (self.pdf(x) * chart.stretch(x)) for step in steps]
            middle = mp.sinh((mp.asinh(left) + mp.asinh(right)) / 2)
            y = next((guess for guess in guesses if left < guess < right), middle)
        raise ArithmeticError(f"no quantile found for {self.family}{self.values} at {lower}")

    @cached_property
    def neighbours(self):
        """For each value, a small step that stays inside the support and the truth there, if it can move."""
        found = []
        for index, value in enumerate(self.values):
            step = (abs(value) or min(1, self.high - self.low)) * mp.mpf(10) ** -45
            step *= -1 if index == len(self.values) - 1 else 1
            moved = [*self.values[:index], value + step, *self.values[index + 1 :]]
            is_end = (
                self.chart is not LINEAR and value in self.whole.support and self.chart.stretch(value) == 0
            )
            is_end &= index >= len(self.values) - 2 or (self.family == "PowerLaw" and index > 0)
            found.append(None if mp.isinf(value) or is_end else (step, Truth(self.family, moved)))
        return found

    def gradient(self, function):
        """Of function(truth) in each value, by one-sided differences."""
        centre = function(self)
        return [(function(moved[1]) - centre) / moved[0] if moved else 0 for moved in self.neighbours]

    def quantile_gradient(self, x):
        if self.cdf(x) < 0.5:
            return [-slope / self.pdf(x) for slope in self.gradient(lambda truth: truth.cdf(x))]
        return [slope / self.pdf(x) for slope in self.gradient(lambda truth: truth.ccdf(x))]

    def rule(self, start):
        """Gauss-Legendre points and weights, on panels that grow away from the median and the mode."""
        median = self.quantile(1, 1, start)
        chart, (left, right), centre = self.chart, self.ends, self.chart.forward(median)
        unit = min(1 / (self.pdf(median) * chart.stretch(median)), right - left) / 2
        if chart is LINEAR:
            centres, count = [centre, self.values[0]], 9
        else:  # poles and cliffs lie near the parameters, whatever the median
            centres, count, unit = (
                [centre, *self.cliffs(), left, right],
                int(mp.log(1e6 / min(unit, 1), 2)),
                min(unit, 1),
            )
        edges = {c + sign * unit * (2**k - 1) for c in centres for sign in (-1, 1) for k in range(count)}
        edges = sorted({min(max(edge, left), right) for edge in edges})
        nodes, weights = np.polynomial.legendre.leggauss(32)
        rule = [(chart.back(edges[-1]), self.ccdf(chart.back(edges[-1])))]
        for a, b in zip(edges, edges[1:], strict=False):  # noqa: RUF007
            ends = [(x, self.pdf(x) * chart.stretch(x)) for x in map(chart.back, (a, b))]
            if max(
                height * (1 + ((x - median) / chart.stretch(median)) ** 2) for x, height in ends
            ) > 1e-60 / unit or (a <= centre <= b):
                points = [chart.back(a + (b - a) * (node + 1) / 2) for node in nodes]
                rule += [
                    (x, (b - a) / 2 * w * self.pdf(x) * chart.stretch(x))
                    for x, w in zip(points, weights, strict=True)
                ]
        return rule

    def cliffs(self):
        first, second = self.values[:2]
        special = {"Gamma": 1 / second, "InverseGamma": second, "Weibull": first} if second else {}
        if self.family == "Beta":
            return [mp.log((1 + first) / (1 + second))]
        return [mp.log(special[self.family])] if self.family in special else [0]

    def moments(self, start=0):
        """The mean and the variance, each None if it diverges."""
        rule = self.rule(start)
        total = sum(weight for _, weight in rule)
        mean = sum(x * weight for x, weight in rule) / total
        variance = sum((x - mean) ** 2 * weight for x, weight in rule) / total
        index = self.whole.tail_index if mp.isinf(self.high - self.low) else mp.inf
        return mean if index > 1 else None, variance if index > 2 else None
