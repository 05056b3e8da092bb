"""Tests and benchmarks on the default device, in steps of under 10 minutes: python -m bench.device [STEP ...]

Each step's output goes to a file of its name.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

TIMEOUT_SECONDS = 570
# Compiling takes most of the time, and each worker holds a few GB.
PYTEST = "pytest", "-q", "--tb=short", "-n", str(min(os.cpu_count() or 1, 14))
ACCURACY_TESTS = [f"tests/test_{name}.py" for name in ("accuracy", "truncated_normal", "quantile_formulas")]
STEPS = {
    "accuracy": (*PYTEST, "-m", "", *ACCURACY_TESTS),
    "tests": (*PYTEST, *(f"--ignore={path}" for path in ACCURACY_TESTS)),
    "elementwise": ("bench.elementwise", "--rounds", "5"),
    "jobs": ("bench.jobs", "--rounds", "5", "--sizes", "1e3", "1e7"),
    "interfaces": ("bench.interfaces", "--rounds", "5", "--sizes", "1e3", "1e6"),
    "models": ("bench.models", "--rounds", "5", "--sizes", "1e3", "1e6"),
}


def run_step(name, output_directory):
    """Return whether the step succeeded in time."""
    path = output_directory / f"{name}.txt"
    print(f"{name}: writing {path}", flush=True)
    with path.open("w") as output:
        try:
            command = sys.executable, "-u", "-m", *STEPS[name]
            return not subprocess.run(
                command, stdout=output, stderr=output, timeout=TIMEOUT_SECONDS
            ).returncode
        except subprocess.TimeoutExpired:
            print(f"{name}: timed out after {TIMEOUT_SECONDS} s", flush=True)
            return False


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", nargs="*", choices=STEPS, help="by default, all of them")
    parser.add_argument("--output-directory", type=Path, default=Path("device-output"))
    options = parser.parse_args()
    options.output_directory.mkdir(parents=True, exist_ok=True)
    failed = [name for name in options.steps or STEPS if not run_step(name, options.output_directory)]
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
