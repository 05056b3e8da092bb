"""to_numpyro, inside NumPyro's own inference."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from numpyro import distributions as dist
from numpyro import infer
from numpyro.contrib.control_flow import scan
from numpyro.diagnostics import effective_sample_size
from scipy import stats

import jaxsample as js
from tests.helpers import SIGMAS, follows


@pytest.fixture(autouse=True)
def _numpyros_promotion():
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        yield


def site(name, distribution, low=None, high=None, **options):
    return numpyro.sample(name, js.to_numpyro(js.truncate(distribution, low, high)), **options)


def posterior(key, model, draws=1500):
    mcmc = infer.MCMC(infer.NUTS(model), num_warmup=400, num_samples=draws, progress_bar=False)
    mcmc.run(key)
    return {name: np.asarray(x, float) for name, x in mcmc.get_samples().items()}


def mixes_about(chain, mean):
    ess = effective_sample_size(chain[None])
    return ess > 150 and abs(chain.mean() - mean) < SIGMAS * chain.std() / ess**0.5


def test_nuts_mixes_far_in_a_tail_and_under_a_bound_that_is_latent(key):
    def model():
        site("far", js.Normal(), 20.0)
        edge = site("edge", js.Normal(), high=-3.0)
        site("below", js.Exponential(), high=-edge / 3)

    found = posterior(key, model)
    assert mixes_about(found["far"], stats.truncnorm(20, np.inf).mean())
    assert mixes_about(found["edge"], stats.truncnorm(-np.inf, -3).mean())
    assert mixes_about(np.expm1(-found["below"]) / np.expm1(found["edge"] / 3), 0.5)


@pytest.mark.slow
def test_nuts_recovers_the_shape_of_a_truncated_gamma(key):
    ends = stats.gamma(3).cdf([2, 9])
    data = stats.gamma(3).ppf(np.random.default_rng(0).uniform(*ends, 2000))

    def model():
        shape = numpyro.sample("shape", dist.Uniform(0.1, 10))
        with numpyro.plate("data", len(data)):
            site("x", js.Gamma(shape), 2, 9, obs=data)

    grid = stats.gamma(shapes := np.linspace(2, 4, 401))
    logs = grid.logpdf(data[:, None]).sum(axis=0) - len(data) * np.log(grid.cdf(9) - grid.cdf(2))
    chain = posterior(key, model)["shape"]
    assert mixes_about(chain, np.average(shapes, weights=np.exp(logs - logs.max())))
    assert abs(chain.mean() - 3) < SIGMAS * chain.std()


def test_the_transform_suits_each_element_of_mixed_bounds():
    low, high = jnp.array([-np.inf, 2, -np.inf, -1e6]), jnp.array([np.inf, np.inf, -3, 0])

    def transform(low, high):
        return dist.biject_to(js.to_numpyro(js.truncate(js.Normal(), low, high)).support)

    @jax.jit
    def results(x, low, high):
        to_bounds = transform(low, high)
        y, slopes = jax.jvp(to_bounds, (x,), (jnp.ones(4),))
        moves = jax.grad(lambda *ends: transform(*ends)(x).sum(), (0, 1))(low, high)
        return y, to_bounds.inv(y), to_bounds.log_abs_det_jacobian(x, y) - jnp.log(slopes), moves

    x = jnp.array([200.0, 1, 1, 30])
    y, back, excess, moves = results(x, low, high)
    np.testing.assert_allclose(y, [200, 2 + np.e, -3 - 1 / np.e, -1e6 * np.exp(-30)], rtol=1e-5)
    np.testing.assert_allclose([back - x, excess], 0, atol=1e-5)
    np.testing.assert_allclose(moves, [[0, 1, 0, 0], [0, 0, 1, 1]], atol=1e-6)


@pytest.mark.parametrize(
    ("build", "inside", "outside", "discrete"),
    [
        (lambda: js.truncate(js.Gamma(2.0), -1, 5), 5.0, -0.5, False),
        (lambda: js.Pareto(2.0, 3.0), 2.5, 1.0, False),
        (lambda: js.Histogram([1, 2], [0, 1, 4]), 3.0, 4.5, False),
        (lambda: js.truncate(js.Poisson(2.0), 0.5), 1, 0, True),
        (lambda: js.Binomial(4, 0.5), 4, 2.5, True),
        (lambda: js.Empirical([0.5, 1.5]), 0.5, 2.0, True),
        (lambda: js.truncate(js.MultivariateNormal(0.0, np.eye(2)), [0, 1]), [0.5, 1.5], [1.5, 0.5], False),
    ],
)
def test_the_support_is_the_distributions(build, inside, outside, discrete):
    support = jax.tree.map(lambda leaf: leaf, js.to_numpyro(build())).support
    assert support(np.array(inside)) and not support(np.array(outside)) and support.is_discrete == discrete
    assert support(support.feasible_like(np.array(inside)))


def test_counts_are_enumerated_by_their_own_values():
    counts = js.to_numpyro(js.truncate(js.Categorical([1, 2, 3, 5, 9]), 2, 3))
    assert not counts.has_rsample and not js.to_numpyro(js.Poisson(1.0)).has_enumerate_support
    np.testing.assert_allclose(
        np.exp(counts.log_prob(counts.enumerate_support())), [0, 0, 3 / 8, 5 / 8], rtol=1e-6
    )


def test_predictive_draws_fill_plates_and_the_steps_of_a_scan(key):
    def model():
        with numpyro.plate("rows", 5, dim=-2):
            site("x", js.Normal(), jnp.array([0.0, 8.0]))
        scan(lambda last, _: (site("walk", js.Normal(last, 1.0), 0.0), None), jnp.zeros(3), None, length=4)

    found = infer.Predictive(model, num_samples=300, parallel=True)(key)
    assert found["x"].shape == (300, 5, 2) and follows(
        found["x"][..., 1].ravel(), stats.truncnorm(8, np.inf).cdf
    )
    one = {name: x[0] for name, x in found.items()}
    starts = np.concatenate([np.zeros((1, 3)), one["walk"][:-1]])
    exact = stats.truncnorm(-starts, np.inf, starts).logpdf(one["walk"]).sum()
    exact += stats.truncnorm([0, 8], np.inf).logpdf(one["x"]).sum()
    assert infer.util.log_density(model, (), {}, one)[0] == pytest.approx(exact, rel=1e-5)


def test_svi_fits_a_truncated_guide_through_its_draws(key):
    def model():
        numpyro.sample("y", dist.Normal(site("x", js.Normal(), 0.0), 1), obs=1.0)

    def guide():
        site("x", js.Normal(numpyro.param("loc", 2.0), 0.5**0.5), 0.0)

    svi = infer.SVI(model, guide, numpyro.optim.Adam(lambda step: 2 / (step + 20)), infer.Trace_ELBO(16))
    assert svi.run(key, 1500, progress_bar=False).params["loc"] == pytest.approx(0.5, abs=0.06)


def test_what_is_no_site_is_refused():
    with pytest.raises(TypeError, match="a site of its own"):
        js.to_numpyro(js.Joint((js.Normal(), js.Normal())))
    with pytest.raises(TypeError, match="one of jaxsample's"):
        js.to_numpyro(dist.Normal())
