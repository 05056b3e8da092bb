import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

import jaxsample as js

COUNT = 4000


def pareto_log_weights(shape, seed=0):
    return shape * np.random.default_rng(seed).exponential(size=COUNT)


def weighted(log_weights):
    return js.Weighted(np.linspace(0, 1, COUNT), log_weights)


# From arviz.psislw: the shape, and the 1st, 2nd and 100th largest normalised log-weights.
ARVIZ = {
    0.2: [0.316484381, -6.778171056, -6.778171056, -7.765443033],
    0.7: [0.853032249, -3.415212759, -3.486381562, -6.880824056],
    1.5: [1.682692411, -1.013166384, -1.489020916, -8.447978815],
}


@pytest.mark.parametrize("shape", ARVIZ)
def test_agrees_with_arviz(shape, dtype):
    smoothed = weighted(pareto_log_weights(shape)).smoothed()
    logs = np.sort(special.log_softmax(np.float64(smoothed.log_weights)))
    found = [smoothed.pareto_k, *logs[[-1, -2, -100]]]
    np.testing.assert_allclose(found, ARVIZ[shape], atol=1e-4 if dtype == "float32" else 1e-8)


@given(st.floats(0.05, 3), st.floats(-100, 100), st.integers(0, 100))
def test_smoothing_keeps_order_and_scale_and_raises_no_weight_over_the_largest(shape, offset, seed):
    raw = np.float32(pareto_log_weights(shape, seed) + offset)
    smoothed = np.asarray(weighted(raw).smoothed().log_weights)
    order = np.lexsort([smoothed, raw])
    assert smoothed.max() <= raw.max() and np.all(np.diff(smoothed[order]) >= -1e-5)
    np.testing.assert_array_equal(smoothed[order[:-190]], raw[order[:-190]])


def statuses(make_log_weights, f=lambda x: x):
    @jax.jit
    def status(log_weights, x):
        return js.Weighted(x, log_weights).expectation(f).status

    points = np.random.default_rng(0).normal(size=(200, COUNT))
    return np.array([status(make_log_weights(x), x) for x in points])


@pytest.mark.parametrize(
    "make",
    [np.zeros_like, lambda x: 1e-7 * x, lambda x: -8 * x * x, lambda x: np.where(x > 1.7, 3.0, 0)],
    ids=["equal", "equal but for rounding", "a peak", "two values"],
)
def test_bounded_weights_raise_no_alarm(make):
    assert np.count_nonzero(statuses(make)) <= 1


def test_weights_of_infinite_variance_are_distrusted():
    """A normal target three times as wide as the proposal, for which the shape is 8/9."""
    assert np.mean(statuses(lambda x: x * x * 4 / 9) != 0) > 0.98


def test_each_integrand_has_its_own_diagnosis(key):
    points = js.importance_sample(key, js.Cauchy().log_prob, js.Cauchy(), COUNT)
    assert points.pareto_k == 0 and points.expectation(jnp.arctan).ok
    with pytest.warns(js.SamplingWarning, match="Pareto k"):
        estimate = points.expectation(lambda x: jnp.stack([jnp.arctan(x), jnp.abs(x) ** 0.8]))
    assert estimate.pareto_k[0] < 0 and estimate.pareto_k[1] > 0.7


def test_smoothing_and_resampling_hide_no_heavy_tail(key):
    raw = weighted(pareto_log_weights(0.8))
    for changed in (raw.smoothed(), raw.resample(key), raw.smoothed().resample(key)):
        assert changed.pareto_k == raw.pareto_k
        with pytest.warns(js.SamplingWarning, match="Pareto k"):
            assert not changed.integral().ok


def test_smoothing_lowers_the_error():
    @jax.jit
    def means(log_weights):
        raw = weighted(log_weights)
        return raw.integral().value, raw.smoothed().integral().value

    errors = np.array([means(pareto_log_weights(0.7, seed)) for seed in range(300)]) - 1 / 0.3
    plain, smoothed = np.sqrt(np.mean(errors**2, axis=0))
    assert smoothed < 0.7 * plain


@pytest.mark.slow
def test_smoothed_weights_keep_their_gradient():
    slopes = jax.grad(lambda logs: weighted(logs).smoothed().integral().log_value)(pareto_log_weights(0.3))
    assert slopes.sum() == pytest.approx(1, rel=1e-5) and slopes.min() > 0
