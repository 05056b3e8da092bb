"""The samplers called eagerly and under vmap, scan and grad, beside peers: python -m bench.interfaces"""

from functools import partial

import jax
import jax.numpy as jnp

import jaxsample as js
from bench import peers
from bench.harness import jitted, main, plain
from bench.jobs import KEY, RNG, importance_estimate, random_log_weights, rejection_draws, uniform

# Items in each problem under vmap and scan.
ROW = 250


def normal(key, loc, size):
    return js.truncate(js.Normal(loc, 2.0), 0.0, 5.0).sample(key, size)


def peers_normal(key, loc, size):
    return loc + 2 * jax.random.truncated_normal(key, -loc / 2, (5 - loc) / 2, (size,))


def rejection(key, loc, size):
    return rejection_draws(key, loc + 9, 5.0, size).samples


def peers_rejection(key, loc, size):
    return peers.jax_rejection(key, loc + 9, 5.0, size)


def importance(estimate, key, loc, size):
    return estimate(key, loc + 9, 2.5, size)[0]


def systematic(key, log_weights, size):
    return js.resample(key, log_weights).indices


def peers_systematic(key, log_weights, size):
    return peers.blackjax_resample(key, log_weights, "systematic")


def locations(shape):
    return uniform(0.99, 1.01, shape[:-1])


# Ours, the peer's name, the peer, and what makes the input for draws of a given shape.
SAMPLERS = {
    "normal": (normal, "jax.random", peers_normal, locations),
    "rejection": (rejection, "plain JAX", peers_rejection, locations),
    "importance": (
        partial(importance, importance_estimate),
        "plain JAX",
        partial(importance, peers.importance_estimate),
        locations,
    ),
    "systematic": (systematic, "BlackJAX", peers_systematic, lambda shape: random_log_weights(*shape)),
}


def side_by_side(timed, sampler, wrap, *arguments):
    ours, name, theirs, _ = sampler
    return timed(wrap(ours), *arguments), {name: timed(wrap(theirs), *arguments)}


def eager(sampler, size):
    value = sampler[-1]((size,))
    value = jnp.asarray(value) if value.ndim else float(value)
    return side_by_side(plain, sampler, lambda f: partial(f, size=size), KEY, value)


def in_rows(transform, sampler, size):
    rows, each = max(1, size // ROW), min(size, ROW)
    arguments = jax.random.split(KEY, rows), sampler[-1]((rows, each))
    return side_by_side(jitted, sampler, lambda f: transform(partial(f, size=each)), *arguments)


def scanned(function):
    return lambda *rows: jax.lax.map(lambda row: function(*row), rows)


def gradient(sampler, size):
    def differentiated(f):
        return jax.grad(lambda key, loc: jnp.sum(f(key, loc, size) ** 2), argnums=1)

    return side_by_side(jitted, sampler, differentiated, KEY, sampler[-1]((size,)))


def far_tails(share, size):
    """Some bounds 20 scales out, where the peer's draws are wrong."""
    low = uniform(-3, 3, size) + 20 * (RNG.random(size) < share).astype(peers.FLOAT)
    ours = jitted(lambda key, low: js.truncate(js.Normal(), low, low + 1).sample(key), KEY, low)
    return ours, {
        "jax.random": jitted(lambda key, low: jax.random.truncated_normal(key, low, low + 1), KEY, low)
    }


INTERFACES = {"eager": eager, "vmap": partial(in_rows, jax.vmap), "scan": partial(in_rows, scanned)}
JOBS = {
    **{
        f"{name}, {how}": partial(job, sampler)
        for name, sampler in SAMPLERS.items()
        for how, job in INTERFACES.items()
    },
    **{f"{name}, grad": partial(gradient, SAMPLERS[name]) for name in ("normal", "importance")},
    "normal, 1% in far tails": partial(far_tails, 0.01),
    "normal, all in far tails": partial(far_tails, 1),
}

if __name__ == "__main__":
    main(__doc__, JOBS, [1, 1e3, 1_000_003, 1e7])
