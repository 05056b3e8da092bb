"""The main jobs under jit, beside their peers: python -m bench.jobs

Every benchmark runs in float64 if JAX_ENABLE_X64=1.
"""

import inspect
from functools import partial

import jax
import numpy as np

import jaxsample as js
from bench import gpu_peers, peers
from bench.harness import jitted, main, plain

KEY = jax.random.key(0)
ON_CPU = jax.default_backend() == "cpu"
RNG = np.random.Generator(np.random.SFC64(0))


def uniform(low, high, size=None):
    return np.asarray(RNG.uniform(low, high, size), peers.FLOAT)


def random_log_weights(*shape):
    return RNG.standard_normal(shape, peers.FLOAT)


def truncated_normal(size, low, high):
    sample_shape = () if np.ndim(low) else size

    theirs = partial(jax.random.truncated_normal, shape=(size,))

    def ours(key, low, high):
        return js.truncate(js.Normal(), low, high).sample(key, sample_shape)

    keys = {"jax.random": KEY, "on Philox": jax.random.key(0, impl="philox4x32")}
    others = {name: jitted(theirs, key, low, high) for name, key in keys.items()}
    if "mode" in inspect.signature(theirs).parameters:
        others["mode high"] = jitted(partial(theirs, mode="high"), KEY, low, high)
    return jitted(ours, KEY, low, high), others | gpu_peers.truncated_normal(size, low, high)


def normal_per_element(size, reach):
    low = uniform(-reach, reach, size)
    return truncated_normal(size, low, low + uniform(0.5, 3, size))


def truncated_exponential(size):
    def ours(key, rate, high):
        return js.truncate(js.Exponential(rate), 0, high).sample(key, size)

    theirs = partial(peers.truncated_exponential, size=size)
    return jitted(ours, KEY, 1.5, 2.0), {"formula": jitted(theirs, KEY, 1.5, 2.0)}


def rejection_draws(key, loc, scale, size):
    return js.rejection_sample(
        key, peers.log_gamma_density, js.Cauchy(loc, scale), size, log_bound=peers.LOG_BOUND
    )


def rejection(size):
    others = {"NumPy": plain(peers.numpy_rejection, RNG, size)} if ON_CPU else {}
    others["plain JAX"] = jitted(partial(peers.jax_rejection, size=size), KEY, 10.0, 5.0)
    return jitted(partial(rejection_draws, size=size), KEY, 10.0, 5.0), others | gpu_peers.rejection(
        size, 10, 5
    )


def importance_estimate(key, loc, scale, size, log_target=peers.log_gamma_density):
    estimate = js.importance_sample(key, log_target, js.Cauchy(loc, scale), size).expectation(lambda x: x)
    return estimate.value, estimate.std_error


def importance(size):
    ours, theirs = (partial(f, size=size) for f in (importance_estimate, peers.importance_estimate))
    others = {"plain JAX": jitted(theirs, KEY, 10.0, 2.5)} | gpu_peers.importance_estimate(size, 10, 2.5)
    return jitted(ours, KEY, 10.0, 2.5), others


def resampling(size, method):
    log_weights = random_log_weights(size)
    others = {"BlackJAX": jitted(partial(peers.blackjax_resample, method=method), KEY, log_weights)}
    if method == "multinomial":
        others["choice"] = jitted(peers.choice, KEY, log_weights)
    elif method != "residual" and ON_CPU:
        others["Numba"] = plain(peers.numba_resample, RNG, log_weights, method)
    others |= gpu_peers.resampling(log_weights, method)
    return jitted(lambda *arguments: js.resample(*arguments, method=method).indices, KEY, log_weights), others


JOBS = {
    "normal on [-1, 1]": partial(truncated_normal, low=-1.0, high=1.0),
    "normal, bounds per element": partial(normal_per_element, reach=3),
    "normal on [6, 7]": partial(truncated_normal, low=6.0, high=7.0),
    "normal, per element with tails": partial(normal_per_element, reach=8),
    "exponential on [0, 2]": truncated_exponential,
    "rejection": rejection,
    "importance estimate": importance,
    **{m: partial(resampling, method=m) for m in ("systematic", "stratified", "multinomial", "residual")},
}

if __name__ == "__main__":
    main(__doc__, JOBS, [1, 1e3, 1e6, 1e7] if ON_CPU else [1e3, 1e6, 1e7, 1e8])
