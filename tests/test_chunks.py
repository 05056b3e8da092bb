"""Estimates in chunks, against the same points taken together."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxsample as js
from tests.helpers import LOG_BOUND, SIGMAS, PlainCauchy, log_gamma_density

in_chunks = partial(js.in_chunks, progress=False)


def lopsided(key, size):
    """Weights far outside the floats, and none at all in most chunks of 5."""
    x = jax.random.normal(key, (size,))
    return js.Weighted(x, jnp.where(x > 1.5, x - 300, -jnp.inf))


@pytest.mark.parametrize(
    ("method", "count", "chunk_size"),
    [("expectation", 4000, 5), pytest.param("integral", 5000, 999, marks=pytest.mark.slow)],
)
def test_a_merged_estimate_is_that_of_the_pooled_points(method, count, chunk_size, key):
    def f(x):
        return {"moments": jnp.stack([x, -x]), "tail": x > 2}

    def points(key, size):
        return jax.random.normal(key, (size,))

    found = getattr(in_chunks(key, lopsided, count, chunk_size=chunk_size), method)(f)
    x = np.concatenate(jax.device_get(list(in_chunks(key, points, count, chunk_size=chunk_size))))
    expected = getattr(js.Weighted(x, np.where(x > 1.5, x - 300, -np.inf)), method)(f)
    assert len(np.unique(x)) > count - 3
    for name in ("value", "std_error", "log_value", "relative_error", "ess", "pareto_k"):
        jax.tree.map(
            partial(np.testing.assert_allclose, rtol=1e-3), getattr(found, name), getattr(expected, name)
        )


def test_heavy_tails_are_judged_over_all_chunks(key):
    chunks = in_chunks(key, js.Pareto(1.0, 1.4).sample, 2**17, chunk_size=2**13)
    with pytest.warns(js.SamplingWarning, match="Pareto k"):
        found = chunks.integral(lambda x: x)
    assert found.pareto_k == pytest.approx(1 / 1.4, abs=0.2)


def test_rejected_proposals_do_not_count_and_progress_is_shown(key, capsys):
    def batch(key, size):
        return js.rejection_batch(key, log_gamma_density, PlainCauchy(), size, log_bound=LOG_BOUND)

    mean = js.in_chunks(key, batch, 2e4, chunk_size=1e4).expectation(lambda x: x)
    assert abs(mean.value - 10) < SIGMAS * mean.std_error and "20.0k/20.0k" in capsys.readouterr().err
    assert mean.std_error == pytest.approx((10 * 2.3 / 2e4) ** 0.5, rel=0.05)


def test_a_fault_in_a_chunk_raises_its_own_error(key):
    def batch(key, size):
        return js.rejection_batch(key, log_gamma_density, PlainCauchy(), size, log_bound=0.0)

    with pytest.raises(js.SamplingError, match="envelope is too low"):
        list(in_chunks(key, batch, 100))
    with pytest.raises(TypeError, match="outside jit"):
        jax.jit(lambda key: in_chunks(key, batch, 100))(key)
    with pytest.raises(ValueError, match="num_samples must be between"):
        in_chunks(key, batch, 2**33, chunk_size=1)


@pytest.mark.slow
def test_more_draws_than_a_word_counts_repeat_no_stream(key):
    count, firsts = 2**32 + 2**22, set()
    chunks = in_chunks(key, js.Uniform(0.0, 1.0).sample, count, chunk_size=2**22)
    for chunk in chunks:
        firsts.add(tuple(np.asarray(chunk)[:4]))
    assert len(firsts) == len(chunks) == 1025
    mean = chunks.expectation(lambda x: x)
    assert mean.std_error == pytest.approx(stats.uniform.std() / count**0.5, rel=1e-3)
    assert abs(mean.value - 0.5) < SIGMAS * mean.std_error
