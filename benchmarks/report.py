"""Turns results into tables and plots."""

from pathlib import Path
from typing import Any

import matplotlib.figure

from benchmarks import cases

Results = dict[cases.Case, dict[str, Any]]
_AXES = {"depth": "units, as a multiple of RevNet-104's", "size": "image size (px)"}
_LEGEND = {cases.GARDEN: "Model Garden's RevNet"}


def table(suite: list[cases.Case], results: Results) -> str:
    """Each ratio is to the nearest case above that has the suite's first method."""
    lines = [
        "| Case | Peak MiB | Ratio | Resident MiB | Step s | Ratio | Images/s | First step s |",
        "|---|---|---|---|---|---|---|---|",
    ]
    baseline = results[suite[0]]
    for case in suite:
        result = results[case]
        baseline = result if case.method == suite[0].method else baseline
        if "peak_mib" not in result:
            lines.append(f"| {case.name} | {next(iter(result.values()))} |")
            continue
        cells = [
            f"{result['peak_mib']:,.0f}",
            _ratio(result, baseline, "peak_mib"),
            f"{result['resident_mib']:,.0f}" if "resident_mib" in result else "",
            f"{result['step_s']:.3f}",
            _ratio(result, baseline, "step_s"),
            f"{result['images_per_s']:.1f}",
            f"{result['first_step_s']:.0f}",
        ]
        lines.append(f"| {' | '.join([case.name, *cells])} |")
    return "\n".join(lines)


def _ratio(result: dict[str, Any], baseline: dict[str, Any], key: str) -> str:
    return f"{result[key] / baseline[key]:.2f}" if baseline.get(key) else ""


def plot(name: str, suite: list[cases.Case], results: Results, folder: Path) -> None:
    """Only suites that vary one number have a plot."""
    measured = [case for case in suite if "peak_mib" in results[case]]
    if name not in (*_AXES, "batch") or not measured:
        return
    figure = matplotlib.figure.Figure(figsize=(6, 3.2), layout="constrained")
    axes = figure.subplots()
    for method in dict.fromkeys(case.method for case in measured):
        own = [case for case in measured if case.method == method]
        peaks = [results[case]["peak_mib"] for case in own]
        label = _LEGEND.get(method, f"backprop: {method}")
        axes.plot([getattr(case, name) for case in own], peaks, "o-", label=label)
    ticks = sorted({getattr(case, name) for case in measured})
    axes.set(xlabel=_AXES.get(name, name), xticks=ticks, ylabel="peak MiB beyond weights", ylim=0)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(folder / f"memory_against_{name}.png", dpi=110)
