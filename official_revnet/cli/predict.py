"""`revnet predict`."""

import argparse
import json
from collections.abc import Sequence
from typing import Any

from official_revnet.cli import parsers, terminal
from official_revnet.errors import InputError
from official_revnet.images import listing
from official_revnet.jobs.arguments import to_path, to_path_or_url

_SETTINGS = ("top_k", "threshold", "heat_map", "output_dir")


def main(arguments: Sequence[str]) -> None:
    options = _parse(arguments)
    with terminal.session() as console:
        paths = listing.expand(options.images)
        from official_revnet import registry_imports  # noqa: F401
        from official_revnet.serving import opening, predicting

        model = opening.open_model(
            options.model, console.warn, options.checkpoint, options.tile_size
        )
        settings = {name: getattr(options, name) for name in _SETTINGS}
        results = []
        for result in predicting.predict_files(model, paths, console.warn, **settings):
            results.append(result)
            if not options.json:
                console.say(_rows(result))
        if options.json:
            console.say(json.dumps(results, indent=2))
        if len(results) < len(paths):
            raise InputError(f"{len(paths) - len(results)} of {len(paths)} images were unreadable.")


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = parsers.new(
        "predict",
        "Prints what a model finds in each image. Detectors and segmenters also draw.",
        "runs/data new_photos/ --json",
    )
    add = parser.add_argument
    add("model", type=to_path_or_url, help="a model directory or an export")
    add("images", type=to_path, nargs="+", metavar="image", help="a file or a folder")
    add("--json", action="store_true", help="print JSON in place of a table")
    add("--top_k", type=int, default=3, help="classes to show (default: 3)")
    parsers.add_threshold_flag(parser)
    parsers.add_checkpoint_flag(parser)
    parsers.add_tile_size_flag(parser)
    add(
        "--heat_map", action="store_true", help="draw where a classifier with tiles found the class"
    )
    add("--output_dir", type=to_path, default="predictions", help="(default: predictions)")
    options = parser.parse_args(arguments)
    if options.top_k < 1:
        parser.error("--top_k must be at least 1")
    return options


def _rows(result: dict[str, Any]) -> str:
    lines = [" -> ".join(result[key] for key in ("image", "picture", "class_map") if key in result)]
    if share := result.get("skipped_windows"):
        lines[0] += f" ({share:.0%} of the windows skipped as blank)"
    width = max((len(each["name"]) for each in result["predictions"]), default=0)
    for each in result["predictions"]:
        box = "".join(f"{corner:7.0f}" for corner in each.get("box", ()))
        lines.append(f"  {each['score']:.3f}  {each['name']:{width}}{box}".rstrip())
    return "\n".join(lines if result["predictions"] else [*lines, "  nothing found"])
