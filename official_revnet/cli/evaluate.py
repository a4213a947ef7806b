"""`revnet evaluate`."""

import argparse
import json
from collections.abc import Sequence
from typing import Any

from tabulate import tabulate

from official_revnet.cli import parsers, terminal
from official_revnet.data import examples, sources
from official_revnet.errors import InputError
from official_revnet.jobs.arguments import to_path, to_path_or_url


def main(arguments: Sequence[str]) -> None:
    options = _parse(arguments)
    with terminal.session() as console:
        if not options.source.exists():
            raise InputError(f"{options.source} does not exist. Give a folder of labelled images.")
        from official_revnet import registry_imports  # noqa: F401
        from official_revnet.serving import predictors
        from official_revnet.serving.evaluation import evaluating, truth

        predictor = predictors.load(options.model, console.warn, options.checkpoint)
        request = truth.Request(None, options.format, options.label_column, options.split)
        folder = options.output_dir
        results = evaluating.evaluate(
            predictor, options.source, request, options.threshold, folder, console.warn
        )
        if options.json:
            console.say(json.dumps(results, indent=2))
        else:
            console.say(_text(results))
            files = (folder / evaluating.MATRIX_FILE, folder / evaluating.MISTAKES_FILE)
            console.say("Drew {} and {}.".format(*files))


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = parsers.new(
        "evaluate", "Scores a model on labelled images, and draws its mistakes.", "runs/data data/"
    )
    add = parser.add_argument
    add("model", type=to_path_or_url, help="a model directory or an export")
    add("source", type=to_path, help="anything that `revnet prepare` reads or wrote")
    add("--split", choices=examples.SPLITS, help="(default: val, or else test, or else all images)")
    parsers.add_source_flags(parser, sources.FORMATS)
    parsers.add_checkpoint_flag(parser)
    parsers.add_threshold_flag(parser)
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
        f"{name} {value:.4f}"
        for name, value in results.items()
        if name.endswith(("accuracy", "AP", "AP50", "mean_iou"))
    ]
    step = "" if results["step"] is None else f" at step {results['step']}"
    title = f"evaluation of {results['examples']:,} examples{step}"
    table = tabulate(rows, "keys", floatfmt=".3f", disable_numparse=[0])
    return f"{table}\n\n{' | '.join([title, *scores])}"
