"""Derivatives of distributions. First derivatives at single points are in the sweep."""

import math

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from scipy import stats

import jaxsample as js
from jaxsample.distributions.draws import draw
from jaxsample.distributions.kernels import restricted
from tests.definitions import DIGITS
from tests.helpers import averages
from tests.limits import gradient_error
from tests.oracle import Truth
from tests.sweep import build

CASES = [
    ("Normal", [0.3, 1.2, -1.0, 1.0]),
    ("Normal", [0.0, 1.0, 12.0, math.inf]),
    ("Exponential", [1.5, 0.25, 2.0]),
    ("Cauchy", [1.0, 2.0, -3.0, 40.0]),
    ("Uniform", [0.0, 3.0, 1.0, 5.0]),
]
SLOW_CASES = [
    ("Laplace", [0.5, 2.0, 0.25, 0.75]),
    ("Logistic", [0.5, 2.0, -1.0, math.inf]),
    ("Gumbel", [0.5, 2.0, -1.0, 4.0]),
    ("StudentT", [3.5, 0.5, 2.0, 1.0, math.inf]),
    ("LogNormal", [0.5, 0.75, 1.0, 6.0]),
    ("Weibull", [2.0, 1.5, 0.5, math.inf]),
    ("Pareto", [1.0, 3.5, 2.0, math.inf]),
    ("PowerLaw", [-1.0, 1.0, 9.0, 2.0, 12.0]),
    ("Gamma", [2.5, 1.5, 0.5, math.inf]),
    ("InverseGamma", [4.5, 1.5, 0.25, 3.0]),
    ("Beta", [2.5, 0.75, 0.25, 0.875]),
]
# Cases of one family go to one worker, which compiles it once.
each_case = pytest.mark.parametrize(
    ("family", "values"),
    [
        pytest.param(
            *case, marks=[pytest.mark.xdist_group(case[0]), *[pytest.mark.slow] * (case in SLOW_CASES)]
        )
        for case in CASES + SLOW_CASES
    ],
)


def mean_gradient(family, values):
    """The mean is the integral of the quantile, and moves as that does."""
    with mp.workdps(DIGITS):
        truth = Truth(family, values)
        rule = [(x, weight) for x, weight in truth.rule(values[-2]) if weight > 1e-14]
        return sum(float(weight) * np.array(truth.quantile_gradient(x), float) for x, weight in rule)


@jax.jit(static_argnums=0)
def slopes_of_draws(family, values, key):
    draws, push = jax.linearize(lambda values: build(family, values).sample(key, 16_000), values)
    (pulled,) = jax.linear_transpose(push, values)(jnp.full_like(draws, 1 / draws.size))
    return jax.vmap(push, out_axes=1)(jnp.eye(len(values))), pulled


@jax.jit(static_argnums=0)
def slopes_of_mean(family, values):
    return jax.grad(lambda values: build(family, values).mean)(values)


@jax.jit(static_argnums=0)
def curvature_of_log_prob(family, values, x):
    return jax.jacrev(jax.jacrev(lambda values: build(family, values).log_prob(x)))(values)


@each_case
def test_draws_have_the_gradient_of_the_mean_in_both_modes(family, values, key):
    each, pulled = jax.device_get(slopes_of_draws(family, jnp.array(values), key))
    right = mean_gradient(family, values)
    moving = np.abs(right) > 1e-30
    assert averages(each[:, moving], right[moving]) and not each[:, ~moving].any()
    np.testing.assert_allclose(pulled, each.mean(axis=0, dtype=float), rtol=1e-3, atol=1e-6)


@each_case
def test_mean_has_the_exact_gradient(family, values):
    np.testing.assert_allclose(
        slopes_of_mean(family, jnp.array(values)), mean_gradient(family, values), rtol=1e-3, atol=1e-6
    )


@pytest.mark.slow
@each_case
def test_tails_and_the_mass_have_gradients(family, values):
    x = values[-2] + 0.125

    def total(values):
        d = build(family, values)
        return d.log_ccdf(x) + d.log_mass

    with mp.workdps(DIGITS):
        right = Truth(family, values).gradient(lambda truth: mp.log(truth.ccdf(x) * truth.mass))
    right = np.array(right, float)
    np.testing.assert_allclose(
        jax.jit(jax.grad(total))(jnp.array(values)), right, atol=1e-3 * abs(right).max()
    )


@each_case
def test_log_prob_has_second_derivatives(family, values):
    x = values[-2] + 0.125

    def slope(index):
        return lambda truth: truth.gradient(lambda truth: mp.log(truth.pdf(x)))[index]

    with mp.workdps(2 * DIGITS):
        right = np.array([Truth(family, values).gradient(slope(i)) for i in range(len(values))], float)
    found = curvature_of_log_prob(family, jnp.array(values), x)
    np.testing.assert_allclose(found, right, atol=1e-3 * np.abs(right).max())


@pytest.mark.slow
def test_gradient_of_a_large_mixed_batch_is_each_elements_own(key):
    low = np.where(np.arange(40_001) % 50, 0.5, 25).astype(np.float32)

    def total(low):
        draws = js.truncate(js.Normal(), low).sample(key)
        return draws.sum(), draws

    slopes, draws = jax.jit(jax.grad(total, has_aux=True))(low)
    peer, x = stats.truncnorm(low.astype(float), math.inf), np.asarray(draws, float)
    np.testing.assert_allclose(slopes, peer.sf(x) * peer.pdf(low) / peer.pdf(x), rtol=1e-3)


def test_expectation_sees_a_jump_and_what_f_closes_over():
    def prize(values):
        return js.Exponential(values[0]).expectation(lambda x: jnp.where(x > 1, values[1], 0))

    found = jax.jit(jax.grad(prize))(jnp.array([2.0, 3]))
    np.testing.assert_allclose(found, [-3 * math.exp(-2), math.exp(-2)], rtol=1e-4)


def test_quantile_slope_is_one_over_the_density():
    slope = jax.grad(js.truncate(js.Normal(), 6, 7).icdf)(0.25)
    peer = stats.truncnorm(6, 7)
    assert slope == pytest.approx(1 / peer.pdf(peer.ppf(0.25)), rel=1e-4)


def test_points_outside_the_bounds_poison_no_gradient():
    def total(loc):
        log_prob = js.truncate(js.Normal(loc, 1.0), 0).log_prob(jnp.array([-math.inf, -1, 2, math.inf]))
        return jnp.where(jnp.isfinite(log_prob), log_prob, 0).sum()

    assert jax.grad(total)(0.0) == pytest.approx(2 - math.sqrt(2 / math.pi), rel=1e-5)


def test_a_distribution_is_a_pytree_of_its_parameters_alone():
    d = js.truncate(js.Normal(0.0, 1.0), low=0.5)
    assert jax.tree.leaves(d) == [0, 1, 0.5]
    stepped = jax.tree.map(lambda value, slope: value + slope, d, jax.grad(lambda d: d.log_prob(1.0))(d))
    loc, scale, low = map(float, jax.tree.leaves(stepped))
    assert stepped.mean == pytest.approx(
        stats.truncnorm((low - loc) / scale, math.inf, loc, scale).mean(), rel=1e-5
    )


@pytest.mark.parametrize(
    ("family", "deepest"), [(js.Normal, 7), pytest.param(js.Logistic, 20, marks=pytest.mark.slow)]
)
def test_a_draw_beside_a_far_bound_keeps_its_small_slopes(family, deepest):
    rng, size = np.random.default_rng(0), 2000
    loc, scale = 50 * rng.normal(size=size), rng.uniform(1, 50, size)
    values = np.float32([loc, scale, loc + scale, loc + scale * rng.uniform(3, deepest, size)])
    words = ~(2 ** rng.uniform(0, 24, size)).astype(np.uint32)

    @jax.jit
    @jax.grad
    def slopes(values, words):
        d = js.truncate(family(values[0], values[1]), values[2], values[3])
        _, interval, valid = restricted(d, values.dtype, 1)
        return draw(interval, words, valid).sum()

    found = np.asarray(slopes(values, [words]))
    with jax.enable_x64():
        right = np.asarray(slopes(np.float64(values), [words, np.full_like(words, 2**31)]))
    assert max(map(gradient_error, found.T, right.T)) < 1e-3
