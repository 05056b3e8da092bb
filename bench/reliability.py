"""Time to a relative error of 1% on rare events, beside OpenTURNS: python -m bench.reliability"""

import argparse
import math
import statistics
import time
from functools import partial

import jax
import numpy as np
import openturns as ot

import jaxsample as js
from tests.rare_cases import EVENTS

GOAL, REPEATS, LONGEST = 0.01, 16, 1.0


def total(term, start, size):
    return "(" + "+".join(term.format(f"x{index}") for index in range(start, size)) + ")"


# The scores again as formulas, which OpenTURNS compiles, vectorises and differentiates.
FORMULAS = {
    "four-branch, far": "-min(3 + 0.1*(x0-x1)^2 - abs(x0+x1)/sqrt(2), 7/sqrt(2) - abs(x0-x1))",
    "parabolic": "x1 + 0.5*(x0-0.1)^2",
    "convex, 10": "x0 - 0.3*" + total("{}^2", 1, 10),
    "concave, 10": "x0 + 0.07*" + total("{}^2", 1, 10),
    "orthant, 5": "min(x0, x1, x2, x3, x4)",
    "linear, 20": total("{}", 0, 20) + "/sqrt(20)",
    "any side, 20": "max(" + ",".join(f"abs(x{index})" for index in range(20)) + ")",
}


def their_event(name):
    event = EVENTS[name]()
    size = event.inputs.batch_shape[0]
    score = ot.SymbolicFunction([f"x{index}" for index in range(size)], [FORMULAS[name]])
    output = ot.CompositeRandomVector(score, ot.RandomVector(ot.Normal(size)))
    return ot.ThresholdEvent(output, ot.GreaterOrEqual(), event.threshold)


def simulated(algorithm, count, block=None):
    block = block or min(count, 4096)
    algorithm.setBlockSize(block)
    algorithm.setMaximumOuterSampling(-(-count // block))
    algorithm.setMaximumCoefficientOfVariation(-1)
    algorithm.setMaximumStandardDeviation(-1)
    algorithm.run()
    return algorithm.getResult().getProbabilityEstimate()


def searched(method, event):
    solver = ot.Cobyla()
    solver.setStartingPoint(ot.Normal(event.getAntecedent().getDimension()).getRealization())
    solver.setMaximumCallsNumber(5000)
    algorithm = method(solver, event)
    algorithm.run()
    return algorithm.getResult()


def around(results, event, count):
    centres = [result.getStandardSpaceDesignPoint() for result in results]
    normals = [ot.Normal(centre, [1] * len(centre)) for centre in centres]
    proposal = ot.Mixture(normals, [result.getEventProbability() for result in results])
    experiment = ot.ImportanceSamplingExperiment(proposal if normals[1:] else normals[0])
    return simulated(ot.ProbabilitySimulationAlgorithm(event, experiment), count)


def roots():
    return ot.MediumSafe(ot.Brent(), 12.0, 1.0)


def along_lines(event, count):
    direction = searched(ot.FORM, event).getStandardSpaceDesignPoint()
    return simulated(ot.LineSampling(event, direction, roots()), count, 1)


METHODS = {
    "FORM and importance": lambda event, count: around([searched(ot.FORM, event)], event, count),
    "MultiFORM and importance": lambda event, count: around(
        list(searched(ot.MultiFORM, event).getFORMResultCollection()), event, count
    ),
    "line sampling": along_lines,
    "directional": lambda event, count: simulated(
        ot.DirectionalSampling(event, roots(), ot.OrthogonalDirection()), count, 1
    ),
    "cross-entropy": lambda event, count: simulated(
        ot.StandardSpaceCrossEntropyImportanceSampling(event, 0.1), count
    ),
    "subset": lambda event, count: simulated(ot.SubsetSampling(event), count),
    "NAIS": lambda event, count: simulated(ot.NAIS(event, 0.1), count),
}
FEWEST = {"line sampling": 8, "directional": 8}


def ours(name, count):
    event, keys = EVENTS[name](), iter(jax.random.split(jax.random.key(count), REPEATS + 1))
    run = jax.jit(lambda key: js.rare_event(key, event.score, event.inputs, event.threshold, count))
    jax.block_until_ready(run(next(keys)))
    keys = iter(list(keys))
    return lambda: float(run(next(keys)).value)


def time_to_goal(prepare, truth, count, longest):
    """The median seconds of a whole run, at the first size whose true error meets the goal, or infinity."""
    while True:
        run, times, errors = prepare(count), [], []
        # Runs end early once they cannot meet the goal.
        while len(times) < REPEATS and (len(times) < 3 or np.sum(np.square(errors)) <= REPEATS * GOAL**2):
            start = time.perf_counter()
            try:
                errors.append(run() / truth - 1)
            except (RuntimeError, TypeError):  # the search for a design point failed
                errors.append(-1)
            times.append(time.perf_counter() - start)
            if min(times) > longest:
                return math.inf
        error = np.sqrt(np.mean(np.square(errors)))
        if error <= GOAL:
            return statistics.median(times)
        if count > 10**7 or np.median(errors) == -1:
            return math.inf
        count = int(count * np.clip(0.7 * (error / GOAL) ** 2, 1.4, 4))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=[""], help="run the events whose names contain these")
    words = parser.parse_args().only
    ot.Log.Show(ot.Log.NONE)
    print(f"| event | jaxsample | OpenTURNS {ot.__version__} at its best | speed-up |\n|---|--:|---|--:|")
    for name in (name for name in FORMULAS if any(word in name for word in words)):
        truth, event = math.exp(EVENTS[name]().log_truth), their_event(name)
        own, best, winner = time_to_goal(partial(ours, name), truth, 4096, 10 * LONGEST), LONGEST, None
        for label, method in METHODS.items():
            prepare = partial(partial, method, event)
            seconds = time_to_goal(prepare, truth, FEWEST.get(label, 256), best)
            best, winner = (seconds, label) if seconds < best else (best, winner)
        theirs = f"{winner}, {best * 1e3:.3g} ms" if winner else f"none within {best:g} s"
        print(
            f"| {name} | {own * 1e3:.3g} ms | {theirs} | {'' if winner else 'over '}{best / own:.3g}× |",
            flush=True,
        )


if __name__ == "__main__":
    main()
