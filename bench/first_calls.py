"""The time of a first call for 10**5 samples, each in a new process: python -m bench.first_calls"""

import argparse
import statistics
import subprocess
import sys
import time

import jax

import jaxsample as js

SIZE = 10**5


def sample_normal(key, a):
    return js.truncate(js.Normal(a, 2.0), 0.0, 5.0).sample(key, SIZE)


def sample_double_well(key, a):
    return js.from_log_density(lambda x: a * x * x - x**4, -3.0, 3.0).sample(key, SIZE)


def sample_other_density(key, a):
    return js.from_log_density(lambda x: -a * jax.numpy.log1p(x * x), -3.0, 3.0).sample(key, SIZE)


def differentiate_mean(sample):
    return jax.grad(lambda key, a: sample(key, a).mean(), argnums=1)


# What runs first in the process, if anything, and what is timed. The last two jobs are called eagerly.
JOBS = {
    "jax.random.gamma": (None, jax.jit(lambda key, a: jax.random.gamma(key, a, (SIZE,)))),
    "normal": (None, jax.jit(sample_normal)),
    "its gradient": (None, jax.jit(differentiate_mean(sample_normal))),
    "gamma": (None, jax.jit(lambda key, a: js.truncate(js.Gamma(a, 1.5), 1.0, 5.0).sample(key, SIZE))),
    "untruncated gamma": (None, jax.jit(lambda key, a: js.Gamma(a, 1.5).sample(key, SIZE))),
    "Poisson": (None, jax.jit(lambda key, a: js.truncate(js.Poisson(4 * a), 5, 30).sample(key, SIZE))),
    "untruncated Poisson": (None, jax.jit(lambda key, a: js.Poisson(4 * a).sample(key, SIZE))),
    "from_log_density": (None, jax.jit(sample_double_well)),
    "a further log density": (sample_double_well, sample_other_density),
    "a further gradient": (differentiate_mean(sample_double_well), differentiate_mean(sample_other_density)),
}


def time_first_call(name):
    key, a = jax.random.key(0), jax.numpy.asarray(3.0)
    earlier, function = JOBS[name]
    jax.block_until_ready(earlier(key, a) if earlier else jax.random.normal(key, (SIZE,)))
    start = time.perf_counter()
    jax.block_until_ready(function(key, a))
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--job", choices=JOBS, help="time this one in the current process")
    options = parser.parse_args()
    if options.job:
        print(time_first_call(options.job))
        return
    command = sys.executable, "-m", "bench.first_calls", "--job"
    rounds = [
        [float(subprocess.check_output([*command, name])) for name in JOBS] for _ in range(options.rounds)
    ]
    seconds = list(map(statistics.median, zip(*rounds, strict=True)))
    print("| job | first call, s | times jax.random.gamma's |\n|---|--:|--:|")
    for name, own in zip(JOBS, seconds, strict=True):
        print(f"| {name} | {own:.2f} | {own / seconds[0]:.2f} |")


if __name__ == "__main__":
    main()
