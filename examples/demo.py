"""All three methods in float32, each result beside its truth: python examples/demo.py [FOLDER]"""

import argparse
import math
from contextlib import contextmanager
from pathlib import Path

import jax
import jax.numpy as jnp
from matplotlib.figure import Figure
from scipy import stats

import jaxsample as js
from jaxsample import plot

GAMMA = stats.gamma(10)
DRAWS = 10_000


def log_gamma_density(x):
    return jnp.where(x > 0, 9 * jnp.log(x) - x - math.lgamma(10), -jnp.inf)


def show(name, value, error, truth):
    print(f"  {name:42}{float(value):12.5g} ± {float(error):<10.3g}truth {truth:.5g}")


def show_mean(name, values, truth):
    show(name, values.mean(), stats.sem(values), truth)


@contextmanager
def picture(path, title, panels=2):
    figure = Figure(figsize=(5 * panels, 3.6), layout="constrained")
    yield figure.subplots(1, panels)
    figure.suptitle(title)
    figure.savefig(path, dpi=100)


def rejection(key, folder):
    print(title := "Gamma(10, 1) by rejection under 2.3 * Cauchy(10, 5)")
    proposal = js.Cauchy(10, 5)
    draws = js.rejection_sample(key, log_gamma_density, proposal, DRAWS, log_bound=math.log(2.3))
    show("rejections for 10,000 draws", draws.num_proposed - DRAWS, math.sqrt(1.3 * 2.3 * DRAWS), 1.3 * DRAWS)
    show_mean("mean", draws.samples, 10)
    batch = js.rejection_batch(key, log_gamma_density, proposal, 4000, log_bound=draws.log_bound)
    with picture(folder / "rejection.png", title) as (left, right):
        plot.envelope(batch, log_gamma_density, proposal, ax=left)
        plot.draws(draws, log_gamma_density, ax=right)


def importance(key, folder):
    print(title := "Gamma(10, 1) by importance sampling from Cauchy(10, 2.5)")
    draw_key, resample_key = jax.random.split(key)
    proposal = js.Cauchy(10, 2.5)
    weighted = js.importance_sample(draw_key, log_gamma_density, proposal, DRAWS)
    resampled = weighted.resample(resample_key, 5000)
    for name, estimate, truth in (
        ("mean of 10,000 weighted draws", weighted.expectation(lambda x: x), 10),
        ("normalising constant", weighted.integral(), 1),
        ("mean of 5,000 resampled draws", resampled.expectation(lambda x: x), 10),
        ("their share above 15", resampled.expectation(lambda x: x > 15), GAMMA.sf(15)),
    ):
        show(name, estimate.value, estimate.std_error, truth)
    with picture(folder / "resampled.png", f"{title}, then resampled", 3) as (left, middle, right):
        plot.weights(weighted, ax=left)
        plot.running_estimate(weighted, truth=10, ax=middle)
        plot.draws(resampled, log_gamma_density, ax=right)


def inverse_cdf(key, path, title, build, peer, parameter, at):
    """`build` and `peer` map one parameter to our distribution and to SciPy's."""
    print(title)
    draws, slopes = jax.jvp(lambda value: build(value).sample(key, DRAWS), (at,), (1.0,))
    show_mean("mean", draws, peer(at).mean())
    show_mean(f"d mean / d {parameter}", slopes, (peer(at + 1e-5).mean() - peer(at - 1e-5).mean()) / 2e-5)
    with picture(path, title) as (left, right):
        plot.inverse_cdf(build(at), ax=left)
        plot.draws(draws, build(at), ax=right)


def exponential(key, folder):
    def peer(rate):
        return stats.expon(scale=1 / rate)

    inverse_cdf(key, folder / "exponential.png", "Exponential(1.5)", js.Exponential, peer, "rate", 1.5)


def truncated_exponential(key, folder):
    def build(end):
        return js.truncate(js.Exponential(1.5), 0, end)

    def peer(end):
        return stats.truncexpon(1.5 * end, scale=1 / 1.5)

    title = "Exponential(1.5) on [0, T], with T = 2"
    inverse_cdf(key, folder / "truncated_exponential.png", title, build, peer, "T", 2.0)


def truncated_normal(key, folder):
    def build(loc):
        return js.truncate(js.Normal(loc, 1), -1, 1)

    def peer(loc):
        return stats.truncnorm(-1 - loc, 1 - loc, loc)

    title = "Normal(0, 1) on [-1, 1]"
    inverse_cdf(key, folder / "truncated_normal.png", title, build, peer, "loc", 0.0)


def rare_event(key, folder):
    print(title := "P(Z > 6) by importance sampling from Normal(6, 1)")
    proposal, truth = js.Normal(6, 1), stats.norm.sf(6)
    weighted = js.importance_sample(key, js.Normal().log_prob, proposal, DRAWS)
    tail = weighted.integral(lambda z: z > 6)
    show("probability", tail.value, tail.std_error, truth)
    beyond = js.Weighted(weighted.samples, jnp.where(weighted.samples > 6, weighted.log_weights, -jnp.inf))
    with picture(folder / "rare_event.png", title) as (left, right):
        plot.running_estimate(weighted, lambda z: z > 6, normalise=False, truth=truth, ax=left)
        plot.draws(beyond, js.truncate(js.Normal(), 6), ax=right)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default="demo-output", help="for the pictures")
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    parts = (rejection, importance, exponential, truncated_exponential, truncated_normal, rare_event)
    for part, key in zip(parts, jax.random.split(jax.random.key(0), len(parts)), strict=True):
        part(key, folder)
    print(f"Each ± is one standard error. The pictures are in {folder}")


if __name__ == "__main__":
    main()
