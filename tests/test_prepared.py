import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxsample as js


@pytest.mark.slow
def test_a_prepared_batch_draws_at_its_levels(key):
    shapes = np.float32([0.01, 3, 5e4])
    d, peer = js.Gamma(shapes, 2).prepared(), stats.gamma(shapes.astype(float), scale=0.5)
    assert d.batch_shape == (3,) and d.rate == 2 and d.prepared() is d
    right = np.maximum(peer.ppf(js.Uniform().sample(key, (50, 3))), np.finfo(np.float32).tiny)
    np.testing.assert_allclose(d.sample(key, 50), right, rtol=1e-3)
    np.testing.assert_array_equal(d.mean, shapes / 2)


def test_truncating_again_drops_the_table(key):
    prepared = js.Gamma(np.float32([0.01, 3, 5e4]), 2).prepared()
    assert jax.tree.structure(js.truncate(prepared, 1)) == jax.tree.structure(js.truncate(js.Gamma(1), 1))


def test_nothing_is_stored_for_a_short_formula_or_a_vast_batch():
    for d in (js.truncate(js.Normal(), 0), js.Geometric(0.5), js.Gamma(np.ones(5000))):
        assert d.prepared() is d


@pytest.mark.slow
def test_prepared_under_vmap_and_grad(key):
    def draws(shape, prepare):
        return prepare(js.truncate(js.Beta(shape, 2e-3), 0, 1 - 1e-4)).sample(key, 3000).mean()

    found, right = (
        jax.jit(jax.vmap(jax.value_and_grad(draws), (0, None)), static_argnums=1)(
            jnp.array([1e-3, 2]), prepare
        )
        for prepare in (lambda d: d.prepared(), lambda d: d)
    )
    np.testing.assert_allclose(found, right, rtol=1e-4)


@pytest.mark.slow
def test_prepared_counts_draw_at_their_levels(key):
    rates = np.float32([0.3, 40, 3e6])
    stacked = jax.vmap(lambda rate: js.Poisson(rate).prepared())(rates)
    peer, levels = stats.poisson(rates.astype(float)), np.asarray(js.Uniform().sample(key, (200, 3)))
    for d in (stacked, js.Poisson(rates).prepared()):
        draws = np.asarray(d.sample(key, 200))
        assert np.all((peer.cdf(draws - 1) - 2e-5 < levels) & (levels < peer.cdf(draws) + 2e-5))
