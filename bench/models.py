"""Whole models on jaxsample and on a peer's sampler, and what the adapters cost: python -m bench.models"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from blackjax.smc import resampling
from numpyro import distributions as dist
from numpyro.infer import hmc, util

import jaxsample as js
from bench import peers
from bench.harness import jitted, main
from bench.jobs import KEY, random_log_weights, uniform
from examples import gibbs, particle_filter, truncated_regression, variational

STEPS = 20


def both(model, name, theirs, *arguments):
    return jitted(model, *arguments), {name: jitted(partial(model, **theirs), *arguments)}


def regression(size):
    """Transitions of 7 leapfrog steps each, so that both run the same number."""

    def run(key, x, y, likelihood=truncated_regression.truncated_normal):
        def potential(point):
            return util.potential_energy(truncated_regression.model, (x, y, likelihood), {}, point)

        start, move = hmc.hmc(potential, algo="NUTS")
        position = {"intercept": 1.0, "slope": 2.0, "noise": 0.4}
        state = start(position, 0, step_size=1e-5, max_tree_depth=3, rng_key=key)
        return jax.lax.fori_loop(0, STEPS, lambda _, state: move(state), state).z

    theirs = {"likelihood": partial(dist.TruncatedNormal, validate_args=False)}
    return both(run, "NumPyro", theirs, KEY, *truncated_regression.simulate(size))


def probit(size):
    theirs = {"truncated_normal": jax.random.truncated_normal}
    return both(partial(gibbs.chain, steps=STEPS), "jax.random", theirs, KEY, *gibbs.simulate(size))


def bootstrap_filter(size):
    def resample(key, log_weights):
        log_mean = jax.nn.logsumexp(log_weights) - np.log(size)
        return peers.blackjax_resample(key, log_weights, "systematic"), log_mean

    theirs = {"normal": jax.random.normal, "resample": resample}
    run = partial(particle_filter.particle_filter, count=size)
    return both(run, "BlackJAX", theirs, KEY, particle_filter.simulate(STEPS))


def variational_fit(size):
    def draw(key, loc, scale, count):
        guide = dist.TruncatedNormal(
            loc, scale, low=variational.LOW, high=variational.HIGH, validate_args=False
        )
        draws = guide.sample(key, (count,))
        return draws, jax.lax.stop_gradient(guide).log_prob(draws)

    run = partial(variational.fit, steps=STEPS, count=max(1, size // 64))
    return both(run, "NumPyro", {"draw": draw}, KEY, uniform(-0.4, 3.2, 64))


def drop_in_normal(size):
    def unwrapped(key, low, high):
        return js.truncate(js.Normal(), low, high).sample(key, size)

    ours, theirs = (partial(m.truncated_normal, shape=(size,)) for m in (js.random, jax.random))
    others = {"jax.random": jitted(theirs, KEY, -0.5, 2.0), "unwrapped": jitted(unwrapped, KEY, -0.5, 2.0)}
    return jitted(ours, KEY, -0.5, 2.0), others


def drop_in_choice(size, replace, weighted):
    count = size if replace else max(1, size // 100)
    p = uniform(0, 1, size) if weighted else None

    def run(module):
        return jitted(lambda key, p: module.choice(key, size, (count,), replace, p), KEY, p)

    others = {"jax.random": run(jax.random)}
    if replace and weighted:
        others["unwrapped"] = jitted(lambda key, p: js.Categorical(p).sample(key, count), KEY, p)
    return run(js.random), others


def resampling_adapter(size):
    log_weights = random_log_weights(size)
    ours, theirs = (
        jitted(partial(f, num_samples=size), KEY, jax.nn.softmax(log_weights))
        for f in (js.resampling_fn("systematic"), resampling.systematic)
    )
    unwrapped = jitted(lambda key, logs: js.resample(key, logs).indices, KEY, log_weights)
    return ours, {"BlackJAX": theirs, "unwrapped": unwrapped}


def site_gradient(size):
    x, loc = uniform(0, 3, size), uniform(-2, 3, size)

    def run(build):
        return jitted(
            jax.value_and_grad(lambda loc, x: jnp.sum(build(loc, 1.5, low=0.0).log_prob(x))), loc, x
        )

    others = {
        "NumPyro": run(partial(dist.TruncatedNormal, validate_args=False)),
        "unwrapped": run(lambda loc, scale, low: js.truncate(js.Normal(loc, scale), low)),
    }
    return run(truncated_regression.truncated_normal), others


JOBS = {
    "truncated regression": regression,
    "probit Gibbs": probit,
    "particle filter": bootstrap_filter,
    "variational fit": variational_fit,
    "`random.truncated_normal`": drop_in_normal,
    "`random.choice`": partial(drop_in_choice, replace=True, weighted=False),
    "`random.choice`, `p`": partial(drop_in_choice, replace=True, weighted=True),
    "`random.choice` of 1%, no repeats": partial(drop_in_choice, replace=False, weighted=False),
    "`random.choice` of 1%, no repeats, `p`": partial(drop_in_choice, replace=False, weighted=True),
    "`resampling_fn`": resampling_adapter,
    "`to_numpyro`, gradient of `log_prob`": site_gradient,
}

if __name__ == "__main__":
    main(__doc__, JOBS, lambda name: [1, 1e3, 1e6, 1e7] if name.startswith("`") else [1e3, 1e4, 1e5, 1e6])
