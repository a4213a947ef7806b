"""`revnet predict`."""

import argparse
import itertools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from official_revnet.cli import terminal
from official_revnet.errors import InputError
from official_revnet.files import image_files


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
    parser = argparse.ArgumentParser(
        prog="revnet predict",
        description="Prints what a model finds in each image. Detectors and segmenters also draw.",
    )
    add = parser.add_argument
    add("model", type=terminal.path_or_url, help="a model directory or an export")
    add("images", type=terminal.path, nargs="+", metavar="image", help="a file or a folder")
    add("--json", action="store_true", help="print JSON in place of a table")
    add("--top_k", type=int, default=3, help="classes to show (default: 3)")
    add("--threshold", type=float, default=0.5, help="least score of a box (default: 0.5)")
    add("--output_dir", type=terminal.path, default="predictions", help="(default: predictions)")
    options = parser.parse_args(arguments)
    if options.top_k < 1 or not 0 <= options.threshold <= 1:
        parser.error("--top_k must be at least 1, and --threshold from 0 to 1")
    return options


def _results(
    paths: list[Path], options: argparse.Namespace, console: terminal.Terminal
) -> Iterator[dict[str, Any]]:
    from official_revnet import registry_imports  # noqa: F401
    from official_revnet.garden.tasks import kinds
    from official_revnet.serving import drawing, findings, predictors

    predictor = predictors.load(options.model, console.warn)
    facts, taken = predictor.interface, set[Path]()
    for path in paths:
        try:
            image = image_files.read(path)
            outputs = predictor(image)
        except image_files.UnreadableImageError as error:
            console.warn(f"{path}: {error}")
            continue
        found = findings.read(outputs, facts, image.size, options.top_k, options.threshold)
        result = {"image": str(path), "predictions": [each.as_json() for each in found]}
        if facts.kind != kinds.CLASSIFIER:
            result["picture"] = _save(drawing.draw(image, found), path, options.output_dir, taken)
        yield result


def _save(picture: Image.Image, source: Path, folder: Path, taken: set[Path]) -> str:
    """Writes the picture and returns its path. Images of one name get a number."""
    numbers = itertools.chain([""], (f"-{count}" for count in itertools.count(2)))
    paths = (folder / f"{source.stem}{number}.predicted.jpg" for number in numbers)
    path = next(each for each in paths if each not in taken)
    taken.add(path)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        picture.save(path, quality=90, subsampling=0)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error}. Choose another --output_dir.") from error
    return str(path)


def _rows(result: dict[str, Any]) -> str:
    lines = [" -> ".join(result[key] for key in ("image", "picture") if key in result)]
    width = max((len(each["name"]) for each in result["predictions"]), default=0)
    for each in result["predictions"]:
        box = "".join(f"{corner:7.0f}" for corner in each.get("box", ()))
        lines.append(f"  {each['score']:.3f}  {each['name']:{width}}{box}".rstrip())
    return "\n".join(lines if result["predictions"] else [*lines, "  nothing found"])
