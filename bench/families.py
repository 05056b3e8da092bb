"""Every family beside SciPy, NumPyro and jax.random: python -m bench.families"""

import operator
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as nd
from jax import lax, random
from scipy import special, stats
from scipy.stats import sampling

import jaxsample as js
from bench.harness import jitted, main, plain
from bench.jobs import KEY, RNG, uniform


class Setting(NamedTuple):
    parameters: tuple
    bounds: tuple
    scipy: Callable  # the parameters to a frozen distribution
    # (key, shape, *parameters) to jax.random's draws, unless bench/elementwise.py times the family
    whole: Callable | None = None


def shifted(sampler):
    return lambda key, shape, loc, scale: loc + scale * sampler(key, shape)


SETTINGS = {
    "Normal": Setting((1.0, 2.0), (0.0, 5.0), stats.norm, shifted(random.normal)),
    "Cauchy": Setting((1.0, 2.0), (0.0, 5.0), stats.cauchy, shifted(random.cauchy)),
    "Logistic": Setting((1.0, 2.0), (0.0, 5.0), stats.logistic, shifted(random.logistic)),
    "Laplace": Setting((1.0, 2.0), (0.0, 5.0), stats.laplace, shifted(random.laplace)),
    "Gumbel": Setting((1.0, 2.0), (0.0, 5.0), stats.gumbel_r, shifted(random.gumbel)),
    "StudentT": Setting((4.0, 1.0, 2.0), (0.0, 5.0), stats.t),
    "LogNormal": Setting(
        (0.5, 0.7),
        (1.0, 5.0),
        lambda m, s: stats.lognorm(s, scale=np.exp(m)),
        lambda k, n, m, s: jnp.exp(m) * random.lognormal(k, s, n),
    ),
    "Weibull": Setting(
        (2.0, 1.5),
        (1.0, 5.0),
        lambda s, c: stats.weibull_min(c, scale=s),
        lambda k, n, s, c: random.weibull_min(k, s, c, n),
    ),
    "Pareto": Setting(
        (1.0, 2.5),
        (2.0, 50.0),
        lambda s, a: stats.pareto(a, scale=s),
        lambda k, n, s, a: s * random.pareto(k, a, n),
    ),
    "PowerLaw": Setting(
        (-2.35, 0.5, 100.0), (1.0, 50.0), lambda e, a, b: stats.truncpareto(-1 - e, b / a, scale=a)
    ),
    "Gamma": Setting((3.0, 1.5), (1.0, 5.0), lambda a, r: stats.gamma(a, scale=1 / r)),
    "InverseGamma": Setting((3.0, 1.5), (0.5, 5.0), lambda a, r: stats.invgamma(a, scale=r)),
    "Beta": Setting((2.5, 3.5), (0.2, 0.9), stats.beta),
    "Poisson": Setting((12.0,), (5, 30), stats.poisson),
    "Binomial": Setting((60, 0.3), (10, 40), stats.binom),
    "Geometric": Setting(
        (0.1,), (3, 40), lambda p: stats.geom(p, loc=-1), lambda k, n, p: random.geometric(k, p, n) - 1
    ),
    "NegativeBinomial2": Setting((12.0, 2.5), (3, 40), lambda m, r: stats.nbinom(r, r / (r + m))),
}
IN_NUMPYRO = ("Normal", "Cauchy", "Logistic", "Laplace", "PowerLaw")


def is_count(name):
    return isinstance(SETTINGS[name].bounds[0], int)


def ours(name, parameters, bounds):
    return js.truncate(getattr(js, name)(*parameters), *bounds)


def numpyros(name, parameters, bounds):
    if name == "PowerLaw":
        return nd.DoublyTruncatedPowerLaw(parameters[0], *bounds, validate_args=False)
    return nd.TruncatedDistribution(getattr(nd, name)(*parameters), *bounds, validate_args=False)


def drawing(build, name, shape, parameters):
    def draw(key, *arguments):
        return build(name, *arguments).sample(key, shape)

    return jitted(draw, KEY, parameters, SETTINGS[name].bounds)


def shared(name, size):
    """Our set-up is timed, and SciPy's is not."""
    parameters, (low, high), scipy, _ = SETTINGS[name]
    frozen = scipy(*parameters)
    if is_count(name):
        table = sampling.DiscreteGuideTable(
            frozen.pmf(np.arange(low, high + 1)), domain=(low, high), random_state=RNG
        )
    else:
        table = sampling.NumericalInversePolynomial(
            frozen, center=(low + high) / 2, domain=(low, high), random_state=RNG
        )
    return drawing(ours, name, (size,), parameters), {"SciPy": plain(table.rvs, size)}


def scipy_inversion(name, parameters, low, high):
    if name == "Gamma":
        a, rate = parameters
        ends = special.gammaincc(a, rate * low), special.gammaincc(a, rate * high)
        return special.gammainccinv(a, ends[1] + RNG.random(len(a), np.float32) * (ends[0] - ends[1])) / rate
    frozen = SETTINGS[name].scipy(*parameters)
    return frozen.ppf(RNG.uniform(frozen.cdf(low - is_count(name)), frozen.cdf(high)))


def varied(parameters, size):
    return tuple(p if isinstance(p, int) else p * uniform(0.7, 1.4, size) for p in parameters)


def per_element(name, size):
    parameters, bounds, *_ = SETTINGS[name]
    parameters = varied(parameters, size)
    peers = {"SciPy": plain(scipy_inversion, name, parameters, *bounds)}
    if name in IN_NUMPYRO:
        peers["NumPyro"] = drawing(numpyros, name, (), parameters)
    return drawing(ours, name, (), parameters), peers


def whole(name, size):
    parameters, *_, sampler = SETTINGS[name]
    own = jitted(lambda key, values: getattr(js, name)(*values).sample(key, size), KEY, parameters)
    return own, {"jax.random": jitted(lambda key, values: sampler(key, (size,), *values), KEY, parameters)}


def likelihood(name, size, run=operator.call):
    """The value and its gradient. NumPyro has no gradient in the degrees of freedom."""
    parameters, bounds, *_ = SETTINGS[name]
    fixed, x = name == "StudentT", uniform(*bounds, size)

    def timed(build):
        def total(free, bounds, x):
            return build(name, parameters[:fixed] + free, bounds).log_prob(x).sum()

        return jitted(partial(run, jax.value_and_grad(total)), parameters[fixed:], bounds, x)

    return timed(ours), {"NumPyro": timed(numpyros)}


def fitting(name, size):
    """A hundred steps uphill on `likelihood`. As in a sampler's loop, no step pays for a call."""

    def climb(slope, free, *rest):
        def step(free, _):
            value, slopes = slope(free, *rest)
            return jax.tree.map(lambda old, change: old + 1e-4 / size * change, free, slopes), value

        return lax.scan(step, free, length=100)

    return likelihood(name, size, climb)


def one_by_one(name, size):
    """One draw in each step of a loop."""
    parameters, bounds, *_ = SETTINGS[name]

    def timed(distribution):
        def draw(keys, distribution):
            return lax.map(lambda key: distribution.sample(key), keys)

        return jitted(draw, random.split(KEY, size), distribution)

    plain_one = ours(name, parameters, bounds)
    return timed(plain_one.prepared()), {"unprepared": timed(plain_one)}


def gradient(name, size, shared=True):
    parameters, bounds, *_ = SETTINGS[name]
    parameters, shape = (parameters, (size,)) if shared else (varied(parameters, size), ())

    def total(parameters, key, bounds):
        return jnp.sum(ours(name, parameters, bounds).sample(key, shape) ** 2)

    return jitted(jax.grad(total), parameters, KEY, bounds), {
        "our draws": drawing(ours, name, shape, parameters)
    }


def slope_of_each(name, size):
    """`gradient`, with parameters for each draw."""
    return gradient(name, size, shared=False)


JOBS = {
    f"{job.__name__} {name}": partial(job, name)
    for job, names in (
        (shared, SETTINGS),
        (per_element, SETTINGS),
        (whole, [name for name in SETTINGS if SETTINGS[name].whole]),
        (likelihood, [*IN_NUMPYRO, "StudentT"]),
        (fitting, [*IN_NUMPYRO, "StudentT"]),
        (slope_of_each, ["Normal", "LogNormal", "Gamma", "Beta"]),
        (one_by_one, ["Gamma", "Beta", "StudentT", "Poisson"]),
        (gradient, [name for name in SETTINGS if not is_count(name)]),
    )
    for name in names
}

SIZES = {"per_element": 1e5, "slope_of_each": 1e5, "likelihood": 1e4, "fitting": 1e4, "one_by_one": 1e3}

if __name__ == "__main__":
    main(__doc__, JOBS, lambda name: [SIZES.get(name.split()[0], 1e6)])
