"""How often 95% intervals cover known answers: python -m tests.calibration"""

import argparse
import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from scipy import stats

import jaxsample as js
from tests.box_cases import BOXES
from tests.helpers import METHODS, log_gamma_density
from tests.posteriors import logistic, logistic_truth
from tests.rare_cases import EVENTS


def gamma(key, change=lambda weighted, key: weighted, **options):
    first, second = jax.random.split(key)
    weighted = js.importance_sample(first, log_gamma_density, js.Cauchy(10, 2.5), 2048, **options)
    weighted = change(weighted, second)
    return {
        "mean": (weighted.expectation(lambda x: x), math.log(10)),
        "integral": (weighted.integral(lambda x: x), math.log(10)),
        "normaliser": (weighted.integral(), 0),
    }


def resampled(method, count, **options):
    return partial(
        gamma, change=lambda weighted, key: weighted.resample(key, count, method=method), **options
    )


def wide_normal(key, smoothed):
    """The weights have no bound, and a Pareto shape of 0.31."""
    weighted = js.importance_sample(key, js.Normal(0, 1.2).log_prob, js.Normal(), 4096)
    return {"normaliser": ((weighted.smoothed() if smoothed else weighted).integral(), 0)}


def tail(key, qmc):
    weighted = js.importance_sample(key, js.Normal().log_prob, js.Normal(20, 1), 4096, qmc=qmc)
    return {"probability": (weighted.integral(lambda x: x > 20), stats.norm.logsf(20))}


def posterior(key, qmc):
    (log_target, start), (evidence, mean), keys = logistic(2, 8), logistic_truth(8), jax.random.split(key)
    proposal = js.fit_proposal(keys[0], log_target, start)
    weighted = js.importance_sample(keys[1], log_target, proposal, 4096, qmc=qmc)
    return {
        "evidence": (weighted.integral(), math.log(evidence)),
        "mean": (weighted.expectation(lambda w: w[0] + 10), math.log(mean[0] + 10)),
    }


def rare(name, key):
    event = EVENTS[name]()
    estimate = js.rare_event(key, event.score, event.inputs, event.threshold, 20_000)
    return {"probability": (estimate, event.log_truth)}


def box(name, key):
    return {"mass": (BOXES[name].distribution().mass(key, 20_000), BOXES[name].truth()[0])}


# Each maps a key to estimates by name, beside the logs of their truths.
PROBLEMS = {
    "gamma": gamma,
    "gamma, Sobol": partial(gamma, qmc=True),
    "gamma, smoothed": partial(gamma, change=lambda weighted, key: weighted.smoothed()),
    **{f"gamma, {method} to 1,000": resampled(method, 1000) for method in METHODS},
    "gamma, systematic to 20,000": resampled("systematic", 20_000),
    "gamma, Sobol, systematic to 1,000": resampled("systematic", 1000, qmc=True),
    "wide normal": partial(wide_normal, smoothed=False),
    "wide normal, smoothed": partial(wide_normal, smoothed=True),
    "normal tail at 1e-89": partial(tail, qmc=False),
    "normal tail at 1e-89, Sobol": partial(tail, qmc=True),
    "fitted posterior": partial(posterior, qmc=False),
    "fitted posterior, Sobol": partial(posterior, qmc=True),
    **{f"rare: {name}": partial(rare, name) for name in EVENTS},
    **{
        f"box: {name}": partial(box, name) for name in BOXES if name.startswith(("orthant", "1e-15", "mixed"))
    },
}


def calibrate(name, count):
    """For each estimate: its coverage, its relative error, the share that is distrusted, and its cost."""

    @jax.jit
    def run(key):
        return {
            kind: (x.log_value - truth, x.relative_error, ~x.ok, getattr(x, "num_evaluations", jnp.nan))
            for kind, (x, truth) in PROBLEMS[name](key).items()
        }

    runs, figures = jax.device_get([run(key) for key in jax.random.split(jax.random.key(0), count)]), {}
    for kind in runs[0]:
        logs, stated, distrusted, evaluations = np.array([one[kind] for one in runs], float).T
        errors = np.expm1(logs)
        covered = abs(errors) < 1.96 * stated * (1 + errors)
        figures[kind] = covered.mean(), np.sqrt(np.mean(errors**2)), distrusted.mean(), evaluations.mean()
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keys", type=int, default=500)
    parser.add_argument("--only", nargs="+", default=[""], help="run the problems whose names contain these")
    options = parser.parse_args()
    print("| problem | estimate | coverage | relative error | distrusted | evaluations |")
    print("|---|---|--:|--:|--:|--:|")
    for name in (name for name in PROBLEMS if any(word in name for word in options.only)):
        for kind, (coverage, error, distrusted, evaluations) in calibrate(name, options.keys).items():
            cost = "" if np.isnan(evaluations) else f"{evaluations:,.0f}"
            print(
                f"| {name} | {kind} | {coverage:.1%} | {error:.2g} | {distrusted:.1%} | {cost} |", flush=True
            )


if __name__ == "__main__":
    main()
