"""The normal's closed forms at the borders of their regimes, where random intervals rarely fall.

Float32 is held to float64 on many intervals. tests/test_accuracy.py holds both to mpmath.
"""

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest

import jaxsample as js
from jaxsample.distributions.draws import draw
from jaxsample.distributions.kernels import restricted
from jaxsample.numerics.backend import as_accelerator
from tests.limits import LIMITS
from tests.oracle import Truth

CASE_COUNT = 200_000
LIMIT, EPS = LIMITS["float32"], np.finfo(np.float32).eps


def make_cases(side, rng):
    """Rows of loc, scale, low and high. One bound is near 0, where the limits are tightest."""
    start = np.choose(
        rng.integers(4, size=CASE_COUNT),
        [rng.uniform(*ends, CASE_COUNT) for ends in ((-0.3, 0.3), (-9, 9), (6, 12))]
        + [10 ** rng.uniform(0, 6, CASE_COUNT)],
    )
    width = 10 ** rng.uniform(-2.5, 2, CASE_COUNT) / np.where(rng.random(CASE_COUNT) < 0.3, 1 + abs(start), 1)
    scale = 10 ** rng.uniform(-3, 3, CASE_COUNT)
    sign = {"low": 1, "high": -1, "both": rng.choice([-1, 1], CASE_COUNT)}[side]
    bounds = np.sort([0 * scale, sign * scale * (width if side == "both" else np.inf)], axis=0)
    return np.float32([-sign * start * scale, scale, *bounds])


def build_distribution(side, values):
    loc, scale, low, high = values
    return js.truncate(
        js.Normal(loc, scale), None if side == "high" else low, None if side == "low" else high
    )


def compute_outputs(side, values, words, levels, x):
    def compute_samples(values):
        _, interval, valid = restricted(build_distribution(side, values), values.dtype, 1)
        return draw(interval, words, valid)

    def differentiate(function):
        return jax.grad(lambda values: function(values).sum())(values)

    d = build_distribution(side, values)
    outputs = {"sample": compute_samples(values), "icdf": d.icdf(levels), "iccdf": d.iccdf(levels)}
    return outputs | {
        "log_prob": d.log_prob(x),
        "mean": d.mean,
        "variance": d.variance,
        "sample gradient": differentiate(compute_samples),
        "log_prob gradient": differentiate(lambda values: build_distribution(side, values).log_prob(x)),
        "mean gradient": differentiate(lambda values: build_distribution(side, values).mean),
    }


def measure_errors(side, seed=0):
    """The largest error of each output, over its limit."""
    rng = np.random.default_rng(seed)
    values = make_cases(side, rng)
    words = (2 ** rng.uniform(rng.choice([0, 28], CASE_COUNT), 31)).astype(np.uint32)
    words = np.where(rng.random(CASE_COUNT) < 0.5, words, ~words)
    levels = np.float32(10 ** -rng.uniform(0.3, rng.choice([2, 37.9], CASE_COUNT)))
    x = np.asarray(build_distribution(side, values).sample(jax.random.key(seed)))
    compiled = jax.jit(compute_outputs, static_argnums=0)
    actual = jax.device_get(compiled(side, values, [words], levels, x))
    with jax.enable_x64():
        values, wide_words = np.float64(values), [words, np.full_like(words, 2**31)]
        expected = jax.device_get(compiled(side, values, wide_words, np.float64(levels), np.float64(x)))
        d = build_distribution(side, values)
        quartile_range = np.asarray(d.icdf(0.75) - d.icdf(0.25))
        tails = {"sample": (np.minimum(words, ~words) + 0.5) / 2**32, "icdf": levels, "iccdf": levels}
        limits = {}
        for name, tail in tails.items():
            log_pdf = np.asarray(d.log_prob(jnp.asarray(expected[name])))
            scale = np.minimum(np.exp(-log_pdf), np.maximum(quartile_range, np.exp(np.log(tail) - log_pdf)))
            limits[name] = 8 * EPS * abs(expected[name]) + LIMIT["quantile"] * scale
    limits["log_prob"] = LIMIT["value"] * np.maximum(1, abs(expected["log_prob"]))
    limits["mean"] = 8 * EPS * abs(expected["mean"]) + LIMIT["quantile"] * np.sqrt(expected["variance"])
    limits["variance"] = LIMIT["value"] * expected["variance"]
    for name in expected.keys() - limits.keys():
        sizes = abs(expected[name])
        groups = np.repeat(sizes.reshape(2, 2, -1).max(axis=1), 2, axis=0)
        limits[name] = LIMIT["gradient"] * (groups + 0.01 * sizes.max(axis=0))
    return {name: float(np.max(abs(actual[name] - expected[name]) / limits[name])) for name in limits}


@pytest.mark.parametrize("uses_gpu_code", [False, True])
@pytest.mark.parametrize(
    "side", ["both", *(pytest.param(x, marks=pytest.mark.slow) for x in ("low", "high"))]
)
def test_float32_meets_accuracy_limits_at_regime_borders(side, uses_gpu_code):
    with as_accelerator(uses_gpu_code):
        errors = measure_errors(side)
    assert {name: error for name, error in errors.items() if not error <= 1} == {}


@pytest.mark.parametrize("loc", [-30.0, -3.0, 0.0, 0.4, 3.0])
@pytest.mark.parametrize("high", [0.01, 2.0, np.inf])
def test_quantile_near_bound_at_zero_keeps_relative_precision(loc, high, dtype):
    levels = np.geomspace(1e-25, 0.3, 60).astype(dtype)
    actual = js.truncate(js.Normal(loc, 1.0), 0.0, high).icdf(levels)
    mirrored = js.truncate(js.Normal(-loc, 1.0), -high, 0.0).iccdf(levels)
    with mp.workdps(300):
        reference = Truth("Normal", [loc, 1.0, 0.0, np.asarray(high, dtype)])
        reached = [float(reference.cdf(mp.mpf(float(x)))) for x in actual]
    np.testing.assert_allclose(reached, levels, rtol=LIMITS[dtype]["value"])
    np.testing.assert_allclose(-mirrored, actual, rtol=LIMITS[dtype]["value"])
