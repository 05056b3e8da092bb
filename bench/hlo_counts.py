"""Compile for an H100 with no GPU present, and count the work in the optimized program.

It needs JAX's CUDA plugin, from the `cuda13` extra.
"""

import math
import re
from dataclasses import astuple, dataclass

import jax
from jax.experimental import topologies

# An H100 SXM, as fields of XLA's GpuDeviceInfoProto.
_H100 = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "memory_bandwidth": 3_352_320_000_000,
    "device_memory_size": 84_942_979_072,
    "l2_cache_size": 50 * 2**20,
    "shared_memory_per_core": 228 * 2**10,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "max_blocks_per_multiprocessor": 32,
    **{f"registers_per_{unit}_limit": 2**16 for unit in ("core", "block")},
    **{
        f"block_dim_limit_{axis}": limit for axis, limit in zip("xyz", (2**31 - 1, 65535, 65535), strict=True)
    },
    **{f"thread_dim_limit_{axis}": limit for axis, limit in zip("xyz", (1024, 1024, 64), strict=True)},
    "cuda_compute_capability": "{ major: 9 feature_extension: ACCELERATED_FEATURES }",
    **{f"{name}_version": '"13.0.0"' for name in ("driver", "runtime", "compile_time_toolkit")},
}
_KERNELS = ("fusion", "custom-call", "copy", "sort", "scatter")


@dataclass(frozen=True)
class Counts:
    """The cheapest branch of each conditional is counted, and one iteration of each data-dependent loop."""

    kernels: int = 0
    conditionals: int = 0
    dynamic_loops: int = 0
    bytes_moved: int = 0  # each kernel's operands and results, whole

    def __add__(self, other):
        return Counts(*map(sum, zip(astuple(self), astuple(other), strict=True)))

    def __mul__(self, factor):
        return Counts(*(factor * count for count in astuple(self)))


def compile_to_hlo(function, *arguments):
    """Return the optimized program's text. Only the arguments' shapes and dtypes are used."""
    fields = " ".join(f"{name}: {value}" for name, value in _H100.items())
    config = (
        f'platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3" gpu_device_info {{{fields}}}'
    )
    (device,) = topologies.get_topology_desc("h100", "cuda", target_config=config, topology="1x1x1").devices
    sharding = jax.NamedSharding(jax.sharding.Mesh([device], "gpu"), jax.P())
    placed = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), arguments)
    return jax.jit(function, keep_unused=True).lower(*placed).compile().as_text()


def _measure_type(text):
    """The bytes in an HLO type, such as (f32[8,2]{1,0}, pred[])."""
    arrays = re.finditer(r"\b(?:pred|[a-z]+(?P<bits>\d+))\[(?P<shape>[\d,]*)\]", text)
    return sum(math.prod(map(int, re.findall(r"\d+", x["shape"]))) * int(x["bits"] or 8) // 8 for x in arrays)


def count_work(hlo):
    bodies = dict(re.findall(r"^(?:ENTRY )?(%\S+) [^\n]*\{\n(.*?)^\}", hlo, re.MULTILINE | re.DOTALL))

    def count_computation(name):
        pattern = r"(%\S+) = (.*?) ([a-z][\w-]*)\(([^)]*)\)(.*)"
        instructions = re.findall(pattern, bodies[name])
        sizes = {result: _measure_type(kind) for result, kind, *_ in instructions}
        total = Counts()
        for result, _, opcode, operands, attributes in instructions:
            callees = [x for x in re.findall(r"%[\w.-]+", attributes.split(", metadata=")[0]) if x in bodies]
            if opcode in _KERNELS:
                arrays = result, *re.findall(r"%[\w.-]+", operands)
                total += Counts(kernels=1, bytes_moved=sum(sizes[array] for array in arrays))
            elif opcode == "conditional":
                total += Counts(conditionals=1) + min(map(count_computation, callees), key=astuple)
            elif opcode == "while":
                body = count_computation(re.search(r"body=(%[\w.-]+)", attributes)[1])
                trips = re.search(r"known_trip_count\D*(\d+)", attributes)
                total += body * int(trips[1]) if trips else body + Counts(dynamic_loops=1)
            elif opcode == "call":
                total += count_computation(callees[0])
        return total

    return count_computation(re.search(r"^ENTRY (%\S+)", hlo, re.MULTILINE)[1])
