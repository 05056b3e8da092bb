"""Every public operation lowers for CUDA, with no host callback and no product in TF32. It needs no GPU."""

import re

import jax
import jax.numpy as jnp
import pytest

import jaxsample as js
from tests import test_transformations as samplers
from tests.helpers import METHODS, log_gamma_density, quick_only

GRID = jnp.arange(1.0, 4.0)
UNIVARIATE = {
    **{name: getattr(js, name) for name in ("Normal", "Cauchy", "Logistic", "Laplace", "Gumbel", "StudentT")},
    **{name: getattr(js, name) for name in ("LogNormal", "Exponential", "Gamma", "InverseGamma")},
    **{
        name: lambda a, name=name: getattr(js, name)(a, 2.0)
        for name in ("Uniform", "Weibull", "Pareto", "Beta", "NegativeBinomial2")
    },
    "Poisson": js.Poisson,
    "Geometric": js.Geometric,
    "Binomial": lambda a: js.Binomial(9, a),
    "PowerLaw": lambda a: js.PowerLaw(a, 1.0, 2.0),
    "BrokenPowerLaw": lambda a: js.BrokenPowerLaw(a * GRID[1:], GRID),
    "Categorical": lambda a: js.Categorical(a * GRID),
    "Tabulated": lambda a: js.Tabulated(GRID, a + GRID),
    "Histogram": lambda a: js.Histogram(a + GRID[1:], GRID),
    "Empirical": lambda a: js.Empirical(a + GRID),
    "Mixture": lambda a: js.Mixture([js.Normal(a), js.Exponential(a)]),
    "from_log_density": lambda a: js.from_log_density(lambda x: -a * x**4),
}


def multivariate(key, a):
    matrix = jnp.eye(2) + a
    d = js.Joint([js.MultivariateNormal(a, matrix), js.MultivariateStudentT(3.0, a, jnp.tril(matrix))])
    return d.log_prob(d.sample(key, 9)), d.variance


def resampling(key, a):
    weighted = js.importance_sample(key, log_gamma_density, js.Cauchy(a), 99)
    return [js.resampling_fn(method)(key, a + GRID, 5) for method in METHODS], weighted.pareto_k


def drop_ins(key, a):
    chosen = [
        js.random.choice(key, 3, (2,), replace, p) for replace in (True, False) for p in (None, a + GRID)
    ]
    return chosen, js.random.choice(key, 999, (2,), False), js.random.truncated_normal(key, a, 2.0, (99,))


OTHERS = {
    **{run.__name__: run for run in (multivariate, resampling, drop_ins)},
    **{
        name: getattr(samplers, name)
        for name in ("rejection", "batch", "importance", "found_bound", "sobol", "fitted", "rare", "box")
    },
}


def assert_lowers(run):
    with jax.default_matmul_precision("tensorfloat32"):
        exported = jax.export.export(jax.jit(run), platforms=["cuda"])(jax.random.key(0), jnp.float32(0.5))
    text = exported.mlir_module()
    assert not any("callback" in target for target in re.findall(r"custom_call @(\w+)", text))
    assert all("HIGHEST" in product for product in re.findall(r"stablehlo\.dot_general.*", text))


@pytest.mark.parametrize("name", quick_only(UNIVARIATE, "Normal", "Poisson", "Tabulated"))
def test_every_method_of_a_distribution_lowers(name):
    def run(key, a):
        d = js.truncate(UNIVARIATE[name](a), a, 9.0)
        methods = d.log_prob, d.cdf, d.ccdf, d.log_cdf, d.log_ccdf, d.icdf, d.iccdf
        draws = d.sample(key, 5), d.prepared().sample(key, 9000)
        return (
            [method(a) for method in methods],
            draws,
            d.mean,
            d.variance,
            d.log_mass,
            d.expectation(lambda x: x > 2),
        )

    assert_lowers(run)


@pytest.mark.parametrize("name", quick_only(OTHERS, *list(OTHERS)[:8]))
def test_every_sampler_lowers(name):
    assert_lowers(OTHERS[name])


def test_a_product_in_tf32_would_be_seen():
    with pytest.raises(AssertionError):
        assert_lowers(lambda key, a: (a * GRID) @ GRID)
