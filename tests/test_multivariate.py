import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxsample as js
from tests.helpers import averages, differences, follows

LOC, SCALES = np.array([1.0, -200, 3e-3]), np.array([1.0, 100, 1e-3])
CORRELATION = np.array([[1, 0.9, -0.5], [0.9, 1, -0.3], [-0.5, -0.3, 1]])
COVARIANCE = CORRELATION * np.outer(SCALES, SCALES)
FACTOR = np.linalg.cholesky(COVARIANCE)


def whitened(x):
    return np.linalg.solve(FACTOR, (np.asarray(x, float) - LOC).T).T


def test_normal_draws_and_density(key, dtype):
    d = js.MultivariateNormal(LOC, COVARIANCE)
    x = d.sample(key, 50_000)
    z = whitened(x)
    assert x.dtype == dtype and follows(z.ravel(), stats.norm.cdf)
    assert follows((z * z).sum(axis=1), stats.chi2(3).cdf) and not follows(z.ravel() * 1.03, stats.norm.cdf)
    truth = stats.norm.logpdf(z).sum(axis=1) - np.log(np.diag(FACTOR)).sum()
    np.testing.assert_allclose(d.log_prob(x), truth, atol=2e-5 if dtype == "float32" else 1e-12)
    np.testing.assert_allclose([d.mean, d.variance], [LOC, SCALES**2], rtol=1e-6)
    assert d.log_prob([0, np.inf, 0]) == -np.inf


@pytest.mark.parametrize("df", [0.5, 4.0, 1e7])
def test_student_density_near_and_far(df):
    z = np.outer([0, 1, 30, 1e25], [1, -2, 0.5])
    found = js.MultivariateStudentT(df, LOC, FACTOR).log_prob(LOC + z @ FACTOR.T)
    truth = stats.multivariate_t(np.zeros(3), df=df).logpdf(z) - np.log(np.diag(FACTOR)).sum()
    np.testing.assert_allclose(found, truth, rtol=1e-5, atol=1e-5)


@pytest.mark.slow
def test_student_draws_and_moments(key):
    d = js.MultivariateStudentT([1.0, 5.0], LOC, FACTOR)
    x = d.sample(key, 50_000)
    for index, df in enumerate([1, 5]):
        z = whitened(x[:, index])
        assert follows((z * z).mean(axis=1), stats.f(3, df).cdf) and follows(z[:, 1], stats.t(df).cdf)
    np.testing.assert_allclose(d.variance, [[np.nan] * 3, SCALES**2 * 5 / 3], rtol=1e-5)


def test_gradients_of_draws_and_density(key):
    def normal(p):
        return js.MultivariateNormal(p[:2], jnp.array([[p[2], p[3]], [p[3], 1]]))

    def truth(p):
        return stats.multivariate_normal(p[:2], [[p[2], p[3]], [p[3], 1]]).logpdf([0.5, 2])

    at = np.array([1, -2, 3, 0.5])
    slopes = jax.jit(jax.grad(lambda p: normal(p).log_prob([0.5, 2])))(at)
    np.testing.assert_allclose(slopes, differences(truth, at), rtol=1e-4)
    product = jax.grad(lambda p, key: normal(p).sample(key, 1000).prod(axis=1).mean())
    slopes = jax.jit(jax.vmap(product, (None, 0)))(at, jax.random.split(key, 50))
    assert averages(slopes, [-2, 1, 0, 1])


def test_input_as_users_hold_it(key):
    clean = js.MultivariateNormal(np.zeros(2), np.array([[4.0, 2], [2, 10]])).sample(key, 3)
    for d in (
        js.MultivariateNormal(0, [[4, 2], [2, 10]]),
        js.MultivariateNormal(pd.Series([0, 0]), pd.DataFrame([[4, 2], [2, 10]])),
        js.MultivariateNormal(scale_tril=[[2, 0], [1, 3]]),
    ):
        np.testing.assert_allclose(d.sample(key, 3), clean, rtol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"covariance_matrix": [[1, 2], [2, 1]]}, "must be positive definite"),
        ({"covariance_matrix": [[1, 0.5], [0, 1]]}, "must be symmetric"),
        ({"covariance_matrix": [1, 1]}, "must be square"),
        ({"covariance_matrix": [[1, 0], [0, np.nan]]}, "covariance_matrix must be finite"),
        ({"scale_tril": [[1, 0.5], [0.5, 1]]}, "must be lower triangular"),
        ({"loc": [0, 0, 0], "scale_tril": np.eye(2)}, "loc must have a last axis of 2"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        js.MultivariateNormal(**arguments)


def test_under_tracing_only_the_bad_matrix_fails(key):
    d = jax.jit(js.MultivariateNormal)(0.0, np.array([np.eye(2), [[1, 2], [2, 1]]]))
    assert d.valid.tolist() == [True, False]
    assert np.isnan(d.sample(key)).tolist() == [[False, False], [True, True]]
    with pytest.raises(ValueError, match="positive definite"):
        js.check(d)
