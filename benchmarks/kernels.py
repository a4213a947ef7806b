"""Counts the work in the listing of a program that XLA has compiled for a GPU."""

import math
import re

_INSTRUCTION = re.compile(r"^ +(?:ROOT )?%(\S+) = (\(.*?\)|\S+) ([\w-]+)\((.*?)\)(.*)", re.M)
_ARRAY = re.compile(r"([a-z]+)(\d*)\w*\[([\d,]*)\]")
_NOT_KERNELS = {"parameter", "constant", "bitcast", "tuple", "get-tuple-element"}


def work_of(listing: str) -> tuple[int, int]:
    """Returns the bytes of all kernels' operands and results, and the convolutions' arithmetic."""
    types: dict[str, str] = {}
    moved = operations = 0
    for name, result, kind, arguments, rest in _INSTRUCTION.findall(listing.split("\nENTRY")[1]):
        types[name] = result
        if kind in _NOT_KERNELS:
            continue
        operands = [types[each] for each in re.findall(r"%([^,\s]+)", arguments)]
        moved += sum(map(_bytes, [result, *operands]))
        if "__cudnn$conv" in rest:
            operations += _convolution_operations(result, operands, rest)
    return moved, operations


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
