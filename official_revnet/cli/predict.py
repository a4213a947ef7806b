"""`revnet predict`."""

import argparse
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from official_revnet.cli import parsers, terminal
from official_revnet.data import drawing
from official_revnet.errors import InputError
from official_revnet.files import image_files
from official_revnet.jobs.arguments import to_path, to_path_or_url


def main(arguments: Sequence[str]) -> None:
    options = _parse(arguments)
    with terminal.session() as console:
        paths = image_files.expand(options.images)
        results = []
        for result in _results(paths, options, console):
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


def _results(
    paths: list[Path], options: argparse.Namespace, console: terminal.Terminal
) -> Iterator[dict[str, Any]]:
    """Yields what `--json` prints for each readable image, and draws it."""
    from official_revnet import registry_imports  # noqa: F401
    from official_revnet.garden.tasks import kinds
    from official_revnet.serving import findings, given_images, heat_maps, picture_files, predictors

    predictor = predictors.load(options.model, console.warn, options.checkpoint, options.tile_size)
    if options.heat_map:
        heat_maps.check_supported(predictor)
    facts, pictures = predictor.interface, picture_files.PictureFolder(options.output_dir)

    def readable() -> Iterator[tuple[Path, Image.Image]]:
        for path in paths:
            warn = given_images.naming(path, console.warn)
            try:
                yield path, predictor.check(image_files.read(path, facts.pixel_rule, warn))
            except image_files.UnreadableImageError as error:
                console.warn(f"{path}: {error}")

    for (path, image), outputs in predictor.on_each((each, each[1]) for each in readable()):
        found = findings.read(outputs, facts, image.size, options.top_k, options.threshold)
        result = {"image": str(path), "predictions": [*map(findings.as_json, found)]}
        if facts.kind != kinds.CLASSIFIER:
            picture = drawing.draw(image, [*map(findings.mark, found)])
            result["picture"] = str(pictures.save(picture, path))
        elif options.heat_map:
            picture = heat_maps.draw(predictor, image, found[0].label)
            result["picture"] = str(pictures.save(picture, path))
        yield result


def _rows(result: dict[str, Any]) -> str:
    lines = [" -> ".join(result[key] for key in ("image", "picture") if key in result)]
    width = max((len(each["name"]) for each in result["predictions"]), default=0)
    for each in result["predictions"]:
        box = "".join(f"{corner:7.0f}" for corner in each.get("box", ()))
        lines.append(f"  {each['score']:.3f}  {each['name']:{width}}{box}".rstrip())
    return "\n".join(lines if result["predictions"] else [*lines, "  nothing found"])
