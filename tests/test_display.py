"""Pictures, printing and conversion to NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

import jaxsample as js
from jaxsample import plot
from tests.helpers import LOG_BOUND, PlainCauchy, log_gamma_density


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture
def weighted(key):
    return js.importance_sample(key, log_gamma_density, PlainCauchy(), 4000)


@pytest.fixture
def batch(key):
    return js.rejection_batch(key, log_gamma_density, PlainCauchy(), 4000, log_bound=LOG_BOUND)


def test_an_unnormalised_target_is_scaled_to_weighted_draws(weighted, ax):
    assert plot.draws(weighted, lambda x: log_gamma_density(x) + 500, ax=ax) is ax
    x, curve = ax.lines[0].get_data()
    np.testing.assert_allclose(curve, stats.gamma(10).pdf(x), atol=1e-3)
    heights, edges, _ = ax.patches[0].get_data()
    np.testing.assert_allclose(np.cumsum(heights * np.diff(edges)), stats.gamma(10).cdf(edges[1:]), atol=0.05)


def test_counts_get_a_bar_each(ax):
    plot.draws([0, 1, 1, 3], js.Categorical([1, 2, 0, 1]), ax=ax)
    np.testing.assert_allclose(
        [ax.patches[0].get_data()[0], ax.lines[0].get_ydata()], [[0.25, 0.5, 0, 0.25]] * 2, 1e-6
    )


def test_heavy_tails_do_not_stretch_the_axes(batch, ax):
    assert np.abs(batch.samples).max() > 1000
    assert np.abs(plot.draws(batch.samples, PlainCauchy(), ax=ax).get_xlim()).max() < 100


def test_accepted_dots_lie_under_the_target_and_rejected_ones_over_it(batch, ax):
    assert plot.envelope(batch, log_gamma_density, PlainCauchy(), ax=ax) is ax
    rejected, accepted = (np.asarray(dots.get_offsets()).T for dots in ax.collections)
    assert np.all(accepted[1] <= stats.gamma(10).pdf(accepted[0]) + 1e-6) and np.abs(ax.get_xlim()).max() < 35
    assert np.all(rejected[1] >= stats.gamma(10).pdf(rejected[0]) - 1e-6)


def test_weights_are_shown_with_their_diagnostics(weighted, ax):
    plot.weights(weighted, ax=ax)
    assert ax.lines[1].get_xdata()[0] == weighted.ess and f"{weighted.pareto_k:.2f}" in ax.get_title()


def test_uniforms_lead_to_their_quantiles(ax):
    plot.inverse_cdf(js.Cauchy(), [0.25, 0.5], ax=ax)
    np.testing.assert_allclose(ax.lines[2].get_xdata(), [-1, 0], atol=1e-6)
    assert np.abs(ax.get_xlim()).max() < 20


def test_a_running_estimate_ends_at_the_estimate(weighted, ax):
    plot.running_estimate(weighted, truth=10, ax=ax)
    mean, band = weighted.expectation(lambda x: x), ax.collections[0].get_paths()[0].vertices
    assert ax.lines[0].get_ydata()[-1] == pytest.approx(float(mean), rel=1e-5)
    assert np.ptp(band[band[:, 0] == 4000, 1]) == pytest.approx(4 * float(mean.std_error), rel=1e-3)


def test_points_that_are_no_scalars_are_refused(ax):
    with pytest.raises(ValueError, match="pick one coordinate"):
        plot.draws(np.zeros((5, 2)), ax=ax)


@pytest.mark.parametrize(
    ("build", "text"),
    [
        (
            lambda: js.truncate(js.Normal(jnp.array([0, 0.1])), 1),
            "Truncated(Normal(loc=[0, 0.1], scale=1.0), low=1.0)",
        ),
        (
            lambda: js.NegativeBinomial2(2.0, 3.0),
            "NegativeBinomial2(untruncated_mean=2.0, concentration=3.0)",
        ),
        (
            lambda: js.Joint({"a": js.Categorical(np.ones(9))}),
            "Joint(components={'a': Categorical(probs=float32[9])})",
        ),
        (lambda: js.MultivariateNormal(0, [[2]]), "MultivariateNormal(loc=0.0, covariance_matrix=[[2]])"),
        (
            lambda: js.resample(jax.random.key(0), [0, 0]),
            "Resampled(indices=[0, 1], log_mean_weight=0, ess=2, status=OK)",
        ),
    ],
)
def test_objects_print_their_values(build, text):
    assert repr(build()) == text
    assert repr(jax.eval_shape(build)).startswith(text[:5])


def test_results_convert_to_what_they_hold(key, weighted, batch):
    np.testing.assert_array_equal(batch, batch.samples[batch.mask])
    np.testing.assert_array_equal(js.resample(key, [0, 0]), [0, 1])
    mean = weighted.expectation(lambda x: x)
    assert np.asarray(mean) == float(mean) == mean.value
    with pytest.raises(TypeError, match="not draws"):
        np.asarray(weighted)
    with pytest.raises(js.SamplingError, match="NaN"):
        np.asarray(jax.jit(js.resample)(key, jnp.array([0, jnp.nan])))
