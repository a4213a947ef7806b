"""What must hold among the sizes and the tiles of a detector or a segmenter."""

from collections.abc import Iterator
from typing import Any

Conflicts = Iterator[tuple[list[str], str]]
# These need Model Garden's own validation, on whole images.
_NOT_IN_TILES = (
    "annotation_file",
    "allow_image_summary",
    "use_wod_metrics",
    "use_approx_instance_metrics",
    "validation_data.tfds_name",
)


def tile_conflicts(task: Any) -> Conflicts:
    """Yields the keys of each problem with `task.tile_size`, and its message."""
    for name in _NOT_IN_TILES if task.get("tile_size") else ():
        block, _, key = name.rpartition(".")
        if (task.get(block) if block else task).get(key):
            problem = f"task.{name} cannot be used with task.tile_size. Unset one of them."
            yield ["task.tile_size", f"task.{name}"], problem


def segmenter_conflicts(task: Any) -> Conflicts:
    """Yields the keys of each problem in a segmenter's `task:` block, and its message."""
    yield from tile_conflicts(task)
    data, size = task.train_data, list(task.model.input_size[:2])
    keys = ["task.train_data.crop_size", "task.train_data.output_size", "task.model.input_size"]
    crop, scaled = list(data.crop_size or ()), list(data.output_size or ())
    if crop and scaled and any(part > whole for part, whole in zip(crop, scaled, strict=True)):
        problem = (
            f"{keys[0]} is {crop}, but images are first scaled to {keys[1]}, which is {scaled}. "
            "For crops at the images' own resolution, use `revnet prepare --tile_size`."
        )
        yield keys, problem
    elif not all(size) or not (crop or scaled) or size in _sizes_given(task)[: 1 if crop else 2]:
        return
    elif not crop:
        problem = (
            f"{keys[2]} starts with {size}, but the images are scaled to {scaled}. Set output_size "
            "in train_data and validation_data too, or use `revnet prepare --image_size`."
        )
        yield keys[::-1], problem
    elif "tile_size" not in task:  # This package's own task takes any size.
        yield keys, f"{keys[0]} is {crop}, so set {keys[2]} to [null, null, 3]."


def with_free_input(task: Any) -> Any:
    """Returns a segmenter's block with an input of any size, if its data has another or two."""
    *size, channels = task.model.input_size
    if all(each == size for each in _sizes_given(task)):
        return task
    return task.replace(model={"input_size": [None, None, channels]})


def _sizes_given(task: Any) -> list[list[int]]:
    """Returns the height and width of the network's images in training, and in validation."""
    data = task.train_data
    return [list(data.crop_size or data.output_size), list(task.validation_data.output_size)]
