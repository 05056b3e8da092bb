"""The limits of docs/accuracy.md, on stored hard cases and a short part of the sweep."""

import json
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest

from tests.definitions import COUNTS
from tests.limits import LIMITS, gradient_error
from tests.sweep import build, sweep

CASES = json.loads(Path(__file__).with_name("truncation_cases.json").read_text())
# The other families take long to compile, and run with the slow tests.
QUICK = {
    "float32": ("Normal", "Exponential", "Cauchy", "Pareto", "Gamma", "Poisson"),
    "float64": ("Normal", "Exponential"),
}


def values_of(case, dtype):
    return np.array([float(v) for v in (*case["parameters"], case["low"], case["high"])], dtype)


@partial(jax.jit, static_argnums=0)
def figures(family, values, levels, probe):
    def differentiated(method, point):
        return jax.jacrev(lambda values: (getattr(build(family, values), method)(point),) * 2, has_aux=True)(
            values
        )

    d = build(family, values)
    found = {"cdf": d.cdf(probe), "log_mass": d.log_mass}
    if family in COUNTS:
        return found | {"quantiles": d.icdf(levels[:-1]), "log_prob": d.log_prob(probe)}
    slopes, quantiles = differentiated("icdf", levels)
    found["log_prob_gradient"], found["log_prob"] = differentiated("log_prob", probe)
    return found | {"quantiles": quantiles[:-1], "icdf_gradient": slopes[-1]}


def stored(case, dtype):
    family = case["family"]
    quick = family in QUICK[dtype]
    marks = [pytest.mark.xdist_group(f"stored {family} {dtype}"), *([] if quick else [pytest.mark.slow])]
    name = f"{dtype} {family}{case['parameters']} on [{case['low']}, {case['high']}]"
    return pytest.param(case, dtype, marks=marks, id=name)


@pytest.mark.parametrize(
    ("case", "dtype"), [stored(c, dtype) for c in CASES for dtype in LIMITS], indirect=["dtype"]
)
def test_stored_case(case, dtype):
    limit, values = LIMITS[dtype], values_of(case, dtype)
    u, x, scale = (np.array([point[name] for point in case["quantiles"]]) for name in ("u", "x", "scale"))
    points = (
        np.asarray(point, dtype)
        for point in ([*np.resize(u, 8), case.get("icdf_gradient_at", 0.5)], case["probe"])
    )
    got = jax.device_get(figures(case["family"], values, *points))
    got["quantiles"] = got["quantiles"][: len(u)]
    assert np.all(abs(got["quantiles"] - x) <= 8 * np.finfo(dtype).eps * abs(x) + limit["quantile"] * scale)
    assert np.all((values[-2] <= got["quantiles"]) & (got["quantiles"] <= values[-1]))
    for name in ("log_prob", "cdf", "log_mass"):
        assert abs(float(got[name]) - case[name]) <= limit["value"] * max(1, abs(case[name]))
    for name in {"icdf_gradient", "log_prob_gradient"} & set(case):
        right = np.array(case[name], float)
        assert (
            gradient_error(np.where(np.isnan(right), 0, got[name]), np.nan_to_num(right)) <= limit["gradient"]
        )


@pytest.mark.parametrize(
    "family",
    [
        "Normal",
        "Geometric",
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("Cauchy", "Exponential", "Uniform")),
    ],
)
def test_random_intervals(family):
    hard = [values_of(case, "float32") for case in CASES if case["family"] == family and family not in COUNTS]
    worst = sweep(family, "float32", 12, cases=hard)
    assert len(worst) >= 9
    assert {name: found for name, found in worst.items() if found[0] > 1} == {}
