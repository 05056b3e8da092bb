"""The code that a GPU runs: its values and gradients on a CPU, and its structure once it is lowered."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsample as js
from jaxsample.numerics import patching
from jaxsample.numerics.backend import as_accelerator
from tests.helpers import LOG_BOUND, log_gamma_density, quick_only

SIZE = 20_001


def spread_evenly(low, high):
    return jnp.linspace(low, high, SIZE)


def sample_normal(key, a):
    low = spread_evenly(-12, 12) * a
    return js.truncate(js.Normal(a, a), low, low + spread_evenly(0.01, 3)).sample(key)


def evaluate_normal(key, a):
    d = js.truncate(js.Normal(a * spread_evenly(-30, 30), a), 0.0, spread_evenly(0.1, 3))
    return d.log_prob(0.05) + d.mean + d.variance + d.icdf(0.3)


def sample_logistic(key, a):
    return js.truncate(js.Logistic(a, a), spread_evenly(-5, 20)).sample(key)


def sample_gamma(key, a):
    return js.Gamma(a * spread_evenly(0.3, 20), a).sample(key)


def sample_truncated_gamma(key, a):
    return js.truncate(js.Gamma(a * spread_evenly(0.3, 20), a), spread_evenly(25, 1), 30.0).sample(key)


def sample_beta(key, a):
    return js.Beta(a * spread_evenly(0.3, 20), 2 * a).sample(key)


def sample_truncated_beta(key, a):
    return js.truncate(js.Beta(a * spread_evenly(0.3, 20), 2 * a), 0.2, 0.9).sample(key)


def evaluate_poisson(key, a):
    return js.truncate(js.Poisson(a * spread_evenly(1, 2000)), 1000, 1010).log_prob(1003)


def compute_laplace_variance(key, a):
    return js.truncate(js.Laplace(a * spread_evenly(-3, 3), a), 0.0, 2.0).variance


def sample_table(key, a):
    x = spread_evenly(0, 3)
    return js.Tabulated(x, jnp.exp(-a * x)).sample(key, SIZE)


def estimate_mean(key, a):
    weighted = js.importance_sample(key, lambda x: log_gamma_density(x * a), js.Cauchy(10 * a, 2.5), SIZE)
    estimate = weighted.expectation(lambda x: x)
    return jnp.stack([estimate.value, estimate.std_error])


DIFFERENTIATED = {
    function.__name__: function
    for function in (
        sample_normal,
        sample_gamma,
        estimate_mean,
        evaluate_normal,
        sample_logistic,
        sample_truncated_gamma,
        sample_beta,
        sample_truncated_beta,
        evaluate_poisson,
        compute_laplace_variance,
        sample_table,
    )
}


@pytest.mark.parametrize("name", quick_only(DIFFERENTIATED, *list(DIFFERENTIATED)[:3]))
def test_gpu_variant_has_the_cpu_values_and_gradient(name, key):
    def compute_with_gradient(key, a):
        values, pull_back = jax.vjp(lambda a: DIFFERENTIATED[name](key, a), a)
        return values, *pull_back(jnp.ones_like(values))

    expected = jax.jit(compute_with_gradient)(key, 1.1)
    with as_accelerator(True):
        actual = jax.jit(compute_with_gradient)(key, 1.1)
    np.testing.assert_allclose(actual[0], expected[0], rtol=2e-4, atol=2e-5, equal_nan=False)
    np.testing.assert_allclose(actual[1], expected[1], rtol=1e-3, equal_nan=False)


def lower_for_cuda(function):
    exported = jax.export.export(jax.jit(function), platforms=["cuda"])(jax.random.key(0), jnp.float32(1))
    return re.sub(r"\s*loc\(.*\)|#loc.*", "", exported.mlir_module())


LOOP_FREE = {
    "normal": sample_normal,
    "normal gradient": jax.grad(lambda *arguments: sample_normal(*arguments).sum(), 1),
    "normal methods": evaluate_normal,
    "log_prob gradient": jax.grad(
        lambda key, a: js.truncate(js.Normal(a), 0.0).log_prob(spread_evenly(0, 3)).sum(), 1
    ),
    "gamma": sample_gamma,
    "beta": sample_beta,
    "t": lambda key, a: js.StudentT(a * spread_evenly(1, 9)).sample(key),
    "Poisson": lambda key, a: js.Poisson(a * spread_evenly(1, 9)).sample(key),
    "binomial": lambda key, a: js.Binomial(99, a * spread_evenly(0, 1)).sample(key),
    "negative binomial": lambda key, a: js.NegativeBinomial2(a * spread_evenly(1, 9), a).sample(key),
}


@pytest.mark.parametrize("name", LOOP_FREE)
def test_gpu_program_has_no_loop_and_no_data_dependent_branch(name):
    text = lower_for_cuda(LOOP_FREE[name])
    assert "stablehlo.while" not in text
    # The choice of platform lowers to a `case` with one branch.
    assert not re.search(r"\}, \{", text)


def resample_and_reject(key, a):
    indices = [
        js.resample(key, a * spread_evenly(0, 1), method=x).indices for x in ("systematic", "residual")
    ]
    draws = js.rejection_sample(key, log_gamma_density, js.Cauchy(10 * a, 5.0), SIZE, log_bound=LOG_BOUND)
    return indices, draws.samples, js.MultivariateNormal(a, jnp.eye(3)).sample(key, SIZE)


@pytest.mark.parametrize("function", [sample_normal, sample_table, resample_and_reject])
def test_gpu_program_does_not_depend_on_core_count(function, monkeypatch):
    texts = []
    for core_count in (2, 7):
        monkeypatch.setattr("os.cpu_count", lambda core_count=core_count: core_count)
        jax.clear_caches()
        texts.append(lower_for_cuda(function))
    jax.clear_caches()
    assert texts[0] == texts[1]


def test_gpu_fallback_computes_one_chunk_for_one_element():
    size, chunk_sizes = 2**21, []

    def compute_fallback(x):
        jax.debug.callback(lambda x: chunk_sizes.append(x.size), x)
        return -x

    x = jnp.arange(size, dtype=jnp.float32)
    with as_accelerator(True):
        actual = jax.jit(lambda x: patching.patch(x, x == 77, compute_fallback, x))(x)
    jax.effects_barrier()
    np.testing.assert_array_equal(actual, np.where(x == 77, -x, x))
    assert 0 < sum(chunk_sizes) <= size // 8
