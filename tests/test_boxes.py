"""The truncated multivariate normal."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import jaxsample as js
from jaxsample.numerics.uniforms import Level
from jaxsample.samplers.boxes.windows import OPEN, Section, Summary, Window
from tests.box_cases import BOXES, INF, Box, equal, log_between
from tests.helpers import FALSE_ALARM, averages, differences, follows, quick_only, scratch_bytes

pytestmark = pytest.mark.xdist_group("boxes")
POINTS = 20_000
# With 32 replicates, the error over its estimate has a t's tails.
T_SIGMAS = stats.t(31).isf(FALSE_ALARM / 2)
each_box = pytest.mark.parametrize(
    "name", quick_only(BOXES, *(name for name in BOXES if name.endswith(", 10")))
)


def has_mass(d, key, log_truth, slack=0.0):
    mass = d.mass(key, POINTS)
    return mass.ok and abs(float(mass.log_value) - log_truth) < T_SIGMAS * mass.relative_error + slack


@each_box
def test_masses_and_means_agree_with_one_dimensional_integrals(name, key):
    box = BOXES[name]
    d, (log_mass, mean) = box.distribution(), box.truth()
    assert has_mass(d, key, log_mass)
    assert d.mass(key, POINTS).relative_error < 0.01 or log_mass < -1e5
    x = d.sample(key, POINTS)
    assert averages(x, mean) and np.array_equal(x, np.clip(np.asarray(x), d.low, d.high))


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in BOXES if name.endswith(", 2")])
def test_float64(name, key):
    with jax.enable_x64():
        d, (log_mass, mean) = BOXES[name].distribution(), BOXES[name].truth()
        assert has_mass(d, key, log_mass) and d.mass(key, POINTS).relative_error < 2e-4
        x = d.sample(key, POINTS)
    assert x.dtype == np.float64 and averages(x, mean)


@pytest.mark.parametrize("size", [2, 10, 50, 100])
def test_the_orthants_truth_is_its_closed_form(size):
    assert equal(size, 0.5, 0).truth()[0] == pytest.approx(-np.log(size + 1), abs=1e-9)


def papers_example(number, size):
    gaps = np.abs(np.subtract.outer(*[np.arange(size)] * 2))
    precision = (np.eye(size) + 1) / 2 if number == 1 else 0.5**gaps * (gaps <= size / 2)
    return js.truncate(js.MultivariateNormal(0, np.linalg.inv(precision)), 0.5 if number == 1 else 0, 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("number", "size", "mass"),
    [
        (1, 2, 0.01489),
        (1, 10, 8.556e-15),
        (1, 50, 2.1364e-153),
        (2, 2, 0.09121),
        (2, 10, 1.349e-6),
        (2, 100, 2.384e-61),
    ],
)
def test_the_examples_of_botev_2017(number, size, mass, key):
    """The tables hold estimates, rounded to four digits."""
    assert has_mass(papers_example(number, size), key, np.log(mass), slack=2e-3)


def test_a_diagonal_covariance_is_the_univariate_code(key):
    loc, scales = np.linspace(-3, 3, 10), np.geomspace(0.1, 10, 10)
    low = np.array([-INF, 0, 5, -1, 0, -INF, 1, -400, 2, 300])
    high = np.array([INF, INF, 5.01, 1, 1e-3, -9, 2, -399, INF, 301])
    d = js.truncate(js.MultivariateNormal(loc, np.diag(scales**2)), low, high)
    each = js.truncate(js.Normal(loc, scales), low, high)
    draws = d.draws(key, POINTS)
    assert draws.acceptance_rate > 0.999 and has_mass(d, key, float(each.log_mass.sum()))
    assert all(follows(column, "uniform") for column in each.cdf(draws.samples).T)


@jax.jit
def in_window(low, high, levels):
    window, zero = Window(*jnp.clip(jnp.stack([low, high, high - low]), -OPEN, OPEN)), jnp.zeros_like(low)
    section = Section.of(window, zero)
    distances = jax.vmap(lambda u: section.quantile(Level(u, 1 - u))[0])(levels)
    return (
        Summary.of(window, zero).log_mass,
        jnp.where(section.mirrored, -distances, distances),
        section.mirrored,
    )


@given(st.floats(-5, 3), st.sampled_from([-1, 1]), st.floats(-5, 2))
def test_windows_agree_with_the_univariate_code(log_start, sign, log_width):
    low = np.float32(sign * 10**log_start)
    high = max(np.float32(low + 10**log_width), np.nextafter(low, np.float32(INF)))
    levels = np.float32([0.001, 0.25, 0.5, 0.75, 0.999])
    log_mass, steps, mirrored = in_window(low, high, levels)
    assert log_mass == pytest.approx(log_between(float(low), float(high)), rel=1e-6, abs=1e-5)
    origin = high if mirrored else low
    truth = js.truncate(js.Normal(-origin, 1), low - origin, high - origin).icdf(levels)
    np.testing.assert_allclose(steps, truth, rtol=3e-5, atol=1e-4 * (truth[3] - truth[1]))


def three_dimensional():
    covariance = np.array([[1, -0.6, 0.3], [-0.6, 2, 0.8], [0.3, 0.8, 1]])
    return np.array([0.2, 0, -1]), covariance, np.array([0, -INF, -0.5]), np.array([INF, 0.5, 1])


@pytest.mark.slow
def test_draws_and_density_agree_with_plain_rejection(key):
    loc, covariance, low, high = three_dimensional()
    plain = np.random.default_rng(0).multivariate_normal(loc, covariance, 2 * 10**6)
    kept = plain[((plain >= low) & (plain <= high)).all(axis=1)]
    d = js.truncate(js.MultivariateNormal(loc, covariance), low, high)
    x, tilted = np.asarray(d.sample(key, 200_000)), np.asarray(d.weighted(key, 200_000).samples)
    directions = [*np.eye(3), *np.random.default_rng(1).normal(size=(5, 3))]
    assert all(stats.ks_2samp(x @ way, kept @ way).pvalue > FALSE_ALARM for way in directions)
    assert any(stats.ks_2samp(tilted @ way, kept @ way).pvalue < FALSE_ALARM for way in directions)
    assert averages((x[1:] - x.mean(axis=0)) * (x[:-1] - x.mean(axis=0)), 0)

    normal = stats.multivariate_normal(loc, covariance, abseps=1e-7, seed=0)
    log_mass = np.log(normal.cdf(high, lower_limit=low))
    assert abs(d.log_mass - log_mass) < T_SIGMAS * d.log_mass_error < 0.01
    np.testing.assert_allclose(d.log_prob(x[:50]), normal.logpdf(x[:50]) - d.log_mass, atol=1e-5)
    np.testing.assert_array_equal(d.log_prob([[-1, 0, 0], [INF, 0, 0], [np.nan, 0, 0]]), [-INF, -INF, np.nan])
    np.testing.assert_allclose(d.prepared().sample(key, 200_000), x, atol=1e-5)


@pytest.mark.slow
def test_the_density_is_precise_far_from_the_mean(key):
    box = BOXES["mean 1,000 away, 2"]
    x = np.float64(box.distribution().sample(key, 50))
    truth = stats.multivariate_normal([1000, 1000], box.covariance).logpdf(x) - box.truth()[0]
    np.testing.assert_allclose(box.distribution().log_prob(x), truth, atol=1e-4)


def moved_box(p):
    """Each entry of `p` moves something else: a mean, a scale, a loading, and two bounds."""
    return Box(
        np.array([0.7, -0.5, p[2]]),
        np.array([p[3], -INF, 1]),
        np.array([2.5, p[4], INF]),
        np.array([p[0], 0, 0.3]),
        np.array([1, p[1], 2]),
    )


def moved_distribution(p):
    loadings, scales = jnp.array([0.7, -0.5, p[2]]), jnp.array([1, p[1], 2])
    covariance = (jnp.outer(loadings, loadings) + jnp.diag(1 - loadings**2)) * jnp.outer(scales, scales)
    normal = js.MultivariateNormal(jnp.array([p[0], 0, 0.3]), covariance)
    return js.truncate(normal, jnp.array([p[3], -INF, 1]), jnp.array([2.5, p[4], INF]))


PLACES = np.array([[0.2, 1.5, 0.6, 1, 0.5], [-12, 0.5, -0.3, 2.49, -3]])


@pytest.mark.slow
@pytest.mark.parametrize("differentiate", [jax.jacrev, jax.jacfwd])
def test_gradients_reach_the_mean_the_covariance_and_the_bounds(differentiate, key):
    def summary(p):
        d = moved_distribution(p)
        return jnp.stack(
            [d.mass(key, 2**14).log_value, d.weighted(key, 2**14).expectation(lambda x: x[2]).value]
        )

    def truth(p):
        log_mass, mean = moved_box(p).truth()
        return np.array([log_mass, mean[2]])

    slopes = jax.jit(differentiate(summary))
    for at in PLACES:
        np.testing.assert_allclose(slopes(at), differences(truth, at), rtol=2e-3, atol=2e-3)


@pytest.mark.slow
def test_log_prob_has_first_and_second_derivatives():
    x, at = np.array([1.5, 0, 2]), PLACES[0]

    def truth(p):
        box = moved_box(p)
        return stats.multivariate_normal(box.loc, box.covariance).logpdf(x) - box.truth()[0]

    def slopes_twice(p):
        slopes = jax.grad(lambda p: moved_distribution(p).log_prob(x))(p)
        return slopes, slopes

    second, first = jax.jit(jax.jacrev(slopes_twice, has_aux=True))(at)
    np.testing.assert_allclose(first, differences(truth, at), atol=2e-3)
    np.testing.assert_allclose(
        second, differences(lambda p: differences(truth, p, 1e-4), at, 1e-3), atol=5e-3
    )


def test_a_gradient_through_draws_names_the_alternatives(key):
    with pytest.raises(TypeError, match=r"Differentiate mass\(key, n\)"):
        jax.eval_shape(jax.grad(lambda p: moved_distribution(p).sample(key).sum()), PLACES[0])


@pytest.mark.slow
def test_in_a_batch_only_the_bad_problems_fail(key):
    """After the good ones: an empty box, a matrix that is no covariance, and a box beyond any tilt."""

    @jax.jit
    def run(correlations, low):
        covariance = jnp.where(np.eye(2, dtype=bool)[None], 1, correlations[:, None, None])
        d = js.truncate(js.MultivariateNormal(0.0, covariance), low[:, None])
        return (
            d,
            d.draws(key, 2000),
            d.mass(key, 1024),
            d.log_prob(jnp.ones((4, 1, 2))),
            d.sample(key, (4, 3)),
        )

    correlations = np.concatenate([np.linspace(-0.99, 0.99, 2000), [0.5, 1.5, 0.5]])
    d, draws, mass, log_prob, x = run(correlations, np.concatenate([np.zeros(2000), [INF, 0, 1e25]]))
    truth = np.arccos(-correlations[:2000]) / (2 * np.pi)
    errors = np.abs(mass.value[:2000] - truth) / mass.std_error[:2000]
    assert 0.92 < np.mean(np.asarray(errors) < 1.96) < 0.98 and x.shape == (4, 3, 2003, 2)
    means = (1 + correlations[:2000]) / (2 * (2 * np.pi) ** 0.5 * truth)
    assert averages((draws.samples[:2000, :, 0] / means[:, None]).T.reshape(2000, 10, 200).mean(axis=2), 1)
    for result in (draws, mass):
        assert result.status.tolist() == [0] * 2000 + [js.Status.INVALID_BOX] * 2 + [js.Status.NO_TILT]
        with pytest.raises(ValueError, match="3 of 2003 problems failed"):
            js.check(result)
    for values in (draws.samples[:, 0, 0], mass.value, log_prob[0], x[0, 0, :, 0]):
        assert np.isnan(values).tolist() == [False] * 2000 + [True] * 3
    assert d.valid.tolist() == [True] * 2000 + [False, False, True]


def test_a_tilt_that_does_not_converge_is_an_error(key):
    d = equal(10, 0.5, 1e25).distribution()
    for run in (d.sample, d.mass):
        with pytest.raises(js.SamplingError, match="tilt did not converge"):
            run(key, POINTS)


@pytest.mark.slow
def test_an_exhausted_budget_is_an_error(key):
    with pytest.raises(js.SamplingError, match=r"max_proposals=100 gave \d+ of 100 draws.*weighted\(\)"):
        BOXES["orthant, 10"].distribution().draws(key, 100, max_proposals=100)


@pytest.mark.parametrize(
    ("low", "high", "message"),
    [
        ([0, 1], [1, 1], "low must be below high, got low=1.0, high=1.0 at index 1"),
        (INF, None, "low must be below high"),
        ([0, np.nan], None, "low=nan"),
        ([0, 0, 0], None, "shapes do not broadcast"),
    ],
)
def test_a_bad_box_is_named(low, high, message):
    with pytest.raises(ValueError, match=message):
        js.truncate(js.MultivariateNormal(0, np.eye(2)), low, high)


def test_bounds_as_users_hold_them_and_truncating_again():
    normal = js.MultivariateNormal(0, np.eye(2))
    d = js.truncate(js.truncate(normal, pd.Series([0, -1]), 3), [-1, 1], (2, INF))
    assert d.low.tolist() == [0, 1] and d.high.tolist() == [2, 3] and d.batch_shape == ()


@pytest.mark.slow
def test_memory_is_linear_in_draws_and_dimensions(key):
    def log_mass(loc, count):
        normal = js.MultivariateNormal(loc, np.eye(100) + 1)
        return js.truncate(normal, 0).mass(key, count).log_value

    assert scratch_bytes(jax.grad(lambda loc: log_mass(loc, POINTS)), np.zeros(100)) < 64 * 100 * POINTS
