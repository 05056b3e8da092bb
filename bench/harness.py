"""Timing of contenders side by side, printed as a Markdown table."""

import argparse
import os
import platform
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import jax


@dataclass
class Contender:
    call: Callable[[], object]
    first_call: float  # seconds: tracing, compiling and one run
    scratch: int | None = None  # bytes that the compiled program needs beside its inputs and outputs


def _seconds(call, repeats=1):
    start = time.perf_counter()
    for _ in range(repeats):
        jax.block_until_ready(call())
    return (time.perf_counter() - start) / repeats


def plain(function, *arguments):
    call = partial(function, *arguments)
    return Contender(call, _seconds(call))


def jitted(function, *arguments):
    """`function` under jit. Its arguments are traced, so nothing is folded at compile time."""
    compiled = jax.jit(lambda *arguments: function(*arguments))
    arguments = jax.device_put(arguments)
    contender = plain(compiled, *arguments)
    contender.scratch = compiled.lower(*arguments).compile().memory_analysis().temp_size_in_bytes
    return contender


def race(contenders, rounds):
    """Median seconds a call. Contenders take turns, so that a noisy spell hits them all."""
    repeats = [max(1, min(200, int(0.02 / _seconds(contender.call)))) for contender in contenders]
    turns = [
        [_seconds(c.call, count) for c, count in zip(contenders, repeats, strict=True)] for _ in range(rounds)
    ]
    return [statistics.median(times) for times in zip(*turns, strict=True)]


def _duration(seconds):
    scale, unit = (1e6, "µs") if seconds < 0.9995e-3 else (1e3, "ms") if seconds < 0.9995 else (1, "s")
    return f"{seconds * scale:.3g} {unit}"


def main(description, jobs, default_sizes):
    """`jobs` maps a name to a function of the size, which returns our contender and the peers by name.

    `default_sizes` is a list, or a function of the name.
    """
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--sizes", type=float, nargs="+")
    parser.add_argument(
        "--only", nargs="+", default=[""], help="run the jobs whose names contain one of these"
    )
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    device = jax.devices()[0].device_kind
    print(
        f"{device}, {os.cpu_count()} host cores, JAX {jax.__version__}, Python {platform.python_version()}, "
        f"{jax.numpy.result_type(float)}\n"
    )
    print("| job | items | jaxsample | speed-up | first call, ours / peer's | scratch bytes an item |")
    print("|---|--:|--:|---|--:|--:|")
    for name, job in jobs.items():
        sizes = options.sizes or (default_sizes(name) if callable(default_sizes) else default_sizes)
        for size in map(int, sizes if any(word in name for word in options.only) else ()):
            ours, peers = job(size)
            own, *others = race([ours, *peers.values()], options.rounds)
            ratios = ", ".join(
                f"{peer} {other / own:.2f}×" for peer, other in zip(peers, others, strict=True)
            )
            first = f"{ours.first_call:.2f} / {next(iter(peers.values())).first_call:.2f} s"
            scratch = "" if ours.scratch is None else f"{ours.scratch / size:.1f}"
            print(f"| {name} | {size:,} | {_duration(own)} | {ratios} | {first} | {scratch} |", flush=True)
