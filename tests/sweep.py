"""Hold every family against mpmath on seeded random intervals: python -m tests.sweep [--x64] [--cases N]

Each figure is an error over the limit that docs/accuracy.md gives for it, so 1 is the most allowed.
"""

import argparse
from collections import defaultdict
from functools import partial

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np

import jaxsample as js
from jaxsample.distributions.draws import draw
from jaxsample.distributions.interval import tails
from jaxsample.distributions.kernels import restricted
from jaxsample.distributions.quantiles import quantile
from jaxsample.numerics.uniforms import Level
from tests import count_sweep
from tests.definitions import COUNTS, DIGITS, FAMILIES
from tests.limits import LIMITS, gradient_error, value_error
from tests.oracle import Truth
from tests.random_cases import random_case, random_counts


def build(family, values):
    *parameters, low, high = values
    return js.truncate(getattr(js, family)(*parameters), low, high)


def measure(family, values, levels, words):
    """The product's figures for one case. Calling the engine compiles each kernel once for both tails."""

    def with_gradient(function):
        return jax.jacfwd(lambda values: (function(values),) * 2, has_aux=True)(values)[::-1]

    def engine(values):
        return restricted(build(family, values), levels.dtype, 1)[1:]

    d, both = build(family, values), Level(jnp.append(levels, 1 - levels), jnp.append(1 - levels, levels))
    x, x_gradient = with_gradient(lambda values: quantile(engine(values)[0], both))

    def drawn(words):
        return with_gradient(lambda values: draw(engine(values)[0], words, engine(values)[1]))

    draws = dict(zip(("draw", "draw gradient"), drawn(words), strict=True))
    if d.base._velocities_cancel or d.base._has_partial_formula:  # few draws take another path
        few = [word[: len(x)] for word in words]
        draws |= dict(zip(("draw, one of few", "draw, one of few gradient"), drawn(few), strict=True))
    (cdf, ccdf), (log_cdf, log_ccdf) = tails(engine(values)[0], x)
    return draws | {
        "quantile": x,
        "quantile gradient": x_gradient,
        "log_prob": d.log_prob(x),
        "log_prob gradient": jax.jacrev(lambda values: build(family, values).log_prob(x))(values),
        "cdf": cdf,
        "ccdf": ccdf,
        "log_cdf": log_cdf,
        "log_ccdf": log_ccdf,
        "log_mass": d.log_mass,
        "mean": d.mean,
        "variance": d.variance,
    }


def judge(truth, got, levels, drawn_levels, dtype):
    """Yield (figure, error over its limit, level) for one case."""
    limit, eps = LIMITS[dtype], float(np.finfo(dtype).eps)
    middle, largest, tiny = got["quantile"][0], float(np.finfo(dtype).max) / 1e6, float(np.finfo(dtype).tiny)
    spread = truth.quantile(3, 1, middle) - truth.quantile(1, 3, middle)
    for name, pairs in (
        ("quantile", levels),
        *((name, drawn_levels) for name in ("draw", "draw, one of few") if name in got),
    ):
        for (lower, upper), x, gradient in zip(pairs, got[name], got[f"{name} gradient"], strict=False):
            right, at = truth.quantile(lower, upper, x), float(lower if lower < upper else -upper)
            if abs(right) > largest:
                yield name, 0 if x / right > 0 and abs(x) > largest / 2 else np.inf, at
                continue
            density = truth.pdf(right)
            scale = min(1 / density, max(spread, min(lower, upper) / density))
            yield name, abs(x - right) / (8 * eps * abs(right) + limit["quantile"] * scale + 2 * tiny), at
            if abs(right) < tiny * 1e6 or abs(1 - right) < 1e-30:
                continue
            slopes = truth.quantile_gradient(right)
            if tiny * 1e6 < max(map(abs, slopes)) < largest:
                yield f"{name} gradient", gradient_error(gradient, slopes) / limit["gradient"], at

    yield "log_mass", value_error(got["log_mass"], mp.log(truth.mass), dtype), None
    for index, x in enumerate(map(mp.mpf, got["quantile"])):
        if abs(x) > largest or truth.chart.stretch(x) == 0:
            continue
        yield "log_prob", value_error(got["log_prob"][index], mp.log(truth.pdf(x)), dtype), float(x)
        for name in ("cdf", "ccdf"):
            right = getattr(truth, name)(x)
            yield "cdf, ccdf", value_error(got[name][index], right, dtype), float(x)
            yield "log_cdf, log_ccdf", value_error(got[f"log_{name}"][index], mp.log(right), dtype), float(x)
        if truth.family == "Laplace" and x == truth.values[0]:  # its peak has no derivative
            continue
        slopes = truth.gradient(lambda truth, x=x: mp.log(truth.pdf(x)))
        yield (
            "log_prob gradient",
            gradient_error(got["log_prob gradient"][index], slopes) / limit["gradient"],
            float(x),
        )
    mean, variance = truth.moments(middle)
    if mean is not None and tiny * 1e6 < abs(mean) + spread < largest:
        room = 8 * eps * abs(mean) + limit["quantile"] * (
            abs(mean) + spread if variance is None else mp.sqrt(variance)
        )
        yield "mean", abs(got["mean"] - mean) / room, None
    if variance is not None and tiny * 1e6 < variance < largest:
        yield "variance", abs(got["variance"] / variance - 1) / limit["value"], None


def sweep(family, dtype, count, seed=0, cases=()):
    """The worst of each figure over `cases` and `count` random ones, as {figure: (ratio, case, level)}."""
    rng, is_count = np.random.default_rng(seed), family in COUNTS
    choose, run, truth_of, verdict = (
        (random_counts, count_sweep.measure, count_sweep.CountTruth, count_sweep.judge)
        if is_count
        else (random_case, measure, Truth, judge)
    )
    worst = defaultdict(lambda: (0.0, None, None))
    with mp.workdps(DIGITS):
        for case in [*cases, *(choose(family, rng, dtype) for _ in range(count))]:
            levels = (10 ** -rng.uniform([0.3, 0.3, 1, 4, 10], [0.6, 2, 4, 10, 30])).astype(dtype)
            first = (2 ** rng.uniform([30, 27, 16, 0], [31, 30, 27, 16])).astype(np.uint32)
            # Enough draws for a table. The first eight are judged.
            width = np.dtype(dtype).itemsize // 4
            words = [np.resize(np.append(first, ~first), 4096 * width)] * width
            figures = _compiled(run, family, case, levels, words)
            got = {name: np.asarray(figure, float) for name, figure in figures.items()}
            got = {name: (figure[:10] if figure.ndim else figure).tolist() for name, figure in got.items()}

            both = [(mp.mpf(float(u)), 1 - mp.mpf(float(u))) for u in levels]
            cells = [sum(int(word) << 32 * k for k in range(width)) for word in words[0][:8]]
            drawn = [(cell + mp.mpf(0.5)) / 2 ** (32 * width) for cell in cells]
            pairs = both + [pair[::-1] for pair in both], [(u, 1 - u) for u in drawn]
            for name, ratio, at in verdict(truth_of(family, case), got, *pairs, dtype):
                ratio = np.inf if mp.isnan(ratio) else float(ratio)
                worst[name] = max(
                    worst[name], (ratio, case if is_count else case.tolist(), at), key=lambda found: found[0]
                )
    return dict(worst)


@partial(jax.jit, static_argnums=(0, 1))
def _compiled(run, *arguments):
    return run(*arguments)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--x64", action="store_true")
    parser.add_argument("--cases", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", default=[*FAMILIES, *COUNTS])
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", options.x64)
    dtype, passed = "float64" if options.x64 else "float32", True
    print(f"{options.cases} cases a family in {dtype} on {jax.devices()[0].device_kind}")
    for family in options.only:
        for name, (ratio, case, at) in sweep(family, dtype, options.cases, options.seed).items():
            print(
                f"{family:19}{name:20}{ratio:8.3f}" + (f"  MISS: {case} at {at}" if ratio > 1 else ""),
                flush=True,
            )
            passed &= ratio <= 1
    raise SystemExit(not passed)


if __name__ == "__main__":
    main()
