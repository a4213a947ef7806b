"""The weights, images and loss that our tiles and lightstream's are both given."""

import numpy as np

from benchmarks import cases

WEIGHTS = {18: "timm/resnet18.a1_in1k", 50: "timm/resnet50.a1_in1k"}
CLASSES = 2


def images(case: cases.Case) -> np.ndarray:
    """Returns 8-bit noise, with the channels last."""
    shape = [case.batch, case.size, case.size, 3]
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def relative_error(actual: list[np.ndarray], expected: list[np.ndarray]) -> float:
    first, second = (np.concatenate([x.ravel() for x in each]) for each in (actual, expected))
    return float(np.linalg.norm(first - second) / np.linalg.norm(second))
