"""Every family against SciPy, and the properties that all must have. Each compiles one program."""

import math

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import jaxsample as js
from tests.definitions import DIGITS
from tests.helpers import follows, in_group
from tests.oracle import Truth
from tests.random_cases import random_case
from tests.sweep import build

INF = math.inf
LEVELS = np.array([0, 1e-30, 1e-9, 1e-3, 0.2, 0.5, 0.7, 0.999, 1], np.float32)
# Parameters, SciPy's distribution, and bounds.
PEERS = {
    "LogNormal": ([0.5, 0.7], stats.lognorm(0.7, scale=math.exp(0.5)), [1, 9]),
    "Logistic": ([1, 2], stats.logistic(1, 2), [-3, INF]),
    "Laplace": ([1, 2], stats.laplace(1, 2), [-3, 2]),
    "Gumbel": ([1, 2], stats.gumbel_r(1, 2), [-INF, 4]),
    "Weibull": ([2, 0.7], stats.weibull_min(0.7, scale=2), [0, 9]),
    "Pareto": ([2, 3.5], stats.pareto(3.5, scale=2), [3, INF]),
    "PowerLaw": ([-1, 2, 50], stats.loguniform(2, 50), [3, 70]),
    "StudentT": ([3.5, 1, 2], stats.t(3.5, 1, 2), [2, INF]),
    "Gamma": ([0.6, 2], stats.gamma(0.6, scale=0.5), [0, 1]),
    "InverseGamma": ([3.5, 2], stats.invgamma(3.5, scale=2), [0.5, INF]),
    "Beta": ([0.7, 2.5], stats.beta(0.7, 2.5), [0.1, 1]),
}


each_family = pytest.mark.parametrize("family", [*map(in_group, PEERS)])


@jax.jit(static_argnums=0)
def _summary(family, values, key):
    d = build(family, values)
    draws = d.sample(key, 16_000)
    return {
        "quantiles": d.icdf(LEVELS),
        "draws": draws,
        "log_prob": d.log_prob(draws),
        "variance": d.variance,
        "valid": d.valid,
    }


def summary(family, values, seed=0):
    return jax.device_get(_summary(family, np.array(values, np.float32), jax.random.key(seed)))


@each_family
def test_agrees_with_scipy(family):
    parameters, peer, (low, high) = PEERS[family]
    found, below, mass = (
        summary(family, [*parameters, low, high]),
        peer.cdf(low),
        peer.cdf(high) - peer.cdf(low),
    )
    draws = np.concatenate([summary(family, [*parameters, low, high], seed)["draws"] for seed in range(12)])
    assert follows(draws, lambda x: (peer.cdf(x) - below) / mass)
    np.testing.assert_allclose(
        found["quantiles"][3:-1], peer.ppf(below + mass * LEVELS[3:-1].astype(float)), rtol=2e-5
    )
    np.testing.assert_allclose(
        found["log_prob"], peer.logpdf(found["draws"].astype(float)) - np.log(mass), atol=2e-5
    )
    mean, square = (
        peer.expect(lambda x, k=k: x**k, lb=max(low, peer.ppf(1e-30)), ub=high, conditional=True)
        for k in (1, 2)
    )
    assert found["variance"] == pytest.approx(square - mean**2, rel=2e-5)


@each_family
@settings(max_examples=25)
@given(st.integers(0, 2**30))
def test_quantiles_rise_and_invert_the_cdf_and_draws_have_a_density(family, seed):
    with mp.workdps(DIGITS):
        values = random_case(family, np.random.default_rng(seed), "float32")
        truth, found = Truth(family, values), summary(family, values, seed)
        quantiles, draws = found["quantiles"].astype(float), found["draws"]
        room = 1e-6 * abs(quantiles[5]) + 1e-37
        if np.isfinite(room):
            before, after = (np.clip(quantiles[5] + step, truth.low, truth.high) for step in (-room, room))
            assert truth.cdf(mp.mpf(before)) - 2e-5 <= 0.5 <= truth.cdf(mp.mpf(after)) + 2e-5
    assert quantiles[0] == truth.low and quantiles[-1] == truth.high
    assert np.all(quantiles[1:] >= quantiles[:-1])
    assert np.all((quantiles[0] <= draws) & (draws <= quantiles[-1]) & np.isfinite(draws))
    assert np.isfinite(found["log_prob"]).all()
    assert found["variance"] > 0 or np.ptp(draws) < 1e-15 or truth.whole.tail_index <= 1


@pytest.mark.xdist_group("summary of Weibull")
@pytest.mark.parametrize("scale", [0.2154, 1e-8])
def test_a_variance_is_infinite_only_if_it_overflows(scale):
    shape = 0.0514
    with mp.workdps(DIGITS):
        start = (mp.mpf(1e-26) / scale) ** shape
        first, second = (scale**n * mp.gammainc(1 + n / shape, start) * mp.exp(start) for n in (1, 2))
    truth = float(second - first**2)
    found = summary("Weibull", [scale, shape, 1e-26, INF])["variance"]
    assert found == pytest.approx(truth if truth < 3e38 else INF, rel=2e-4)


@each_family
def test_under_tracing_bad_parameters_give_nan(family):
    parameters, _, bounds = PEERS[family]
    for values in ([*parameters[:-1], -1, *bounds], [*parameters, 0.5, 0.25]):
        found = summary(family, values)
        assert not found.pop("valid") and all(np.isnan(figure).all() for figure in found.values())


@pytest.mark.parametrize(
    ("family", "values"),
    [
        in_group("Gamma", [2, 1, 5000, INF]),  # deep in the right tail
        in_group("Gamma", [1e6, 1, 0, INF]),
        in_group("Logistic", [-1e5, 1, 0, 3]),  # the location far outside the bounds
        in_group("Beta", [3e4, 5e4, 0.5, 0.50001]),  # where raw moments would cancel
        in_group("LogNormal", [0, 5.5, 1e-3, INF]),  # the variance lies beyond every float32 level
        in_group("Pareto", [1, 2.01, 7, INF]),
    ],
)
def test_hard_variances_and_densities(family, values):
    found = summary(family, values)
    with mp.workdps(DIGITS):
        truth = Truth(family, np.float32(values))
        assert found["variance"] == pytest.approx(float(truth.moments(float(found["draws"][0]))[1]), rel=2e-4)
        right = [float(mp.log(truth.pdf(mp.mpf(float(x))))) for x in found["draws"][:5]]
    np.testing.assert_allclose(found["log_prob"][:5], right, rtol=2e-4, atol=2e-4)


@pytest.mark.xdist_group("summary of Gamma")
def test_a_peak_narrower_than_the_gap_between_floats():
    assert summary("Gamma", [1e16, 3, 1, INF])["variance"] == pytest.approx(1e16 / 9, rel=2e-4)


@pytest.mark.slow
@pytest.mark.xdist_group("summary of Beta")
def test_cells_that_a_table_cannot_fit_are_solved_instead():
    """With tiny shapes, the quantile turns sharply inside a cell."""
    draws = np.concatenate([summary("Beta", [1e-3, 2e-3, 0, 1], seed)["draws"] for seed in range(12)])
    peer, inner = stats.beta(1e-3, 2e-3), draws[(draws > 1e-4) & (draws < 0.9999)]
    assert follows(inner, lambda x: (peer.cdf(x) - peer.cdf(1e-4)) / (peer.cdf(0.9999) - peer.cdf(1e-4)))


@pytest.mark.slow
@pytest.mark.parametrize("sample_shape", [(), (9000,)], ids=["solved", "tabulated"])
def test_a_batch_is_its_elements_one_by_one(sample_shape, key):
    shapes = np.geomspace(0.3, 300, 3 if sample_shape else 20_000, dtype=np.float32)
    draws = js.truncate(js.Gamma(shapes, 2), shapes / 3).sample(key, sample_shape)
    peer = stats.gamma(shapes.astype(float), scale=0.5)
    tails = peer.sf(np.asarray(draws, float)) / peer.sf(shapes / 3)
    np.testing.assert_allclose(1 - tails, js.Uniform().sample(key, draws.shape), atol=2e-5)


def test_densities_at_the_ends_of_the_support():
    np.testing.assert_allclose(js.Gamma([0.5, 1, 2], 3).log_prob(0), [INF, math.log(3), -INF], rtol=2e-5)
    np.testing.assert_allclose(js.Beta(2, [0.5, 1, 2]).log_prob(1), [INF, math.log(2), -INF], rtol=2e-5)
    np.testing.assert_array_equal(js.LogNormal().log_prob([-1, 0, INF]), -INF)
    np.testing.assert_array_equal(js.LogNormal().cdf([-1, 0, INF]), [0, 0, 1])


@pytest.mark.parametrize("family", PEERS)
def test_untruncated(family):
    parameters, peer, _ = PEERS[family]
    x = peer.ppf([0.01, 0.5, 0.99]).astype(np.float32)
    d = getattr(js, family)(*parameters)
    log_prob, mean, variance = jax.jit(lambda d: (d.log_prob(x), d.mean, d.variance))(d)
    np.testing.assert_allclose(log_prob, peer.logpdf(x.astype(float)), atol=1e-5)
    np.testing.assert_allclose([mean, variance], peer.stats(), rtol=2e-5)


@pytest.mark.slow
def test_a_student_t_with_many_degrees_of_freedom_has_their_gradient():
    """The width and the power each move 1e5 times as much as the density does."""
    values = np.float32([1e5, 0, 1e11, -5e10, 3e11])

    def figures(df):
        d = js.truncate(js.StudentT(df, *values[1:3]), *values[3:])
        return jnp.stack([d.log_prob(2e11), d.icdf(0.9)])

    with mp.workdps(DIGITS):
        truth = Truth("StudentT", values)
        right = truth.gradient(lambda truth: mp.log(truth.pdf(mp.mpf(2e11))))[0]
        right = [right, truth.quantile_gradient(truth.quantile(9, 1, 1.4e11))[0]]
    np.testing.assert_allclose(jax.jit(jax.jacfwd(figures))(values[0]), np.array(right, float), rtol=1e-3)


@pytest.mark.slow
@pytest.mark.xdist_group("summary of StudentT")
def test_a_student_t_whose_tail_reaches_the_largest_floats():
    far = 3e38

    def tail(x):
        return mp.betainc(0.025, 0.5, 0, 0.05 / (0.05 + mp.mpf(x) ** 2), regularized=True) / 2

    np.testing.assert_allclose(js.StudentT(0.05).ccdf(far), float(tail(far)), rtol=2e-4)
    median = summary("StudentT", [0.05, 0, 1, 0, far])["quantiles"][5]
    assert float(tail(float(median))) == pytest.approx(float(0.5 + tail(far)) / 2, rel=2e-5)
    assert np.isnan(summary("StudentT", [0.05, 0, 1, 1e37, far])["quantiles"]).all()
    with pytest.raises(ValueError, match="distance from loc"):
        js.truncate(js.StudentT(0.05), 1e37)


def test_moments_that_diverge():
    np.testing.assert_array_equal(js.StudentT([0.5, 1.5]).variance, [math.nan, INF])
    np.testing.assert_array_equal(js.Pareto(1, [0.5, 1, 2]).mean, [INF, INF, 2])


def test_power_law_is_smooth_through_minus_one():
    slope = jax.jit(jax.vmap(jax.grad(lambda exponent: js.PowerLaw(exponent, 1, 100).icdf(0.5))))
    # The median is 10 there, and its log moves by width**2 / 8.
    np.testing.assert_allclose(
        slope(jnp.array([-1.000001, -1, -0.999999])), 10 * math.log(100) ** 2 / 8, rtol=1e-4
    )


@pytest.mark.slow
def test_half_precision_parameters(key):
    found, wide = (
        js.truncate(js.Weibull(t(2), t(0.5)), high=9).sample(key, 100) for t in (jnp.float16, jnp.float32)
    )
    assert found.dtype == jnp.float16 and (found > 0).all()
    np.testing.assert_allclose(found.astype(jnp.float32), wide, rtol=1e-3, atol=1e-7)
