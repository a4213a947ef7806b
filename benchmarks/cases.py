"""What is measured, and the inputs that rivals in both frameworks share."""

import dataclasses

import numpy as np

MIB = 2**20
GARDEN, RESNET, TF_RECOMPUTE = "garden_revnet", "garden_resnet", "tf.recompute_grad"
PAPER, RECOMPUTED_RESNET = "paper", "recomputed_resnet"
PYTORCH = ("revlib", "memcnn", "timm")
LIGHTSTREAM, TILED = "lightstream", "tiled"
GARDENS_OWN = (GARDEN, RESNET, RECOMPUTED_RESNET)
# Of the `TILED` workload, and of lightstream's.
WEIGHTS, CLASSES = {18: "timm/resnet18.a1_in1k", 50: "timm/resnet50.a1_in1k"}, 2
TINY_FILTERS, TINY_REPEATS = (8, 8), (2, 1)


@dataclasses.dataclass(frozen=True)
class Case:
    """One step to measure.

    Attributes:
      method: One of our `backprop` values, `exact`, a `layout` other than `garden`, or a rival.
      workload: `train` is forward, backward and plain SGD on fixed tensors. `trainer` is a
        classifier's whole step, with weight decay and momentum. `retinanet`, `maskrcnn` and
        `deeplab` are whole steps too. `blocks` is a stack of dense blocks. `TILED` is the trainer's
        step for a ResNet with frozen norms, on 8-bit images.
      mode: `eager`, `function` or `xla`.
      depth: Multiplies the units in every stage.
      resnet: The depth of a ResNet, ours or a rival.
      revnet: The depth of a RevNet.
      tile: The `tile_size` of the `TILED` workload.
      slices: The `accumulation_steps` of our whole steps.
      tiny: Shrinks the network, to try a benchmark out.
    """

    method: str
    workload: str = "train"
    mode: str = "function"
    precision: str = "float32"
    batch: int = 8
    size: int = 224
    depth: int = 1
    resnet: int | None = None
    revnet: int = 104
    tile: int | None = None
    slices: int = 1
    tiny: bool = False

    @property
    def name(self) -> str:
        fields = f"{self.mode}-{self.precision}-b{self.batch}-{self.size}px-x{self.depth}"
        layers = self.resnet or (self.revnet if self.revnet != Case.revnet else "")
        tile, slices = f"-t{self.tile}" * bool(self.tile), f"-s{self.slices}" * (self.slices > 1)
        return f"{self.workload}-{self.method}{layers}-{fields}{tile}{slices}" + "-tiny" * self.tiny


def noise_images(case: Case) -> np.ndarray:
    """Returns 8-bit noise, with the channels last."""
    shape = [case.batch, case.size, case.size, 3]
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def relative_error(actual: list[np.ndarray], expected: list[np.ndarray]) -> float:
    first, second = (np.concatenate([x.ravel() for x in each]) for each in (actual, expected))
    return float(np.linalg.norm(first - second) / np.linalg.norm(second))
