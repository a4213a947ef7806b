"""Turns results into tables and plots."""

from pathlib import Path
from typing import Any

import matplotlib.figure

from benchmarks import cases

Results = dict[cases.Case, dict[str, Any]]
_AXES = {"depth": "units, as a multiple of RevNet-104's", "size": "image size (px)"}
_LEGEND = {cases.GARDEN: "Model Garden's RevNet"}
# By key: the title, the format, and whether a ratio follows.
_COLUMNS = {
    "peak_mib": ("Peak MiB", ",.0f", True),
    "asked_mib": ("Asked MiB", ",.0f", False),
    "resident_mib": ("Resident MiB", ",.0f", False),
    "step_s": ("Step s", ".3f", True),
    "images_per_s": ("Images/s", ".2f", False),
    "first_step_s": ("First step s", ".0f", False),
    "convolution_tflop": ("Convolution TFLOP", ".2f", True),
    "moved_gb": ("Moved GB", ".1f", True),
    "program": ("Program", "", False),
    "error": ("Not measured", "", False),
}


def table(suite: list[cases.Case], results: Results) -> str:
    """Tabulates results. A ratio is to the nearest case above with the suite's first method."""
    keys = [key for key in _COLUMNS if any(key in results[case] for case in suite)]
    titles = ["Case"]
    for key in keys:
        title, _, has_ratio = _COLUMNS[key]
        titles += [title, "Ratio"] if has_ratio else [title]
    rows = [titles, ["---"] * len(titles)]
    baseline = results[suite[0]]
    for case in suite:
        baseline = results[case] if case.method == suite[0].method else baseline
        rows.append([case.name])
        for key in keys:
            rows[-1] += _cells(key, results[case].get(key), baseline.get(key))
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _cells(key: str, value: Any, baseline: Any) -> list[str]:
    _, form, has_ratio = _COLUMNS[key]
    cell = "" if value is None else format(value, form)
    if not has_ratio:
        return [cell]
    return [cell, f"{value / baseline:.2f}" if value and baseline else ""]


def plot(name: str, suite: list[cases.Case], results: Results, folder: Path) -> None:
    """Plots a suite's results, if it varies one number."""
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
