"""Runs a model on image files, and draws what it finds: the work of `revnet predict`."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from official_revnet.errors import UnreadableImageError
from official_revnet.images import drawing, image_sources
from official_revnet.images.image_sources import ImageSource
from official_revnet.serving import heat_maps, picture_files, predictors


def predict_files(
    predictor: predictors.Predictor,
    paths: Sequence[Path],
    warn: Callable[[str], None],
    *,
    top_k: int,
    threshold: float,
    heat_map: bool,
    output_dir: Path,
) -> Iterator[dict[str, Any]]:
    """Yields what `--json` prints for each readable image. `warn` is told of the others."""
    if heat_map:
        heat_maps.check_supported(predictor)
    interface, kind = predictor.interface, predictor.labels
    pictures = picture_files.PictureFolder(output_dir)

    def readable() -> Iterator[tuple[Path, ImageSource]]:
        for path in paths:
            doubt = predictors.naming(path, warn)
            try:
                yield (
                    path,
                    predictor.check(image_sources.open_source(path, interface.pixels, doubt)),
                )
            except UnreadableImageError as error:
                warn(f"{path}: {error}")

    for (path, image), guess in predictor.guess_each((each, each[1]) for each in readable()):
        found = kind.list_findings(guess, interface.class_names, image.size, top_k, threshold)
        result = {"image": str(path), "predictions": [each.as_json() for each in found]}
        if kind.has_places:
            picture = drawing.draw(image.read(), [each.as_mark() for each in found])
            result["picture"] = str(pictures.save(picture, path))
        elif heat_map:
            picture = heat_maps.draw(predictor, image, found[0].label)
            result["picture"] = str(pictures.save(picture, path))
        yield result
