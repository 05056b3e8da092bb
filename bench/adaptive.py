"""Found bounds, fitted proposals and smoothing beside their peers: python -m bench.adaptive"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from arviz_stats.base import array_stats
from numpyro.diagnostics import effective_sample_size
from numpyro.infer.hmc import hmc

import jaxsample as js
from bench import peers
from bench.harness import jitted, main, plain
from bench.jobs import KEY, RNG
from tests.envelope_cases import BOUNDED
from tests.posteriors import POSTERIORS

WARM_UP = 500


def found_bound(name, size):
    log_target, proposal, log_supremum = BOUNDED[name]()

    def draws(key, proposal, log_bound=None):
        return js.rejection_sample(key, log_target, proposal, size, log_bound=log_bound)

    return jitted(draws, KEY, proposal), {"bound given": jitted(draws, KEY, proposal, log_supremum + 1e-4)}


def smoothing(size):
    def ours(log_weights):
        smoothed = js.Weighted(log_weights, log_weights).smoothed()
        return jax.nn.log_softmax(smoothed.log_weights), smoothed.pareto_k

    log_weights = 0.6 * RNG.exponential(size=size)
    # ArviZ takes them negated, as log likelihoods.
    return jitted(ours, log_weights), {"ArviZ": plain(array_stats.psislw, -log_weights)}


def as_columns(points):
    return np.hstack([np.reshape(leaf, (len(leaf), -1)) for leaf in jax.tree.leaves(points)])


def posterior(name, size):
    """Each side draws as many points as give `size` effective ones in its worst coordinate."""
    log_target, start = POSTERIORS[name]()
    start = jax.tree.map(np.float32, start, is_leaf=lambda node: isinstance(node, list))

    def ours(count, key):
        first, second = jax.random.split(key)
        weighted = js.importance_sample(second, log_target, js.fit_proposal(first, log_target, start), count)
        return weighted.samples, weighted.log_weights

    def our_effective(points, log_weights):
        """The number of independent draws that would give each mean as well."""
        shares, columns = np.asarray(jax.nn.softmax(log_weights), float), as_columns(points)
        squares = (columns - shares @ columns) ** 2
        return np.min(shares @ squares / (shares**2 @ squares))

    def nuts(count, key):
        begin, step = hmc(lambda x: -log_target(x), algo="NUTS")
        state = begin(start, WARM_UP, rng_key=key)
        points = jax.lax.scan(lambda state, _: (step(state), state.z), state, length=WARM_UP + count)[1]
        return jax.tree.map(lambda leaf: leaf[WARM_UP:], points)

    def sized(run, effective):
        return jitted(partial(run, int(size * size / effective(jax.jit(partial(run, size))(KEY)))), KEY)

    theirs = sized(nuts, lambda points: effective_sample_size(as_columns(points)[None]).min())
    return sized(ours, lambda found: our_effective(*found)), {"NumPyro's NUTS": theirs}


def sobol(size):
    def mean(qmc, key):
        weighted = js.importance_sample(key, peers.log_gamma_density, js.Cauchy(10, 2.5), size, qmc=qmc)
        return weighted.expectation(lambda x: x)

    return jitted(partial(mean, True), KEY), {"random points": jitted(partial(mean, False), KEY)}


def bounded(key, shift):
    return js.rejection_sample(key, peers.log_gamma_density, js.Cauchy(10 + shift, 5), 250)


def fitted(key, shift):
    return js.fit_proposal(key, lambda x: jnp.sum((2 + shift) * x - jnp.exp(x)), jnp.zeros(3))


def rare(key, shift):
    return js.rare_event(key, lambda x: x[0] + shift * x[1] ** 2 / 20, js.Normal(np.zeros(5), 1), 6, 20_000)


def interfaces(run, size):
    """Beside a jitted loop in Python."""
    keys, shifts, one = jax.random.split(KEY, size), jnp.linspace(0, 1, size), jax.jit(run)
    rows = list(zip(keys, shifts, strict=True))
    return plain(lambda: [one(*row) for row in rows]), {
        "eager": plain(lambda: [run(*row) for row in rows]),
        "vmap": jitted(jax.vmap(run), keys, shifts),
        "scan": jitted(lambda *inputs: jax.lax.map(lambda row: run(*row), inputs), keys, shifts),
    }


SMALL_POSTERIORS = (
    "logistic, 2 from 8 data",
    "logistic, 10 from 25",
    "eight schools, 10",
    "logistic, 50 from 200",
)
JOBS = {
    **{f"bound: {name}": partial(found_bound, name) for name in ("gamma under Cauchy", "ten dimensions")},
    "PSIS": smoothing,
    "Sobol": sobol,
    **{f"posterior: {name}": partial(posterior, name) for name in SMALL_POSTERIORS},
    **{f"interfaces: {run.__name__}": partial(interfaces, run) for run in (bounded, fitted, rare)},
}
SIZES = {
    "bound": [1e6],
    "PSIS": [1e4, 1e5, 1e6],
    "Sobol": [2**20],
    "posterior": [1e3, 1e4],
    "interfaces": [100],
}

if __name__ == "__main__":
    main(__doc__, JOBS, lambda name: SIZES[name.split(":")[0]])
