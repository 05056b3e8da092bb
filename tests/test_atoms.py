"""Categorical and Empirical, and the exact sums and choices behind them."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import jaxsample as js
from jaxsample.numerics.lottery import lottery
from tests.helpers import FALSE_ALARM, SIGMAS, follows, scratch_bytes

pytestmark = pytest.mark.xdist_group("atoms")


def fits(draws, probs):
    counts, probs = np.bincount(draws, minlength=len(probs)), probs / probs.sum()
    return not counts[probs == 0].any() and (
        stats.chisquare(counts[probs > 0], probs[probs > 0] * len(draws)).pvalue > FALSE_ALARM
    )


@pytest.mark.parametrize("draws", [2000, 10**6])
def test_classes_are_drawn_by_their_probabilities_in_independent_order(key, draws):
    probs = np.random.default_rng(0).uniform(1, 3, 100) * (np.arange(100) % 3 > 0)
    found = np.asarray(js.Categorical(probs).sample(key, draws))
    assert found.dtype == np.int32 and fits(found, probs) and not fits(found, probs**3)
    assert abs(np.corrcoef(found[1:], found[:-1])[0, 1]) < SIGMAS / np.sqrt(draws)


def test_ten_million_classes_keep_their_rare_ones(key):
    # Past the first class, a float32 running sum would not move at all.
    probs = np.where(np.arange(10**7) % 2, 0, 2e-9).astype(np.float32)
    probs[0] = 1
    d = js.Categorical(probs)
    draws = np.asarray(d.sample(key, 4 * 10**6))
    assert not (draws % 2).any()
    assert fits((draws + 10**6 - 1) // 10**6, np.append(1, np.full(10, 1e-3)))
    assert scratch_bytes(lambda d: d.sample(key, 4 * 10**6), d) < 40 * len(probs)


@jax.jit
def choices(weights, first, second):
    odds = lottery(weights, first.size)
    return odds.starts, odds.rows(first, lambda words: words, second)


@given(st.integers(0, 2**32), st.sampled_from([1, 8, 17]))
def test_a_lottery_matches_integer_arithmetic_even_on_its_boundaries(seed, decades):
    rng = np.random.default_rng(seed)
    weights = np.float32(10 ** rng.uniform(-decades, 0, 300) * (rng.random(300) < 0.7))
    weights /= weights.max()
    words = rng.integers(2**32, size=(2, 5000), dtype=np.uint32)
    starts = [(int(high) << 32) + int(low) for high, low in zip(*choices(weights, *words)[0], strict=True)]
    np.testing.assert_allclose(
        np.diff(starts) / starts[-1], weights / weights.sum(dtype=float), rtol=3e-7, atol=2e-19
    )
    # Aim just inside each row, where only the second word tells it from its neighbours.
    aimed = [row for row, size in enumerate(np.diff(starts)) if size > 16]
    shares = [((starts[row] + 8) << 64) // starts[-1] for row in aimed]
    words[:, : len(aimed)] = np.transpose([divmod(share, 2**32) for share in shares])
    rows = np.asarray(choices(weights, *words)[1])
    assert rows[: len(aimed)].tolist() == aimed
    assert (rows == np.searchsorted(starts, (words[0] + words[1] / 2**32) / 2**32 * starts[-1], "right") - 1)[
        len(aimed) :
    ].all()


@given(st.integers(0, 2**32), st.sampled_from([1, 1000]))
def test_a_truncated_categorical_matches_direct_sums(seed, spread):
    rng = np.random.default_rng(seed)
    logits = np.float32(
        np.where(rng.random(23) < 0.3, -np.inf, np.round(rng.normal(size=23) * spread * 8) / 8)
    )
    low, high = np.sort(rng.choice(23, 2))
    logits[rng.integers(low, high + 1)] = 0
    d, classes = js.truncate(js.Categorical(logits=logits), low, high), np.arange(23)
    kept = np.where((classes >= low) & (classes <= high), np.float64(logits), -np.inf)
    logs = kept - special.logsumexp(kept)
    below, above = (
        np.logaddexp.accumulate(logs),
        np.append(np.logaddexp.accumulate(logs[::-1])[-2::-1], -np.inf),
    )
    found = [d.log_prob(classes), d.log_cdf(classes), d.log_ccdf(classes)]
    np.testing.assert_allclose(found, [logs, below, above], rtol=1e-6, atol=1e-6)
    mean = np.exp(logs) @ classes
    truth = [
        mean,
        np.exp(logs) @ (classes - mean) ** 2,
        special.logsumexp(kept) - special.logsumexp(np.float64(logits)),
    ]
    np.testing.assert_allclose([d.mean, d.variance, d.log_mass], truth, rtol=1e-5, atol=1e-6)
    levels = np.float32(rng.random(23))
    assert d.icdf(levels).tolist() == np.searchsorted(np.exp(below), levels).tolist()
    assert d.icdf(np.float32([0] * 22 + [1]))[-2:].tolist() == classes[logs > -np.inf][[0, -1]].tolist()


def test_batches_bounds_and_traced_faults(key):
    def run(probs, low):
        d = js.truncate(js.Categorical(probs), low)
        return d.valid, d.sample(key, 3000)

    probs = np.array([[1, 2, 3, 4], [4, 0, 1, 0], [1, -1, 1, 1.0]])
    valid, draws = jax.jit(run)(probs, np.array([[1], [3]]))
    assert valid.tolist() == [[True, True, False], [True, False, False]]
    assert (np.asarray(draws)[:, ~np.asarray(valid)] == -1).all()
    assert (
        fits(draws[:, 0, 0], np.array([0, 2, 3, 4.0]))
        and (draws[:, 0, 1] == 2).all()
        and (draws[:, 1, 0] == 3).all()
    )


def test_data_match_numpy():
    rng = np.random.default_rng(0)
    data = np.float32(rng.integers(60, size=100) / 4)
    d, levels = js.Empirical(pd.Series(data)), np.arange(101) / 100
    assert d.icdf(levels).tolist() == np.sort(data)[np.maximum(np.arange(101) - 1, 0)].tolist()
    assert d.iccdf(levels).tolist() == d.icdf(levels)[::-1].tolist()
    np.testing.assert_allclose(d.cdf(data), (data[None] <= data[:, None]).mean(axis=1), rtol=1e-6)
    np.testing.assert_allclose(
        np.exp(d.log_prob(data)), (data[None] == data[:, None]).mean(axis=1), rtol=1e-6
    )
    np.testing.assert_allclose(
        [d.mean, d.variance, d.low, d.high], [data.mean(), data.var(), data.min(), data.max()], rtol=1e-6
    )


def test_weighted_and_truncated_data(key):
    d = js.truncate(js.Empirical([3, 0, 2, 1, 2], [1, 9, 2, 0, 4]), 1, 3)
    assert fits(np.asarray(d.sample(key, 2000), int), np.array([0, 0, 6, 1.0]))
    # f is infinite only where there is no mass.
    assert d.expectation(lambda x: 1 / (x * (x - 1))) == pytest.approx((6 / 2 + 1 / 6) / 7)


def test_gradients_are_exact_or_refused(key):
    data, weights = jnp.array([3.0, 1.0, 2.0]), jnp.array([1.0, 0.0, 3.0])
    slopes = jax.grad(lambda d: d.mean)(js.Empirical(data, weights))
    np.testing.assert_allclose([slopes.data, slopes.weights], [weights / 4, (data - 2.25) / 4], rtol=1e-6)
    in_logits = jax.grad(lambda logits: js.Categorical(logits=logits).log_prob(1))(data)
    np.testing.assert_allclose(in_logits, np.eye(3)[1] - special.softmax(data), rtol=1e-5)
    in_data = jax.grad(lambda data: js.Empirical(data, weights).sample(key, 2000).mean())(data)
    np.testing.assert_allclose(in_data, weights / 4, atol=0.05)
    with pytest.raises(TypeError, match="expectation"):
        jax.grad(lambda weights: js.Empirical(data, weights).sample(key, 2000).mean())(weights)


def test_weights_that_float32_cannot_hold():
    for d in (js.Categorical([1e50, 3e50]), js.Categorical(logits=[1e9, 1e9 + np.log(3)])):
        assert d.mean == pytest.approx(0.75, abs=1e-6)


@pytest.mark.parametrize(
    ("build", "error", "words"),
    [
        (lambda: js.Categorical(), TypeError, "either probs or logits"),
        (lambda: js.Categorical([1], logits=[0]), TypeError, "either probs or logits"),
        (lambda: js.Categorical([]), ValueError, "length of probs"),
        (lambda: js.Categorical([[1, 1], [1, -1]]), ValueError, r"probs=-1.0 at index \(1, 1\)"),
        (lambda: js.Categorical(logits=[0, np.inf]), ValueError, "logits=inf at index 1"),
        (lambda: js.Categorical(logits=[-np.inf] * 2), ValueError, "-inf throughout"),
        (lambda: js.Empirical([1, np.nan]), ValueError, "data=nan at index 1"),
        (lambda: js.Empirical([1, 2], [1]), ValueError, "as many entries as data"),
        (lambda: js.Empirical(np.ones((5, 2))), ValueError, "one axis.*Categorical"),
        (lambda: js.Empirical(["a"]), TypeError, "numbers"),
    ],
)
def test_bad_atoms_are_named(build, error, words):
    with pytest.raises(error, match=words):
        build()


@pytest.mark.parametrize("class_count", [1280, 1031], ids=["whole blocks", "short last block"])
@pytest.mark.parametrize("form", ["logits", "probs", "truncated"])
def test_one_sample_from_each_long_row_follows_its_probabilities(class_count, form, key):
    logits = np.float32(3 * np.random.default_rng(0).normal(size=class_count))
    logits[::3], logits[-1] = -np.inf, 7
    distribution = js.Categorical(np.exp(logits)) if form == "probs" else js.Categorical(logits=logits)
    probs = np.exp(np.float64(logits))
    if form == "truncated":
        distribution, probs[:200] = js.truncate(distribution, 200), 0
    samples = np.asarray(jax.jit(jax.vmap(distribution.sample))(jax.random.split(key, 50_000)))
    cdf = np.cumsum(probs) / probs.sum()
    levels = cdf[samples] - np.random.default_rng(1).random(len(samples)) * probs[samples] / probs.sum()
    assert probs[samples].all() and follows(levels, "uniform")


def test_invalid_long_row_fails_alone_under_jit(key):
    logits = np.zeros((4, 2000), np.float32)
    logits[1, 5], logits[2, 1999], logits[3] = np.nan, np.inf, -np.inf
    samples = jax.jit(lambda logits: js.Categorical(logits=logits).sample(key))(logits)
    assert samples[0] >= 0 and samples[1:].tolist() == [-1, -1, -1]
