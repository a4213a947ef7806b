"""Turns a folder of labelled images into records and an experiment: `official_revnet.prepare`."""

import dataclasses
import math
import os
import re
from collections.abc import Sequence
from pathlib import Path

from official_revnet.data import preparation, sources, summary
from official_revnet.data.recipes.recipe_options import Origin
from official_revnet.errors import UsageError
from official_revnet.jobs import arguments, consoles, process_state
from official_revnet.jobs.arguments import PathLike
from official_revnet.labels import label_kinds

_SMALLEST_IMAGE_SIZE = 8
_FROM_SCRATCH = (
    "The experiment trains from scratch. With --pretrained it starts from ImageNet weights, which "
    "usually scores higher."
)


def prepare(
    source: PathLike,
    output: PathLike,
    *,
    task: str | None = None,
    format: str | None = None,
    label_column: str | None = None,
    seed: int = 0,
    image_size: int | None = None,
    keep_size: bool = False,
    no_mirror: bool = False,
    pretrained: bool | PathLike | None = None,
    init: PathLike | None = None,
    tile_size: int | None = None,
    bands: str | int | Sequence[int] | None = None,
    pixel_range: str | Sequence[float] | None = None,
    downsample: int | None = None,
    group_column: str | None = None,
    group_pattern: str | None = None,
    no_groups: bool = False,
    folds: int | None = None,
    fold: int | None = None,
) -> Path:
    """Writes TFRecords, class names and an experiment that fits the data, and prints a summary.

    Args:
      source: Class folders, or images with VOC, COCO, YOLO, DOTA, CSV or mask labels, or IDX files.
      output: A new folder. It appears only when it is whole.
      task: `classification`, `multilabel_classification`, `detection`, `instance_segmentation` or
        `semantic_segmentation`, if the data has labels for several.
      format: How to read the source, if it can be read in two ways.
      label_column: The classes' column in a CSV file.
      seed: For the shuffle and the split.
      image_size: The longer side of the network's input.
      keep_size: Stores images whole, however large.
      no_mirror: Never mirrors images in training. Set it if left and right matter.
      pretrained: True fine-tunes the ImageNet weights that suit the data. A name or a path
        chooses a ResNet on huggingface.co, in a folder or in a .safetensors file.
      init: The model directory of a run whose backbone is to be fine-tuned.
      tile_size: Keeps every pixel, and works on this many a side at a time. A detector or a
        segmenter trains on crops. A classifier has exact tiles, and needs
        `pretrained` or `init`.
      bands: The one or three bands that the network sees, counted from 1.
      pixel_range: The two values that become black and white. By default they fit the data.
      downsample: Works at 1/N of the files' resolution.
      group_column: A table's column, whose images of one value stay in one split. By default that
        for a patient, a slide or the like.
      group_pattern: Groups the images by what this regular expression's first group finds in their
        names. By default slices of one scene are grouped.
      no_groups: Groups no images, except copies.
      folds: Divides the images into this many folds, for cross-validation.
      fold: The one to hold out, counted from 0. Without `folds`, it is of a table's `fold` column.

    Returns:
      The path of `output`, which `train` takes.

    Raises:
      InputError: If the data or an argument is wrong. The message names the cause and the fix.
    """
    arguments.check_choice("task", task, label_kinds.BY_TASK)
    arguments.check_choice("format", format, sources.FORMATS)
    arguments.check_whole_number("seed", seed, -(2**63))
    arguments.check_whole_number("image_size", image_size, _SMALLEST_IMAGE_SIZE)
    arguments.check_whole_number("tile_size", tile_size, 0)
    arguments.check_whole_number("downsample", downsample, 1)
    arguments.check_whole_number("folds", folds, 2)
    arguments.check_whole_number("fold", fold, 0, folds - 1 if folds else math.inf)
    _check_groups(group_column, group_pattern, no_groups)
    request = preparation.Request(
        task=task,
        format=format,
        label_column=label_column,
        seed=int(seed or 0),
        image_size=image_size and int(image_size),
        keep_size=keep_size,
        no_mirror=no_mirror,
        pretrained=_weights_name(pretrained),
        tile_size=int(tile_size) if tile_size else None,
        bands=_read_bands(bands),
        pixel_range=_read_range(pixel_range),
        downsample=int(downsample or 1),
        group_column=group_column,
        group_pattern=group_pattern,
        no_groups=no_groups,
        folds=folds and int(folds),
        fold=fold if fold is None else int(fold),
    )
    if tile_size and image_size:
        raise UsageError("--tile_size keeps every pixel, and --image_size scales. Remove one.")
    if request.pretrained is not None and init is not None:
        raise UsageError("--pretrained and --init both choose the first weights. Remove one.")
    console, path, out = consoles.current(), arguments.to_path(source), arguments.to_path(output)
    if init is None and not tile_size:
        report = preparation.prepare(path, out, request, console.out)
    else:
        with process_state.isolated():
            from official_revnet.training import adopting

            if init is not None:
                settings = adopting.read_network_settings(arguments.to_path(init), console.warn)
                request = dataclasses.replace(request, init=Origin(**settings))
            checks = adopting.check_fit, adopting.check_tiles
            report = preparation.prepare(path, out, request, console.out, *checks)
    console.say("\n".join(summary.describe(report, out)))
    if not request.fine_tunes:
        console.say(_FROM_SCRATCH)
    return out


def _weights_name(pretrained: bool | PathLike | None) -> str | None:
    """Returns the recipe's form of the argument, in which an empty name means "choose for me"."""
    if pretrained is None or isinstance(pretrained, bool):
        return "" if pretrained else None
    return os.fspath(pretrained)


def _check_groups(column: str | None, pattern: str | None, no_groups: bool) -> None:
    if sum(map(bool, (column, pattern, no_groups))) > 1:
        raise UsageError("Give only one of --group_column, --group_pattern and --no_groups.")
    try:
        re.compile(pattern or "")
    except re.error as error:
        raise UsageError(
            f"--group_pattern is no regular expression ({error}). Correct it."
        ) from error


def _read_bands(bands: object) -> tuple[int, ...] | None:
    if bands is None:
        return None
    numbers = arguments.to_numbers(bands)
    if len(numbers) not in (1, 3) or not all(x >= 1 and x == int(x) for x in numbers):
        raise UsageError(f"--bands is {bands!r}. Give one or three bands from 1 up, as in 4,1,2.")
    return tuple(map(int, numbers))


def _read_range(limits: object) -> tuple[float, float] | None:
    if limits is None:
        return None
    if len(numbers := arguments.to_numbers(limits)) != 2 or numbers[0] >= numbers[1]:
        raise UsageError(
            f"--pixel_range is {limits!r}. Give a lower and a higher value, as in 0,4095."
        )
    return numbers[0], numbers[1]
