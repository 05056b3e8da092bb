import jax
import jax.extend.random
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from jaxsample.numerics import prefix_sums, special, uniforms
from jaxsample.numerics.chunking import map_elements
from jaxsample.numerics.elementary import evaluate_bivariate, exp_finite, log_positive
from jaxsample.numerics.patching import patch
from jaxsample.numerics.wide import Wide, high_product, scaled_divmod, total_bits
from tests.helpers import FALSE_ALARM, SIGMAS, follows
from tests.limits import LIMITS


def as_wide(numbers):
    return Wide(
        *(jnp.asarray(np.array(w, np.uint32)) for w in zip(*(divmod(n, 2**32) for n in numbers), strict=True))
    )


def as_integers(wide):
    return [high << 32 | low for high, low in zip(wide.high.tolist(), wide.low.tolist(), strict=True)]


def test_threefry_is_jaxs_bit_for_bit():
    words = np.random.default_rng(0).integers(2**32, size=(3, 50), dtype=np.uint32)
    ours = uniforms.threefry(jnp.asarray(words[0, :2]), jnp.asarray(words[1]), jnp.asarray(words[2]))
    np.testing.assert_array_equal(ours, jax.extend.random.threefry_2x32(words[0, :2], words[1:]))


@pytest.mark.parametrize("impl", ["rbg", "philox4x32"])
def test_other_key_types_use_their_own_generator(impl):
    key = jax.random.key(3, impl=impl)
    np.testing.assert_array_equal(
        uniforms.random_words(key, (5, 7)), jax.random.bits(key, (5, 7), jnp.uint32)
    )


def test_draws_share_no_bits_with_child_keys(key):
    children = jnp.concatenate(
        [jax.random.split(key, 64), jax.vmap(jax.random.fold_in, (None, 0))(key, jnp.arange(64))]
    )
    assert not np.isin(uniforms.random_words(key, (256,)), jax.random.key_data(children)).any()


def test_uniforms_are_uniform_and_neighbours_independent(key, dtype):
    lower = np.asarray(uniforms.random_levels(key, (1_000_001,), dtype).lower)
    assert follows(lower, "uniform")
    assert not follows(lower**1.02, "uniform")
    pairs = np.histogram2d(lower[:-1:2], lower[1::2], 30, [[0, 1], [0, 1]])[0]
    assert stats.chisquare(pairs.ravel()).pvalue > FALSE_ALARM


def test_words_collide_as_often_as_chance_has_it(key):
    count = 2**21
    expected = count**2 / 2**33
    collisions = count - len(np.unique(uniforms.random_words(key, (count,))))
    assert abs(collisions - expected) < SIGMAS * expected**0.5


def test_uniforms_resolve_both_tails_and_avoid_the_ends(dtype):
    count = np.dtype(dtype).itemsize // 4
    lower, upper = uniforms.level_of_words([jnp.asarray(np.array([0, 2**32 - 1], np.uint32))] * count)
    np.testing.assert_allclose([lower[0], upper[1]], 2.0 ** (-32 * count - 1), rtol=1e-6)
    assert lower[1] < 1 and upper[0] < 1


@pytest.mark.parametrize(
    "sums", [prefix_sums.sequential_sums, prefix_sums.parallel_sums, jax.vmap(prefix_sums.prefix_sums)]
)
@pytest.mark.parametrize("shape", [(1, 1), (3, 7), (2, 5001)])
def test_prefix_sums_are_numpys(sums, shape):
    values = np.random.default_rng(0).integers(2**32, size=shape, dtype=np.uint32)
    np.testing.assert_array_equal(sums(jnp.asarray(values)), np.cumsum(values, axis=-1, dtype=np.uint32))


@given(st.lists(st.integers(0, 2**59), min_size=16, max_size=16))
def test_wide_prefix_sums_are_exact(numbers):
    sums = jax.jit(prefix_sums.wide_prefix_sums)(as_wide(numbers))
    assert as_integers(sums) == np.cumsum(np.array(numbers, object)).tolist()


@pytest.mark.parametrize("factor", [1, 1000, 2**24 - 1, 2**24, 10**8 + 7, 2**30])
@given(st.floats(0.49, 1.01), st.randoms(use_true_random=True))
def test_scaled_divmod_is_exact(factor, fullness, random):
    total = int(fullness * 2 ** total_bits(factor)) + random.randrange(1000)
    edges = [total * random.randrange(factor) // factor + step for step in (0, 1) for _ in range(100)]
    parts = [0, total, *edges, *(random.randrange(total) for _ in range(200))]
    divided = jax.jit(scaled_divmod, static_argnums=1)(as_wide(parts), factor, as_wide([total]))
    assert list(zip(divided[0].tolist(), as_integers(divided[1]), strict=True)) == [
        divmod(p * factor, total) for p in parts
    ]


def test_high_product_is_jaxs():
    words = np.random.default_rng(0).integers(2**32, size=(2, 10_000), dtype=np.uint32)
    words[:, :2] = [[2**32 - 1, 0], [2**32 - 1, 2**32 - 1]]
    np.testing.assert_array_equal(high_product(*jnp.asarray(words)), jax.lax.mulhi(*words))


def mills_ratio(z):
    return mp.ncdf(-z) / mp.npdf(z)


def half_normal_quantile(depth):
    return mp.findroot(lambda z: mp.log(2 * mp.ncdf(-z)) + depth, min(depth, mp.sqrt(2 * depth)))


@pytest.mark.parametrize(
    ("ours", "truth", "largest"),
    [
        (special.mills_ratio, mills_ratio, 1e8),
        (special.half_normal_quantile, half_normal_quantile, 130),
        (special.arctan_ratio, lambda y: mp.atan(y) / y, 1),
    ],
)
def test_special_functions_are_within_16_ulps(ours, truth, largest, dtype):
    x = np.concatenate([np.geomspace(1e-9, largest, 60), np.linspace(0.01, min(largest, 9), 60)]).astype(
        dtype
    )
    with mp.workdps(80):
        right = [float(truth(mp.mpf(float(value)))) for value in x]
    np.testing.assert_allclose(jax.jit(ours)(x), right, rtol=16 * np.finfo(dtype).eps)


def test_the_mills_ratios_slope_does_not_cancel_in_the_tail(dtype):
    z = np.geomspace(1e-3, 1e8, 100).astype(dtype)
    with mp.workdps(80):
        right = [float(x * mills_ratio(x) - 1) for x in map(mp.mpf, z.tolist())]
    np.testing.assert_allclose(
        jax.jit(jax.vmap(jax.grad(special.mills_ratio)))(z), right, rtol=LIMITS[dtype]["gradient"] / 100
    )


def test_a_rounded_complement_does_not_drown_a_tiny_probability():
    probability = np.float32([1e-20, 1e-12, 1e-8, 1e-4, 0.2, 0.6])
    complement = np.nextafter(1 - probability, np.float32(0))
    found = jax.jit(special.log_of_complement)(complement, probability)
    np.testing.assert_allclose(found, np.log1p(-probability.astype(float)), rtol=3e-7)


@pytest.mark.parametrize("share", [0, 0.01, 0.6, 1])
def test_a_patch_in_chunks_is_a_select_with_its_derivatives(share):
    rng = np.random.default_rng(0)
    x, needed = rng.random((2, 3, 7001), np.float32), rng.random((2, 3, 7001)) < share
    np.testing.assert_allclose(*_patched_and_selected(x, needed), rtol=1e-4)


@jax.jit
def _patched_and_selected(x, needed):
    def patched(scale, x, needed):
        return patch(x * scale, needed, lambda inputs: jnp.sin(inputs[0] * inputs[1]), (scale, x))

    def selected(scale, x, needed):
        return jnp.where(needed, jnp.sin(scale * x), x * scale)

    def figures(function):
        def mapped(scale):
            return jax.vmap(function, (None, 0, 0))(scale, x, needed)

        slope = jax.grad(lambda scale: jnp.mean(mapped(scale) ** 2))
        scale = jnp.float32(0.7)
        return jnp.append(mapped(scale), jnp.stack([slope(scale), jax.grad(slope)(scale)]))

    return figures(patched), figures(selected)


@pytest.mark.parametrize(
    ("function", "reference", "x"),
    [
        (exp_finite, np.exp, np.linspace(-87, 88, 200_001)),
        (log_positive, np.log, np.append(np.geomspace(2e-38, 3e38, 100_000), np.linspace(0.5, 2, 100_001))),
    ],
)
def test_restricted_exp_and_log_are_within_2_ulps(function, reference, x):
    x = x.astype(np.float32)
    np.testing.assert_allclose(function(x), reference(x.astype(float)), rtol=2 * np.finfo(np.float32).eps)


def test_restricted_exp_underflows_to_zero():
    assert not exp_finite(jnp.array([-88, -1e30, -jnp.inf])).any()


@pytest.mark.parametrize(
    ("shape", "other_shape"),
    [((5,), ()), ((20_003,), (20_003,)), ((1_700_001,), ()), ((7001, 3), (1, 3)), ((100_003, 20), (1, 20))],
)
def test_map_elements_matches_plain_call(shape, other_shape):
    rng = np.random.default_rng(0)
    x, y = rng.random(shape, np.float32), rng.random(other_shape, np.float32)
    actual = jax.jit(lambda *operands: map_elements(lambda pair: (pair[0] - pair[1], pair[1]), operands))(
        x, y
    )
    np.testing.assert_array_equal(actual, np.broadcast_arrays(x - y, y))


def test_bivariate_polynomial_and_its_derivatives_match_numpy():
    rng = np.random.default_rng(0)
    dense = np.triu(rng.normal(size=(5, 5)))[:, ::-1]
    table = tuple(tuple(row[: 5 - index]) for index, row in enumerate(dense.tolist()))
    x, y = rng.uniform(-1, 1, (2, 20)).astype(np.float32)
    differentiate = jax.value_and_grad(lambda x, y: evaluate_bivariate(table, x, y), (0, 1))
    value, derivatives = jax.jit(jax.vmap(differentiate))(x, y)
    polynomial = np.polynomial.polynomial
    coefficients = [dense, *(polynomial.polyder(dense, axis=axis) for axis in range(2))]
    expected = [polynomial.polyval2d(x, y, terms) for terms in coefficients]
    np.testing.assert_allclose([value, *derivatives], expected, atol=1e-5)
