import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import stats

import jaxsample as js
from tests.helpers import averages, follows
from tests.sweep import build

INF = math.inf


def between(peer, low, high):
    return lambda x: (peer.cdf(x) - peer.cdf(low)) / (peer.cdf(high) - peer.cdf(low))


@pytest.mark.parametrize(
    ("ours", "cdf"),
    [
        (js.Normal(1, 2), stats.norm(1, 2).cdf),
        (js.Cauchy(1, 2), stats.cauchy(1, 2).cdf),
        (js.Exponential(4), stats.expon(scale=0.25).cdf),
        (js.Uniform(-1, 3), stats.uniform(-1, 4).cdf),
        (js.truncate(js.Normal(), -1, 1), stats.truncnorm(-1, 1).cdf),
        (js.truncate(js.Normal(), 6, 7), stats.truncnorm(6, 7).cdf),
        (js.truncate(js.Normal(), -INF, -40), stats.truncnorm(-INF, -40).cdf),
        (js.truncate(js.Normal(-1e4, 1), 0, INF), stats.expon(scale=1e-4).cdf),
        (js.truncate(js.Exponential(1.5), 0, 2), stats.truncexpon(3, scale=1 / 1.5).cdf),
        (js.truncate(js.Exponential(1), 200, 203), stats.truncexpon(3, loc=200).cdf),
        (js.truncate(js.Cauchy(), 1e3, 1e5), between(stats.cauchy, 1e3, 1e5)),
        (js.truncate(js.Uniform(0, 5), 4, 9), stats.uniform(4, 1).cdf),
    ],
)
def test_draws_follow_scipy(ours, cdf, key):
    assert follows(ours.sample(key, 200_000), cdf)


def test_the_fit_test_sees_a_slightly_wrong_sampler(key):
    assert not follows(js.truncate(js.Normal(), 6, 7).sample(key, 200_000), stats.truncnorm(6, 6.6).cdf)


def test_normal_on_6_to_7_has_mean_6_157(key):
    d = js.truncate(js.Normal(), 6, 7)
    assert d.mean == pytest.approx(6.157, abs=5e-4)
    assert d.mean == pytest.approx(stats.truncnorm(6, 7).mean(), rel=1e-6)
    assert averages(d.sample(key, 200_000), stats.truncnorm(6, 7).mean())


def test_wide_bounds_around_a_tiny_scale_give_no_outlier_in_1e8_draws(key):
    d = js.truncate(js.Normal(0, 1e-6), -1, 1)
    largest = jax.lax.map(lambda key: jnp.abs(d.sample(key, 10**6)).max(), jax.random.split(key, 100)).max()
    # Uniforms of 24 bits would stop at 5.4 scales.
    assert 5.4e-6 < largest < 7e-6


def test_parameters_and_bounds_broadcast(key):
    d = js.truncate(js.Normal(np.zeros((2, 1)), [1, 2, 3]), -1, np.ones((4, 1, 1)))
    assert (d.batch_shape, d.event_shape) == ((4, 2, 3), ())
    results = jax.eval_shape(
        lambda d: (d.sample(key, (5, 0)), d.log_prob(np.zeros((7, 1, 1, 1))), d.sample(key), d.mean, d.valid),
        d,
    )
    assert [result.shape for result in results] == [(5, 0, 4, 2, 3), (7, 4, 2, 3), *[(4, 2, 3)] * 3]
    np.testing.assert_allclose(d.log_mass[3, 1], np.log(1 - 2 * stats.norm.sf([1, 1 / 2, 1 / 3])), rtol=1e-5)


@pytest.mark.parametrize("hard_share", [0.001, 0.3, 1])
@pytest.mark.parametrize("shape", [(), (3,)])
def test_each_element_of_a_large_mixed_batch_follows_its_own_interval(hard_share, shape, key):
    rng = np.random.default_rng(0)
    hard = rng.random(70_001) < hard_share
    low = np.where(hard, rng.uniform(15, 30, hard.shape), rng.uniform(-3, 3, hard.shape)).astype(np.float32)
    draws = np.asarray(js.truncate(js.Normal(), low, low + 1).sample(key, shape))
    levels = stats.truncnorm(low, low + 1).cdf(draws)
    assert follows(levels.ravel(), "uniform") and follows(levels[..., hard].ravel(), "uniform")


def test_no_draw_depends_on_its_neighbours_path(key):
    low = np.linspace(-2, 2, 50_000, dtype=np.float32)
    mixed = np.where(np.arange(low.size) % 7, low, np.float32(30))
    easy, beside_hard = (js.truncate(js.Normal(), bound, bound + 1).sample(key) for bound in (low, mixed))
    np.testing.assert_array_equal(easy[low == mixed], beside_hard[low == mixed])


def test_truncating_twice_intersects():
    twice = js.truncate(js.truncate(js.Normal(), -1, 3), [0, -5], 2)
    np.testing.assert_array_equal(twice.low, [0, -1])
    np.testing.assert_allclose(twice.log_mass, np.log(stats.norm.cdf(2) - stats.norm.cdf([0, -1])), rtol=1e-5)


def test_values_outside_the_bounds():
    d, x = js.truncate(js.Normal(), -1, 2), [-INF, -3, 5, INF, math.nan]
    np.testing.assert_array_equal(d.log_prob(x), [-INF, -INF, -INF, -INF, math.nan])
    np.testing.assert_array_equal(d.cdf(x), [0, 0, 1, 1, math.nan])
    np.testing.assert_array_equal(d.log_ccdf(x), [0, 0, -INF, -INF, math.nan])


def test_moments_that_diverge():
    assert np.isnan(js.Cauchy().mean) and np.isnan(js.truncate(js.Cauchy(), -INF, INF).mean)
    assert js.truncate(js.Cauchy(), 0).mean == INF and js.truncate(js.Cauchy(), high=0).variance == INF


def test_expectation_of_a_pytree_with_a_jump():
    found = js.Normal([0, 1], 1).expectation(lambda x: {"tail": x > 2.5, "powers": jnp.stack([x, x * x])})
    np.testing.assert_allclose(found["tail"], stats.norm.sf([2.5, 1.5]), rtol=1e-4)
    np.testing.assert_allclose(found["powers"], [[0, 1], [1, 2]], atol=1e-5)


def test_divergent_expectation_raises():
    with pytest.raises(js.SamplingError, match="did not converge"):
        js.Cauchy().expectation(jnp.abs)


def test_constants_under_jit_are_as_accurate_as_traced_values(key):
    def figures(loc, low):
        d = js.truncate(js.Normal(loc, 1.0), low, low + 0.01)
        return d.sample(key, 100), d.icdf(0.3), d.log_prob(low), d.cdf(low + 1e-4)

    for folded, traced in zip(jax.jit(lambda: figures(-1e4, 0.0))(), figures(-1e4, 0.0), strict=True):
        np.testing.assert_allclose(folded, traced, rtol=2e-5)


@pytest.mark.parametrize("half", [jnp.float16, jnp.bfloat16])
def test_half_precision_is_computed_in_float32(half, key):
    d = js.truncate(js.Normal(half(0), half(1)), 6, 7)
    draws = d.sample(key, 1000)
    assert {x.dtype for x in jax.eval_shape(lambda: (draws, d.log_prob(draws), d.mean))} == {np.dtype(half)}
    np.testing.assert_array_equal(draws, js.truncate(js.Normal(), 6, 7).sample(key, 1000).astype(half))
    assert (js.Exponential(half(6e4)).sample(key, 10_000) > 0).all()


def test_x64_keeps_the_dtype_of_the_inputs(key):
    with jax.enable_x64():
        narrow = js.truncate(js.Normal(np.float32(0), 1), 0, 2)
        results = jax.eval_shape(lambda d: (d.sample(key), d.icdf(0.5), d.variance), narrow)
        assert all(result.dtype == np.float32 for result in results)
        assert js.Normal(0, 1).sample(key).dtype == np.float64


LEVELS = np.array([0, 1e-30, 1e-9, 1e-3, 0.2, 0.5, 0.7, 0.999, 1], np.float32)


@jax.jit(static_argnums=0)
def summary(family, values, key):
    d = build(family, values)
    draws = d.sample(key, 64)
    return d.icdf(LEVELS), draws, d.log_prob(draws)


def signed_decades(low, high):
    return st.builds(lambda sign, power: sign * 10**power, st.sampled_from([-1, 0, 1]), st.floats(low, high))


@pytest.mark.parametrize("family", ["Normal", "Cauchy", "Exponential", "Uniform"])
@given(
    signed_decades(-3, 5),
    st.floats(-8, 8),
    signed_decades(-3, 5),
    st.floats(-7, 9) | st.just(INF),
    st.integers(0, 99),
)
def test_quantiles_rise_between_the_bounds_and_draws_have_a_density(
    family, loc, log_scale, start, log_width, seed
):
    scale = 10**log_scale
    parameters = {"Exponential": [1 / scale], "Uniform": [-2e5 * scale, 1e10 * scale]}.get(
        family, [loc * scale, scale]
    )
    low = (abs(start) if family == "Exponential" else start) * scale
    values = np.array([*parameters, low, low + 10**log_width * scale], np.float32)
    low, high = values[-2], min(values[-1], values[1] if family == "Uniform" else INF)
    assume(low < high)
    quantiles, draws, log_prob = jax.device_get(summary(family, values, jax.random.key(seed)))
    assert quantiles[0] == low and quantiles[-1] == high
    assert np.all(quantiles[1:] >= quantiles[:-1])
    assert np.all((low <= draws) & (draws <= high) & np.isfinite(draws) & np.isfinite(log_prob))
