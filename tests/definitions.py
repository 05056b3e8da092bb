"""Each family in mpmath, straight from its definition."""

import decimal
from collections.abc import Callable
from functools import lru_cache
from itertools import count
from typing import NamedTuple

import mpmath as mp

DIGITS = 120


class Chart(NamedTuple):
    """A coordinate y in which to search and integrate: y(x), x(y), dx/dy at x, and the range of y to use."""

    forward: Callable
    back: Callable
    stretch: Callable
    limits: tuple = (-1e7, 1e7)


LINEAR = Chart(lambda x: x, lambda y: y, lambda x: 1, (-mp.mpf("1e400"), mp.mpf("1e400")))
LOG = Chart(mp.log, mp.exp, lambda x: x)
LOGIT = Chart(
    lambda x: mp.log(x) - mp.log(1 - x), lambda y: 1 / (1 + mp.exp(-y)), lambda x: x * (1 - x), (-1e7, 90)
)


class Definition(NamedTuple):
    tails: Callable  # P(X <= x) and P(X > x), inside the support
    density: Callable
    support: tuple = (-mp.inf, mp.inf)
    chart: Chart = LINEAR
    tail_index: float = mp.inf


def _fraction(terms, *values):
    """1 / (b0 + a1 / (b1 + ...)), where terms(n, *values) is (a_n, b_n). mpmath stalls at large shapes."""
    with decimal.localcontext(prec=DIGITS + 15, Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX):
        values = [decimal.Decimal(mp.nstr(value, DIGITS + 5)) for value in values]
        values[-1] *= 1 + decimal.Decimal(10) ** -DIGITS  # whole numbers could make a denominator zero
        total = front = terms(0, *values)[1]
        back, close = 0, decimal.Decimal(10) ** -DIGITS
        for n in count(1):
            top, bottom = terms(n, *values)
            front, back = bottom + top / front, 1 / (bottom + top * back)
            total *= front * back
            if abs(front * back - 1) < close:
                return mp.mpf(str(1 / total))


_log_gamma = lru_cache(4096)(mp.loggamma)


def _exp(x):
    # mpmath takes long over an exponent whose own exponent is huge.
    return mp.exp(min(x, 1e40)) if x > -1e40 else mp.mpf(0)


def gamma_height(a, x):
    return _exp(a * mp.log(x) - x - _log_gamma(a))


def beta_height(a, b, p, q):
    return mp.exp(a * mp.log(p) + b * mp.log(q) + _log_gamma(a + b) - _log_gamma(a) - _log_gamma(b))


@lru_cache(4096)
def gamma_tails(a, x):
    """DLMF 8.9.1 and 8.9.2, in their even parts."""
    if x < a + 8:
        lower = gamma_height(a, x) * _fraction(
            lambda n, a, x: ((n // 2 if n % 2 == 0 else -a - n // 2) * x, a + n), a, x
        )
        return lower, 1 - lower
    upper = (
        gamma_height(a, x) * _fraction(lambda n, a, x: (n * (a - n), x - a + 2 * n + 1), a, x)
        if x < 1e40
        else 0
    )
    return 1 - upper, upper


@lru_cache(4096)
def beta_tails(a, b, p, q):
    """DLMF 8.17.22."""
    if p * (b + 1) > q * (a + 1):
        return beta_tails(b, a, q, p)[::-1]

    def terms(n, a, b, p):
        m = n // 2
        top = -(a + m) * (a + b + m) if n % 2 else m * (b - m)
        return n and top * p / ((a + n - 1) * (a + n)), decimal.Decimal(1)

    lower = beta_height(a, b, p, q) / a * _fraction(terms, a, b, p)
    return lower, 1 - lower


def _normal_tail(z):
    return mp.erfc(z / mp.sqrt(2)) / 2 if z < 1e12 else mp.mpf(0)


def _symmetric(tail, density, tail_index=mp.inf):
    def define(loc, scale):
        def tails(x):
            small = tail(abs(x - loc) / scale)
            return (small, 1 - small) if x < loc else (1 - small, small)

        heavy = Chart(
            lambda x: mp.asinh((x - loc) / scale),
            lambda y: loc + scale * mp.sinh(y),
            lambda x: mp.hypot(x - loc, scale),
        )
        chart = LINEAR if tail_index == mp.inf else heavy
        return Definition(
            tails, lambda x: density((x - loc) / scale) / scale, chart=chart, tail_index=tail_index
        )

    return define


def _student_t(df, loc, scale):
    def shares(z):
        return df / 2, mp.mpf(0.5), df / (df + z * z), z * z / (df + z * z)

    peak = mp.exp(_log_gamma((df + 1) / 2) - _log_gamma(df / 2)) / mp.sqrt(df * mp.pi)
    return _symmetric(
        lambda z: beta_tails(*shares(z))[0] / 2, lambda z: peak * (1 + z * z / df) ** (-(df + 1) / 2), df
    )(loc, scale)


def _by_hazard(hazard, rate, support, chart, tail_index=mp.inf, order=1):
    """P(X > x) = exp(-hazard(x)), or P(X <= x) if the order is -1."""

    def tails(x):
        return (-mp.expm1(-min(hazard(x), 1e4)), _exp(-hazard(x)))[::order]

    return Definition(tails, lambda x: rate(x) * _exp(-hazard(x)), support, chart, tail_index)


def _gumbel(loc, scale):
    def hazard(x):
        return _exp((loc - x) / scale)

    return _by_hazard(hazard, lambda x: hazard(x) / scale, (-mp.inf, mp.inf), LINEAR, order=-1)


def _log_normal(loc, scale):
    normal = FAMILIES["Normal"](loc, scale)
    return Definition(
        lambda x: normal.tails(mp.log(x)), lambda x: normal.density(mp.log(x)) / x, POSITIVE, LOG
    )


def _power_law(exponent, low, high):
    def primitive(x):
        return mp.log(x) if exponent == -1 else x ** (exponent + 1) / (exponent + 1)

    total = primitive(high) - primitive(low)
    return Definition(
        lambda x: ((primitive(x) - primitive(low)) / total, (primitive(high) - primitive(x)) / total),
        lambda x: x**exponent / total,
        (low, high),
        LOG,
        -1 - exponent,
    )


POSITIVE = (0, mp.inf)
FAMILIES = {
    "Normal": _symmetric(_normal_tail, lambda z: _exp(-z * z / 2) / mp.sqrt(2 * mp.pi)),
    "Cauchy": _symmetric(lambda z: mp.atan2(1, z) / mp.pi, lambda z: 1 / (mp.pi * (1 + z * z)), 1),
    "Logistic": _symmetric(
        lambda z: _exp(-z) / (1 + _exp(-z)), lambda z: _exp(-abs(z)) / (1 + _exp(-abs(z))) ** 2
    ),
    "Laplace": _symmetric(lambda z: _exp(-z) / 2, lambda z: _exp(-abs(z)) / 2),
    "StudentT": _student_t,
    "Gumbel": _gumbel,
    "Uniform": lambda a, b: Definition(
        lambda x: ((x - a) / (b - a), (b - x) / (b - a)), lambda x: 1 / (b - a), (a, b)
    ),
    "Exponential": lambda rate: _by_hazard(lambda x: rate * x, lambda x: rate, POSITIVE, LINEAR),
    "LogNormal": _log_normal,
    "Weibull": lambda s, k: _by_hazard(lambda x: (x / s) ** k, lambda x: k / x * (x / s) ** k, POSITIVE, LOG),
    "Pareto": lambda s, a: _by_hazard(lambda x: a * mp.log(x / s), lambda x: a / x, (s, mp.inf), LOG, a),
    "PowerLaw": _power_law,
    "Gamma": lambda a, r: Definition(
        lambda x: gamma_tails(a, r * x), lambda x: gamma_height(a, r * x) / x, POSITIVE, LOG
    ),
    "InverseGamma": lambda a, r: Definition(
        lambda x: gamma_tails(a, r / x)[::-1], lambda x: gamma_height(a, r / x) / x, POSITIVE, LOG, a
    ),
    "Beta": lambda a, b: Definition(
        lambda x: beta_tails(a, b, x, 1 - x),
        lambda x: beta_height(a, b, x, 1 - x) / (x * (1 - x)),
        (0, 1),
        LOGIT,
    ),
}


class CountDefinition(NamedTuple):
    tails: Callable  # P(X < k) and P(X >= k), for k from 1 to the last count
    log_pmf: Callable
    moments: tuple
    last: float = mp.inf


def _log_choose(top, bottom):
    return _log_gamma(top + 1) - _log_gamma(bottom + 1) - _log_gamma(top - bottom + 1)


def _negative_binomial(mean, shape):
    p, q = mean / (mean + shape), shape / (mean + shape)
    return CountDefinition(
        lambda k: beta_tails(mp.mpf(k), shape, p, q)[::-1],
        lambda k: _log_choose(k + shape - 1, k) + k * mp.log(p) + shape * mp.log(q),
        (mean, mean / q),
    )


COUNTS = {
    "Poisson": lambda rate: CountDefinition(
        lambda k: gamma_tails(mp.mpf(k), rate)[::-1],
        lambda k: k * mp.log(rate) - rate - _log_gamma(k + 1),
        (rate, rate),
    ),
    "Binomial": lambda n, p: CountDefinition(
        lambda k: beta_tails(mp.mpf(k), n - k + 1, p, 1 - p)[::-1],
        lambda k: _log_choose(n, k) + k * mp.log(p) + (n - k) * mp.log(1 - p),
        (n * p, n * p * (1 - p)),
        n,
    ),
    "Geometric": lambda p: CountDefinition(
        lambda k: (1 - (1 - p) ** k, (1 - p) ** k),
        lambda k: mp.log(p) + k * mp.log(1 - p),
        (1 / p - 1, (1 - p) / p**2),
    ),
    "NegativeBinomial2": _negative_binomial,
}
