"""Random hard densities, with no hints, against their true CDFs: python -m tests.density_sweep"""

import argparse
import sys
from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special, stats
from scipy.interpolate import CubicSpline

import jaxsample as js
from tests.helpers import levels_of, u_error

DRAWS = 10**5


def peaks(rng):
    """Up to five normals of very unequal width and weight, anywhere and at any scale."""
    count, unit = rng.integers(1, 6), 10 ** rng.uniform(-6, 6)
    means = unit * (rng.normal() * 10 ** rng.uniform(-1, 2) + rng.normal(size=5) * 10 ** rng.uniform(0, 1))
    widths, logs = (
        unit * 10 ** rng.uniform(-2, 0, 5),
        np.where(np.arange(5) < count, rng.uniform(-6, 0, 5), -np.inf),
    )
    return means, widths, logs + rng.choice([0, 1e3, -1e3]) * (rng.random() < 0.3)


def log_peaks(x, means, widths, logs):
    return jax.nn.logsumexp(logs - ((x - means) / widths) ** 2 / 2)


def peaks_cdf(means, widths, logs):
    return lambda x: stats.norm.cdf(x[:, None], means, widths) @ special.softmax(logs + np.log(widths))


def powers(rng):
    """A beta prime: a pole or a zero at 0, and a heavy tail."""
    return 10 ** rng.uniform(-1, 1.5), 10 ** rng.uniform(-0.3, 1.5), 10 ** rng.uniform(-8, 8)


def log_powers(x, first, second, scale):
    return (first - 1) * jnp.log(x / scale) - (first + second) * jnp.log1p(x / scale)


def powers_cdf(first, second, scale):
    return stats.betaprime(first, second, scale=scale).cdf


def stairs(rng):
    """A normal with five jumps, some down to zero."""
    heights = np.where(rng.random(6) < 0.3, -np.inf, rng.normal(size=6))
    heights[rng.integers(6)] = 0
    return np.cumsum(rng.uniform(0.05, 1.5, 5)) - 2, heights


def log_stairs(x, edges, heights):
    return heights[jnp.sum(x >= edges)] - x * x / 2


def stairs_cdf(edges, heights):
    ends = np.concatenate([[0], stats.norm.cdf(edges), [1]])
    sums = np.append(0, np.cumsum(np.exp(heights) * np.diff(ends)))
    return lambda x: np.interp(stats.norm.cdf(x), ends, sums / sums[-1])


def regression(rng):
    """The slope of a logistic regression on up to 2,000 data, as users write it."""
    x = np.where(np.arange(2000) < 10 ** rng.uniform(0.5, 3.3), rng.normal(size=2000), 0)
    return (x * np.where(rng.random(2000) < special.expit(x * rng.normal()), 1, -1),)


def log_regression(slope, signed):
    return -jnp.sum(jnp.where(signed == 0, 0, jnp.logaddexp(0, -slope * signed))) - slope**2 / 8


def regression_cdf(signed):
    def logs(grid):
        return -np.logaddexp(0, -grid[:, None] * signed[signed != 0]).sum(axis=1) - grid**2 / 8

    coarse = np.linspace(-20, 20, 2001)
    grid = np.linspace(*coarse[logs(coarse) > logs(coarse).max() - 40][[0, -1]], 8001)
    density = np.exp(logs(grid) - logs(grid).max())
    sums = CubicSpline(grid, density).antiderivative()
    return lambda x: sums(np.clip(x, grid[0], grid[-1])) / sums(grid[-1])


KINDS = {
    "peaks": (peaks, log_peaks, peaks_cdf, None),
    "poles and tails": (powers, log_powers, powers_cdf, 0),
    "jumps and gaps": (stairs, log_stairs, stairs_cdf, None),
    "posteriors": (regression, log_regression, regression_cdf, None),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=200)
    parser.add_argument("--x64", action="store_true")
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", options.x64)
    key, dtype, wrong = jax.random.key(0), np.float64 if options.x64 else np.float32, 0
    levels = levels_of(key, DRAWS, dtype)
    print("| densities | refused | over the limit | worst u-error | worst over the stated one |")
    print("|---|--:|--:|--:|--:|")
    for name, (make, log_density, cdf, low) in KINDS.items():
        counts, worst = Counter(), np.zeros(2)
        for seed in range(options.cases):
            numbers = [np.asarray(value, dtype) for value in make(np.random.default_rng(seed))]
            arrays = jax.device_put(numbers)
            try:
                d = js.from_log_density(lambda x, f=log_density, arrays=arrays: f(x, *arrays), low).prepared()
            except js.SamplingError as error:
                counts["refused"] += 1
                print(f"{name} {seed}: {error}", file=sys.stderr)
                continue
            error = u_error(d.sample(key, DRAWS), levels, cdf(*map(np.float64, numbers)))
            if not error <= (1e-10 if options.x64 else 1e-6):
                counts["wrong"] += 1
                print(f"{name} {seed}: u-error {error:.2g}, stated {d.u_error:.2g}", file=sys.stderr)
            worst = np.maximum(worst, [error, error / float(d.u_error)])
        print(
            f"| {name} | {counts['refused']} | {counts['wrong']} | {worst[0]:.1e} | {worst[1]:.2f} |",
            flush=True,
        )
        wrong += counts["wrong"]
    raise SystemExit(wrong > 0)


if __name__ == "__main__":
    main()
