import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsample as js
from tests.helpers import SIGMAS, quick_only
from tests.rare_cases import EVENTS, four_branch, normals, parabolic


@pytest.mark.parametrize("name", quick_only(EVENTS, "four-branch, far", "any side, 20"))
def test_the_error_is_under_5_percent_and_as_stated(name, key):
    event = EVENTS[name]()
    runs = jax.jit(lambda key: js.rare_event(key, event.score, event.inputs, event.threshold, 20_000))
    found = [runs(own) for own in jax.random.split(key, 10)]
    errors = np.expm1([run.log_value - event.log_truth for run in found])
    assert np.sqrt(np.mean(errors**2)) < 0.05
    assert np.all(abs(errors) < SIGMAS * np.array([run.relative_error for run in found]))
    assert all(20_000 < run.num_evaluations < 10**6 for run in found)


def test_the_truths_are_the_published_ones():
    """As in otbenchmark, and in the examples of TU Munich's Engineering Risk Analysis Group."""
    assert math.exp(four_branch().log_truth) == pytest.approx(2.222795066e-3, rel=1e-9)
    assert math.exp(parabolic().log_truth) == pytest.approx(3.01e-3, abs=1e-5)


def bounded_score(x):
    return jnp.where(jnp.abs(x - 7).max() < 1, jnp.nan, 10 * jnp.tanh((x[0] + x[1]) / 10))


@pytest.mark.xdist_group("bounded score")
class TestThresholds:
    def run(self, key, threshold):
        return js.rare_event(key, bounded_score, normals(2), threshold, 5000)

    @pytest.mark.parametrize("threshold", [-20.0, 0.0, 3.0])
    def test_an_event_need_not_be_rare(self, threshold, key):
        truth = 1 if threshold < -10 else math.erfc(5 * math.atanh(threshold / 10)) / 2
        found = self.run(key, threshold)
        assert found.ok and abs(found.value - truth) < SIGMAS * found.std_error < 0.1 * truth

    def test_an_unreachable_one_is_no_confident_zero(self, key):
        with pytest.warns(js.SamplingWarning, match="threshold was not reached") as caught:
            found = self.run(key, 11.0)
        assert found.status == js.Status.NO_HITS.value and found.std_error == math.inf
        assert caught[0].filename == __file__

    def test_a_nan_score_is_an_error_where_it_matters(self, key):
        with pytest.raises(js.SamplingError, match="score is NaN"):
            self.run(key, 8.5)

    def test_a_nan_threshold_is_refused(self, key):
        with pytest.raises(ValueError, match="threshold must be finite"):
            self.run(key, math.nan)


def test_a_gradient_is_refused(key):
    def log_value(loc):
        return js.rare_event(key, lambda x: x, js.Normal(loc, 1), 6.0, 1000).log_value

    with pytest.raises(TypeError, match="no pathwise gradient"):
        jax.eval_shape(jax.grad(log_value), 0.0)


@pytest.mark.parametrize(
    ("score", "inputs", "error", "message"),
    [
        (lambda x: x, normals(2), ValueError, "to a real scalar"),
        (jnp.sum, normals(513), ValueError, "the number of inputs"),
        (jnp.sum, np.zeros(2), TypeError, "must be a distribution"),
    ],
)
def test_bad_arguments_are_named(score, inputs, error, message, key):
    with pytest.raises(error, match=message):
        js.rare_event(key, score, inputs, 6, 1000)
