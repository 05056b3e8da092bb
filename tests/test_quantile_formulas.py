"""The loop-free gamma, Poisson and binomial quantiles, against SciPy's CDFs in float64."""

from functools import partial

import jax
import numpy as np
import pytest
from scipy import special, stats

import jaxsample as js
from jaxsample.distributions.kernels import restricted
from jaxsample.distributions.quantiles import quantile
from jaxsample.numerics.backend import as_accelerator
from jaxsample.numerics.count_quantiles import invert_binomial_cdf, invert_poisson_cdf
from jaxsample.numerics.uniforms import Level, level_of_words
from tests.limits import LIMITS, gradient_error

CASE_COUNT = 100_000


def make_words(rng, dtype):
    """Half of them give levels that are log-uniform in a tail."""
    width = np.dtype(dtype).itemsize // 4
    bits = (2 ** rng.uniform(rng.choice([0, 32 * width - 4], CASE_COUNT), 32 * width - 1)).astype(np.uint64)
    bits = np.where(rng.random(CASE_COUNT) < 0.5, bits, ~bits)
    return [(bits >> np.uint64(32 * index)).astype(np.uint32) for index in reversed(range(width))]


def make_log_uniform(rng, *exponent_ranges):
    low, high = np.array(exponent_ranges)[rng.integers(len(exponent_ranges), size=CASE_COUNT)].T
    return 10 ** rng.uniform(low, high)


def compute_samples(distribution, words):
    engine, view, valid = restricted(distribution, distribution._dtype(), 1)
    return engine.draw(view, words, valid)


def measure_gamma_errors(family, dtype, seed=0):
    """The largest errors of samples and of their derivatives in the concentration, over their limits."""
    rng = np.random.default_rng(seed)
    shape = make_log_uniform(rng, (-6, 0), (-1, 1.5), (0.5, 1), (1, 5)).astype(dtype)
    words = make_words(rng, dtype)

    @jax.jit
    def compute_with_derivative(shape, words):
        return jax.jvp(lambda a: compute_samples(family(a, 1.0), words), (shape,), (shape * 0 + 1,))

    x, derivative = (np.asarray(array, float) for array in compute_with_derivative(shape, words))
    lower, upper = (np.asarray(side, float) for side in level_of_words(words))
    is_kept = (x > 1e-30) & (x < 1e30)
    if family is js.InverseGamma:
        x, derivative, lower, upper = 1 / x, -derivative / x / x, upper, lower
    shape, x, derivative, lower, upper = (
        y[is_kept] for y in (shape.astype(float), x, derivative, lower, upper)
    )

    def compute_log_tail(shape):
        return np.log(np.where(lower < upper, special.gammainc(shape, x), special.gammaincc(shape, x)))

    # Errors are in log x, and the scale is the smallest that the limit allows.
    log_tail, step = compute_log_tail(shape), 1e-3 * np.minimum(shape, np.sqrt(shape)) / 20
    scale = np.exp(log_tail - stats.loggamma.logpdf(np.log(x), shape))
    limit = 8 * np.finfo(dtype).eps + LIMITS[dtype]["quantile"] * scale
    near, far = (compute_log_tail(shape + k * step) - compute_log_tail(shape - k * step) for k in (1, 2))
    expected = x * scale * abs(8 * near - far) / (12 * step)
    return (
        np.max(abs(log_tail - np.log(np.minimum(lower, upper))) * scale / limit),
        np.max(abs(derivative / expected - 1)) / LIMITS[dtype]["gradient"],
    )


@pytest.mark.parametrize("family", [js.Gamma, pytest.param(js.InverseGamma, marks=pytest.mark.slow)])
def test_gamma_samples_and_derivatives_meet_accuracy_limits(family, dtype):
    assert np.max(measure_gamma_errors(family, dtype)) <= 1


def make_count_cases(family, rng, dtype):
    """Return our parameters, and SciPy's distribution."""
    if family is js.Poisson:
        rate = make_log_uniform(rng, (-8, 0), (-1, 2), (2, 5)).astype(dtype)
        return (rate,), stats.poisson(rate.astype(float))
    trials = make_log_uniform(rng, (0, 1.5), (1, 2.5), (2, 9.3)).astype(np.int32)
    rare = np.minimum(make_log_uniform(rng, (-8, -2), (-2, 0), (-0.7, -0.3)), 0.5)
    probs = np.where(rng.random(CASE_COUNT) < 0.5, rare, 1 - np.maximum(rare, 1e-7)).astype(dtype)
    return (trials, probs), stats.binom(trials, probs.astype(float))


def measure_count_error(family, dtype, seed=0):
    """The largest error over its limit, at levels on either side of a step of the CDF."""
    rng = np.random.default_rng(seed)
    parameters, reference = make_count_cases(family, rng, dtype)
    invert = invert_poisson_cdf if family is js.Poisson else invert_binomial_cdf
    with jax.enable_x64():
        level = level_of_words(make_words(rng, dtype))
    steps = np.asarray(invert(*parameters, level)) - rng.integers(2, size=CASE_COUNT)
    lower, upper = reference.cdf(steps), reference.sf(steps)
    change = np.minimum(lower, upper) * rng.choice([-1, 1], CASE_COUNT) * make_log_uniform(rng, (-7, -2))
    is_kept = np.minimum(lower, upper) > 2.0 ** -(8 * np.dtype(dtype).itemsize + 1)
    level = Level(*(np.where(is_kept, side, 0.5).astype(dtype) for side in (lower + change, upper - change)))
    counts = np.asarray(invert(*parameters, level))
    lower, upper = (side.astype(float) for side in level)
    error = np.where(
        lower < upper,
        np.maximum(reference.cdf(counts - 1) - lower, lower - reference.cdf(counts)),
        np.maximum(upper - reference.sf(counts - 1), reference.sf(counts) - upper),
    )
    is_resolved = counts >= 0
    assert is_resolved.all() if dtype == "float32" else is_resolved.mean() > 0.3
    # The limit without its term 8 eps k, which would hide errors at large counts.
    scale = np.minimum(1, np.maximum(reference.std() * reference.pmf(counts), np.minimum(lower, upper)))
    return np.max(error[is_resolved] / (LIMITS[dtype]["quantile"] * scale[is_resolved]))


@pytest.mark.parametrize("uses_gpu_code", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("family", [js.Poisson, js.Binomial])
def test_count_quantiles_meet_accuracy_limit_beside_steps(family, uses_gpu_code, dtype):
    with as_accelerator(uses_gpu_code):
        assert measure_count_error(family, dtype) <= 1


def make_truncated_gamma_cases(family, rng, count):
    """Rows of the parameters and the bounds, which are at random levels."""
    shape, rate = (
        make_log_uniform(rng, (-2, 0), (-0.5, 1.5), (1, 5)),
        make_log_uniform(rng, (-0.5, 0.5), (-6, 6)),
    )
    levels = np.sort(
        special.expit(rng.normal(size=(2, CASE_COUNT)) * rng.choice([1, 3, 15], (2, CASE_COUNT))), 0
    )
    variates = np.clip(special.gammaincinv(shape, levels), [[1e-20], [2e-20]], np.inf)
    variates = np.where(rng.random((2, CASE_COUNT)) < 0.15, [[0], [np.inf]], variates * [[1], [1.001]])
    with np.errstate(divide="ignore"):
        bounds = variates / rate if family is js.Gamma else rate / variates[::-1]
    return np.float32([shape, rate, *bounds])[:, :count]


def measure_truncated_gamma_errors(family, dtype, count=CASE_COUNT // 4):
    """The largest errors of samples and their gradients over their limits, against float64 iteration."""
    rng = np.random.default_rng(0)
    values, words = (
        make_truncated_gamma_cases(family, rng, count),
        [x[:count] for x in make_words(rng, dtype)],
    )

    def build_distribution(values):
        return js.truncate(family(values[0], values[1]), values[2], values[3])

    def compute_with_gradient(function, values):
        x, pull_back = jax.vjp(lambda values: function(build_distribution(values)), values)
        return x, pull_back(jax.numpy.ones_like(x))[0]

    compiled = jax.jit(compute_with_gradient, static_argnums=0)
    actual, actual_gradient = jax.device_get(
        compiled(partial(compute_samples, words=words), values.astype(dtype))
    )
    with jax.enable_x64():
        level = level_of_words([*words, np.full_like(words[0], 2**31)][:2])
        values, d = values.astype(float), build_distribution(values.astype(float))
        x, gradient = jax.device_get(
            compiled(lambda d: quantile(restricted(d, values.dtype, 1)[1], level), values)
        )
        inverse_pdf = np.exp(np.minimum(-np.asarray(d.log_prob(x)), 300))
        quartile_range = np.ptp(np.asarray(d.icdf(np.array([[0.25], [0.75]]))), axis=0)
    is_kept = (x > 1e-30) & (x < 1e30)
    scale = np.minimum(
        inverse_pdf, np.maximum(quartile_range, np.minimum(*map(np.asarray, level)) * inverse_pdf)
    )
    limit = 8 * np.finfo(dtype).eps * x + LIMITS[dtype]["quantile"] * scale
    errors = map(gradient_error, actual_gradient.T[is_kept], gradient.T[is_kept])
    return np.max(abs(actual[is_kept] - x[is_kept]) / limit[is_kept]), np.max(list(errors)) / LIMITS[dtype][
        "gradient"
    ]


@pytest.mark.parametrize(
    ("family", "dtype"),
    [
        (js.Gamma, "float32"),
        pytest.param(js.InverseGamma, "float32", marks=pytest.mark.slow),
        pytest.param(js.Gamma, "float64", marks=pytest.mark.slow),
    ],
    indirect=["dtype"],
)
def test_truncated_gamma_samples_and_gradients_meet_accuracy_limits(family, dtype):
    assert np.max(measure_truncated_gamma_errors(family, dtype)) <= 1


def measure_truncated_poisson_error(dtype):
    rng = np.random.default_rng(0)
    rate = make_log_uniform(rng, (-6, 0), (-1, 2), (2, 6)).astype(dtype)
    reference = stats.poisson(rate.astype(float))
    bounds = np.sort(np.maximum(rate + 2 * rng.normal(size=(2, CASE_COUNT)) * (1 + np.sqrt(rate)), 0), axis=0)
    low, high = np.where(rng.random(bounds.shape) < 0.2, [[0], [2**31 - 1]], bounds).astype(np.int32)
    words = make_words(rng, dtype)
    counts = np.asarray(jax.jit(compute_samples)(js.truncate(js.Poisson(rate), low, high), words))
    lower, upper = (np.asarray(side, float) for side in level_of_words(words))

    def compute_mass(first, last):
        is_upper = first > rate
        upper_difference = reference.sf(first - 1) - reference.sf(last)
        return np.where(is_upper, upper_difference, reference.cdf(last) - reference.cdf(first - 1))

    total = compute_mass(low, high)
    below, own, above = (
        compute_mass(*ends) / total for ends in ((low, counts - 1), (counts, counts), (counts + 1, high))
    )
    error = np.where(
        lower < upper,
        np.maximum(below - lower, lower - below - own),
        np.maximum(upper - above - own, above - upper),
    )
    assert np.all((low <= counts) & (counts <= high))
    return np.max(error / (LIMITS[dtype]["quantile"] * np.maximum(own, np.minimum(lower, upper))))


@pytest.mark.slow
def test_truncated_poisson_samples_are_quantiles_of_their_uniforms(dtype):
    assert measure_truncated_poisson_error(dtype) <= 1
