"""The sweep's figures for counts."""

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np

import jaxsample as js
from jaxsample.distributions.kernels import restricted
from jaxsample.numerics.uniforms import Level
from tests.definitions import COUNTS
from tests.limits import LIMITS, value_error


def measure(family, case, levels, words):
    parameters, low, high = case
    fixed = family == "Binomial"

    def build(floats):
        return js.truncate(getattr(js, family)(*parameters[:fixed], *floats), low, high)

    d = build(parameters[fixed:])
    engine, lattice, valid = restricted(d, levels.dtype, 1)
    x = engine.quantile(lattice, Level(jnp.append(levels, 1 - levels), jnp.append(1 - levels, levels)))
    (cdf, ccdf), (log_cdf, log_ccdf) = engine.tails(lattice, x)
    slopes, log_prob = jax.jacrev(lambda floats: (build(floats).log_prob(x),) * 2, has_aux=True)(
        parameters[fixed:]
    )
    return {
        "quantile": x,
        "draw": engine.draw(lattice, words, valid),
        "draw, one of few": engine.draw(lattice, [word[: len(x)] for word in words], valid),
        "log_prob": log_prob,
        "log_prob gradient": jnp.stack(slopes, axis=1),
        "cdf": cdf,
        "ccdf": ccdf,
        "log_cdf": log_cdf,
        "log_ccdf": log_ccdf,
        "log_mass": d.log_mass,
        "mean": d.mean,
        "variance": d.variance,
    }


class CountTruth:
    def __init__(self, family, case):
        parameters, self.low, self.high = case
        self.family, self.parameters, self.values = (
            family,
            list(map(mp.mpf, parameters)),
            [*parameters, *case[1:]],
        )
        self.whole = COUNTS[family](*self.parameters)
        self.mass = self.between(self.low, self.high)

    def tails(self, k):
        return (0, 1) if k <= 0 else (1, 0) if k > min(self.whole.last, 2**31 - 1) else self.whole.tails(k)

    def between(self, first, last):
        (below_first, from_first), (to_last, above_last) = self.tails(first), self.tails(last + 1)
        return mp.mpf(from_first - above_last if from_first < 0.5 else to_last - below_first)

    def cdf(self, k):
        return self.between(self.low, k) / self.mass

    def ccdf(self, k):
        return self.between(k + 1, self.high) / self.mass

    def log_prob(self, k):
        return self.whole.log_pmf(k) - mp.log(self.mass)

    def moved(self, index, change):
        parameters = [p * (1 + change * (i == index)) for i, p in enumerate(self.parameters)]
        return CountTruth(self.family, (parameters, self.low, self.high))

    def moments(self):
        """From the derivatives of a count's probability, as in any exponential family."""
        index, step = int(self.family == "Binomial"), mp.mpf(10) ** -30
        members = [self.moved(index, change) for change in (-step, 0, step)]
        etas = [member.whole.log_pmf(1) - member.whole.log_pmf(0) for member in members]
        logs = [-member.log_prob(self.low) for member in members]
        slopes = [(logs[i + 1] - logs[i]) / (etas[i + 1] - etas[i]) for i in range(2)]
        return self.low + sum(slopes) / 2, 2 * (slopes[1] - slopes[0]) / (etas[2] - etas[0])


def judge(truth, got, levels, drawn_levels, dtype):
    """Yield (figure, error over its limit, level). A count's error is its level's, over its probability."""
    limit, eps = LIMITS[dtype], float(np.finfo(dtype).eps)
    mean, variance = truth.moments()
    deviation = mp.sqrt(abs(variance))
    for name, pairs in (("quantile", levels), ("draw", drawn_levels), ("draw, one of few", drawn_levels)):
        for (lower, upper), k in zip(pairs, map(int, got[name]), strict=False):
            at = float(lower if lower < upper else -upper)
            if not truth.low <= k <= truth.high:
                yield name, np.inf, at
                continue
            if lower < upper:
                miss = max(0, truth.cdf(k - 1) - lower, lower - truth.cdf(k))
            else:
                miss = max(0, upper - truth.ccdf(k - 1), truth.ccdf(k) - upper)
            mass = mp.exp(truth.log_prob(k))
            scale = min(1 / mass, max(deviation, min(lower, upper) / mass))
            yield name, miss and miss / mass / (8 * eps * k + limit["quantile"] * scale), at

    yield "log_mass", value_error(got["log_mass"], mp.log(truth.mass), dtype), None
    step, fixed = mp.mpf(10) ** -45, truth.family == "Binomial"
    moved = [(truth.moved(i, step), p * step) for i, p in enumerate(truth.parameters)][fixed:]
    counts = [int(k) for k in got["quantile"]]
    slopes = np.array(
        [[(other.log_prob(k) - truth.log_prob(k)) / change for other, change in moved] for k in counts], float
    )
    for index, k in enumerate(counts):
        yield "log_prob", value_error(got["log_prob"][index], truth.log_prob(k), dtype), k
        for name in ("cdf", "ccdf"):
            right = getattr(truth, name)(k)
            yield "cdf, ccdf", value_error(got[name][index], right, dtype), k
            yield "log_cdf, log_ccdf", value_error(got[f"log_{name}"][index], mp.log(right), dtype), k
        # Counts have no derivatives in their bounds, so the 1% is of the largest at any count.
        error = np.abs(got["log_prob gradient"][index] - slopes[index]).max()
        size = np.abs(slopes[index]).max() + 0.01 * np.abs(slopes).max()
        yield "log_prob gradient", error and error / (limit["gradient"] * size + 1e-30), k
    yield "mean", abs(got["mean"] - mean) / (8 * eps * mean + limit["quantile"] * deviation + 1e-30), None
    yield "variance", abs(got["variance"] - variance) / (limit["value"] * abs(variance) + 1e-30), None
