"""Writes a compiled step as an XLA program, and runs it with JAX where there is no TensorFlow.

A program is three files of one name:

.mlir.gz  The StableHLO. Its arguments are the step's own, and then the variables.
.json     Which result replaces which argument, and how to draw the arguments that are not stored.
.npz      The arguments that are stored, as bytes.
"""

import gzip
import json
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 (It lets NumPy name bfloat16.)
import numpy as np

from benchmarks.cases import MIB

# Labels, rates and counters decide what a step does. The values of larger arguments do not.
_MOST_ELEMENTS_STORED = 4096
_PACKED_BOOLEANS = re.compile(r'dense<"0x(\w+)"> : tensor<([\dx]+)xi1>')
_REPLACEMENT = re.compile(r"\{(\d+)\}: \((\d+), \{\}")


def write_code(function: Any, arguments: Sequence[Any], stem: Path) -> None:
    """Writes the StableHLO alone, which is enough to compile. `arguments` may be descriptions."""
    text = function.experimental_get_compiler_ir(*arguments)(stage="stablehlo")
    _file(stem, ".mlir.gz").write_bytes(gzip.compress(text.encode()))


def write(function: Any, arguments: Sequence[Any], stem: Path, watched: Sequence[Any] = ()) -> None:
    """Writes a program that can be run.

    Args:
      watched: Variables whose change `Program.watched_values` is to show. With any, every argument
        is stored. Without, the large ones are drawn with their mean and deviation.
    """
    import tensorflow as tf

    from official_revnet.reversible.compat import keras_internals

    write_code(function, arguments, stem)
    given = tf.nest.flatten(arguments)
    inputs = [*given, *function.get_concrete_function(*arguments).captured_inputs]
    described, stored = [], {}
    for index, tensor in enumerate(inputs):
        if tensor.dtype == tf.resource:
            dtype = tensor._handle_data.shape_and_type[0].dtype
            tensor = tf.raw_ops.ReadVariableOp(resource=tensor, dtype=dtype)
        value = np.asarray(tensor.numpy())
        wide = value.astype(float)
        spread = {"mean": wide.mean(), "deviation": wide.std()}
        described.append({"shape": value.shape, "dtype": value.dtype.name, **spread})
        if watched or value.size <= _MOST_ELEMENTS_STORED:
            stored[str(index)] = np.frombuffer(value.tobytes(), np.uint8)
    header = function.experimental_get_compiler_ir(*arguments)(stage="hlo").partition("\n")[0]
    places = {id(tensor): index for index, tensor in enumerate(inputs)}
    layout = {
        "arguments": described,
        "replacements": [[*map(int, pair)] for pair in _REPLACEMENT.findall(header)],
        "watched": [places[id(keras_internals.tf_variable(each).handle)] for each in watched],
    }
    _file(stem, ".json").write_text(json.dumps(layout))
    np.savez_compressed(_file(stem, ".npz"), allow_pickle=False, **stored)


def read_code(stem: Path) -> str:
    """Returns the StableHLO in the form that JAX reads."""
    text = gzip.decompress(_file(stem, ".mlir.gz").read_bytes()).decode()
    # TensorFlow writes one op that StableHLO lacks. It changes nothing, like this conversion.
    return _PACKED_BOOLEANS.sub(_one_byte_each, text.replace("mhlo.copy", "stablehlo.convert"))


def sizes_of(compiled: Any) -> dict[str, float]:
    """Returns the MiB that XLA lays out for a step, and those that stay between steps."""
    memory = compiled.get_compiled_memory_stats()
    kept = memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
    return {"peak_mib": memory.temp_size_in_bytes / MIB, "resident_mib": kept / MIB}


class Program:
    """A program that JAX has compiled for its first device, with the state that it trains."""

    def __init__(self, stem: Path) -> None:
        import jax
        from jaxlib import xla_client

        jax.config.update("jax_enable_x64", True)  # Optimizers count their steps in 64 bits.
        device, self._layout = jax.devices()[0], json.loads(_file(stem, ".json").read_text())
        self.compiled = device.client.compile_and_load(
            read_code(stem), xla_client.DeviceList((device,)), xla_client.CompileOptions()
        )
        random, self._arguments = np.random.default_rng(0), []
        with np.load(_file(stem, ".npz")) as stored:
            for index, each in enumerate(self._layout["arguments"]):
                if str(index) in stored:
                    value = stored[str(index)].view(each["dtype"]).reshape(each["shape"])
                else:
                    drawn = each["mean"] + each["deviation"] * random.standard_normal(each["shape"])
                    value = drawn.astype(each["dtype"])
                self._arguments.append(jax.numpy.array(value, device=device))

    def step(self) -> float:
        """Takes one step, and returns its loss."""
        results = self.compiled.execute(self._arguments)
        for result, argument in self._layout["replacements"]:
            self._arguments[argument] = results[result]
        return float(results[0])

    def watched_values(self) -> list[np.ndarray]:
        return [np.array(self._arguments[index]) for index in self._layout["watched"]]


def _file(stem: Path, suffix: str) -> Path:
    return stem.with_name(stem.name + suffix)


def _one_byte_each(constant: re.Match[str]) -> str:
    """Widens the program's booleans: TensorFlow writes a bit, and JAX reads a byte."""
    packed, count = bytes.fromhex(constant[1]), math.prod(map(int, constant[2].split("x")))
    values = np.unpackbits(np.frombuffer(packed, np.uint8), count=count, bitorder="little")
    return f'dense<"0x{values.tobytes().hex()}"> : tensor<{constant[2]}xi1>'
