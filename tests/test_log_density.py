"""`from_log_density` against SciPy, closed forms and quadrature."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, special, stats

import jaxsample as js
from tests.helpers import differences, follows, levels_of, u_error
from tests.own_cases import BAD, GOOD, INF, any_case, index_of

pytestmark = pytest.mark.xdist_group("log density")
BOTH = ["float32", pytest.param("float64", marks=pytest.mark.slow)]
DRAWS = 2 * 10**5


def fitted(name):
    return js.from_log_density(any_case(index_of(name)), *map(float, (GOOD | BAD)[name][1]))


def gamma_like(shape=3.0, rate=1.0, low=0.0, high=INF):
    return js.from_log_density(lambda x: (shape - 1) * jnp.log(x) - rate * x, low, high)


@pytest.mark.parametrize("dtype", BOTH, indirect=True)
@pytest.mark.parametrize("name", GOOD)
def test_draws_and_quantiles_are_within_the_stated_u_error(name, dtype, key):
    d, (log_density, _, cdf) = fitted(name), GOOD[name]
    assert d.u_error <= {"float32": 1e-6, "float64": 1e-10}[dtype]
    draws, levels = d.sample(key, DRAWS), levels_of(key, DRAWS, dtype)
    assert draws.dtype == dtype and u_error(draws, levels, cdf) <= d.u_error
    assert np.isfinite(jax.vmap(log_density)(draws)).all()
    asked = np.linspace(0.001, 0.999, 999, dtype=dtype)
    assert u_error(d.icdf(asked), np.float64(asked), cdf) <= d.u_error


@pytest.mark.parametrize(
    ("name", "truth"),
    [
        ("offset by 1e3", 1e3 + math.log(2 * math.pi) / 2),
        ("far twins", math.log(3) + math.log(2 * math.pi) / 2),
        ("sixteen floats wide", math.log(2 * math.pi) / 2),
        ("pole at zero", special.gammaln(0.1)),
        ("two poles", special.betaln(0.25, 0.25)),
        ("Cauchy", math.log(math.pi)),
        ("stairs", math.log(36)),
    ],
)
def test_the_normaliser(name, truth):
    assert float(fitted(name).log_normalizer) == pytest.approx(truth, rel=2e-7, abs=2e-6)


@pytest.mark.parametrize("name", BAD)
def test_a_density_that_cannot_be_sampled_says_where_and_what_to_change(name):
    with pytest.raises(js.SamplingError, match=BAD[name][2]):
        fitted(name)


def test_moments_exist_where_they_should():
    for name, mean, variance in [
        ("unequal modes", 10, (400 + 2500 + 0.01 + 9 + 0.0025) / 3 - 100),
        ("narrow and far", 1000, 1e-4),
        ("pole at zero", 0.1, 0.1),
        ("two poles", 0.5, 1 / 6),
        ("Cauchy", np.nan, np.nan),
    ]:
        d = fitted(name)
        np.testing.assert_allclose([d.mean, d.variance], [mean, variance], rtol=2e-5, err_msg=name)


@pytest.mark.slow
def test_tails_keep_their_relative_precision():
    d, x = gamma_like(), np.array([1e-30, 1e-9, 0.1, 3, 30, 80, 500, 1e6], np.float32)
    truth = stats.gamma(3)
    np.testing.assert_allclose(d.log_prob(x), truth.logpdf(x), rtol=2e-6)
    np.testing.assert_allclose(d.log_cdf(x)[:4], truth.logcdf(np.float64(x[:4])), rtol=1e-5)
    np.testing.assert_allclose(d.log_ccdf(x)[3:], (np.log1p(x + x * x / 2) - x)[3:], rtol=1e-5)
    assert d.log_prob(np.array([-1, INF] * 4, np.float32)).max() == -INF


@pytest.mark.slow
def test_traced_faults_fail_only_their_own_element(key):
    def run(rate):
        d = gamma_like(rate=rate)
        return d, d.valid, d.log_normalizer

    batch, valid, log_normalizers = jax.jit(jax.vmap(run))(jnp.array([2.0, -1.0, 0.5, jnp.nan]))
    assert valid.tolist() == [True, False, True, False] and batch.batch_shape == (4,)
    np.testing.assert_allclose(log_normalizers, np.log([2 / 8, np.nan, 16, np.nan]), atol=2e-6)
    with pytest.raises(ValueError, match=r"improper.*index 1"):
        js.check(batch)


@pytest.mark.slow
def test_new_numbers_in_a_density_need_no_compilation(compilations):
    assert gamma_like(3.0, 1.0).log_normalizer == pytest.approx(math.log(2), abs=1e-6)
    compilations.clear()
    assert gamma_like(4.0, 2.0).log_normalizer == pytest.approx(math.log(6 / 16), abs=1e-6)
    assert not compilations


@pytest.mark.parametrize(
    ("arguments", "options", "error", "words"),
    [
        ((3.0,), {}, TypeError, "function of one scalar"),
        ((lambda x: jnp.stack([x, x]),), {}, ValueError, r"float32\[2\].*sum over"),
        ((jnp.sin, 1, 0), {}, ValueError, "low must be below high"),
        ((jnp.sin, 0, 1), {"jumps": [0.5, np.nan]}, ValueError, "jumps must be finite.*index 1"),
        ((jnp.sin, 0, 1), {"modes": [[0.5]]}, ValueError, "modes must be a list"),
        ((jnp.sin, 0, 1), {"max_u_error": 1e-9}, ValueError, "max_u_error must be between"),
        ((jnp.sin, 0, 1), {"max_panels": 10**9}, ValueError, "max_panels"),
        ((jnp.sin, 0, np.ones(10**5)), {}, ValueError, "size of the batch"),
    ],
)
def test_bad_arguments_are_named(arguments, options, error, words):
    with pytest.raises(error, match=words):
        js.from_log_density(*arguments, **options)


def expected(f, density, low, high, points=()):
    def integral(g):
        return integrate.quad(g, low, high, points=points or None, epsabs=0, epsrel=1e-12, limit=200)[0]

    return integral(lambda x: f(x) * density(x)) / integral(density)


@pytest.mark.parametrize(("summary", "tolerance"), [(0, 1e-5), pytest.param(1, 3e-3, marks=pytest.mark.slow)])
def test_gradients_reach_the_closure_the_bounds_and_a_moving_jump(summary, tolerance, key):
    def ours(p):
        slope, height, jump, low, high = p
        d = js.from_log_density(
            lambda x: jnp.where(x < jump, height, 0) - slope * x * x, low, high, jumps=jump
        )
        return d.sample(key, 4 * 10**5).mean() if summary else d.log_normalizer

    def truth(p):
        slope, height, jump, low, high = p

        def density(x):
            return math.exp(height * (x < jump) - slope * x * x)

        mass = integrate.quad(density, low, high, points=[jump], epsrel=1e-12)[0]
        return np.array([math.log(mass), expected(lambda x: x, density, low, high, [jump])])

    at = np.array([0.7, 1.0, 0.4, 0.0, 2.0])
    found = jax.jit(jax.grad(ours))(np.float32(at))
    np.testing.assert_allclose(found, differences(truth, at)[summary], atol=tolerance)


@pytest.mark.slow
def test_a_jump_that_moves_with_no_hint_has_no_plausible_gradient():
    def log_normalizer(rate, end):
        return js.from_log_density(lambda x: jnp.where(x < end, -rate * x - 1e3, -INF), 0).log_normalizer

    found = jax.jit(jax.grad(log_normalizer, (0, 1)))(1.0, 2.0)
    np.testing.assert_allclose(found, [2 / math.expm1(2) - 1, np.nan], rtol=1e-5)


@pytest.mark.slow
def test_gradients_of_every_method_with_a_moving_pole(dtype):
    def summaries(p):
        d = js.from_log_density(lambda x: (p[0] - 1) * jnp.log(x - p[2]) - p[1] * (x - p[2]), p[2]).prepared()
        exceeds = d.expectation(lambda x: x > 2)
        return jnp.stack(
            [d.mean, d.variance, d.icdf(0.3), d.cdf(1.5), d.log_prob(1.5), d.log_ccdf(200.0), exceeds]
        )

    def truth(p):
        d = stats.gamma(p[0], p[2], 1 / p[1])
        return np.array([d.mean(), d.var(), d.ppf(0.3), d.cdf(1.5), d.logpdf(1.5), d.logsf(200), d.sf(2)])

    # In float32 a moving pole's two terms cancel, and leave three digits.
    transform, tolerance = (jax.jacrev, 2e-3) if dtype == "float32" else (jax.jacfwd, 1e-7)
    slopes = jax.jit(transform(summaries))
    for at in np.array([[0.5, 1.5, 1.0], [3.0, 1.5, 1.0]]):
        np.testing.assert_allclose(
            slopes(at.astype(dtype)), differences(truth, at), rtol=tolerance, atol=tolerance
        )


@pytest.mark.slow
def test_second_derivatives_of_log_prob():
    hessian = jax.jit(jax.hessian(lambda p: gamma_like(p[0], p[1]).log_prob(2.0)))(jnp.array([3.0, 2.0]))
    np.testing.assert_allclose(hessian, [[-special.polygamma(1, 3), 0.5], [0.5, -0.75]], rtol=1e-4)


@pytest.mark.slow
def test_truncation_fits_each_interval_anew(key):
    lows = np.array([-1.0, 20.0, 30.0])
    d, truth = js.truncate(js.from_log_density(lambda x: -x * x / 2), lows, 31), stats.truncnorm(lows, 31)
    np.testing.assert_allclose(d.mean, truth.mean(), rtol=1e-6)
    np.testing.assert_allclose(d.log_mass, stats.norm.logsf(lows), rtol=1e-6)
    np.testing.assert_allclose(d.log_prob(lows + 0.01), truth.logpdf(lows + 0.01), rtol=2e-4)
    assert follows(truth.cdf(d.prepared().sample(key, 3000)).ravel(), stats.uniform.cdf)
    with pytest.raises(ValueError, match="must be below high"):
        js.truncate(gamma_like(), high=-1)


@pytest.mark.slow
def test_hints_and_limits_settle_what_the_search_does_not():
    def hidden(x):
        return jnp.where(jnp.abs(x - 12345) < 0.25, 0.0, -INF)

    with pytest.raises(ValueError, match="modes"):
        js.from_log_density(hidden)
    assert js.from_log_density(hidden, modes=12345).mean == pytest.approx(12345, abs=2e-3)
    pole = js.from_log_density(BAD["inner pole"][0], 0, 2, modes=[1])
    truth = sum(
        integrate.quad(lambda t, s=s: 2 * math.exp(-((1 + s * t * t) ** 2)), 0, 1)[0] for s in (-1, 1)
    )
    assert pole.log_normalizer == pytest.approx(math.log(truth), abs=2e-6)
    assert 1e-6 < js.from_log_density(lambda x: -1e5 - x * x / 2, max_u_error=1e-4).u_error <= 1e-4
    waves = js.from_log_density(lambda x: jnp.sin(600 * x), 0, 1, max_panels=4096)
    assert waves.log_normalizer == pytest.approx(math.log(special.i0(1)), abs=4e-3)


@pytest.mark.slow
def test_a_posterior_of_many_data_and_integer_closures():
    counts = np.random.default_rng(0).poisson(4.0, 500)

    def posterior(counts):
        d = js.from_log_density(lambda rate: jax.scipy.stats.poisson.logpmf(counts * 1.0, rate).sum(), 0)
        return d.mean, d.variance

    with jax.numpy_dtype_promotion("standard"):
        found = jax.vmap(posterior)(jnp.stack([counts, counts // 2]))
    shapes = np.array([counts.sum(), (counts // 2).sum()]) + 1
    np.testing.assert_allclose(found, [shapes / 500, shapes / 500**2], rtol=2e-5)
