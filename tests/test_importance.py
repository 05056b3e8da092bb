import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import jaxsample as js
from tests.calibration import PROBLEMS, calibrate
from tests.helpers import SIGMAS, averages, follows, log_gamma_density, quick_only


def gamma_points(key, count=10_000, log_target=log_gamma_density):
    return js.importance_sample(key, log_target, js.Cauchy(10, 2.5), count)


def agrees(estimate, truth):
    return estimate.ok and np.all(abs(estimate.value - truth) < SIGMAS * estimate.std_error)


def test_estimates_are_the_textbook_formulas(key, dtype):
    weighted = gamma_points(key)
    x = np.asarray(weighted.samples, float)
    weights = stats.gamma(10).pdf(x) / stats.cauchy(10, 2.5).pdf(x)
    shares = weights / weights.sum()
    mean, plain = weighted.expectation(lambda x: x), weighted.integral(lambda x: x)
    assert mean.value == pytest.approx(shares @ x, rel=1e-5)
    assert mean.std_error == pytest.approx(np.linalg.norm(shares * (x - shares @ x)), rel=1e-3)
    assert plain.value == pytest.approx(np.mean(weights * x), rel=1e-5)
    assert plain.std_error == pytest.approx(stats.sem(weights * x), rel=1e-4)
    assert weighted.ess == pytest.approx(1 / (shares @ shares), rel=1e-4)
    assert agrees(mean, 10) and agrees(weighted.integral(), 1) and mean.value.dtype == dtype


@pytest.mark.parametrize("threshold", [6.0, 20.0])
def test_tail_probability_from_a_shifted_normal(threshold, key):
    weighted = js.importance_sample(key, js.Normal().log_prob, js.Normal(threshold, 1), 100_000)
    tail = weighted.integral(lambda x: x > threshold)
    assert tail.ok and tail.relative_error < 0.02
    assert abs(tail.log_value - stats.norm.logsf(threshold)) < SIGMAS * tail.relative_error


@pytest.mark.parametrize("offset", [-1e4, 1e4])
def test_a_constant_in_the_target_moves_only_the_normaliser(offset, key):
    weighted = gamma_points(key, log_target=lambda x: log_gamma_density(x) + offset)
    assert agrees(weighted.expectation(lambda x: x), 10)
    assert weighted.integral().log_value == pytest.approx(offset, abs=0.03)


def test_log_weights_near_minus_1e8():
    weighted = js.Weighted(np.arange(100.0), np.tile(np.float32([-1e8, -1e8 - 8]), 50))
    assert weighted.expectation(lambda x: x % 2).value == pytest.approx(special.expit(-8), rel=1e-5)


def test_a_large_constant_in_f_spares_the_error_bar(key):
    weighted = gamma_points(key)
    plain, raised = (weighted.expectation(lambda x, c=c: x + c).std_error for c in (0, 1e5))
    assert raised == pytest.approx(float(plain), rel=0.01)


@pytest.mark.slow
def test_ten_million_points_lose_no_precision(key):
    assert agrees(gamma_points(key, 10**7).expectation(lambda x: x), 10)


def test_vector_points_and_pytree_integrands(key):
    weighted = js.importance_sample(
        key, lambda x: -0.5 * jnp.sum((x - 1) ** 2), js.Normal(np.zeros(2), 2), 50_000
    )
    found = weighted.expectation(lambda x: {"mean": x, "product": x[0] * x[1]})
    assert found.ok and agrees(weighted.integral(), 2 * math.pi)
    for name in ("mean", "product"):
        assert np.all(abs(found.value[name] - 1) < SIGMAS * found.std_error[name])


def test_resampled_points_follow_the_target(key):
    resampled = gamma_points(key, 200_000).resample(jax.random.key(1), 5000, method="multinomial")
    assert follows(resampled.samples, stats.gamma(10).cdf) and np.ptp(resampled.log_weights) == 0


@pytest.mark.parametrize(
    "name",
    quick_only(
        [name for name in PROBLEMS if name.startswith("gamma")] + ["rare: parabolic"],
        "gamma",
        "gamma, Sobol",
        "gamma, systematic to 1,000",
    ),
)
def test_95_percent_intervals_cover(name):
    for coverage, _, distrusted, _ in calibrate(name, 2000).values():
        assert 0.92 < coverage < 0.98 and distrusted < 0.01


@pytest.mark.parametrize("resampled", [False, True])
def test_gradients_reach_the_target_past_points_of_zero_weight(resampled, key):
    def log_mean(shape, key):
        first, second = jax.random.split(key)
        weighted = gamma_points(first, 5000, lambda x: log_gamma_density(x, shape))
        return (weighted.resample(second) if resampled else weighted).expectation(jnp.log).value

    slopes = jax.jit(jax.vmap(jax.grad(log_mean), (None, 0)))(10.0, jax.random.split(key, 50))
    assert averages(slopes, special.polygamma(1, 10))


def test_gradients_reach_the_proposal(key):
    def second_moment(loc, key):
        proposal = js.Normal(loc, 1.0)
        return js.importance_sample(key, proposal.log_prob, proposal, 1000).integral(jnp.square).value

    assert averages(jax.jit(jax.vmap(jax.grad(second_moment), (None, 0)))(1.5, jax.random.split(key, 50)), 3)


@pytest.mark.parametrize(
    ("value", "status", "message"),
    [
        (math.nan, js.Status.NAN_WEIGHT, "NaN"),
        (math.inf, js.Status.INFINITE_WEIGHT, r"\+inf"),
        (-math.inf, js.Status.ZERO_WEIGHTS, "all -inf"),
    ],
)
def test_unusable_weights_raise_or_give_nan_and_a_status(value, status, message, key):
    def run(key):
        weighted = gamma_points(key, 100, lambda x: jnp.where(x > 11, value, -jnp.inf))
        return weighted, weighted.expectation(lambda x: x), weighted.resample(key)

    with pytest.raises(js.SamplingError, match=message):
        run(key)
    results = jax.jit(run)(key)
    assert np.isnan(results[1].value) and np.isnan(results[2].samples).all()
    for result in results:
        assert result.status == status.value
        with pytest.raises(js.SamplingError, match=message):
            js.check(result)


def test_no_hits_is_never_a_confident_zero(key):
    with pytest.warns(js.SamplingWarning, match="f is zero at every point") as caught:
        estimate = gamma_points(key).expectation(lambda x: x > 1e30)
    assert (
        estimate.value == 0 and estimate.std_error == math.inf and estimate.status == js.Status.NO_HITS.value
    )
    assert caught[0].filename == __file__


def test_a_poor_proposal_warns(key):
    weighted = js.importance_sample(key, js.Normal(9, 1).log_prob, js.Normal(), 1000)
    with pytest.warns(js.SamplingWarning, match="a few points carry"):
        assert not weighted.expectation(lambda x: x).ok


def test_a_nan_integrand_raises(key):
    with pytest.raises(js.SamplingError, match="f is NaN or infinite"):
        gamma_points(key).expectation(lambda x: jnp.log(x - 10))


def test_rows_must_match_the_weights():
    with pytest.raises(ValueError, match="must have 2 rows"):
        js.Weighted(np.zeros(3), [0, 0])
