"""Histograms, tables and broken power laws, against mpmath and SciPy."""

import math
from itertools import pairwise

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import jaxsample as js
from tests.helpers import differences, follows, scratch_bytes

INF = math.inf
X = np.array([0.5, 0.75, 2.0, 2.125, 5.0, 9.0])
Y = np.array([1.0, 3.0, 0.5, 4.0, 2.0, 0.25])
KINDS = {
    "histogram": lambda x, y: js.Histogram(y[..., 1:], x),
    "linear": js.Tabulated,
    "loglog": lambda x, y: js.Tabulated(x, y, interpolation="loglog"),
    "broken": lambda x, y: js.BrokenPowerLaw(y[..., 1:] - 3, x),
}


def kinds(*slow):
    marks = {kind: [pytest.mark.xdist_group(kind)] + [pytest.mark.slow] * (kind in slow) for kind in KINDS}
    return pytest.mark.parametrize("kind", [pytest.param(kind, marks=marks[kind]) for kind in KINDS])


class Exact:
    """Each piece is a sum of powers of x, integrated in closed form to 100 digits."""

    def __init__(self, kind, x, y, low=-INF, high=INF):
        self.pieces, height = [], mpmath.mpf(1)
        with mpmath.workdps(100):
            for (a, b), (left, right) in zip(
                pairwise(map(mpmath.mpf, x)), pairwise(map(mpmath.mpf, y)), strict=True
            ):
                slope = (right - left) / (b - a)
                if kind == "histogram":
                    terms = [(right / (b - a), 0)]
                elif kind == "linear":
                    terms = [(left - slope * a, 0), (slope, 1)]
                elif kind == "loglog":
                    power = mpmath.log(right / left) / mpmath.log(b / a) if left * right else 0
                    terms = [(left / a**power if right else 0, power)]
                else:
                    terms, height = [(height / a ** (right - 3), right - 3)], height * (b / a) ** (right - 3)
                self.pieces.append((a, b, terms))
        self.low, self.high = max(low, x[0]), min(high, x[-1])

    def integral(self, low, high, order=0):
        total = 0
        with mpmath.workdps(100):
            for a, b, terms in self.pieces:
                a, b = max(a, mpmath.mpf(low)), min(b, mpmath.mpf(high))
                for factor, power in terms if a < b else ():
                    n = power + order + 1
                    total += factor * ((b**n - a**n) / n if n else mpmath.log(b / a))
        return total

    def share(self, low=-INF, high=INF, order=0):
        part = self.integral(max(low, self.low), min(high, self.high), order)
        with mpmath.workdps(100):
            return part / self.integral(self.low, self.high)

    def cdf(self, x):
        return np.array([float(self.share(high=float(one))) for one in np.ravel(x)])

    def summaries(self, x):
        """log_cdf, log_ccdf, log_prob, the mean, the variance and log_mass."""
        with mpmath.workdps(100):
            terms = next(terms for a, b, terms in self.pieces if a <= x < b)
            mass, mean = self.integral(self.low, self.high), self.share(order=1)
            density = sum(factor * mpmath.mpf(x) ** power for factor, power in terms) / mass
            logs = map(mpmath.log, (self.share(high=x), self.share(low=x), density))
            found = [*logs, mean, self.share(order=2) - mean**2, mpmath.log(mass / self.integral(-INF, INF))]
        return np.array(found, float)


def summaries(d, x):
    return jnp.stack([d.log_cdf(x), d.log_ccdf(x), d.log_prob(x), d.mean, d.variance, d.log_mass])


@st.composite
def cases(draw):
    """Uneven places, values over 30 decades, and bounds and a point anywhere among them."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    x = np.float32(10 ** rng.uniform(-6, 6) * np.cumsum(10 ** rng.uniform(-2, 1, len(X))))
    decades = draw(st.sampled_from([1, 30]))
    low, point, high = np.float32(np.interp(np.sort(rng.uniform(0, len(x) - 1, 3)), np.arange(len(x)), x))
    return x, np.float32(10 ** rng.uniform(-decades, 1, len(x))), low, point, high


@kinds("loglog", "broken")
@settings(max_examples=40)
@given(case=cases())
def test_every_method_is_exact_for_the_interpolant(kind, case):
    x, y, low, point, high = case
    y = y + 3 - np.float32(3) if kind == "broken" else y
    d, exact = (
        js.truncate(KINDS[kind](x, y), low, high),
        Exact(kind, x.tolist(), y.tolist(), float(low), float(high)),
    )
    found, truth = np.asarray(summaries(d, point), float), exact.summaries(float(point))
    np.testing.assert_allclose(found[[0, 1, 2, 5]], truth[[0, 1, 2, 5]], rtol=5e-6, atol=5e-6)
    np.testing.assert_allclose(found[3:5], truth[3:5], rtol=5e-5)
    for level in np.float32([1e-20, 1e-3, 0.3, 0.5, 0.9]):
        quantile = float(d.icdf(level))
        below, above = exact.cdf(quantile * (1 + np.array([-4e-7, 4e-7])))
        assert below * (1 - 2e-5) <= level <= above * (1 + 2e-5)


@kinds("loglog", "broken")
def test_draws_invert_the_cdf_and_skip_what_is_empty(kind, key):
    y = Y if kind == "broken" else Y * [0, 1, 1, 0, 0, 1]
    d, exact = KINDS[kind](X, y), Exact(kind, X, y)
    draws, grid = d.sample(key, 300_000), np.union1d(np.linspace(X[0], X[-1], 2000), X)
    assert follows(draws, lambda x: np.interp(x, grid, exact.cdf(grid)))
    assert np.isfinite(d.log_prob(draws)).all()
    assert not follows(draws * 1.02, lambda x: np.interp(x, grid, exact.cdf(grid)))


@kinds(*KINDS)
def test_batches_of_tables_and_of_bounds(kind, key):
    ys, lows = np.stack([Y, Y[::-1]]), np.array([0.0, 0.75, 2.1])[:, None]
    d = js.truncate(KINDS[kind](X, ys), lows, 6)
    exact = [[Exact(kind, X, y, low[0], 6) for y in ys] for low in lows]
    assert d.batch_shape == (3, 2)
    truth = [[one.summaries(2.5) for one in row] for row in exact]
    np.testing.assert_allclose(np.moveaxis(summaries(d, 2.5), 0, -1), truth, rtol=2e-5, atol=2e-6)
    # Few draws search the shared table, and many copy it for each pair of bounds.
    few = jax.vmap(d.sample)(jax.random.split(key, 150))
    for draws in (few, d.sample(key, 150), d.prepared().sample(key, 150)):
        levels = [exact[i][j].cdf(draws[:, i, j]) for i, j in np.ndindex(3, 2)]
        assert follows(np.ravel(levels), stats.uniform.cdf)


@kinds(*KINDS)
def test_gradients_reach_values_edges_and_bounds(kind, key):
    def ours(p):
        d = js.truncate(KINDS[kind](p[:6], p[6:12]), p[12], p[13])
        return jnp.stack([d.expectation(lambda x: x > 2.5), d.mean, d.sample(key, 10**6).mean()])

    def truth(p):
        exact = Exact(kind, p[:6], p[6:12], p[12], p[13])
        return np.array([exact.share(low=2.5), exact.share(order=1), exact.share(order=1)], float)

    at = np.concatenate([X, Y, [0.6, 7]])
    found, slopes = jax.jit(jax.jacrev(ours))(np.float32(at)), differences(truth, at)
    np.testing.assert_allclose(found[:2], slopes[:2], rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(found[2], slopes[2], atol=0.01 * np.abs(slopes[2]).max())


@pytest.mark.slow
@kinds()
def test_gradients_of_the_other_methods_forward_and_backward(kind, dtype):
    def ours(p):
        d = js.truncate(KINDS[kind](p[:6], p[6:12]), p[12], p[13])
        return jnp.append(summaries(d, p[14]), d.cdf(d.icdf(p[15])))

    def truth(p):
        return np.append(Exact(kind, p[:6], p[6:12], p[12], p[13]).summaries(p[14]), p[15])

    transform, tolerance = (jax.jacrev, 2e-4) if dtype == "float32" else (jax.jacfwd, 1e-7)
    at = np.concatenate([X, Y, [0.6, 7, 2.5, 0.3]])
    found = jax.jit(transform(ours))(at.astype(dtype))
    np.testing.assert_allclose(found, differences(truth, at, 1e-6), rtol=tolerance, atol=tolerance)


@pytest.mark.xdist_group("broken")
def test_draws_follow_a_moving_break(key):
    def law(p):
        return js.BrokenPowerLaw(p[:2], jnp.array([0.5, p[2], 9]))

    def truth(p):
        return float(Exact("broken", [0.5, p[2], 9], [0, p[0] + 3, p[1] + 3]).share(order=1))

    at = np.array([0.5, -2.5, 2.0])
    found = jax.jit(jax.grad(lambda p: law(p).sample(key, 10**6).mean()))(np.float32(at))
    np.testing.assert_allclose(found, differences(truth, at), rtol=5e-3)


@pytest.mark.xdist_group("histogram")
def test_mass_that_crosses_a_gap_is_a_fault_for_draws_and_exact_for_the_mean(key):
    d = js.Histogram([1, 0, 3], [0, 1, 9, 10])
    of_draws, of_mean = (
        jax.jit(jax.grad(lambda d: d.sample(key, 1000).mean()))(d),
        jax.grad(lambda d: d.mean)(d),
    )
    assert np.isnan(of_draws.counts).all()
    np.testing.assert_allclose(of_mean.counts, (np.array([0.5, 5, 9.5]) - 7.25) / 4, rtol=1e-6)
    np.testing.assert_allclose(of_draws.edges, of_mean.edges, atol=0.05)


@pytest.mark.slow
@pytest.mark.xdist_group("broken")
def test_open_ends_of_a_power_law():
    def law(last):
        return js.BrokenPowerLaw([-0.5, last], [0, 1, INF])

    np.testing.assert_allclose([law(-4).mean, law(-4).variance], [0.5, 0.6 - 0.25], rtol=1e-6)
    assert law(-3).variance == law(-2).mean == law(-2).variance == INF
    np.testing.assert_allclose(law(-9).log_ccdf(1e30), -8 * math.log(1e30) - math.log(17), rtol=1e-6)


@pytest.mark.slow
@pytest.mark.xdist_group("broken")
def test_an_expectation_that_diverges_is_an_error():
    def power(d, order):
        return d.expectation(lambda x: x ** jnp.float32(order))

    law, bins = js.BrokenPowerLaw([-0.5, -3], [0, 1, INF]), js.Histogram([1], [0, 1])
    np.testing.assert_allclose(
        [power(law, 1), power(law, -0.25), power(bins, -0.5)], [2 / 3, 16 / 9, 2], rtol=2e-5
    )
    for d, order in ((law, 2), (law, -0.5), (bins, -1)):
        with pytest.raises(js.SamplingError, match="diverges"):
            power(d, order)


@pytest.mark.parametrize("kind", ["histogram", "linear"])
@pytest.mark.xdist_group("histogram")
def test_tables_as_people_hold_them(kind):
    x, y = np.array([0, 1, 3, 4, 8, 9]), np.array([0, 0, 5, 2, 1, 0])
    build, places = KINDS[kind], np.array([0.5, 2, 3.5, 7])
    flipped = js.Histogram(y[:0:-1], x[::-1]) if kind == "histogram" else build(x[::-1], y[::-1])
    by_class = (lambda x, y: js.Histogram(y[1:], x)) if kind == "histogram" else js.Tabulated
    frame = pd.DataFrame({"x": x, "y": y}, index=range(10, 16)).astype({"y": "Int64"})
    forms = [
        by_class(x.tolist(), y.tolist()),
        by_class(frame.x, frame.y),
        flipped,
        build(x, y * 1e60),
        build(x, y * 1e-60),
    ]
    for d in forms:
        assert (d.low, d.high) == (0, 9)
        np.testing.assert_allclose(d.cdf(places), Exact(kind, x * 1.0, y * 1.0).cdf(places), rtol=1e-6)


@pytest.mark.xdist_group("histogram")
def test_a_histogram_takes_what_numpy_gives_and_a_repeated_x_is_a_step():
    data, edges, x = np.random.default_rng(0).normal(size=500), [-4, -1, 0, 0.5, 2, 4], np.linspace(-3, 3, 4)
    for density in (False, True):
        pair = np.histogram(data, edges, density=density)
        truth = stats.rv_histogram(pair, density=density)
        np.testing.assert_allclose(js.Histogram(*pair, density=density).cdf(x), truth.cdf(x), rtol=1e-6)
    step = js.Tabulated([0, 0, 1, 1, 2, 2], [9, 1, 1, 3, 3, 9])
    np.testing.assert_allclose(step.cdf([0, 0.5, 1, 1.5]), [0, 1 / 8, 1 / 4, 5 / 8], rtol=1e-6)


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: js.Tabulated([0, 1, 2, 3], [1, -2, -3, 1]), "not negative, got density=-2.0 at index 1"),
        (lambda: js.Tabulated([0, 1, 2], pd.Series([1, 2, None])), "density=nan at index 2"),
        (lambda: js.Tabulated([0, np.nan, 2], [1, 2, 3]), "x=nan at index 1"),
        (lambda: js.Tabulated([0, 2, 1, 3], [1, 2, 3, 4]), "ascending or descending, got x=1.0 at index 2"),
        (lambda: js.Tabulated([0, 1, 2], [1, 2]), "as many entries as x, got 2 and 3"),
        (lambda: js.Tabulated([0, 1], [0, 0]), "zero throughout"),
        (lambda: js.Tabulated([1], [1]), "length of x"),
        (lambda: js.Tabulated([1, 1], [1, 2]), "some area"),
        (lambda: js.Tabulated([0, 1], [1, 2], interpolation="loglog"), "x must be positive"),
        (lambda: js.Tabulated([1, 2], [1, 2], interpolation="cubic"), "interpolation"),
        (lambda: js.Tabulated(1.7e9 + np.arange(0, 600.0, 60), np.ones(10)), "subtract an offset"),
        (lambda: js.Histogram([1, 2], [0, 1]), "one more entry than counts"),
        (lambda: js.Histogram([1, 2], [0, 1, 1]), "distinct.*index 2"),
        (lambda: js.Histogram(np.ones((2, 2)), np.tile([0, 1, 2], (3, 1))), "do not broadcast"),
        (lambda: js.Histogram(3, [0, 1]), "counts must be a sequence"),
        (lambda: js.truncate(js.Histogram([1, 0, 1], [0, 1, 2, 3]), 1.2, 1.8), "some of the probability"),
        (lambda: js.BrokenPowerLaw([-2, -1], [1, 2, INF]), "below -1.*exponent=-1.0.*index 1"),
        (lambda: js.BrokenPowerLaw([-1], [0, 1]), "above -1"),
        (lambda: js.BrokenPowerLaw([1], [-1, 1]), "negative.*index 0"),
    ],
)
def test_a_bad_table_names_its_first_bad_entry(build, words):
    with pytest.raises(ValueError, match=words):
        build()


@pytest.mark.slow
def test_long_tables_are_exact_and_their_memory_is_linear(key):
    def draws(key, x, low):
        return js.truncate(js.Tabulated(x, x), low).sample(key)

    x = np.linspace(0, 1, 10**6 + 2)
    d, lows = js.Tabulated(x, x), np.linspace(0, 0.99, 10**5)
    assert follows(d.sample(key, 10**6), np.square)
    np.testing.assert_allclose([d.cdf(0.3), d.mean, d.expectation(jnp.square)], [0.09, 2 / 3, 0.5], rtol=1e-6)
    assert follows((np.float64(draws(key, x, lows)) ** 2 - lows**2) / (1 - lows**2), stats.uniform.cdf)
    assert scratch_bytes(draws, key, x, lows) < 100 * (len(x) + len(lows))
