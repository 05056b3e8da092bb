"""Untruncated betas, Student t's and negative binomials, which are sampled from two uniforms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import jaxsample as js
from tests.helpers import averages, follows

SIZE = 100_000


def make_log_uniform(low, high, seed, dtype="float32"):
    return np.exp(np.random.default_rng(seed).uniform(np.log(low), np.log(high), SIZE)).astype(dtype)


def test_beta_samples_follow_their_own_parameters(key, dtype):
    a, b = make_log_uniform(0.1, 1e4, 0, dtype), make_log_uniform(1, 1e4, 1, dtype)
    samples = js.Beta(a, b).sample(key)
    assert samples.dtype == dtype
    assert follows(special.betainc(*map(np.float64, (a, b, samples))), "uniform")


def test_beta_with_tiny_concentrations_is_a_bernoulli_inside_the_support(key):
    samples = np.asarray(js.Beta(1e-20, 3e-20).sample(key, SIZE))
    assert np.all((samples > 0) & (samples < 1)) and averages(samples > 0.5, 0.25)


def test_beta_resolves_small_samples_when_both_gammas_underflow(key):
    samples = np.asarray(js.Beta(0.01, 0.01).sample(key, SIZE))
    for x in (1e-35, 1e-20, 1e-5):
        assert averages(samples < x, special.betainc(0.01, 0.01, x))


def test_student_t_samples_follow_their_own_parameters(key, dtype):
    df = make_log_uniform(0.3, 1e7, 0, dtype)
    samples = np.float64(js.StudentT(df, 1.0, 2.0).sample(key))
    assert follows(stats.t.cdf((samples - 1) / 2, np.float64(df)), "uniform")


def test_negative_binomial_samples_follow_their_own_parameters(key):
    mean, concentration = make_log_uniform(0.01, 1e5, 0), make_log_uniform(0.05, 1e4, 1)
    samples = np.asarray(js.NegativeBinomial2(mean, concentration).sample(key))
    reference = stats.nbinom(np.float64(concentration), 1 / (1 + np.float64(mean) / concentration))
    assert follows(
        np.random.default_rng(2).uniform(reference.cdf(samples - 1), reference.cdf(samples)), "uniform"
    )


def compute_expected_log_beta(a, b):
    return jax.scipy.special.digamma(a) - jax.scipy.special.digamma(a + b)


def compute_expected_log_abs_t(df, scale):
    digamma = jax.scipy.special.digamma
    return jnp.log(scale) + (jnp.log(df) + digamma(0.5) - digamma(df / 2)) / 2


@pytest.mark.parametrize(
    ("build", "compute_expected", "parameters"),
    [
        (js.Beta, compute_expected_log_beta, (0.5, 7.0)),
        (js.Beta, compute_expected_log_beta, (30.0, 2.0)),
        (lambda df, scale: js.StudentT(df, 0.0, scale), compute_expected_log_abs_t, (1.5, 2.0)),
    ],
)
def test_sample_gradient_is_unbiased(build, compute_expected, parameters, key):
    def sum_logs(arrays):
        return jnp.log(jnp.abs(build(*arrays).sample(key))).sum()

    gradients = jax.jit(jax.grad(sum_logs))([jnp.full(SIZE, value) for value in parameters])
    expected = jax.grad(compute_expected, (0, 1))(*parameters)
    errors = np.mean(gradients, axis=1, dtype=float) - np.array(expected)
    assert np.all(abs(errors) <= 4.9 * stats.sem(np.float64(gradients), axis=1) + 1e-6)


@pytest.mark.parametrize("family", [js.Beta, js.StudentT])
def test_extreme_parameters_give_finite_samples_and_gradients(family, key):
    def sample(parameter):
        return family(parameter, 2.0).sample(key, 1000)

    parameters = jnp.array([1e-30, 1e-10, 1e-3, 1e10, 1e30])
    samples, tangents = jax.jit(lambda x: jax.jvp(sample, (x,), (x * 0 + 1,)))(parameters)
    assert np.isfinite(samples).all() and not np.isnan(tangents).any()


@pytest.mark.parametrize("family", [js.Beta, js.StudentT, js.NegativeBinomial2])
def test_invalid_element_fails_alone_under_jit(family, key):
    samples = np.asarray(jax.jit(lambda x: family(x, 2.0).sample(key))(jnp.array([1.0, -1.0, 2.0])))
    is_failed = np.isnan(samples) if samples.dtype.kind == "f" else samples == -1
    assert is_failed.tolist() == [False, True, False]
