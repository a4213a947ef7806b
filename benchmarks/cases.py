"""What is measured. A suite's first method is the baseline of its ratios."""

import dataclasses
from collections.abc import Iterator

MIB = 2**20
GARDEN, RESNET, TF_RECOMPUTE = "garden_revnet", "garden_resnet", "tf.recompute_grad"
LAST_STORED, PAPER = "last_stage_stored", "paper"
RECOMPUTED_RESNET = "recomputed_resnet"
PYTORCH = ("revlib", "memcnn")
LIGHTSTREAM, TILED = "lightstream", "tiled"
GARDENS_OWN = (GARDEN, RESNET, RECOMPUTED_RESNET)


@dataclasses.dataclass(frozen=True)
class Case:
    """Attributes:
    method: One of our `backprop` values, `exact`, `LAST_STORED`, a `layout` other than `garden`,
      or a rival.
    workload: `train` is forward, backward and plain SGD on fixed tensors, and `infer` the forward
      pass. `trainer` is Model Garden's whole step, and `pipeline` that step fed with JPEG records.
      `retinanet`, `maskrcnn` and `deeplab` are whole steps too. `blocks` is a stack of dense
      blocks. `TILED` is the trainer's step for a ResNet with frozen norms, on 8-bit images.
    mode: `eager`, `function` or `xla`.
    depth: Multiplies the units in every stage.
    resnet: The depth of a ResNet, ours or a rival.
    revnet: The depth of a RevNet.
    tile: The `tile_size` of the `TILED` workload.
    slices: The `accumulation_steps` of our whole steps.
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

    @property
    def name(self) -> str:
        fields = f"{self.mode}-{self.precision}-b{self.batch}-{self.size}px-x{self.depth}"
        layers = self.resnet or (self.revnet if self.revnet != Case.revnet else "")
        tile, slices = f"-t{self.tile}" * bool(self.tile), f"-s{self.slices}" * (self.slices > 1)
        return f"{self.workload}-{self.method}{layers}-{fields}{tile}{slices}"


def suites(on_gpu: bool) -> dict[str, list[Case]]:
    base = Case(GARDEN, mode="xla", precision="bfloat16", batch=128) if on_gpu else Case(GARDEN)

    def vary(*methods: str, **choices: tuple) -> list[Case]:
        return list(_product([dataclasses.replace(base, method=each) for each in methods], choices))

    def dense(workload: str, size: int) -> list[Case]:
        shared = {"workload": (workload,), "size": (size,), "batch": (16 if on_gpu else 2,)}
        return vary(RESNET, resnet=(50,), **shared) + vary(PAPER, revnet=(56,), **shared)

    compared = (GARDEN, "reverse", "exact", "recompute", "store", TF_RECOMPUTE, RESNET, LAST_STORED)
    other_modes = tuple(mode for mode in ("function", "eager", "xla") if mode != base.mode)
    return {
        "headline": vary(*compared) + vary(*PYTORCH, mode=("eager",)),
        "pretrained": vary(RECOMPUTED_RESNET, "rewired", "resnet", RESNET, resnet=(50,))
        + vary(RECOMPUTED_RESNET, "rewired", resnet=(101, 152)),
        "layouts": vary("reverse", PAPER, revnet=(56,)),
        "depth": vary(GARDEN, "reverse", "recompute", depth=(1, 2, 3)),
        "size": vary(GARDEN, "reverse", size=(128, 192, 320)),
        "batch": vary(GARDEN, "reverse", batch=(16, 32, 64)),
        "modes": vary(GARDEN, "reverse", mode=other_modes),
        "inference": vary("store", "reverse", workload=("infer",), mode=(base.mode, *other_modes)),
        "trainer": vary(GARDEN, "reverse", workload=("trainer",))
        + vary("reverse", workload=("pipeline",)),
        "retinanet": dense("retinanet", 640),
        "maskrcnn": dense("maskrcnn", 640),
        "deeplab": dense("deeplab", 512),
        "library": vary(
            "store",
            TF_RECOMPUTE,
            "recompute",
            workload=("blocks",),
            mode=("function", "eager", "xla"),
        ),
    }


def _product(cases: list[Case], choices: dict[str, tuple]) -> Iterator[Case]:
    if not choices:
        yield from cases
        return
    (field, values), *rest = choices.items()
    for value in values:
        yield from _product([dataclasses.replace(c, **{field: value}) for c in cases], dict(rest))
