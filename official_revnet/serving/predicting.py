"""Runs a model on image files, and draws what it finds: the work of `revnet predict`."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from official_revnet.errors import DamagedImageError, UnreadableImageError
from official_revnet.images import drawing, image_sources
from official_revnet.images.image_sources import ImageSource
from official_revnet.images.pixel_scale import Pixels
from official_revnet.labels import findings
from official_revnet.serving import heat_maps, picture_files, predictors
from official_revnet.shapes import windows

_SIDE_OF_A_HUGE_PICTURE = 2048


def predict_files(
    predictor: predictors.Predictor,
    paths: Sequence[Path],
    warn: Callable[[str], None],
    *,
    top_k: int,
    threshold: float | None,
    heat_map: bool,
    output_dir: Path,
) -> Iterator[dict[str, Any]]:
    """Yields what `--json` prints for each readable image. `warn` is told of the others."""
    if heat_map:
        heat_maps.check_supported(predictor)
    interface, kind = predictor.interface, predictor.labels
    least = interface.threshold if threshold is None else threshold
    folder = picture_files.PictureFolder(output_dir)

    def report(path: Path, image: ImageSource, outcome: predictors.Found) -> dict[str, Any]:
        found = outcome.findings
        is_huge = _is_read_late(image) and windows.is_large(image.full_size)
        regions = found[0].regions if found else None
        with_masks = regions is None or not is_huge
        in_file_pixels = (
            findings.enlarged(found, image.size, image.full_size) if with_masks else found
        )
        result: dict[str, Any] = {
            "image": str(path),
            "predictions": [x.as_json(with_masks) for x in in_file_pixels],
        }
        if outcome.survey:
            result["skipped_windows"] = round(outcome.survey.skipped_share, 4)
        if kind.has_places:
            side = _SIDE_OF_A_HUGE_PICTURE if is_huge else picture_files.LONGEST_SIDE
            marks = [each.as_mark() for each in found]
            picture = drawing.draw(image, marks, side if max(image.size) > side else None)
            result["picture"] = str(saved := folder.save(picture, path))
            if regions is not None and image.geo_tags is not None:
                factor = (interface.pixels or Pixels()).downsample
                result["class_map"] = str(folder.save_class_map(regions, saved, image, factor))
        elif heat_map:
            picture = heat_maps.draw(predictor, image, outcome.label, outcome.survey)
            result["picture"] = str(folder.save(picture, path))
        return result

    def readable() -> Iterator[tuple[Path, ImageSource]]:
        for path in paths:
            try:
                image = image_sources.open_source(
                    path, interface.pixels, predictors.naming(path, warn)
                )
                yield path, predictor.check(image)
            except UnreadableImageError as error:
                warn(f"{path}: {error}")

    # An image that may yet turn out to be damaged runs alone, so that no other is lost with it.
    for _, group in itertools.groupby(readable(), lambda x: _is_read_late(x[1]) and x[1]):
        try:
            images = ((each, each[1]) for each in group)
            for (path, image), outcome in predictor.find_each(images, top_k, least):
                yield report(path, image, outcome)
        except DamagedImageError as error:
            warn(f"{error.path}: {error}")


def _is_read_late(image: ImageSource) -> bool:
    return isinstance(image, image_sources.InFile)
