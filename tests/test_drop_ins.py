"""js.random, against jax.random's interface and against the truth."""

import inspect
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxsample as js
from tests.helpers import FALSE_ALARM, follows


def fits(draws, probabilities):
    counts = np.bincount(np.ravel(draws), minlength=len(probabilities))
    expected = np.divide(probabilities, np.sum(probabilities)) * counts.sum()
    return stats.chisquare(counts, expected).pvalue > FALSE_ALARM


@pytest.mark.parametrize("name", js.random.__all__)
def test_the_signature_is_that_of_jax_random(name):
    ours, theirs = (
        [(p.name, p.kind, p.default) for p in inspect.signature(getattr(module, name)).parameters.values()]
        for module in (js.random, jax.random)
    )
    # An older JAX has fewer keywords.
    assert [p for p in ours if p in theirs or p[1] != inspect.Parameter.KEYWORD_ONLY] == theirs


def test_truncated_normal_is_right_in_the_tails_and_stays_off_its_bounds(key):
    lower, upper = np.array([-1, 6, -31, 1], np.float32), np.array([2, np.inf, -30, 1 + 2**-22], np.float32)
    x = np.asarray(js.random.truncated_normal(key, lower, upper, (4000, 4)))
    assert np.all((x > lower) & (x < upper))
    assert all(follows(x[:, i], stats.truncnorm(float(lower[i]), float(upper[i])).cdf) for i in range(3))


@pytest.mark.parametrize(
    "arguments", [(0, 1), (0.0, np.ones(3), None, jnp.bfloat16), (np.zeros((2, 1)), 1, [2, 0], "float16")]
)
def test_truncated_normal_has_the_shape_and_dtype_of_jax_random(arguments, dtype):
    key = jax.random.PRNGKey(0)
    with jax.numpy_rank_promotion("allow"):
        expected = jax.eval_shape(lambda: jax.random.truncated_normal(key, *arguments))
    found = jax.eval_shape(lambda: js.random.truncated_normal(key, *arguments))
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)


def test_truncated_normal_has_the_gradient_of_its_mean(key):
    slope = jax.grad(lambda lower: js.random.truncated_normal(key, lower, jnp.inf, (4000,)).mean())(7.0)
    exact = (stats.truncnorm(7.001, np.inf).mean() - stats.truncnorm(6.999, np.inf).mean()) / 0.002
    assert slope == pytest.approx(exact, abs=2e-3)


@pytest.mark.parametrize(("replace", "weighted"), list(itertools.product([True, False], repeat=2)))
def test_choice_takes_whole_slices_along_an_axis_as_jax_random_does(replace, weighted):
    key, a = jax.random.PRNGKey(1), np.arange(2 * 7 * 3, dtype=np.float32).reshape(2, 7, 3)
    options = {"shape": (2, 2), "replace": replace, "p": np.ones(7) / 7 if weighted else None, "axis": 1}
    found = np.asarray(js.random.choice(key, a, **options))
    np.testing.assert_array_equal(found, a[:, found[0, :, :, 0].astype(int) // 3])
    with jax.enable_x64():
        for pool, options["axis"] in ((a, -2), (7, 0)):
            ours, theirs = (
                jax.eval_shape(lambda m=m, a=pool: m.choice(key, a, **options))
                for m in (js.random, jax.random)
            )
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)


def test_choice_reaches_weights_that_a_float32_sum_loses(key):
    p = np.full(2**18, 2e-8, np.float32)
    p[0] = 1
    lost = 1 - 1 / p.sum(dtype=float)
    assert fits(js.random.choice(key, len(p), (10**5,), p=p) > 0, [1 - lost, lost])


def test_choice_is_uniform_over_a_range_that_does_not_divide_the_words(key):
    draws = js.random.choice(key, 3 * 2**29, (10**5,))
    assert fits(draws // 2**29, np.ones(3)) and fits(draws % 3, np.ones(3))


def test_choice_without_replacement_has_the_exact_law_of_ordered_pairs(key, dtype):
    p = np.array([1e30, 1e-30, 0, 2e-30, 5e-30])
    draws = jax.vmap(lambda key: js.random.choice(key, 5, (3,), False, p))(jax.random.split(key, 20_000))
    pairs = list(itertools.permutations([1, 3, 4], 2))
    found = [pairs.index(tuple(row)) for row in np.asarray(draws)[:, 1:]]
    assert not draws[:, 0].any() and fits(found, [p[i] * p[j] / (8e-30 - p[i]) for i, j in pairs])


def test_a_few_of_many_are_distinct_and_uniform_in_every_place(key):
    draws = jax.vmap(lambda key: js.random.choice(key, 1060, (200,), False))(jax.random.split(key, 1000))
    assert np.diff(np.sort(draws), axis=1).all()
    assert fits(draws, np.ones(1060)) and all(fits(draws[:, i] // 106, np.ones(10)) for i in (0, -1))


def test_choice_takes_data_as_users_hold_it(key):
    expected = js.random.choice(key, jnp.array([3, 5, 8]), (9,), p=jnp.array([1.0, 2.0, 5.0]))
    found = js.random.choice(key, pd.Series([3, 5, 8], index=[2, 1, 0]), 9, p=[1, 2, 5])
    np.testing.assert_array_equal(found, expected)
    assert js.random.choice(key, 0, (0,)).shape == (0,)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("truncated_normal", (2, 1), "lower must be below upper, got lower=2"),
        ("truncated_normal", (0, np.ones((2, 3)), (3,)), "must broadcast to shape"),
        ("truncated_normal", (0, 1, (), int), "dtype must be a float"),
        ("choice", (3, (4,), False), "cannot choose 4 of 3"),
        ("choice", (0,), "cannot choose 1 of 0"),
        ("choice", (3, (), True, [1, 2]), r"p must have shape \(3,\)"),
        ("choice", (2, (), True, [1, -1]), "p must be finite and not negative"),
        ("choice", (3, (2,), False, [1, 0, 0]), "p has 1 positive"),
        ("choice", (np.array([2**40, 1]),), "a holds 1099511627776"),
    ],
)
def test_bad_arguments_are_named(name, arguments, message, key):
    with pytest.raises(ValueError, match=message):
        getattr(js.random, name)(key, *arguments)


@pytest.mark.parametrize("replace", [True, False])
def test_a_bad_p_under_jit_gives_no_entry_of_a(replace, key):
    chosen = jax.jit(lambda p: js.random.choice(key, jnp.arange(3.0), (2,), replace, p))
    assert np.isnan(chosen(jnp.array([1, jnp.nan, 1]))).all()
    assert np.isnan(chosen(jnp.array([1.0, 0, 0]))).all() != replace
