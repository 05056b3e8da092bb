"""BlackJAX, Equinox and Optax, and other libraries' distributions as proposals."""

import subprocess
import sys
import warnings
from functools import partial
from importlib import import_module

import blackjax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpyro import distributions as dist
from scipy import stats

import jaxsample as js
from tests.helpers import METHODS, SIGMAS, follows, quick_only


def imported(name):
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return pytest.importorskip(name) if sys.version_info >= (3, 15) else import_module(name)


distrax, tfd = (
    partial(imported, name) for name in ("distrax", "tensorflow_probability.substrates.jax.distributions")
)


@pytest.fixture(autouse=True)
def _their_promotion():
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        yield


def test_importing_loads_no_optional_library_and_makes_no_array():
    optional = {"numpyro", "blackjax", "distrax", "tensorflow_probability", "optax", "matplotlib", "tqdm"}
    code = f"import sys, jax, jaxsample; assert not {optional} & set(sys.modules) and not jax.live_arrays()"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("method", quick_only(METHODS, "systematic"))
def test_tempered_smc_finds_the_evidence_and_the_posterior(method, key):
    log_prior, log_likelihood = (
        lambda x, m=m, s=s: jax.scipy.stats.norm.logpdf(x, m, s).sum() for m, s in ((0, 1), (2, 0.5))
    )
    walk = blackjax.additive_step_random_walk.build_kernel()

    def move(key, state, log_density):
        return walk(key, state, log_density, blackjax.mcmc.random_walk.normal(jnp.full(1, 0.5)))

    smc = blackjax.tempered_smc(
        log_prior, log_likelihood, move, blackjax.rmh.init, {}, js.resampling_fn(method), 5
    )
    steps = jax.random.split(key, 10), jnp.linspace(0.1, 1, 10)
    start = smc.init(jax.random.normal(jax.random.key(1), (20_000, 1)))
    end, info = jax.lax.scan(lambda state, step: smc.step(step[0], state, step[1]), start, steps)
    assert info.log_likelihood_increment.sum() == pytest.approx(stats.norm(0, 1.25**0.5).logpdf(2), abs=0.05)
    assert np.average(end.particles[:, 0], weights=end.weights) == pytest.approx(1.6, abs=0.02)


def test_the_resampling_function_takes_linear_weights(key):
    resampled = js.resampling_fn("systematic")
    for unit in (1, 2.0**126, 2.0**-126):
        np.testing.assert_array_equal(resampled(key, [0, 3 * unit, unit], num_samples=4), [1, 1, 1, 2])
    np.testing.assert_array_equal(
        jax.jit(resampled, static_argnums=2)(key, jnp.array([-1.0, 0, 9]), 3), [0, 1, 2]
    )
    with pytest.raises(ValueError, match="weights must be finite and not negative"):
        resampled(key, [-1.0, 2.0], 2)
    with pytest.raises(ValueError, match="method must be one of"):
        js.resampling_fn("sistematic")


PROPOSALS = {
    "NumPyro": lambda: dist.Exponential(0.4, validate_args=False),
    "Distrax": lambda: distrax().Gamma(1.0, 0.4),
    "TFP": lambda: tfd().Exponential(0.4),
}


@pytest.mark.parametrize("library", PROPOSALS)
@pytest.mark.parametrize("log_bound", [1.0, pytest.param(None, marks=pytest.mark.slow)])
def test_their_distributions_are_proposals_as_they_are(library, log_bound, key):
    def log_target(x):
        return jnp.log(jnp.abs(x)) - jnp.abs(x) + jnp.log(x > 0)

    proposal = PROPOSALS[library]()
    mean = js.importance_sample(key, log_target, proposal, 4000).expectation(lambda x: x)
    assert abs(mean.value - 2) < SIGMAS * mean.std_error
    assert follows(
        js.rejection_sample(key, log_target, proposal, 4000, log_bound=log_bound), stats.gamma(2).cdf
    )


def test_a_joint_distribution_of_tfp_proposes_pytrees(key):
    proposal = tfd().JointDistributionNamed(
        {"a": tfd().Normal(0.0, 2.0), "b": lambda a: tfd().Normal(a, 2.0)}
    )
    mass = js.importance_sample(key, lambda x: -(x["a"] ** 2 + x["b"] ** 2) / 2, proposal, 4000).integral()
    assert abs(mass.value - 2 * np.pi) < SIGMAS * mass.std_error


def test_a_distribution_trains_as_a_field_of_a_model(key):
    class Model(eqx.Module):
        noise: js.Distribution

    data = stats.truncnorm(-1, np.inf, 1, 1).ppf((np.arange(1000) + 0.5) / 1000)
    # A Python float is no array, so the bound stays fixed.
    model, optimiser = Model(js.truncate(js.Normal(jnp.array(2.0), jnp.array(2.0)), 0.0)), optax.adam(0.03)

    @eqx.filter_jit
    def step(model, state):
        slopes = eqx.filter_grad(lambda model: -model.noise.log_prob(data).mean())(model)
        updates, state = optimiser.update(slopes, state)
        return eqx.apply_updates(model, updates), state

    state = optimiser.init(eqx.filter(model, eqx.is_array))
    for _ in range(500):
        model, state = step(model, state)
    np.testing.assert_allclose(jax.tree.leaves(js.check(model.noise)), [1, 1, 0], atol=0.01)
