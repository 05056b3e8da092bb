"""Input as users hold it, and input that is wrong."""

import math
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxsample as js

KEY = jax.random.key(0)
HOLDERS = [
    list,
    tuple,
    np.array,
    lambda x: np.array(x, float),
    jnp.array,
    lambda x: pd.Series(x, index=[7, 3, 5]),
]


@pytest.mark.parametrize("hold", [*HOLDERS, lambda x: pd.Series(x, dtype="Int64")])
def test_any_holder_of_numbers_gives_the_same_result(hold):
    def results(hold):
        d = js.truncate(js.Normal(hold([0, 1, 2]), 2), hold([-1, 0, 1]), 4)
        return d.sample(KEY, 2), d.cdf(hold([1, 2, 3])), js.resample(KEY, hold([0, -1, 2]), 9).indices

    for found, clean in zip(results(hold), results(jnp.float32), strict=True):
        np.testing.assert_array_equal(found, clean)


@pytest.mark.parametrize("hold", HOLDERS)
def test_weighted_takes_any_holder(hold):
    assert js.Weighted(hold([1, 2, 6]), hold([0, 0, 0])).expectation(lambda x: x).value == pytest.approx(3)


def test_weighted_takes_a_table_as_its_rows():
    table = pd.DataFrame({"a": [1.0, 2, 6], "b": [0.0, 3, 3]})
    np.testing.assert_allclose(
        js.Weighted(table, [0, 0, 0]).expectation(lambda row: row).value, [3, 2], rtol=1e-6
    )


def test_sizes_may_be_whole_floats_or_numpy_integers():
    assert js.Normal().sample(KEY, 1e3).shape == js.Normal().sample(KEY, [np.int64(1000)]).shape == (1000,)


def test_legacy_keys_give_the_same_draws():
    np.testing.assert_array_equal(js.Normal().sample(jax.random.PRNGKey(0), 5), js.Normal().sample(KEY, 5))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: js.Normal(0, -1), ValueError, "scale must be positive and finite, got scale=-1"),
        (lambda: js.Normal(0, 1e-60), ValueError, "scale must be positive and finite in float32"),
        (lambda: js.Cauchy([0, math.nan]), ValueError, "loc must be finite, got loc=nan at index 1"),
        (lambda: js.Exponential(np.arange(50_000.0)[::-1]), ValueError, "rate=0.0 at index 49999"),
        (lambda: js.Uniform(2, 1), ValueError, "low must be below high, got low=2.0, high=1.0"),
        (
            lambda: js.truncate(js.Normal(), 1, -1),
            ValueError,
            "low must be below high, got low=1.0, high=-1.0",
        ),
        (lambda: js.truncate(js.Normal(), 1, 1), ValueError, "low must be below high"),
        (lambda: js.truncate(js.Normal(), 1, 1 + 1e-10), ValueError, "low must be below high in float32"),
        (lambda: js.truncate(js.Normal(), math.nan), ValueError, "low=nan"),
        (
            lambda: js.truncate(js.Exponential(), high=-1),
            ValueError,
            "the support's start must be below high",
        ),
        (lambda: js.truncate(js.truncate(js.Normal(), 0, 1), 2), ValueError, "low must be below high"),
        (lambda: jax.jit(lambda x: js.Normal(x, -1).mean)(0.0), ValueError, "scale must be positive"),
        (lambda: js.Gamma(0), ValueError, "concentration must be positive"),
        (lambda: js.Beta(1, [2, -1]), ValueError, r"concentration0=-1\.0 at index 1"),
        (lambda: js.StudentT(math.inf), ValueError, "df must be positive and finite"),
        (lambda: js.PowerLaw(-1, 0, 1), ValueError, "low must be positive, or 0 with an exponent above -1"),
        (lambda: js.PowerLaw(-1, 1, math.inf), ValueError, "high must be finite, unless"),
        (lambda: js.truncate(js.Pareto(2, 1), high=1), ValueError, "the support's start must be below high"),
        (lambda: js.Poisson(1e10), ValueError, r"rate must be in \[0, 2e9\]"),
        (lambda: js.Binomial(2.5, 0.5), ValueError, "total_count must be a whole number"),
        (lambda: js.Binomial(2**40, 0.5), ValueError, "total_count must be a whole number"),
        (lambda: js.Binomial(2, 1.5), ValueError, r"probs must be in \[0, 1\]"),
        (lambda: js.NegativeBinomial2(1e8, 0.01), ValueError, "counts overflow int32"),
        (lambda: js.truncate(js.Poisson(1), 1.2, 1.8), ValueError, "rounded inward, got low=2, high=1"),
        (lambda: js.truncate(js.Poisson(1), math.nan), ValueError, "low must not be NaN"),
        (lambda: js.truncate(js.Poisson(1), math.inf), ValueError, "low must not be above"),
        (lambda: js.truncate(js.Poisson(0), 1), ValueError, "must enclose a possible count"),
        (lambda: js.truncate(js.Binomial(5, 0.5), 6), ValueError, "low must not be above the support's end"),
        (lambda: js.truncate(js.Geometric(1e-7), 2.1e9), ValueError, "keep draws within int32"),
        (lambda: js.Normal([0, 1], [1, 2, 3]), ValueError, r"loc \(2,\), scale \(3,\)"),
        (lambda: js.Normal([0, 1]).cdf([1, 2, 3]), ValueError, "shapes do not broadcast"),
        (lambda: js.Normal([[0, 1], [2]]), ValueError, "loc is not a rectangular array"),
        (lambda: js.Normal(np.ma.masked_less([0, 1], 1)), ValueError, "loc has masked entries"),
        (lambda: js.Normal("1"), TypeError, "loc must be a number"),
        (lambda: js.Normal(None), TypeError, "loc must be a number"),
        (lambda: js.Normal(1j), TypeError, "loc must be real"),
        (lambda: js.Normal().icdf(1.5), ValueError, r"u must be in \[0, 1\], got u=1.5"),
        (lambda: js.Normal().sample(0), TypeError, "key must be a JAX random key"),
        (lambda: js.Normal().sample(jax.random.split(KEY)), ValueError, "use jax.vmap for many"),
        (lambda: js.Normal().sample(KEY, -1), ValueError, "sample_shape must be between"),
        (lambda: js.Normal().sample(KEY, 2.5), TypeError, "sample_shape must be an integer"),
        (lambda: js.Normal().sample(KEY, (10**6, 10**6)), ValueError, "the number of draws in one call"),
        (lambda: jax.jit(js.Normal().sample)(KEY, 3), TypeError, "make it static"),
        (lambda: js.truncate(3.0, 0, 1), TypeError, "must be one of jaxsample's"),
        (lambda: js.check(jnp.zeros(3)), TypeError, "result or distribution"),
        (lambda: jax.jit(js.check)(js.Normal()), TypeError, "needs concrete values"),
    ],
)
def test_a_bad_argument_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_under_tracing_only_the_bad_elements_fail():
    @jax.jit
    def run(rate, high):
        d = js.truncate(js.Exponential(rate), 0.0, high)
        return d, [d.sample(KEY), d.log_prob(0.5), d.cdf(0.5), d.icdf(0.5), d.log_mass, d.mean]

    d, results = run(jnp.array([1.0, -1, 1, 1]), jnp.array([1.0, 1, -1, math.nan]))
    np.testing.assert_array_equal(d.valid, [True, False, False, False])
    for result in results:
        np.testing.assert_array_equal(np.isnan(result), ~d.valid)
    with pytest.raises(ValueError, match=r"rate=-1\.0 at index 1"):
        js.check(d)


def test_under_tracing_a_negative_scale_or_reversed_bounds_give_nan_draws():
    draw = jax.jit(lambda scale, high: js.truncate(js.Normal(0.0, scale), 0.0, high).sample(KEY))
    np.testing.assert_array_equal(np.isnan(draw(jnp.array([1.0, -1, 1]), jnp.array([1.0, 1, -1]))), [0, 1, 1])


def test_a_bad_element_has_a_nan_gradient_and_spares_the_others():
    total = jax.jit(lambda rate: js.truncate(js.Exponential(rate), 0.0, 1.0).sample(KEY, 3).sum())
    np.testing.assert_array_equal(np.isnan(jax.grad(total)(jnp.array([1.0, -1]))), [False, True])


def test_importing_changes_no_setting_and_creates_no_array():
    program = (
        "import jax; before = dict(jax.config.values); import jaxsample\n"
        "assert all(jax.config.values[name] == value for name, value in before.items())\n"
        "jax.config.update('jax_num_cpu_devices', 3)  # refused once a backend has started\n"
        "print(len(jax.live_arrays()))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "0"
