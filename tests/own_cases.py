"""Log densities as users write them, each with its range and its true CDF."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from scipy import integrate, stats

INF = math.inf
LINE = (-INF, INF)


def normals(means, deviations):
    """An equal mixture, whose normaliser is sqrt(2 pi) for each."""

    def log_density(x):
        terms = [-(((x - m) / s) ** 2) / 2 - math.log(s) for m, s in zip(means, deviations, strict=True)]
        return jax.nn.logsumexp(jnp.stack(terms))

    def cdf(x):
        return np.mean([stats.norm.cdf(x, m, s) for m, s in zip(means, deviations, strict=True)], axis=0)

    return log_density, LINE, cdf


def by_quadrature(log_density, extent, bounds=LINE):
    """`log_density` takes its array module first."""

    def cdf(x):
        grid = np.linspace(*extent, 2 * 10**6 + 1)
        with np.errstate(divide="ignore"):
            sums = integrate.cumulative_simpson(np.exp(log_density(np, grid)), x=grid, initial=0)
        return np.interp(x, grid, sums / sums[-1])

    return lambda x: log_density(jnp, x), bounds, cdf


def outside_one(x):
    return (stats.norm.cdf(np.minimum(x, -1)) + stats.norm.cdf(-1) - stats.norm.sf(np.maximum(x, 1))) / (
        2 * stats.norm.cdf(-1)
    )


GOOD = {
    "offset by 1e3": (lambda x: 1e3 - x * x / 2, LINE, stats.norm.cdf),
    "offset by -1e3": (lambda x: -1e3 - x * x / 2, LINE, stats.norm.cdf),
    "narrow and far": normals([1000], [0.01]),
    "sixteen floats wide": normals([-1e6], [1]),
    "tiny": normals([0], [1e-12]),
    "huge": normals([2.0**66], [1e18]),
    "underflowing": (lambda x: jnp.log(jnp.exp(-((x - 1000) ** 2) / 2)), LINE, stats.norm(1000).cdf),
    "unequal modes": normals([-20, 0, 50], [0.1, 3, 0.05]),
    "far twins": normals([0, 1000, 1000.5], [1, 0.01, 0.02]),
    "spike on a slope": normals([0, 0.5], [1, 0.002]),
    "pole at zero": (lambda x: -0.9 * jnp.log(x) - x, (0, INF), stats.gamma(0.1).cdf),
    "two poles": (lambda x: -0.75 * jnp.log(x) - 0.75 * jnp.log1p(-x), (0, 1), stats.beta(0.25, 0.25).cdf),
    "pole far out": (lambda x: -jnp.log(x - 100) / 2 - (x - 100), (100, INF), stats.gamma(0.5, 100).cdf),
    "Cauchy": (lambda x: -jnp.log1p(x * x), LINE, stats.cauchy.cdf),
    "heavier than Cauchy": (lambda x: -0.75 * jnp.log1p(2 * x * x), LINE, stats.t(0.5).cdf),
    "gap": (lambda x: jnp.where(jnp.abs(x) < 1, -INF, -x * x / 2), LINE, outside_one),
    "narrow gap": (
        lambda x: jnp.where((x > 10 / 32) & (x < 11 / 32), -INF, 0 * x),
        (0, 1),
        lambda x: (x - np.clip(x - 10 / 32, 0, 1 / 32)) * 32 / 31,
    ),
    "support by where": (lambda x: jnp.where(x > 0, 2 * jnp.log(x) - x, -INF), LINE, stats.gamma(3).cdf),
    "semicircle": (lambda x: jnp.where(x * x < 1, jnp.log1p(-x * x) / 2, -INF), LINE, stats.semicircular.cdf),
    "kink": (lambda x: -jnp.abs(x - 0.7), LINE, stats.laplace(0.7).cdf),
    "stairs": (
        lambda x: jnp.log(jnp.floor(x) + 1),
        (0, 8),
        lambda x: np.interp(x, np.arange(9), np.cumsum(np.arange(9)) / 36),
    ),
    "far tail": (lambda x: -x * x / 2, (10, 11), stats.truncnorm(10, 11).cdf),
    "sixteen floats long": (
        lambda x: -x / 1e3,
        (1000, 1000 + 2**-10),
        stats.truncexpon(2**-10 / 1e3, 1000, 1e3).cdf,
    ),
    "NaN by overflow": by_quadrature(lambda m, x: 3 * x * x - x**4, (-3, 3)),
    "zeros": by_quadrature(lambda m, x: m.log(m.sin(2 * x) ** 2) - x * x / 2, (-7, 7)),
}

BAD = {
    "flat": (lambda x: 0 * x, LINE, "improper.*x=-inf"),
    "1 / x": (lambda x: -jnp.log(x), (1, INF), "improper.*x=inf"),
    "1 / x at zero": (lambda x: -jnp.log(x), (0, 1), "improper.*x=0.0"),
    "1 / (1 - x)": (lambda x: -jnp.log1p(-x), (0, 1), "improper.*x=1.0"),
    "cut short by overflow": (lambda x: -jnp.log1p(x * x) / 2, LINE, "improper"),
    "rising": (lambda x: x, (0, INF), "improper.*x=inf"),
    "wrong sign": (lambda x: x * x, LINE, "improper"),
    "zero": (lambda x: 0 * x - INF, LINE, "-inf wherever.*low and high"),
    "bound left out": (lambda x: 2 * jnp.log(x) - x, LINE, "NaN at x=-.*set low"),
    "NaN stretch": (lambda x: jnp.where((x > 2) & (x < 2.1), jnp.nan, -x * x / 2), LINE, r"NaN at x=2\.0"),
    "past the floats": (lambda x: -1.01 * jnp.log(x), (1, INF), "tail toward x=inf.*finite bound"),
    "inner pole": (lambda x: -jnp.log(jnp.abs(x - 1)) / 2 - x * x, LINE, r"\+inf at x=1.0.*modes"),
    "pole between floats": (lambda x: -jnp.log(jnp.abs(x * x - 2)) - x * x, LINE, r"u-error.*x=-?1\.414"),
    "oscillating": (lambda x: 3 * jnp.sin(3000 * x), (0, 1), "u-error.*max_panels"),
    "rounded": (lambda x: -1e8 - x * x / 2, LINE, "rounding.*max_u_error"),
    "cancelling": (lambda x: 6e5 * jnp.log(x) - 2e3 * x - 2.8e6, (0, INF), "rounding.*x64"),
    "comb": (lambda x: -((x / 10 - jnp.round(x / 10)) ** 2) * 1e5, (1, 399), "narrow peaks.*modes"),
}


def any_case(index):
    """All the cases as one function, which compiles once."""
    branches = [case[0] for case in (GOOD | BAD).values()]
    return lambda x: jax.lax.switch(index, [lambda x, f=f: f(x).astype(x.dtype) for f in branches], x)


def index_of(name):
    return jnp.int32(list(GOOD | BAD).index(name))
