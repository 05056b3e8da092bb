import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxsample as js
from tests.envelope_cases import BOUNDED, UNBOUNDED
from tests.helpers import PlainCauchy, follows, log_gamma_density, quick_only


@pytest.mark.parametrize("name", quick_only(BOUNDED, "gamma under Cauchy", "narrow second mode"))
def test_the_bound_lands_just_over_the_supremum(name, key):
    log_target, proposal, log_supremum = BOUNDED[name]()
    for own in jax.random.split(key, 10):
        excess = js.rejection_sample(own, log_target, proposal, 100).log_bound - log_supremum
        assert 0 <= excess < math.log(1.05)


@pytest.mark.parametrize("name", quick_only(UNBOUNDED, "Cauchy under normal", "banana"))
def test_a_ratio_without_a_bound_is_an_error(name, key):
    for own in jax.random.split(key, 10):
        with pytest.raises(js.SamplingError, match="no finite bound") as caught:
            js.rejection_sample(own, *UNBOUNDED[name](), 100)
        assert not caught.value.result.mask.any()


@pytest.mark.slow
@pytest.mark.parametrize("proposal", [js.Cauchy(10, 5), PlainCauchy()], ids=["ours", "plain"])
def test_draws_follow_the_target(proposal, key, dtype):
    draws = js.rejection_sample(key, log_gamma_density, proposal, 200_000)
    assert follows(draws.samples, stats.gamma(10).cdf) and draws.samples.dtype == dtype
    assert draws.acceptance_rate == pytest.approx(math.exp(-draws.log_bound), rel=0.01)


@pytest.mark.slow
def test_a_step_that_the_search_missed_restarts_the_draws(key):
    """The step has no flank to climb, and one proposal in 500,000 lands on it."""
    width, height, count = 2e-6, 50, 2 * 10**6

    def log_target(x):
        return jnp.where((x > 0.001) & (x < 0.001 + width), math.log(height), 0.0)

    runs = [js.rejection_sample(own, log_target, js.Uniform(), count) for own in jax.random.split(key, 3)]
    restarted = [draws for draws in runs if int(draws.num_proposed) * draws.acceptance_rate > 1.0001 * count]
    assert restarted and all(draws.log_bound > math.log(height) for draws in restarted)
    for draws in restarted:
        # Had earlier draws survived, the step would be short of them at the start.
        places = np.flatnonzero((draws.samples > 0.001) & (draws.samples < 0.001 + width))
        assert stats.binomtest(len(places), count, width * height).pvalue > 1e-6
        assert follows(places / count, "uniform")


def test_a_tiny_acceptance_rate_ends_at_the_budget(key):
    message = r"max_proposals=100,000 gave \d+ of 1,000 draws, an acceptance rate of .* closer"
    with pytest.raises(js.SamplingError, match=message):
        js.rejection_sample(key, lambda x: -5e7 * x * x, js.Normal(), 1000, max_proposals=100_000)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("value", "message"),
    [(-math.inf, "-inf at every proposal"), (math.nan, "was NaN"), (math.inf, "no finite")],
)
def test_a_broken_target_is_named(value, message, key):
    with pytest.raises(js.SamplingError, match=message):
        js.rejection_sample(key, lambda x: jnp.where(x > 0, value, -jnp.inf), js.Normal(), 10)


@pytest.mark.slow
def test_under_vmap_only_the_unbounded_problem_fails(key):
    def run(scale):
        return js.rejection_sample(key, js.Normal(0, scale).log_prob, js.Normal(), 50)

    draws = jax.vmap(run)(jnp.array([0.5, 1.5]))
    assert draws.status.tolist() == [0, js.Status.UNBOUNDED_RATIO] and np.isnan(draws.samples[1]).all()
    assert draws.log_bound[0] == pytest.approx(math.log(2) + 0.01, abs=1e-3)
    with pytest.raises(js.SamplingError, match="no finite bound"):
        js.check(draws)
