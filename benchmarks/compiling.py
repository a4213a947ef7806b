"""Compiles an exported step for an H100 without one, using JAX's build of XLA.

XLA lays out all of a program's memory as it compiles, so this gives the peak, and the listing of
its kernels gives their work. Neither gives the time, or the scratch space of the convolution
algorithms that a real card would choose.
"""

import importlib.util
import math
import multiprocessing
import os
import re
import sys
from concurrent import futures
from pathlib import Path
from typing import Any

from benchmarks import programs

_H100 = """
platform_name: "CUDA"
device_description_str: "H100"
runtime_version { major: 13 }
dnn_version_info { major: 9 minor: 10 }
gpu_device_info {
  cuda_compute_capability { major: 9 }
  core_count: 132  fpus_per_core: 128  clock_rate_ghz: 1.98
  device_memory_size: 84929347584  memory_bandwidth: 3352320000000  l2_cache_size: 52428800
  threads_per_warp: 32  threads_per_block_limit: 1024  threads_per_core_limit: 2048
  block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
  shared_memory_per_block: 49152  shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472
  registers_per_block_limit: 65536  registers_per_core_limit: 65536
}
"""

_INSTRUCTION = re.compile(r"^ +(?:ROOT )?%(\S+) = (\(.*?\)|\S+) ([\w-]+)\((.*?)\)(.*)", re.M)
_ARRAY = re.compile(r"([a-z]+)(\d*)\w*\[([\d,]*)\]")
_NOT_KERNELS = {"parameter", "constant", "bitcast", "tuple", "get-tuple-element"}


def require_compiler() -> None:
    if not importlib.util.find_spec("jax_cuda13_plugin"):
        sys.exit('This needs XLA\'s GPU compiler. Run: pip install ".[gpu-compiler]"')


def for_h100(program: Path) -> dict[str, float]:
    """Runs in a new process, since TensorFlow brings an XLA of its own."""
    with futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_compile, program).result()


def _compile(program: Path) -> dict[str, float]:
    os.environ.update(JAX_PLATFORMS="cpu", JAX_SKIP_CUDA_CONSTRAINTS_CHECK="1")
    from jax.experimental import topologies
    from jax.interpreters import mlir
    from jaxlib import xla_client

    topology: Any = topologies.get_topology_desc("", "cuda", target_config=_H100, topology="1x1x1")
    (device,) = topology.devices
    options = xla_client.CompileOptions()
    options.env_option_overrides = [
        ("xla_gpu_autotune_level", 0),  # Tuning needs the card.
        # Polishing each kernel's machine code takes most of the time, and moves no buffer.
        ("xla_gpu_disable_gpuasm_optimizations", True),
        ("xla_backend_optimization_level", 0),
    ]
    with mlir.make_ir_context():
        module = mlir.ir.Module.parse(programs.read_code(program))
        compiled = device.client.compile(module, xla_client.DeviceList((device,)), options)
    listing = compiled.hlo_modules()[0].to_string()
    program.with_name(f"{program.name}.hlo").write_text(listing)
    moved, operations, largest = work_of(listing)
    work = {"convolution_tflop": operations / 1e12, "moved_gb": moved / 1e9}
    return {**programs.sizes_of(compiled), **work, "largest_tensor": largest}


def work_of(listing: str) -> tuple[int, int, int]:
    """Counts the work in a compiled program's listing.

    Returns the bytes of all kernels' operands and results, the convolutions' arithmetic, and the
    elements of the largest result.
    """
    types: dict[str, str] = {}
    moved = operations = largest = 0
    for name, result, kind, arguments, rest in _INSTRUCTION.findall(listing.split("\nENTRY")[1]):
        types[name] = result
        if kind in _NOT_KERNELS:
            continue
        operands = [types[each] for each in re.findall(r"%([^,\s]+)", arguments)]
        moved += sum(map(_bytes, [result, *operands]))
        largest = max(largest, *(math.prod(_sizes(x[0])) for x in _ARRAY.finditer(result)), 0)
        if "__cudnn$conv" in rest:
            operations += _convolution_operations(result, operands, rest)
    return moved, operations, largest


def _convolution_operations(result: str, operands: list[str], attributes: str) -> int:
    """Counts a multiplication and an addition for each weight, at each forward output."""
    kernel, output = operands[1], result
    if "convBackwardFilter" in attributes:
        kernel, output = result, operands[1]
    elif "convBackwardInput" in attributes:
        output = operands[0]
    labels = re.findall(r"dim_labels=\w+->(\w+)", attributes)[0]
    places = [size for size, label in zip(_sizes(output), labels, strict=True) if label != "f"]
    return 2 * math.prod(_sizes(kernel)) * math.prod(places)


def _sizes(array: str) -> list[int]:
    return [int(size) for size in _ARRAY.findall(array)[0][2].split(",") if size]


def _bytes(arrays: str) -> int:
    return sum(
        math.prod(_sizes(match[0])) * int(match[2] or 8) // 8 for match in _ARRAY.finditer(arrays)
    )
