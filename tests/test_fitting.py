import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

import jaxsample as js
from tests.helpers import SIGMAS, quick_only
from tests.posteriors import POSTERIORS, logistic, logistic_truth

# The least effective share of the draws, where it is not a half.
HARD = {
    "logistic, 10 from 12, vague": 0.2,
    "logistic, 20 from 60": 0.3,
    "logistic, 50 from 200": 0.2,
    "log-gammas, 10": 0.4,
    "banana, 2": 0.3,
    "corner, 3": 0.3,
}


def fitted_points(key, log_target, start):
    first, second = jax.random.split(key)
    return js.importance_sample(second, log_target, js.fit_proposal(first, log_target, start), 20_000)


@pytest.mark.xdist_group("fitting")
@pytest.mark.parametrize("name", quick_only(POSTERIORS, "logistic, 2 from 8 data"))
def test_most_draws_are_effective(name, key):
    shares = [fitted_points(own, *POSTERIORS[name]()).ess / 20_000 for own in jax.random.split(key, 5)]
    assert np.median(shares) > HARD.get(name, 0.5)


@pytest.mark.xdist_group("fitting")
def test_evidence_and_mean_agree_with_quadrature(key):
    weighted = fitted_points(key, *logistic(2, 8))
    for estimate, truth in zip(
        (weighted.integral(), weighted.expectation(lambda w: w)), logistic_truth(8), strict=True
    ):
        assert estimate.ok and np.all(abs(estimate.value - truth) < SIGMAS * estimate.std_error)
        assert np.all(estimate.std_error < 0.02)


def log_model(point, shape=3.0):
    return shape * point["log"] - jnp.exp(point["log"]) - jnp.sum((point["pair"] - 1e3) ** 2) / 2


@pytest.mark.slow
def test_a_pytree_position_serves_both_samplers(key, dtype):
    proposal = js.fit_proposal(key, log_model, {"log": 0, "pair": [0, 0]})
    assert proposal.sample(key, 5)["pair"].shape == (5, 2) and proposal.efficiency.dtype == dtype
    total = js.importance_sample(key, log_model, proposal, 2**14, qmc=True).integral()
    assert abs(total.value - 4 * math.pi) < 1.3 * SIGMAS * total.std_error and total.relative_error < 2e-3
    draws = js.rejection_sample(key, log_model, proposal, 10_000)
    assert draws.samples["log"].mean() == pytest.approx(special.digamma(3), abs=SIGMAS * 0.0063)


@pytest.mark.slow
def test_the_evidence_has_a_gradient_through_a_fit(key):
    def log_evidence(shape):
        weighted = fitted_points(key, lambda point: log_model(point, shape), {"log": 0, "pair": [0, 0]})
        return weighted.integral().log_value

    assert jax.jit(jax.grad(log_evidence))(3.0) == pytest.approx(special.digamma(3), abs=SIGMAS * 0.005)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("log_target", "error", "message"),
    [
        (lambda x: jnp.log(x).sum(), ValueError, "finite at initial_position"),
        (lambda x: -(x[0] ** 2), js.SamplingError, "no peak"),
        (lambda x: x.sum(), js.SamplingError, "no peak"),
        (lambda x: jax.nn.log_sigmoid(x).sum(), js.SamplingError, "no peak"),
        (lambda x: -(x**2), ValueError, "to a real scalar"),
    ],
)
def test_a_target_that_cannot_be_fitted_is_named(log_target, error, message, key):
    with pytest.raises(error, match=message):
        js.fit_proposal(key, log_target, [0, 0])


@pytest.mark.slow
def test_under_vmap_only_the_improper_target_fails(key):
    fits = jax.vmap(lambda a: js.fit_proposal(key, lambda x: -a * x * x, 1.0))(jnp.array([2.0, -1]))
    assert fits.status.tolist() == [0, js.Status.NO_MODE] and fits.efficiency[0] > 0.9
    assert np.isnan(fits.sample(key)).tolist() == [False, True]
