import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import jaxsample as js
from jaxsample.numerics.shards import WHOLE
from jaxsample.samplers import offspring
from tests.helpers import FALSE_ALARM, METHODS, SIGMAS, scratch_bytes

LARGE = 2**24
each_method = pytest.mark.parametrize("method", METHODS)


def counts_of(key, log_weights, count=None, method="systematic"):
    indices = np.asarray(js.resample(key, log_weights, count, method=method).indices)
    assert (
        len(indices) == (count or len(log_weights))
        and indices.min() >= 0
        and indices.max() < len(log_weights)
    )
    return np.bincount(indices, minlength=len(log_weights))


def expected_counts(log_weights, count):
    """For the weights as float32 computes them."""
    weights = np.asarray(jnp.exp(jnp.float32(log_weights - np.max(log_weights))), float)
    return count * weights / weights.sum()


@pytest.mark.xdist_group("large")
@pytest.mark.parametrize("method", ["systematic", "stratified", "residual"])
@pytest.mark.parametrize("size", [1, 3, 100_003, LARGE])
def test_equal_weights_keep_every_particle_once(size, method, key):
    assert (counts_of(key, np.full(size, -1e8, np.float32), method=method) == 1).all()


@pytest.mark.xdist_group("large")
@each_method
def test_counts_at_2_to_the_24_particles(method, key):
    rng = np.random.default_rng(0)
    log_weights = np.where(rng.random(LARGE) < 0.3, -np.inf, rng.standard_normal(LARGE)).astype(np.float32)
    log_weights[[0, -1]] = -np.inf
    counts, expected = counts_of(key, log_weights, method=method), expected_counts(log_weights, LARGE)
    assert not counts[expected == 0].any()
    if method == "systematic":
        assert np.abs(counts - expected).max() < 1
    elif method == "stratified":
        assert np.abs(np.cumsum(counts - expected)).max() < 1 + 1e-4
    elif method == "residual":
        assert (counts >= np.floor(expected)).all()
    else:
        # A float32 running sum starves light particles first.
        by_weight = np.searchsorted(np.geomspace(0.01, 30, 30), expected)
        groups = (np.bincount(by_weight, values) for values in (counts, expected))
        assert stats.chisquare(*groups).pvalue > FALSE_ALARM


@pytest.mark.xdist_group("large")
def test_multinomial_never_collapses(key):
    counts = counts_of(key, np.zeros(LARGE, np.float32), method="multinomial")
    shares = np.append(stats.poisson(1).pmf(range(8)), stats.poisson(1).sf(7))
    assert stats.chisquare(np.bincount(np.minimum(counts, 8)), LARGE * shares).pvalue > FALSE_ALARM
    assert stats.chisquare(counts.reshape(256, -1).sum(axis=1)).pvalue > FALSE_ALARM


@each_method
@pytest.mark.parametrize("count", [1, 4, 50])
def test_counts_are_unbiased(method, count, key):
    shares, repeats = np.array([0.01, 0.4, 0, 0.07, 0.22, 0.3]), 50_000
    log_weights = jnp.log(jnp.float32(shares))
    indices = jax.vmap(lambda key: js.resample(key, log_weights, count, method=method).indices)(
        jax.random.split(key, repeats)
    )
    found = np.bincount(np.ravel(indices), minlength=6) / (repeats * count)
    assert np.all(np.abs(found - shares) <= SIGMAS * np.sqrt(shares * (1 - shares) / (repeats * count)))


@pytest.mark.parametrize(
    ("method", "shares"), [("multinomial", [0.09, 0.42, 0.49]), ("stratified", [0, 0.6, 0.4])]
)
def test_the_joint_law_of_two_draws(method, shares, key):
    log_weights = jnp.log(jnp.array([0.3, 0.7]))
    indices = jax.vmap(lambda key: js.resample(key, log_weights, method=method).indices)(
        jax.random.split(key, 100_000)
    )
    np.testing.assert_allclose(
        np.bincount(indices.sum(axis=1)) / 100_000, shares, atol=SIGMAS * 0.5 / 100_000**0.5
    )


def test_multinomial_with_far_more_particles_than_draws_or_the_reverse(key):
    indices = js.resample(key, np.zeros(10**6), 5000, method="multinomial").indices
    assert stats.kstest(np.asarray(indices) / 1e6, "uniform").pvalue > FALSE_ALARM
    counts = counts_of(key, np.log([0.5, 1e-4, 0.4999]), 10**6, "multinomial")
    assert stats.chisquare(counts, [500_000, 100, 499_900]).pvalue > FALSE_ALARM


@each_method
@given(
    st.lists(st.floats(-120, 20, width=32) | st.just(-math.inf), min_size=12, max_size=12).filter(
        lambda w: max(w) > -math.inf
    ),
    st.sampled_from([5, 1000]),
    st.integers(0, 2**31 - 1),
)
def test_any_weights(method, log_weights, count, seed):
    log_weights = np.float32(log_weights)
    counts, expected = (
        counts_of(jax.random.key(seed), log_weights, count, method),
        expected_counts(log_weights, count),
    )
    assert not counts[expected == 0].any()
    assert np.abs(counts - expected).max() <= {"systematic": 1, "stratified": 2}.get(method, 12 + count / 10)


def test_log_weights_near_minus_1e8(key):
    counts = counts_of(key, [-1e8, -1e8 - 8, -1e8], 100_000)
    np.testing.assert_allclose(counts, 100_000 * special.softmax([0, -8, 0]), atol=1)


def test_summaries_and_their_gradient(key, dtype):
    log_weights = np.random.default_rng(0).normal(-500, 2, 1000).astype(dtype)
    result, shares = js.resample(key, log_weights), special.softmax(log_weights.astype(float))
    assert result.log_mean_weight == pytest.approx(special.logsumexp(log_weights) - math.log(1000))
    assert result.ess == pytest.approx(1 / (shares @ shares), rel=1e-5)
    assert np.abs(np.bincount(result.indices, minlength=1000) - 1000 * shares).max() < 1
    slopes = jax.grad(lambda log_weights: js.resample(key, log_weights).log_mean_weight)(log_weights)
    np.testing.assert_allclose(slopes, shares, rtol=1e-4)


@each_method
def test_unusable_weights_raise_or_give_identity_indices_and_a_status(method, key):
    rows = np.zeros((4, 3000), np.float32)
    rows[0, 1:], rows[1, 1234], rows[2, 1234], rows[3] = -math.inf, math.nan, math.inf, -math.inf
    for row, message in zip(rows[1:], ["NaN", r"\+inf", "all -inf"], strict=True):
        with pytest.raises(ValueError, match=f"log_weights .*{message}"):
            js.resample(key, row, method=method)
    result = jax.vmap(lambda row: js.resample(key, row, method=method))(rows)
    names = [js.Status(status).name for status in result.status.tolist()]
    assert names == ["OK", "NAN_WEIGHT", "INFINITE_WEIGHT", "ZERO_WEIGHTS"]
    assert not result.indices[0].any() and (np.asarray(result.indices[1:]) == np.arange(3000)).all()
    np.testing.assert_array_equal(np.isfinite(result.log_mean_weight), result.ok)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((np.zeros((2, 3)),), {}, "must have one axis"),
        (([],), {}, "the length of log_weights"),
        (([0], 2**31), {}, "num_samples must be between"),
        (([0],), {"method": "sorted"}, "method must be one of"),
    ],
)
def test_a_bad_argument_is_named(arguments, options, message, key):
    with pytest.raises(ValueError, match=message):
        js.resample(key, *arguments, **options)


@each_method
def test_memory_is_linear(method, key):
    log_weights = jax.ShapeDtypeStruct((10**8,), np.float32)
    assert scratch_bytes(lambda key, w: js.resample(key, w, method=method), key, log_weights) < 80 * 10**8


def test_multinomial_loop_for_crowded_subcells_matches_unrolled_pairs(key, monkeypatch):
    weights = jnp.asarray(np.random.default_rng(0).random(100_000, np.float32))
    expected = offspring.multinomial(key, weights, 1024, WHOLE)
    monkeypatch.setattr(offspring, "_USUAL_PAIRS", 0)
    np.testing.assert_array_equal(offspring.multinomial(key, weights, 1024, WHOLE), expected)


@pytest.mark.parametrize("method", ["stratified", "multinomial"])
def test_rbg_key_gives_unbiased_counts(method):
    keys = jax.random.split(jax.random.key(0, impl="rbg"), 20_000)
    indices = jax.lax.map(lambda key: js.resample(key, jnp.zeros(5), 1, method=method).indices[0], keys)
    assert stats.chisquare(np.bincount(indices)).pvalue > FALSE_ALARM
