"""Four virtual devices give what one gives, and exchange only what the manual says."""

import math
import re
import socket
import subprocess
import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from scipy import stats

import jaxsample as js
from tests.helpers import FALSE_ALARM, LOG_BOUND, METHODS, PlainCauchy, follows, log_gamma_density, quick_only

SIZE = 2**13
EXCHANGE = re.compile(
    r"= (.*?) (all-gather|all-reduce|all-to-all|collective-permute|reduce-scatter)(?:-start)?\("
)


@pytest.fixture(autouse=True)
def _on_the_cpu():
    with jax.default_device(jax.devices("cpu")[0]):
        yield


def rows_of(kind):
    return NamedSharding(Mesh(jax.devices("cpu"), ("rows",), axis_types=(kind,)), P("rows"))


@pytest.fixture(params=[AxisType.Explicit, pytest.param(AxisType.Auto, marks=pytest.mark.slow)], ids=str)
def rows(request):
    return rows_of(request.param)


def run(function, *arguments):
    """The result under jit, and for each kind of exchange the most numbers in one array of it."""
    compiled, most = jax.jit(function).lower(*arguments).compile(), {}
    for types, kind in EXCHANGE.findall(compiled.as_text()):
        sizes = [math.prod(map(int, re.findall(r"\d+", shape))) for shape in re.findall(r"\[(.*?)\]", types)]
        most[kind] = max(most.get(kind, 0), *sizes)
    return compiled(*arguments), most


def is_cut(tree):
    return all(4 * len(leaf.addressable_shards[0].data) == len(leaf) for leaf in jax.tree.leaves(tree))


def assert_same(found, expected, rtol=2e-6):
    jax.tree.map(partial(np.testing.assert_allclose, rtol=rtol, atol=rtol), found, expected)


DISTRIBUTIONS = {
    "central": lambda: js.truncate(js.Normal(), -1.0, 2.0),
    "far": lambda: js.truncate(js.Normal(), np.array([0.0, 30.0, -9.0]), 31.0),
    "gamma": lambda: js.truncate(js.Gamma(3.0), 1.0),
    "poisson": lambda: js.truncate(js.Poisson(4.0), 2),
    "beta": lambda: js.Beta(np.array([0.5, 3.0]), 2.0),
    "negative binomial": lambda: js.NegativeBinomial2(9.0, 2.0),
    "classes": lambda: js.Categorical(np.arange(50.0)),
    "table": lambda: js.Tabulated([0, 1, 3], [1, 2, 0]),
    "density": lambda: js.from_log_density(lambda x: -(x**4)),
    "mixture": lambda: js.Mixture([js.Normal(-1.0), js.Normal(2.0)]),
    "joint": lambda: js.Joint({"a": js.Exponential(), "b": js.MultivariateNormal(0.0, np.eye(2) + 1)}),
}


@pytest.mark.parametrize("name", quick_only(DISTRIBUTIONS, "central", "joint"))
def test_sharded_draws_are_the_unsharded_ones_and_need_no_exchange(name, rows, key):
    d = DISTRIBUTIONS[name]()
    found, exchanged = run(lambda d, key: d.sample(key, SIZE, out_sharding=rows), d, key)
    assert is_cut(found) and not exchanged
    assert_same(found, d.sample(key, SIZE), rtol=2e-5)


def test_the_drop_in_is_sharded_on_two_axes_as_in_jax_random(key, dtype):
    mesh = jax.make_mesh((2, 2), ("x", "y"), devices=jax.devices("cpu"))
    upper = np.arange(1.0, 7.0)
    with jax.set_mesh(mesh):
        found = js.random.truncated_normal(key, 0, upper, (4, 6), out_sharding=P("x", "y"))
    assert found.addressable_shards[0].data.shape == (2, 3)
    assert_same(found, js.random.truncated_normal(key, 0, upper, (4, 6)))


@pytest.mark.slow
def test_sharded_parameters_give_sharded_results(rows, key):
    low = np.linspace(-3, 30, 64, dtype=np.float32)

    def results(low):
        d = js.truncate(js.Normal(), low)
        slopes = jax.grad(lambda low: js.truncate(js.Normal(), low).sample(key).sum())(low)
        return d.sample(key), slopes, d.mean, d.log_prob(low + 1), d.expectation(jnp.tanh), d.valid

    with jax.set_mesh(rows.mesh):
        found = results(jax.device_put(low, rows))
    assert is_cut(found)
    assert_same(found, results(low), rtol=1e-4)


def test_an_estimate_is_the_unsharded_one_and_exchanges_only_sums(rows, key):
    def estimate(key, out_sharding=None):
        proposal = js.Cauchy(10.0, 2.5)
        weighted = js.importance_sample(key, log_gamma_density, proposal, SIZE, out_sharding=out_sharding)
        return weighted.samples, weighted.expectation(lambda x: x)

    (samples, found), exchanged = run(partial(estimate, out_sharding=rows), key)
    assert is_cut(samples) and exchanged.keys() == {"all-reduce"} and exchanged["all-reduce"] < 50
    assert_same((samples, found), estimate(key), rtol=1e-3)
    assert run(lambda key: estimate(key, rows)[1].std_error, key)[1] == {"all-reduce": 1}


@pytest.mark.slow
def test_sharded_weighted_points_keep_every_method_and_their_gradient(rows, key):
    # Every weight on the first device is zero, and f has no derivative there.
    x = np.linspace(-1, 3, SIZE, dtype=np.float32)

    def results(power, x):
        weighted = js.Weighted(x, jnp.where(x > 0, power * jnp.log(jnp.abs(x)), -jnp.inf))
        estimates = [
            each.expectation(lambda x: jnp.sqrt(power * x))
            for each in (weighted, weighted.smoothed(), weighted.resample(key).resample(key, SIZE // 2))
        ]
        return sum(each.value for each in estimates), (estimates, weighted.ess, weighted.pareto_k)

    found, expected = (jax.jit(jax.grad(results, has_aux=True))(2.0, y) for y in (jax.device_put(x, rows), x))
    assert_same(found, expected, rtol=2e-3)


def test_under_a_set_mesh_a_target_may_close_over_its_arrays(rows, key):
    def mean(shift, out_sharding=None):
        centres = shift * jnp.arange(2.0)

        def log_target(x):
            return -jnp.sum(jax.nn.relu(x - centres) + jnp.where(x > -9, x * x, 99))

        proposal = js.Cauchy(jnp.zeros(2))
        weighted = js.importance_sample(key, log_target, proposal, SIZE, out_sharding=out_sharding)
        return weighted.expectation(lambda x: jnp.sum(x * centres)).value

    expected, key = jax.jit(jax.value_and_grad(mean))(0.5), np.asarray(jax.random.key_data(key))
    with jax.set_mesh(rows.mesh):
        found = jax.jit(jax.value_and_grad(partial(mean, out_sharding=P("rows"))))(0.5)
    assert_same(found, expected, rtol=1e-4)


def lopsided_weights():
    log_weights = np.random.default_rng(0).normal(size=SIZE).astype(np.float32)
    return (
        log_weights,
        log_weights + np.linspace(0, 30, SIZE, dtype=np.float32),
        log_weights - np.linspace(0, 30, SIZE, dtype=np.float32),
    )


@pytest.mark.parametrize("method", quick_only(METHODS, "systematic"))
def test_resampling_across_shards_is_exact_and_gathers_no_particles(method, rows, key):
    def resampled(key, log_weights):
        return js.resample(key, log_weights, method=method, out_sharding=rows)

    for log_weights in lopsided_weights():
        found, exchanged = run(resampled, key, jax.device_put(log_weights, rows))
        assert is_cut(found.indices) and exchanged.pop("collective-permute") <= SIZE // 4 + 1
        assert max(exchanged.values()) <= 4
        if method in ("systematic", "stratified"):
            assert_same(found, js.resample(key, log_weights, method=method), rtol=1e-5)
        shares = np.exp(log_weights.astype(float)).cumsum()
        reached = np.bincount(found.indices, minlength=SIZE).cumsum() / SIZE
        assert stats.kstwo.sf(np.abs(reached - shares / shares[-1]).max(), SIZE) > FALSE_ALARM


def test_resampled_particles_move_between_neighbours_alone(rows, key):
    points, log_weights = {"x": np.arange(3 * SIZE).reshape(SIZE, 3)}, lopsided_weights()[1]
    sharded = js.Weighted(*jax.device_put((points, log_weights), rows))
    found = sharded.resample(key).samples
    assert is_cut(found)
    assert_same(found, js.Weighted(points, log_weights).resample(key).samples, rtol=0)
    exchanged = run(lambda key: sharded.resample(key).samples, key)[1]
    assert exchanged.pop("collective-permute") == 3 * SIZE // 4 and max(exchanged.values()) <= 4


@pytest.mark.parametrize("log_bound", [LOG_BOUND, pytest.param(None, marks=pytest.mark.slow)])
def test_rejection_runs_on_each_shard_with_its_own_stream(log_bound, rows, key):
    sample = partial(
        js.rejection_sample, log_target=log_gamma_density, proposal=PlainCauchy(), num_samples=SIZE
    )
    draws, exchanged = run(partial(sample, log_bound=log_bound, out_sharding=rows), key)
    assert draws.ok and is_cut((draws.samples, draws.mask)) and exchanged == {"all-reduce": 1}
    assert follows(draws.samples, stats.gamma(10).cdf) and len(np.unique(draws.samples)) > 0.99 * SIZE
    assert abs(int(draws.num_proposed) / SIZE / math.exp(draws.log_bound) - 1) < 0.05


def test_a_fault_on_one_shard_fails_them_all(rows, key):
    def log_target(x):
        return jnp.where(x == spike, 9.0, 0.0)

    batch = partial(js.rejection_batch, key, proposal=js.Uniform(0.0, 1.0), num_proposals=64, log_bound=0.0)
    spike = np.asarray(batch(lambda x: 0.0, out_sharding=rows).samples)[-1]
    with pytest.raises(js.SamplingError, match="envelope is too low") as caught:
        batch(log_target, out_sharding=rows)
    assert not caught.value.result.mask.any()


@pytest.mark.slow
def test_a_box_runs_its_rejection_on_each_shard(rows, key):
    d = js.truncate(js.MultivariateNormal(0.0, np.eye(2)), 1.0)
    found, exchanged = run(lambda key: d.sample(key, SIZE, out_sharding=rows), key)
    assert is_cut(found) and not exchanged and len(np.unique(found, axis=0)) == SIZE
    assert follows(np.asarray(found)[:, 1], stats.truncnorm(1, np.inf).cdf)


def test_bad_shardings_and_sizes_are_refused_by_name(key):
    rows = rows_of(AxisType.Explicit)
    with pytest.raises(ValueError, match="do not divide"):
        js.Normal().sample(key, 6, out_sharding=rows)
    with pytest.raises(ValueError, match=r"needs jax\.set_mesh"):
        js.Normal().sample(key, 8, out_sharding=P("rows"))
    with pytest.raises(ValueError, match="multiple of the 4 shards"):
        js.resample(key, jax.device_put(np.zeros(8), rows), 6)
    with pytest.raises(ValueError, match="number of draws in one call"):
        js.Normal().sample(key, (2**17, 2**16), out_sharding=rows)
    with jax.enable_x64(), pytest.raises(ValueError, match="random words in one call"):
        js.Normal().sample(key, 2**31, out_sharding=rows)


def test_two_processes_give_what_one_gives():
    with socket.socket() as free:
        free.bind(("localhost", 0))
        address = f"localhost:{free.getsockname()[1]}"
    command = [sys.executable, "-m", "tests.two_processes", address]
    processes = [subprocess.Popen([*command, str(number)]) for number in range(2)]
    try:
        assert [process.wait(timeout=200) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()


@pytest.mark.parametrize(("batch_shape", "sample_shape"), [((), (4,)), ((4,), ())])
def test_few_sharded_samples_from_long_table_match_unsharded(batch_shape, sample_shape, key):
    d = js.Categorical(logits=np.random.default_rng(0).normal(size=(*batch_shape, 2000)))
    actual = d.sample(key, sample_shape, out_sharding=rows_of(AxisType.Explicit))
    np.testing.assert_array_equal(actual, d.sample(key, sample_shape))
