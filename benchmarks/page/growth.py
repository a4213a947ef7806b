"""How memory grows with the depth, the batch and the pixels: as a table, and as a plot."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks import cases
from benchmarks.cases import Case
from benchmarks.page.figures import Figures

_UNITS_OF_REVNET_104, _SLICE, _TILE = 17, 8, 1024


@dataclasses.dataclass(frozen=True)
class Growth:
    """One quantity, and at each of its values a rival's case and ours."""

    quantity: str
    rival: str
    setting: str
    pairs: dict[int, tuple[Case, Case]]

    def series(self, figures: Figures) -> list[list[float]]:
        """Returns the rival's MiB at each value, and ours."""
        return [[figures.asked(pair[side]) for pair in self.pairs.values()] for side in (0, 1)]


def _at_batch(batch: int) -> tuple[Case, Case]:
    rival = Case(cases.GARDEN, "trainer", batch=batch, revnet=56)
    return rival, dataclasses.replace(rival, method="reverse", slices=batch // _SLICE)


def _at_size(size: int) -> tuple[Case, Case]:
    rival = Case("store", cases.TILED, batch=1, size=size)
    return rival, dataclasses.replace(rival, method="recompute", tile=_TILE)


GROWTHS = (
    Growth(
        "Depth, in units",
        "Model Garden's RevNet",
        "backprop: reverse",
        {
            _UNITS_OF_REVNET_104 * n: (Case(cases.GARDEN, depth=n), Case("reverse", depth=n))
            for n in (1, 2, 3)
        },
    ),
    Growth(
        "Batch, in images",
        "Model Garden's RevNet",
        "accumulation_steps",
        {batch: _at_batch(batch) for batch in (16, 32, 64)},
    ),
    Growth(
        "Pixels a side",
        "A plain ResNet",
        "tile_size",
        {size: _at_size(size) for size in (1024, 2048, 4096)},
    ),
)


def table(figures: Figures) -> Iterator[list[str]]:
    yield ["What grows", "", "Without this package, MiB", "With it, MiB", "By"]
    for growth in GROWTHS:
        rows = (growth.pairs, *growth.series(figures))
        values, rival, ours = (" → ".join(f"{each:,.0f}" for each in row) for row in rows)
        yield [growth.quantity, values, rival, f"**{ours}**", f"`{growth.setting}`"]


def plot(figures: Figures, path: Path) -> None:
    figure = Figure(figsize=(10, 2.9), layout="constrained")
    for axes, growth in zip(figure.subplots(1, len(GROWTHS)), GROWTHS, strict=True):
        rival, ours = growth.series(figures)
        axes.plot([*growth.pairs], rival, "o-", color="grey", label=growth.rival)
        axes.plot([*growth.pairs], ours, "o-", label=f"Ours, by {growth.setting}")
        axes.set(xlabel=growth.quantity, xticks=[*growth.pairs], ylim=(0, 1.3 * max(rival)))
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False, loc="upper left")
    figure.axes[0].set_ylabel("MiB beyond the weights")
    figure.savefig(path, dpi=100)
