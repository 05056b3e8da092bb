"""Mixtures and joints, and every new kind of distribution as a proposal."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec
from scipy import optimize, special, stats

import jaxsample as js
from tests.helpers import SIGMAS, differences, follows, scratch_bytes

pytestmark = pytest.mark.xdist_group("mixtures")
WEIGHTS = np.array([0.25, 0.75])
PARTS = stats.norm(-1, 1), stats.expon(scale=0.5)


def unlike():
    return js.Mixture([js.Normal(-1, 1), js.Exponential(2)], probs=[1, 3])


def unlike_cdf(x):
    return sum(weight * part.cdf(x) for weight, part in zip(WEIGHTS, PARTS, strict=True))


def test_unlike_components_have_the_whole_interface(key):
    d, x = unlike(), np.array([-30, -1, 0.5, 3, 100])
    for ours, theirs in (("log_prob", "logpdf"), ("log_cdf", "logcdf"), ("log_ccdf", "logsf")):
        truth = special.logsumexp([getattr(part, theirs)(x) for part in PARTS], 0, WEIGHTS[:, None])
        np.testing.assert_allclose(getattr(d, ours)(x), truth, rtol=1e-5, atol=1e-7)
    levels = np.array([1e-30, 0.1, 0.5, 0.9])
    np.testing.assert_allclose(unlike_cdf(d.icdf(levels)), levels, rtol=5e-5)
    np.testing.assert_allclose([d.mean, d.variance], [1 / 8, 55 / 64], rtol=1e-6)
    assert follows(d.sample(key, 10**5), unlike_cdf) and (d.low, d.high) == (-np.inf, np.inf)


@pytest.mark.slow
def test_truncation_reweighs_components_and_drops_those_it_misses(key):
    lows, highs = np.array([-3, -40, 1]), np.array([-2, -39, 2])
    d = js.truncate(unlike(), lows, highs)
    np.testing.assert_allclose(d.log_mass[1], np.log(0.25) + stats.norm.logcdf(-38), rtol=1e-6)
    np.testing.assert_allclose(
        d.log_mass[::2], np.log(unlike_cdf(highs[::2]) - unlike_cdf(lows[::2])), rtol=1e-6
    )
    np.testing.assert_allclose(d.mean[:2], stats.truncnorm.mean(lows[:2] + 1, highs[:2] + 1, -1), rtol=1e-6)
    np.testing.assert_allclose(d.expectation(lambda x: x), d.mean, rtol=1e-6)
    assert follows(
        d.sample(key, 10**4)[:, 2],
        lambda x: (unlike_cdf(x) - unlike_cdf(1)) / (unlike_cdf(2) - unlike_cdf(1)),
    )
    assert d.icdf(np.array([[0], [1]])).tolist() == [lows.tolist(), highs.tolist()]
    with pytest.raises(ValueError, match="some of the probability"):
        js.truncate(js.Mixture([js.Uniform(0, 1), js.Uniform(2, 3)]), 1.2, 1.8)


def test_a_batch_axis_or_a_list_gives_many_components_in_linear_memory(key):
    locs = np.linspace(0, 30, 1000) ** 1.5
    d, x = js.Mixture(js.Normal(locs, 2)), np.array([-5.0, 3, 70])
    np.testing.assert_allclose(
        d.log_prob(x), np.log(stats.norm.pdf(x[:, None], locs, 2).mean(axis=1)), rtol=1e-5
    )
    assert follows(d.sample(key, 3000), lambda x: stats.norm.cdf(x[:, None], locs, 2).mean(axis=1))
    assert scratch_bytes(lambda d, x: d.log_prob(x), d, np.zeros(10**5)) < 100 * 10**5
    listed = js.Mixture([js.Normal(loc, 1) for loc in (0, 1, 5)], logits=np.log([[1, 1, 2], [1, 2, 1]]))
    np.testing.assert_allclose(listed.mean, [11 / 4, 7 / 4], rtol=1e-6)


@pytest.mark.slow
def test_counts_mix_too(key):
    d = js.Mixture([js.Categorical([1]), js.Geometric(0.25)], probs=[0.6, 0.4])
    counts = np.arange(5)
    np.testing.assert_allclose(d.cdf(counts), 1 - 0.4 * 0.75 ** (counts + 1), rtol=1e-6)
    assert d.icdf(d.cdf(counts)).tolist() == counts.tolist() and d.mean == pytest.approx(1.2)


def pair(p):
    return js.Mixture([js.Normal(-p[1], 1), js.Normal(p[1], 1)], probs=[1 - p[0], p[0]])


def test_draws_have_gradients_in_weights_unless_mass_would_cross_a_gap(key):
    slopes = jax.jit(jax.grad(lambda p: pair(p).sample(key, 10**5).mean()))
    np.testing.assert_allclose(slopes((0.3, 1.0)), [2, -0.4], atol=0.01)
    np.testing.assert_allclose(slopes((0.3, 10.0)), [np.nan, -0.4], atol=0.01)
    np.testing.assert_allclose(jax.grad(lambda p: pair(p).mean)((0.3, 10.0)), [20, -0.4], rtol=1e-6)


@pytest.mark.slow
def test_gradients_of_quantiles_and_expectations_match_differences(dtype):
    def ours(p):
        d = js.truncate(pair(p), p[2])
        return jnp.stack([d.icdf(p[3]), d.expectation(lambda x: x > 1), d.log_mass])

    def truth(p):
        def above(x):
            return (1 - p[0]) * stats.norm.sf(x, -p[1]) + p[0] * stats.norm.sf(x, p[1])

        quantile = optimize.brentq(lambda x: above(x) / above(p[2]) - (1 - p[3]), -9, 9, xtol=1e-14)
        return np.array([quantile, above(1) / above(p[2]), np.log(above(p[2]))])

    at, tolerance = np.array([0.3, 1.5, -2, 0.6]), 1e-4 if dtype == "float32" else 1e-7
    slopes = differences(truth, at)
    np.testing.assert_allclose(
        jax.jit(jax.jacrev(ours))(at.astype(dtype)), slopes, rtol=tolerance, atol=tolerance
    )


def test_a_joint_is_a_proposal_over_pytrees(key):
    joint = js.Joint({"slope": js.Normal([0, 1], 2), "kind": js.Categorical([1, 1])})
    points = joint.sample(key, 4)
    assert (
        jax.tree.map(np.shape, points)
        == {"slope": (4, 2), "kind": (4,)}
        == jax.tree.map(
            lambda shape: (4, *shape), joint.event_shape, is_leaf=lambda node: isinstance(node, tuple)
        )
    )
    truth = stats.norm.logpdf(points["slope"], [0, 1], 2).sum(axis=1) + np.log(0.5)
    np.testing.assert_allclose(joint.log_prob(points), truth, rtol=1e-6)

    def log_target(point):
        return -jnp.sum(point["slope"] ** 2) / 2 + point["kind"].astype(float)

    estimate = js.importance_sample(key, log_target, joint, 4000).integral()
    assert abs(estimate.value - 2 * np.pi * (1 + np.e)) < SIGMAS * estimate.std_error


@pytest.mark.slow
def test_a_mixture_of_joints(key):
    d = js.Mixture([js.Joint((js.Normal(loc, 1), js.Normal(-loc, 1))) for loc in (-9, 9)], probs=[1, 3])
    first, second = map(np.asarray, d.sample(key, 4000))
    assert follows(first + second, stats.norm(0, 2**0.5).cdf)
    assert stats.binomtest(int((first > 0).sum()), 4000, 0.75).pvalue > 1e-6
    assert d.log_prob((9.0, -9.0)) == pytest.approx(np.log(0.75 / 2 / np.pi), rel=1e-6)
    with pytest.raises(TypeError, match="only sample and log_prob"):
        d.cdf(0.0)


OWN = {
    "from_log_density": lambda a: js.from_log_density(lambda x: -a * x, 0, 4),
    "Tabulated": lambda a: js.Tabulated([0, 1, 4], jnp.stack([a, a, a / 2])),
    "Histogram": lambda a: js.Histogram(jnp.stack([a, 2 * a]), [0, 1, 4]),
    "BrokenPowerLaw": lambda a: js.BrokenPowerLaw(jnp.stack([0 * a, -a]), [0, 1, 4]),
    "Mixture": lambda a: js.Mixture([js.Exponential(a), js.Histogram([1], [0, 4])]),
    "Empirical": lambda a: js.Empirical(a * jnp.arange(1.0, 5.0)),
    "Categorical": lambda a: js.Categorical(a * jnp.arange(1.0, 5.0)),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", OWN)
def test_each_is_a_proposal(name, key):
    proposal = OWN[name](jnp.float32(0.5))

    def log_target(x):
        return proposal.log_prob(x) - x.astype(float)

    tilt = proposal.expectation(lambda x: jnp.exp(-x.astype(float)))
    estimate = js.importance_sample(key, log_target, proposal, 20_000).integral()
    draws = js.rejection_sample(key, log_target, proposal, 20_000, log_bound=1e-5)
    assert abs(estimate.value - tilt) < SIGMAS * estimate.std_error
    assert draws.acceptance_rate == pytest.approx(float(tilt), rel=0.04)


@pytest.mark.slow
@pytest.mark.parametrize("name", OWN)
def test_each_agrees_under_vmap_scan_and_shard_map_and_lowers_for_cuda(name, key):
    def run(key, a):
        d = js.truncate(OWN[name](a), 1)
        x = d.sample(key, 20_000)
        return x.astype(float), d.log_prob(x[:9]), d.icdf(0.5).astype(float)

    inputs, mesh = (
        (jax.random.split(key, 2), jnp.array([0.5, 0.75])),
        jax.make_mesh((2,), ("i",), (jax.sharding.AxisType.Auto,)),
    )
    looped = jax.lax.map(lambda pair: run(*pair), inputs)
    sharded = jax.shard_map(
        lambda *pair: jax.tree.map(lambda leaf: leaf[None], run(pair[0][0], pair[1][0])),
        mesh=mesh,
        in_specs=PartitionSpec("i"),
        out_specs=PartitionSpec("i"),
    )
    for other in (jax.vmap(run), sharded):
        for found, truth in zip(jax.jit(other)(*inputs), looped, strict=True):
            np.testing.assert_allclose(found, truth, rtol=1e-5, atol=1e-5)
    assert (
        "callback" not in jax.export.export(jax.jit(run), platforms=["cuda"])(key, inputs[1][0]).mlir_module()
    )


@pytest.mark.parametrize(
    ("build", "error", "words"),
    [
        (lambda: js.Mixture([]), ValueError, "list of distributions"),
        (lambda: js.Mixture(js.Normal()), ValueError, "batch axis"),
        (lambda: js.Mixture([js.Normal(), stats.norm()]), TypeError, "jaxsample's distributions"),
        (lambda: js.Mixture([js.Normal(), js.Poisson(1)]), TypeError, "a density and counts"),
        (lambda: js.Mixture([js.Normal()] * 2, probs=[1, 2, 3]), ValueError, "each of 2 components, got 3"),
        (lambda: js.Mixture([js.Normal()] * 2, probs=[1, -2]), ValueError, "probs=-2.0 at index 1"),
        (lambda: js.Mixture([js.Normal([0, 1]), js.Normal([0, 1, 2])]), ValueError, "do not broadcast"),
        (lambda: js.Joint({"a": js.Normal(), "b": 2.0}), TypeError, r"components\['b'\]"),
        (lambda: js.Joint([js.Normal()]).log_prob({"a": 1.0}), ValueError, "structure"),
    ],
)
def test_bad_components_are_named(build, error, words):
    with pytest.raises(error, match=words):
        build()
