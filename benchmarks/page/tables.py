"""The tables, by the names that mark their places in the manual. Each yields its titles first."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from benchmarks import cases
from benchmarks.cases import Case
from benchmarks.page import growth
from benchmarks.page.figures import Figures, Result, time_ratios

Rows = Iterator[list[str]]

METHODS = {
    "Model Garden's RevNet-104": Case(cases.GARDEN),
    "`backprop: reverse`": Case("reverse"),
    "The same with `exact: true`": Case("exact"),
    "`backprop: recompute`": Case("recompute"),
    "`backprop: store`": Case("store"),
    "`tf.recompute_grad` on each unit": Case(cases.TF_RECOMPUTE),
    "Model Garden's ResNet-101": Case(cases.RESNET),
}
_IN_THE_README = 5
RESNETS = {
    "Model Garden's ResNet-50, recomputed": Case(cases.RECOMPUTED_RESNET, resnet=50),
    "`layout: resnet`": Case("resnet", resnet=50),
    "`layout: rewired`": Case("rewired", resnet=50),
}
_DENSE_TASKS = {
    "RetinaNet, 640 px": ("retinanet", 640),
    "Mask R-CNN, 640 px": ("maskrcnn", 640),
    "DeepLabv3, 512 px": ("deeplab", 512),
}
_MODES = {"eager": "Eager", "function": "`tf.function`", "xla": "XLA"}
_TIME = "Time ratio (quartiles)"


def as_markdown(rows: Iterable[list[str]]) -> str:
    titles, *body = rows
    return "".join(f"| {' | '.join(row)} |\n" for row in (titles, ["---"] * len(titles), *body))


def _with_ratio(result: Result, baseline: Result, key: str) -> list[str]:
    return [f"{result[key]:,.0f}", f"{result[key] / baseline[key]:.3f}"]


def _time(result: Result, baseline: Result) -> str:
    low, median, high = time_ratios(result, baseline)
    return "1" if result is baseline else f"{median:.2f} ({low:.2f} to {high:.2f})"


def _beside(rival: float, ours: float) -> list[str]:
    return [f"{rival:,.0f}", f"{ours:,.0f}", f"{ours / rival:.2f}"]


def headline(figures: Figures) -> Rows:
    yield ["RevNet-104 at 224 px", "CPU, batch 8: MiB", "Step time", "H100, batch 128: MiB"]
    results = figures.timed([*METHODS.values()])
    for (name, case), result in zip(METHODS.items(), results[:_IN_THE_README], strict=False):
        time, compiled = time_ratios(result, results[0])[1], figures.on_h100(case)["peak_mib"]
        yield [name, f"{result['asked_mib']:,.0f}", f"{time:.2f}", f"{compiled:,.0f}"]


def on_the_cpu(figures: Figures) -> Rows:
    yield ["", "Asked MiB", "Ratio", "Peak MiB", "Ratio", "Seconds a step", _TIME]
    results = figures.timed([*METHODS.values()])
    for name, result in zip(METHODS, results, strict=True):
        asked, peak = (_with_ratio(result, results[0], key) for key in ("asked_mib", "peak_mib"))
        yield [name, *asked, *peak, f"{result['step_s']:.2f}", _time(result, results[0])]


def on_an_h100(figures: Figures) -> Rows:
    yield ["", "Peak MiB", "Ratio", "Convolution TFLOP", "GB moved"]
    results = {name: figures.on_h100(case) for name, case in METHODS.items()}
    baseline = next(iter(results.values()))
    for name, result in results.items():
        work = f"{result['convolution_tflop']:.2f}", f"{result['moved_gb']:.1f}"
        yield [name, *_with_ratio(result, baseline, "peak_mib"), *work]
    deeper = figures.on_h100(Case("reverse", depth=3))
    yield ["`reverse`, three times as deep", f"{deeper['peak_mib']:,.0f}", "", "", ""]


def resnets(figures: Figures) -> Rows:
    yield ["", "CPU: asked MiB", "Ratio", _TIME, "H100: peak MiB", "Ratio"]
    results = figures.timed([*RESNETS.values()])
    compiled = [figures.on_h100(case) for case in RESNETS.values()]
    for name, result, program in zip(RESNETS, results, compiled, strict=True):
        on_cpu = *_with_ratio(result, results[0], "asked_mib"), _time(result, results[0])
        yield [name, *on_cpu, *_with_ratio(program, compiled[0], "peak_mib")]


def dense_tasks(figures: Figures) -> Rows:
    yield ["MiB", "CPU: ResNet-50", "Ours", "Ratio", "H100: ResNet-50", "Ours", "Ratio"]
    for name, (workload, size) in _DENSE_TASKS.items():
        rival = Case(cases.RESNET, workload, batch=2, size=size, resnet=50)
        pair = rival, replace(rival, method=cases.PAPER, resnet=None, revnet=56)
        compiled = ["not measured", "", ""]
        if workload != "maskrcnn":
            compiled = _beside(*(figures.on_h100(case, batch=16)["peak_mib"] for case in pair))
        yield [name, *_beside(*map(figures.asked, pair)), *compiled]


def modes(figures: Figures) -> Rows:
    yield ["Asked MiB", "Model Garden's RevNet-104", "`reverse`", "Ratio"]
    for mode in ("eager", "xla"):
        pair = Case(cases.GARDEN, mode=mode), Case("reverse", mode=mode)
        yield [_MODES[mode], *_beside(*map(figures.asked, pair))]


def library(figures: Figures) -> Rows:
    yield ["", "Plain MiB", "`tf.recompute_grad`: MiB", _TIME, "Ours: MiB", _TIME]
    for mode, name in _MODES.items():
        methods = ("store", cases.TF_RECOMPUTE, "recompute")
        plain, *others = figures.timed([Case(each, "blocks", mode) for each in methods])
        row = [name, f"{plain['asked_mib']:,.0f}"]
        for result in others:
            row += [f"{result['asked_mib']:,.0f}", _time(result, plain)]
        yield row


TABLES: dict[str, Callable[[Figures], Rows]] = {
    "headline": headline,
    "growth": growth.table,  # It shares cases with the timed table before it.
    "cpu": on_the_cpu,
    "h100": on_an_h100,
    "resnets": resnets,
    "dense": dense_tasks,
    "modes": modes,
    "library": library,
}
