"""Reads an exported train step, in StableHLO, for what its saving of memory rests on."""

import graphlib
import itertools
import math
import re

_VALUE = re.compile(r"%\w+")
_RESULT = re.compile(r"%\w+(?:#\d+)?")
_HALF = re.compile(r", (\d+):\d+\] :")


def before_the_loss(program, batch):
    """Returns the elements that wait for the backward pass, and the convolutions that need not.

    The turn is the head's matrix product. Whatever does not depend on that may be scheduled before
    it, so a replay that no fence holds back counts as part of the forward pass.
    """
    main = program[program.index("func.func @main") :].split("\n  }\n")[0]
    late, sizes, kept, convolutions = set(), {}, set(), 0
    joins, same = {}, {}
    for line in main.splitlines():
        match = re.match(r"    (%\w+)(?::\d+)? = (.*)", line)  # Deeper lines are inside one op.
        if not match:
            continue
        name, text = match.groups()
        listed = _VALUE.findall(text)
        operands = {same.get(each, each) for each in listed}
        if "stablehlo.concatenate" in text and len(listed) == 2:
            joins[name] = listed
        elif "stablehlo.slice" in text and listed[0] in joins and (half := _HALF.search(text)):
            # XLA takes a half of two joined tensors to be that tensor, and makes no copy.
            same[name] = joins[listed[0]][half[1] != "0"]
            continue
        if "stablehlo.dot" in text or operands & late:
            late.add(name)
            kept |= operands - late
            continue
        convolutions += "stablehlo.convolution" in text
        shapes = re.findall(rf"tensor<{batch}x(\d+)x(\d+)x(\d+)x", text.rpartition("->")[2])
        if "broadcast" not in text and "constant" not in text:  # These take no memory.
            sizes[name] = sum(batch * math.prod(map(int, shape)) for shape in shapes)
    return sum(sizes.get(name, 0) for name in kept), convolutions


def eager_peak(program, batch):
    """Returns the most bytes of activations alive at once, if each op starts as soon as it can.

    Then only the barriers hold a replay back. Nothing is fused, except for broadcasts.
    """
    main = program[program.index("func.func @main") :].split("\n  }\n")[0]
    reads, sizes, same, needs = {}, {}, {}, {}
    # An op that holds a region has its types on the region's last line.
    for name, text in re.findall(r"^    (%\w+)(?::\d+)? = (.*(?:\n    [ }^].*)*)", main, re.M):
        operands = _RESULT.findall(text.partition("\n")[0])
        needs[name] = {each.partition("#")[0] for each in operands}
        reads[name] = [same.get(each, each) for each in operands]
        if "optimization_barrier" in text:
            same |= {f"{name}#{index}": each for index, each in enumerate(reads[name])}
        elif "broadcast" not in text and "constant" not in text:
            last = text.rpartition("tensor<")[2]
            if shape := re.match(rf"({batch}x\d+x\d+x\d+)x[a-z]+(\d+)", last):
                sizes[name] = math.prod(map(int, shape[1].split("x"))) * int(shape[2]) / 8
    order = [each for each in graphlib.TopologicalSorter(needs).static_order() if each in needs]
    last_read = {each: time for time, name in enumerate(order) for each in reads[name]}
    changes = [0] * (len(order) + 1)
    for time, name in enumerate(order):
        changes[time] += sizes.get(name, 0)
        changes[last_read.get(name, time) + 1] -= sizes.get(name, 0)
    return max(itertools.accumulate(changes))
