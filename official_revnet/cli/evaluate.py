"""`revnet evaluate`."""

import argparse
import json
from collections.abc import Sequence
from typing import Any

from tabulate import tabulate

from official_revnet.cli import parsers, terminal
from official_revnet.data import sources
from official_revnet.jobs.arguments import to_path
from official_revnet.jobs.evaluate import evaluate
from official_revnet.labels import examples


def main(arguments: Sequence[str]) -> None:
    flags = vars(_parse(arguments))
    as_json = flags.pop("json")
    with terminal.session() as console:
        results = evaluate(**flags)
        if as_json:
            console.say(json.dumps(results, indent=2))
        else:
            console.say(_text(results))
            console.say(f"Wrote {', '.join(results['files'])}.")


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = parsers.new(
        "evaluate", "Scores a model on labelled images, and draws its mistakes.", "runs/data data/"
    )
    add = parser.add_argument
    add("model", help="a model directory or an export")
    add("source", help="anything that `revnet prepare` reads or wrote")
    add("--split", choices=examples.SPLITS, help="(default: val, test or all, if not learnt)")
    parsers.add_source_flags(parser, sources.FORMATS)
    parsers.add_checkpoint_flag(parser)
    parsers.add_threshold_flag(parser)
    parsers.add_tile_size_flag(parser)
    add("--json", action="store_true", help="print JSON in place of a table")
    add("--output_dir", type=to_path, default="evaluation", help="(default: evaluation)")
    return parser.parse_args(arguments)


def _text(results: dict[str, Any]) -> str:
    # COCO's scores are -1 where there is nothing to score.
    rows = [
        {key: None if value == -1 else value for key, value in row.items() if key != "label"}
        for row in results["classes"]
    ]
    scores = [
        f"{name} {value:.4f}{_interval(name, results)}"
        for name, value in results.items()
        if name.endswith(("accuracy", "auc", "AP", "AP50", "f1", "mean_iou", "threshold"))
        and value != -1
    ]
    if "max_detections" in results:
        scores.append(f"up to {results['max_detections']:,} boxes an image")
    if "accuracy_low" in results:
        scores.append("95% intervals in brackets")
    step = "" if results["step"] is None else f" at step {results['step']}"
    title = f"evaluation of {results['examples']:,} examples{step}"
    table = tabulate(rows, "keys", floatfmt=".3f", disable_numparse=[0])
    notes = (f"note: {note}" for note in results["notes"])
    return "\n".join([table, "", " | ".join([title, *scores]), *notes])


def _interval(name: str, results: dict[str, Any]) -> str:
    if f"{name}_low" not in results:
        return ""
    return f" ({results[f'{name}_low']:.2f} to {results[f'{name}_high']:.2f})"
