"""The truncated multivariate normal beside SciPy and NumPy: python -m bench.boxes"""

from functools import partial

import jax
import numpy as np
from scipy import stats

import jaxsample as js
from bench.harness import jitted, main, plain
from bench.jobs import KEY, RNG
from bench.tilting import numpy_draws
from tests.box_cases import Box, equal, mixed

DRAWS, REPEATS = 10**4, 12
# By default SciPy stops at an absolute error of 1e-5, or after a million points for each dimension.
FIXED_EFFORT = {"maxpts": 20_000, "abseps": 0, "releps": 0}
KINDS = {
    "orthant": lambda size: equal(size, 0.5, 0),
    "tail": lambda size: equal(size, 0.5, 4),
    "mixed": mixed,
}


def their_mass(box, **options):
    low, high = box.filled(box.low, box.high)
    return partial(
        stats.multivariate_normal.cdf, high, cov=box.covariance, lower_limit=low, rng=RNG, **options
    )


def our_mass(count, key, d):
    return d.mass(key, count)


def matched_count(boxes, d, **options):
    """The fewest points that make our true error no larger than SciPy's, or than float32's 1e-5."""
    truths = np.exp([box.truth()[0] for box in boxes])

    def error(values):
        return np.sqrt(np.mean(np.square(np.reshape(values, (-1, len(boxes))) / truths - 1)))

    repeats = -(-REPEATS // len(boxes))
    goal, count = (
        max(error([[their_mass(box, **options)() for box in boxes] for _ in range(repeats)]), 1e-5),
        2**6,
    )
    while (own := error([d.mass(key, count).value for key in jax.random.split(KEY, repeats)])) > goal:
        count *= 2 ** max(1, int(np.log2(own / goal)))
    return count


def mass(kind, size):
    box = KINDS[kind](size)
    d = box.distribution()
    count = matched_count([box], d, **FIXED_EFFORT)
    return jitted(partial(our_mass, count), KEY, d), {
        f"(from {count:,} points) SciPy": plain(their_mass(box, **FIXED_EFFORT))
    }


def their_draws(box, count):
    return partial(numpy_draws, RNG, box.covariance, *box.filled(box.low, box.high), count)


def draws(kind, size):
    box = KINDS[kind](size)
    ours = jitted(lambda key, d: d.sample(key, DRAWS), KEY, box.distribution())
    return ours, {"NumPy": plain(their_draws(box, DRAWS))}


def small_problems(count):
    boxes = [Box(RNG.uniform(-0.9, 0.9, 5), RNG.normal(size=5), np.full(5, np.inf)) for _ in range(count)]
    covariances, lows = np.array([box.covariance for box in boxes]), np.array([box.low for box in boxes])
    return boxes, js.truncate(js.MultivariateNormal(np.zeros((count, 5)), covariances), lows)


def in_loop(calls):
    return plain(lambda: [call() for call in calls])


def many_masses(size):
    boxes, d = small_problems(size)
    count = matched_count(boxes[:40], jax.tree.map(lambda leaf: leaf[:40], d))
    ours = jitted(jax.vmap(partial(our_mass, count)), jax.random.split(KEY, size), d)
    return ours, {f"(from {count:,} points) SciPy in a loop": in_loop(list(map(their_mass, boxes)))}


def many_draws(size):
    boxes, d = small_problems(size)
    ours = jitted(jax.vmap(lambda key, d: d.sample(key, 100)), jax.random.split(KEY, size), d)
    return ours, {"NumPy in a loop": in_loop([their_draws(box, 100) for box in boxes])}


def interfaces(size):
    """Each beside 2**12 points of a jitted mass."""
    d, run = KINDS["orthant"](size).distribution(), partial(our_mass, 2**12)

    def loop(keys, d):
        return jax.lax.map(d.sample, keys)

    keys = jax.random.split(KEY, 100)
    return jitted(run, KEY, d), {
        "grad": jitted(jax.grad(lambda *inputs: run(*inputs).log_value, 1), KEY, d),
        "eager": plain(run, KEY, d),
        "100 draws in a scan": jitted(loop, keys, d),
        "the same, prepared": jitted(loop, keys, d.prepared()),
    }


JOBS = {
    **{f"mass: {kind}": partial(mass, kind) for kind in KINDS},
    **{f"draws: {kind}": partial(draws, kind) for kind in KINDS},
    "many masses": many_masses,
    "many draws": many_draws,
    "interfaces": interfaces,
}

if __name__ == "__main__":
    main(__doc__, JOBS, lambda name: {"many": [1000], "inte": [10]}.get(name[:4], [2, 10, 50, 100]))
