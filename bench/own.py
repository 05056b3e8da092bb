"""The user's own distributions beside SciPy and plain JAX: python -m bench.own"""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import random
from scipy import stats
from scipy.stats import sampling

import jaxsample as js
from bench.harness import jitted, main, plain
from bench.jobs import KEY, RNG

DRAWS = 10**6
# Each takes its array module, and has a range and a point of high density.
DENSITIES = {
    "double well": (lambda m, x, a: a * x * x - x**4, (-math.inf, math.inf), 1.0),
    "gamma": (lambda m, x, a: a * m.log(x) - x, (0.0, math.inf), 2.0),
    "heavy tails": (lambda m, x, a: -a * m.log1p(x * x), (-math.inf, math.inf), 0.0),
    "two modes": (
        lambda m, x, a: m.log(m.exp(-x * x / 2) + 2 * m.exp(-8 * (x - 2 * a) ** 2) + 1e-30) - x * x / 1e3,
        (-10.0, 10.0),
        0.0,
    ),
}


def fitted(name, a):
    log_density, bounds, _ = DENSITIES[name]
    return js.from_log_density(lambda x: log_density(jnp, x, a), *bounds)


def polynomial_inverse(name, a):
    """SciPy's, at our u-error, on a density in Python's fast scalar functions."""
    log_density, bounds, centre = DENSITIES[name]

    class Density:
        def logpdf(self, x):
            return log_density(math, x, a) if bounds[0] < x < bounds[1] else -math.inf

    return sampling.NumericalInversePolynomial(
        Density(), center=centre, domain=bounds, u_resolution=1e-6, random_state=RNG
    )


def density_draws(name, size):
    ours = jitted(lambda key, a: fitted(name, a).sample(key, size), KEY, 2.0)
    return ours, {"SciPy, set up": plain(polynomial_inverse(name, 2.0).rvs, size)}


def many_set_ups(name, size):
    values = np.linspace(1.0, 2.5, size)
    one = jax.jit(lambda a: fitted(name, a).prepared())
    return jitted(jax.vmap(lambda a: fitted(name, a).prepared()), values), {
        "SciPy in a loop": plain(lambda: [polynomial_inverse(name, a) and None for a in values.tolist()]),
        "ours in a loop": plain(lambda: [one(a) for a in values.astype(np.float32)]),
    }


def class_probabilities(classes, skewed):
    weights = 1 / np.arange(1, classes + 1) if skewed else RNG.exponential(size=classes)
    return weights / weights.sum()


def choice(key, probs):
    return random.choice(key, len(probs), (DRAWS,), p=probs)


def categorical(skewed, classes):
    probs = class_probabilities(classes, skewed)
    return jitted(lambda key, probs: js.Categorical(probs).sample(key, DRAWS), KEY, probs), {
        "choice": jitted(choice, KEY, probs),
        "alias urn": plain(lambda: sampling.DiscreteAliasUrn(probs, random_state=RNG).rvs(DRAWS)),
    }


def prepared_categorical(classes):
    probs = class_probabilities(classes, skewed=False)
    ours = jitted(lambda key, d: d.sample(key, DRAWS), KEY, js.Categorical(probs).prepared())
    return ours, {"alias urn, set up": plain(sampling.DiscreteAliasUrn(probs, random_state=RNG).rvs, DRAWS)}


def table(rows):
    x = np.linspace(1, 3, rows) ** 2
    return x, np.exp(-((x - 4) ** 2) / 4) * RNG.uniform(0.5, 1.5, rows)


def interpolated(key, masses, edges):
    sums = jnp.concatenate([jnp.zeros(1), jnp.cumsum(masses)])
    return jnp.interp(random.uniform(key, (DRAWS,)), sums / sums[-1], edges)


def tabulated(interpolation, rows):
    def ours(key, x, density):
        return js.Tabulated(x, density, interpolation=interpolation).sample(key, DRAWS)

    def trapezoids(key, x, density):
        return interpolated(key, (density[1:] + density[:-1]) * jnp.diff(x), x)

    return jitted(ours, KEY, *table(rows)), {"jnp.interp": jitted(trapezoids, KEY, *table(rows))}


def histogram(bins):
    edges, counts = table(bins + 1)
    counts = counts[1:]
    return jitted(lambda key, *both: js.Histogram(*both).sample(key, DRAWS), KEY, counts, edges), {
        "jnp.interp": jitted(interpolated, KEY, counts, edges),
        "rv_histogram, set up": plain(
            partial(stats.rv_histogram((counts, edges), density=False).rvs, size=DRAWS, random_state=RNG)
        ),
    }


def set_up(build, rows):
    """With a single draw, so that the time is the set-up's."""
    x, density = table(rows)
    return jitted(lambda key, *both: build(*both).sample(key), KEY, x, density), {
        "jnp.cumsum": jitted(jnp.cumsum, density)
    }


def mixture(components):
    def plain_jax(key, locs, logits):
        first, second = random.split(key)
        return locs[choice(first, jax.nn.softmax(logits))] + random.normal(second, (DRAWS,))

    def ours(key, locs, logits):
        return js.Mixture(js.Normal(locs, 1), logits=logits).sample(key, DRAWS)

    arguments = KEY, np.arange(components, dtype=float), RNG.normal(size=components)
    return jitted(ours, *arguments), {"plain JAX": jitted(plain_jax, *arguments)}


# Each from one number that its draws depend on.
BUILDERS = {
    "log density": partial(fitted, "gamma"),
    "Tabulated": lambda a: js.Tabulated(np.arange(1000), jnp.exp(-jnp.linspace(0, a, 1000))),
    "BrokenPowerLaw": lambda a: js.BrokenPowerLaw(jnp.stack([-0.3, -1.3, -a]), [0.01, 0.08, 0.5, 100]),
    "Categorical": lambda a: js.Categorical(logits=jnp.linspace(0, a, 10**5)),
}


def gradient(name, size):
    def mean(key, a):
        return BUILDERS[name](a).sample(key, size).mean()

    return jitted(jax.grad(mean, 1), KEY, 2.0), {"the draws alone": jitted(mean, KEY, 2.0)}


def one_by_one(name, size):
    def loop(keys, d):
        return jax.lax.map(lambda key: d.sample(key), keys)

    d, keys = BUILDERS[name](2.0), random.split(KEY, size)
    return jitted(loop, keys, d.prepared()), {"unprepared": jitted(loop, keys, d)}


def eager(name, size):
    def draws(key, a):
        return BUILDERS[name](a).sample(key, size)

    return plain(draws, KEY, 2.0), {"under jit": jitted(draws, KEY, 2.0)}


JOBS = {
    **{f"grad: {name}": partial(gradient, name) for name in list(BUILDERS)[:3]},
    **{f"scan: {name}": partial(one_by_one, name) for name in BUILDERS},
    **{f"eager: {name}": partial(eager, name) for name in BUILDERS},
    **{f"draws: {name}": partial(density_draws, name) for name in DENSITIES},
    **{f"set-ups: {name}": partial(many_set_ups, name) for name in ("double well", "gamma")},
    "Categorical": partial(categorical, False),
    "Categorical, Zipf": partial(categorical, True),
    "Categorical, prepared": prepared_categorical,
    "Histogram": histogram,
    "Tabulated": partial(tabulated, "linear"),
    "Tabulated, loglog": partial(tabulated, "loglog"),
    "Mixture": mixture,
    "rows: Categorical": partial(set_up, lambda x, density: js.Categorical(density)),
    "rows: Empirical": partial(set_up, js.Empirical),
    "rows: Histogram": partial(set_up, lambda x, density: js.Histogram(density[1:], x)),
    "rows: Tabulated": partial(set_up, js.Tabulated),
}


def sizes(name):
    """Draws, densities, or else rows or components for 10**6 draws."""
    by_start = {"draws": [1e6], "set-ups": [1e3], "rows": [1e5, 1e6, 1e7], "Mixture": [2, 5, 100]}
    by_start |= {"grad": [1e6], "scan": [200], "eager": [1e3]}
    return by_start.get(name.split(":")[0], [10, 1e3, 1e5, 1e6])


if __name__ == "__main__":
    main(__doc__, JOBS, sizes)
