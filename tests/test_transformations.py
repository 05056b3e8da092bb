"""Every sampler gives the same result however it is called."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec
from scipy import stats

import jaxsample as js
from jaxsample.numerics.backend import as_accelerator
from tests.helpers import FALSE_ALARM, LOG_BOUND, PlainCauchy, log_gamma_density


def truncated(key, shift):
    d = js.truncate(js.Normal(0.0, 1.0), shift * 40, shift * 40 + 1)
    return d.sample(key, 3000), d.log_prob(shift * 40)


def quadrature(key, shift):
    d = js.truncate(js.Exponential(1 + shift), 0.0, 3.0)
    return d.expectation(lambda x: jnp.where(x > 1, x, 0)), d.icdf(0.3)


def per_element(key, shift):
    low = jnp.linspace(-1, 1, 20_001, dtype=shift.dtype) * shift * 30
    return js.truncate(js.Normal(0.0, 1.0), low, low + 1).sample(key)


def tabulated(key, shift):
    return js.truncate(js.Gamma(2 + shift), 1.0).sample(key, 9000)


def counts(key, shift):
    d = js.truncate(js.Poisson(2 + shift), 1 + shift)
    return d.sample(key, 9000), d.log_prob(3), d.expectation(lambda k: k % 2)


def rejection(key, shift):
    draws = js.rejection_sample(
        key, log_gamma_density, js.Cauchy(10.0, 5 + shift), 300, log_bound=LOG_BOUND + shift
    )
    return draws.samples, draws.num_proposed, draws.status


def batch(key, shift):
    draws = js.rejection_batch(
        key, log_gamma_density, js.Cauchy(10.0, 5 + shift), 300, log_bound=LOG_BOUND + shift
    )
    return draws.samples, draws.mask, draws.status


def importance(key, shift):
    weighted = js.importance_sample(
        key, lambda x: log_gamma_density(x - shift), js.Cauchy(10 + shift, 2.5), 3000
    )
    estimate = weighted.resample(key).expectation(lambda x: x)
    return weighted.integral().value, weighted.ess, estimate.value, estimate.std_error, estimate.status


def multinomial(key, shift):
    return js.resample(key, jnp.arange(3000, dtype=shift.dtype) % 3 * shift, method="multinomial").indices


def found_bound(key, shift):
    draws = js.rejection_sample(key, log_gamma_density, js.Cauchy(10.0, 5 + shift), 30)
    return draws.samples, draws.log_bound, draws.status


def sobol(key, shift):
    proposal = js.MultivariateNormal(shift, 2 * jnp.eye(2, dtype=shift.dtype))
    weighted = js.importance_sample(key, lambda x: -jnp.sum(x * x), proposal, 512, qmc=True).smoothed()
    return weighted.samples, weighted.integral().value, weighted.integral().std_error


def fitted(key, shift):
    proposal = js.fit_proposal(key, lambda x: -jnp.sum((x - shift) ** 2), jnp.ones(2, shift.dtype))
    return proposal.log_prob(jnp.zeros(2, shift.dtype)), proposal.status


def rare(key, shift):
    found = js.rare_event(key, lambda x: x, js.Normal(shift, 1.0), 6 - shift, 20_000)
    # Rounding may steer the search, so only the first digits are the same.
    return jnp.round(found.log_value), found.status


def box(key, shift):
    d = js.truncate(js.MultivariateNormal(shift, jnp.eye(3, dtype=shift.dtype) + 1), 2 * shift)
    return d.sample(key, 20), d.mass(key, 256).log_value, d.log_prob(jnp.ones(3, shift.dtype))


def with_vmap(run, keys, shifts):
    return jax.vmap(run)(keys, shifts)


def with_scan(run, keys, shifts):
    return jax.lax.scan(lambda _, inputs: (None, run(*inputs)), None, (keys, shifts))[1]


def with_shard_map(run, keys, shifts):
    def on_shard(keys, shifts):
        return jax.tree.map(lambda leaf: leaf[None], run(keys[0], shifts[0]))

    mesh = jax.sharding.Mesh(jax.devices("cpu")[:2], "problems")
    spec = PartitionSpec("problems")
    return jax.jit(jax.shard_map(on_shard, mesh=mesh, in_specs=spec, out_specs=spec))(keys, shifts)


def with_export(run, keys, shifts):
    legacy = jax.random.key_data(keys)
    exported = jax.export.export(jax.jit(run), platforms=["cpu", "cuda"])(legacy[0], shifts[0])
    return stack(map(jax.export.deserialize(exported.serialize()).call, legacy, shifts))


def with_a_gpus_code(run, keys, shifts):
    with as_accelerator(True):
        return stack(map(jax.jit(run), keys, shifts))


def with_a_mesh_set(run, keys, shifts):
    keys, shifts = np.asarray(jax.random.key_data(keys)), np.asarray(shifts)
    with jax.set_mesh(jax.make_mesh((2,), ("unused",), devices=jax.devices("cpu")[:2])):
        return stack(map(jax.jit(run), keys, shifts))


def stack(results):
    return jax.tree.map(lambda *leaves: np.stack(leaves), *results)


def each_sampler(test):
    runs = [truncated, per_element, rejection, batch, importance, multinomial]
    marked = [pytest.param(run, marks=pytest.mark.xdist_group(run.__name__)) for run in runs]
    for run in (quadrature, tabulated, counts, found_bound, sobol, fitted, rare, box):
        marked.append(pytest.param(run, marks=[pytest.mark.xdist_group(run.__name__), pytest.mark.slow]))
    return pytest.mark.parametrize("run", marked)(test)


@each_sampler
@pytest.mark.parametrize(
    "transformed",
    [
        with_vmap,
        with_scan,
        with_shard_map,
        with_export,
        with_a_gpus_code,
        pytest.param(with_a_mesh_set, marks=pytest.mark.slow),
    ],
)
def test_transformation_agrees_with_eager_calls(run, transformed, key):
    keys, shifts = jax.random.split(key), jnp.array([0.0, 0.5])
    eager = stack(map(run, keys, shifts))
    for found, right in zip(*map(jax.tree.leaves, (transformed(run, keys, shifts), eager)), strict=True):
        np.testing.assert_allclose(found, right, rtol=2e-5, atol=2e-5, equal_nan=False)


@pytest.mark.slow
@pytest.mark.parametrize("proposal", [js.Cauchy(10, 5), PlainCauchy()], ids=["ours", "plain"])
def test_under_shard_map_any_one_input_may_vary_alone(proposal, key):
    def run(_, shift):
        def log_target(x):
            return log_gamma_density(x - shift)

        return (
            js.rejection_sample(key, log_target, proposal, 5, log_bound=2.0).samples,
            js.rejection_sample(key, log_gamma_density, proposal, 5, log_bound=1 + shift).samples,
            js.importance_sample(key, log_target, proposal, 200).expectation(lambda x: x * shift).value,
            js.Weighted(jnp.arange(5.0), jnp.arange(5.0) * shift).integral(lambda x: x + shift).value,
            js.Uniform().expectation(lambda x: x * shift),
        )

    found, right = (f(run, jnp.zeros(2), jnp.array([0.25, 0.5])) for f in (with_shard_map, with_scan))
    for pair in zip(found, right, strict=True):
        np.testing.assert_allclose(*pair, rtol=2e-5, equal_nan=False)


@each_sampler
@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_with_x64_results_have_the_inputs_dtype(run, precision, key):
    with jax.enable_x64():
        results = jax.tree.leaves(jax.eval_shape(run, key, jnp.asarray(0.5, precision)))
    assert {str(leaf.dtype) for leaf in results} <= {precision, "int32", "bool"}


@pytest.mark.parametrize("run", [rejection, multinomial])
def test_other_key_types_work(run):
    keys = [jax.random.key(0, impl=impl) for impl in ("philox4x32", "threefry2x32")]
    found, usual = (np.sort(jax.tree.leaves(run(key, jnp.float32(0.5)))[0]) for key in keys)
    assert (found != usual).any() and stats.ks_2samp(found, usual).pvalue > FALSE_ALARM


@each_sampler
def test_a_repeated_eager_call_does_not_recompile(run, compilations):
    first, second = [(jax.random.key(seed), jnp.float32(seed / 4)) for seed in (1, 2)]
    run(*first)
    compilations.clear()
    run(*second)
    assert not compilations
    jax.jit(lambda key: key)(first[0])
    assert compilations


def test_a_changed_global_is_never_stale(key):
    settings = {"loc": 0.0}

    def log_target(x):
        return -0.5 * (x - settings["loc"]) ** 2

    for settings["loc"] in (0.0, 2.0):
        estimate = js.importance_sample(key, log_target, js.Cauchy(), 10_000).expectation(lambda x: x)
        assert estimate.value == pytest.approx(settings["loc"], abs=0.1)


@pytest.mark.slow
def test_vmap_over_a_distribution():
    d = js.truncate(js.Normal(jnp.zeros(3), jnp.ones(3)), jnp.array([-1.0, 6, 30]))
    np.testing.assert_allclose(jax.vmap(lambda d: d.icdf(0.5))(d), d.icdf(0.5), rtol=1e-6)
