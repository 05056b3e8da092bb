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
from tests.count_sweep import CountTruth
from tests.definitions import COUNTS, DIGITS
from tests.helpers import averages, follows, in_group
from tests.random_cases import random_counts

OPEN = 2**31 - 1
LEVELS = np.array([0, 1e-30, 1e-9, 1e-3, 0.2, 0.5, 0.7, 0.999, 1], np.float32)
PEERS = {
    "Poisson": stats.poisson,
    "Binomial": stats.binom,
    "Geometric": lambda p: stats.geom(p, loc=-1),
    "NegativeBinomial2": lambda mean, shape: stats.nbinom(shape, shape / (shape + mean)),
}


@jax.jit(static_argnums=0)
def _summary(family, parameters, low, high, key):
    d = js.truncate(getattr(js, family)(*parameters), low, high)
    quantiles, draws = d.icdf(LEVELS), d.sample(key, 50_000)
    return {
        "quantiles": quantiles,
        "cdf": d.cdf(quantiles),
        "draws": draws,
        "log_prob": d.log_prob(draws),
        "variance": d.variance,
    }


def summary(family, *case, seed=0):
    return jax.device_get(_summary(family, *case, jax.random.key(seed)))


def follow(draws, cdf):
    """Spread evenly over their own steps of the CDF, the draws are uniform."""
    draws = np.asarray(draws, float)
    return follows(np.random.default_rng(0).uniform(cdf(draws - 1), cdf(draws)), "uniform")


@pytest.mark.parametrize(
    ("family", "parameters", "low", "high"),
    [
        in_group("Poisson", [3.5], 1, OPEN),
        in_group("Poisson", [2e4], 0, 20_100),
        in_group("Poisson", [1.6e5], 0, OPEN),  # partly listed
        in_group("Poisson", [1e9], 0, OPEN),
        in_group("Poisson", [1e9], 1_000_000_001, 1_000_000_077),
        in_group("Binomial", [50, 0.25], 3, 14),
        in_group("Binomial", [1_000_000_007, 1 - 2**-24], 0, OPEN),
        in_group("Geometric", [0.25], 5, 12),
        in_group("Geometric", [2**-20], 0, OPEN),
        in_group("NegativeBinomial2", [64.0, 1.5], 0, OPEN),
        in_group("NegativeBinomial2", [3e4, 0.25], 2, OPEN),
    ],
)
def test_agrees_with_scipy(family, parameters, low, high):
    peer, found = PEERS[family](*parameters), summary(family, parameters, low, high)
    below, mass = peer.cdf(low - 1), peer.cdf(high) - peer.cdf(low - 1)
    draws = np.concatenate([summary(family, parameters, low, high, seed=seed)["draws"] for seed in range(4)])
    assert draws.dtype == np.int32 and follow(draws, lambda k: (peer.cdf(k) - below) / mass)
    np.testing.assert_allclose(found["cdf"], (peer.cdf(found["quantiles"]) - below) / mass, atol=2e-5)
    np.testing.assert_allclose(found["log_prob"], peer.logpmf(found["draws"]) - np.log(mass), atol=2e-4)
    assert averages((draws - draws.mean()) ** 2, found["variance"])
    if draws.min() > 2**24 and found["variance"] > 1e4:  # a float32 would make them all even
        assert averages(draws % 2, 0.5)


@pytest.mark.parametrize("family", [*map(in_group, COUNTS)])
@settings(max_examples=15)
@given(st.integers(0, 2**30))
def test_quantiles_rise_and_invert_the_cdf_and_draws_have_a_probability(family, seed):
    with mp.workdps(DIGITS):
        _, low, high = case = random_counts(family, np.random.default_rng(seed), "float32")
        found, truth = summary(family, *case, seed=seed), CountTruth(family, case)
        quantiles, draws = found["quantiles"], found["draws"]
        assert truth.cdf(int(quantiles[4]) - 1) - 2e-5 < 0.2 < truth.cdf(int(quantiles[4])) + 2e-5
        assert found["variance"] == pytest.approx(float(truth.moments()[1]), rel=2e-4, abs=1e-30)
    assert quantiles[0] == low and quantiles[-1] == high and np.all(quantiles[1:] >= quantiles[:-1])
    assert np.all((low <= draws) & (draws <= high) & np.isfinite(found["log_prob"]))


@pytest.mark.parametrize(
    ("family", "parameters", "certain"),
    [
        in_group("Poisson", [0.0], 0),
        in_group("Binomial", [7, 1.0], 7),
        in_group("Binomial", [7, 0.0], 0),
        in_group("Binomial", [0, 0.3], 0),
        in_group("Geometric", [1.0], 0),
        in_group("NegativeBinomial2", [0.0, 2.0], 0),
    ],
)
def test_all_mass_on_one_count(family, parameters, certain):
    found = summary(family, parameters, 0, OPEN)
    assert (found["draws"] == certain).all() and not found["log_prob"].any() and found["variance"] == 0


@pytest.mark.parametrize(
    ("family", "parameters", "low", "high"),
    [
        in_group("Poisson", [-1.0], 0, 5),
        in_group("Poisson", [3e9], 0, OPEN),
        in_group("Poisson", [1.0], 5, 4),
        in_group("Binomial", [7, 0.5], 8, 9),
        in_group("Geometric", [0.0], 0, 5),
        in_group("NegativeBinomial2", [1.0, math.nan], 0, 5),
    ],
)
def test_under_tracing_bad_counts_are_minus_one(family, parameters, low, high):
    found = summary(family, parameters, low, high)
    assert (found.pop("draws") == -1).all() and (found.pop("quantiles") == -1).all()
    assert all(np.isnan(figure).all() for figure in found.values())


@pytest.mark.slow
@pytest.mark.parametrize(
    "sample_shape",
    [(), pytest.param((9000,), marks=pytest.mark.slow)],
    ids=["walked or searched", "tabulated"],
)
def test_a_batch_is_its_elements_one_by_one(sample_shape, key):
    rates = np.geomspace(0.3, 3e6, 3 if sample_shape else 20_000, dtype=np.float32)
    draws = np.asarray(js.truncate(js.Poisson(rates), 1).sample(key, sample_shape))
    peer, levels = stats.poisson(rates.astype(float)), np.asarray(js.Uniform().sample(key, draws.shape))
    before, after = (1 - peer.sf(k) / peer.sf(0) for k in (draws - 1, draws))
    assert np.all((before - 2e-5 < levels) & (levels < after + 2e-5))


@pytest.mark.slow
@pytest.mark.parametrize("family", ["Binomial", "NegativeBinomial2"])
def test_draws_with_parameters_of_their_own_invert_the_cdf(family, key):
    rng, size = np.random.default_rng(0), 40_000
    sizes, shapes = 10 ** rng.uniform([[0.5], [-2]], [[5], [0]], (2, size)).astype(np.float32)
    parameters = (sizes.astype(np.int32), shapes) if family == "Binomial" else (sizes, 30 * shapes)
    draws = np.asarray(js.truncate(getattr(js, family)(*parameters), 1).sample(key))
    peer, levels = PEERS[family](*np.array(parameters, float)), np.asarray(js.Uniform().sample(key, size))
    before, after = (1 - peer.sf(k) / peer.sf(0) for k in (draws - 1, draws))
    assert np.all((before - 2e-5 < levels) & (levels < after + 2e-5))


def test_bounds_round_inward_and_stay_exact():
    d = js.truncate(js.Geometric(0.5), 1.2, [4.9, math.inf])
    np.testing.assert_array_equal(d.icdf([[0], [1]]), [[2, 2], [4, OPEN]])
    one = js.truncate(js.Geometric(0.5), 1_000_000_006.5, np.int64(1_000_000_007))
    assert (one.low, one.high) == (1_000_000_007, 1_000_000_007)
    np.testing.assert_array_equal(one.log_prob([1_000_000_006, 1_000_000_007]), [-math.inf, 0])


def test_points_between_and_outside_the_counts():
    d, x = js.Geometric(0.5), [-math.inf, -1, 1, 1.5, math.inf, math.nan]
    np.testing.assert_allclose(jnp.exp(d.log_prob(x)), [0, 0, 0.25, 0, 0, math.nan], rtol=1e-6)
    np.testing.assert_allclose(d.cdf(x), [0, 0, 0.75, 0.75, 1, math.nan], rtol=1e-6)


def test_expectation_is_a_sum_with_the_exact_gradient():
    def odd(rate):
        return js.truncate(js.Poisson(rate), 1).expectation(lambda k: k % 2)

    value, slope = jax.jit(jax.value_and_grad(odd))(1.5)
    np.testing.assert_allclose([value, slope], [(1 + math.exp(-1.5)) / 2, -math.exp(-1.5) / 2], rtol=1e-5)


def test_an_expectation_with_too_many_terms_or_no_end_raises():
    with pytest.raises(js.SamplingError, match="did not converge") as failure:
        js.Geometric([1e-7, 0.1, 0.9]).expectation(lambda k: 1.11 ** k.astype(float))
    np.testing.assert_array_equal(np.isnan(failure.value.result), [True, True, False])


@pytest.mark.parametrize(
    ("family", "parameters"),
    [
        ("Poisson", [6.5]),
        ("Geometric", [0.25]),
        pytest.param("NegativeBinomial2", [6.5, 1.5], marks=pytest.mark.slow),
        pytest.param("Binomial", [20, 0.25], marks=pytest.mark.slow),
    ],
)
def test_log_prob_has_first_and_second_derivatives(family, parameters):
    fixed, free = parameters[: family == "Binomial"], parameters[family == "Binomial" :]

    def slopes(free):
        found = jax.grad(lambda free: js.truncate(getattr(js, family)(*fixed, *free), 2, 9).log_prob(4))(free)
        return found, found

    def truth(*free):
        return CountTruth(family, ([*fixed, *free], 2, 9)).log_prob(4)

    curvature, slope = jax.jit(jax.jacrev(slopes, has_aux=True))(jnp.array(free))
    units = np.eye(len(free), dtype=int)
    with mp.workdps(DIGITS):
        first = [float(mp.diff(truth, free, a.tolist(), h=1e-20)) for a in units]
        second = [[float(mp.diff(truth, free, (a + b).tolist(), h=1e-20)) for a in units] for b in units]
    np.testing.assert_allclose(slope, first, rtol=1e-3)
    np.testing.assert_allclose(curvature, second, atol=1e-3 * np.abs(second).max())


def test_counts_serve_as_a_proposal(key):
    def log_target(k):
        return -jnp.square(k.astype(float) - 3) / 2

    estimate = js.importance_sample(key, log_target, js.Geometric(0.25), 2000).expectation(lambda k: k)
    assert abs(estimate.value - 3) < 5 * estimate.std_error < 0.2
