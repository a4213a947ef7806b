"""Compiles an exported step for an H100 without one, using JAX's build of XLA.

XLA lays out all of a program's memory as it compiles, so this gives the peak. It does not give the
time, or the scratch space of the convolution algorithms that a real card would choose.
"""

import gzip
import importlib.util
import math
import multiprocessing
import os
import re
import sys
from concurrent import futures
from pathlib import Path

import numpy as np

from benchmarks import cases, kernels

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


_PACKED_BOOLEANS = re.compile(r'dense<"0x(\w+)"> : tensor<([\dx]+)xi1>')


def require_compiler() -> None:
    if not importlib.util.find_spec("jax_cuda13_plugin"):
        sys.exit('--compile needs XLA\'s GPU compiler. Run: pip install ".[gpu-compiler]"')


def for_h100(program: Path) -> dict[str, float]:
    """Runs in a new process, since TensorFlow brings an XLA of its own."""
    with futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_compile, program).result()


def _compile(program: Path) -> dict[str, float]:
    os.environ.update(JAX_PLATFORMS="cpu", JAX_SKIP_CUDA_CONSTRAINTS_CHECK="1")
    from jax.experimental import topologies
    from jax.interpreters import mlir
    from jaxlib import xla_client

    (device,) = topologies.get_topology_desc(
        "", "cuda", target_config=_H100, topology="1x1x1"
    ).devices
    options = xla_client.CompileOptions()
    options.env_option_overrides = [
        ("xla_gpu_autotune_level", 0),  # Tuning needs the card.
        # Polishing each kernel's machine code takes most of the time, and moves no buffer.
        ("xla_gpu_disable_gpuasm_optimizations", True),
        ("xla_backend_optimization_level", 0),
    ]
    # TensorFlow writes one op that StableHLO lacks. It changes nothing, like this conversion.
    text = gzip.decompress(program.read_bytes()).decode().replace("mhlo.copy", "stablehlo.convert")
    text = _PACKED_BOOLEANS.sub(_one_byte_each, text)
    with mlir.make_ir_context():
        module = mlir.ir.Module.parse(text)
        compiled = device.client.compile(module, xla_client.DeviceList((device,)), options)
    listing, memory = compiled.hlo_modules()[0].to_string(), compiled.get_compiled_memory_stats()
    program.with_name(program.name.replace(".mlir.gz", ".hlo")).write_text(listing)
    resident = memory.argument_size_in_bytes + memory.output_size_in_bytes
    moved, operations = kernels.work_of(listing)
    return {
        "peak_mib": memory.temp_size_in_bytes / cases.MIB,
        "resident_mib": (resident - memory.alias_size_in_bytes) / cases.MIB,
        "convolution_tflop": operations / 1e12,
        "moved_gb": moved / 1e9,
    }


def _one_byte_each(constant: re.Match[str]) -> str:
    """Widens the program's booleans: TensorFlow writes a bit, and JAX reads a byte."""
    packed, count = bytes.fromhex(constant[1]), math.prod(map(int, constant[2].split("x")))
    values = np.unpackbits(np.frombuffer(packed, np.uint8), count=count, bitorder="little")
    return f'dense<"0x{values.tobytes().hex()}"> : tensor<{constant[2]}xi1>'
