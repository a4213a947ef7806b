"""`official_revnet.evaluate`."""

import numbers
from typing import Any

from official_revnet import waiting
from official_revnet.data import sources
from official_revnet.errors import InputError, UsageError
from official_revnet.jobs import arguments, consoles, process_state
from official_revnet.jobs.arguments import PathLike
from official_revnet.labels import examples


def evaluate(
    model: PathLike,
    source: PathLike,
    *,
    split: str | None = None,
    format: str | None = None,
    label_column: str | None = None,
    checkpoint: str | int | None = None,
    threshold: float | None = None,
    output_dir: PathLike = "evaluation",
    tile_size: int | None = None,
) -> dict[str, Any]:
    """Scores a model on labelled images, and draws its mistakes, as `revnet evaluate` does.

    Args:
      model: A model directory, or anything that `export` wrote.
      source: Anything that `prepare` reads or wrote.
      split: `train`, `val` or `test`. By default the source's val, or else its test, or else
        all images. Those that the model has learnt are scored only with `train`.
      format: The source's format, if it can be read in two ways.
      label_column: The classes' column in a CSV file.
      checkpoint: For a model directory: `"best"`, `"last"` or a step.
      threshold: The least score of a box, of the second of two classes, or of each of several.
        By default that which was fitted on the model's validation images.
      output_dir: The folder for the pictures, and the table of each image's scores.
      tile_size: Works in tiles of this size, in place of the model's own. 0 turns tiles off.

    Returns:
      The scores, as `revnet evaluate --json` prints them.

    Raises:
      InputError: If an argument, the model or the data cannot be used. It is a `ValueError`.
    """
    arguments.check_choice("split", split, examples.SPLITS)
    arguments.check_choice("format", format, sources.FORMATS)
    arguments.check_whole_number("tile_size", tile_size, 0)
    if threshold is not None and not (isinstance(threshold, numbers.Real) and 0 <= threshold <= 1):
        raise UsageError(f"--threshold must be from 0 to 1. It is {threshold!r}.")
    if not (path := arguments.to_path(source)).exists():
        raise InputError(f"{path} does not exist. Give a folder of labelled images.")
    console = consoles.current()
    with process_state.isolated(), waiting.Status(console.err) as status:
        from official_revnet.serving import opening
        from official_revnet.serving.evaluation import evaluating, truth

        place, tiles = arguments.to_path_or_url(model), tile_size and int(tile_size)
        predictor = opening.open_model(place, console.warn, checkpoint, tiles)
        status.begin("reading the labels")
        request = truth.Request(format=format, label_column=label_column, split=split)
        folder = arguments.to_path(output_dir)
        return evaluating.evaluate(
            predictor, path, request, threshold, folder, console.warn, status
        )
