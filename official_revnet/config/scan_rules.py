"""What a classifier's `pooling: best`, `level` and `scans` need of the other settings."""

from collections.abc import Iterator

from official.core.config_definitions import ExperimentConfig

from official_revnet.garden.fields import classifier_fields
from official_revnet.garden.fields.backbone_fields import REVNET, revnet_of
from official_revnet.garden.tasks import classification_rules, large_images, small_images
from official_revnet.modeling import place_head

_SCANS = "task.model.scans"
_ONLY_FOR_SCANS = ("skips_blank", "turns_images", "fits_head")
_NOT_FOR_SCANNED_DATA = (
    *large_images.STOCK_AUGMENTATIONS,
    "aug_crop",
    "tfds_name",
    "cache",
    "enable_tf_data_service",
)


def conflicts(config: ExperimentConfig) -> Iterator[tuple[list[str], str]]:
    """Yields the keys involved in each problem, and what to do about it."""
    task, model, revnet = config.task, config.task.model, revnet_of(config)
    if isinstance(task, small_images.TaskConfig):
        keys = [f"task.model.{name}" for name in ("level", "scans", "pooling")]
        if model.level is not None or model.scans or model.pooling == place_head.BEST:
            yield keys, "level, scans and `pooling: best` need --experiment=revnet_imagenet."
            return
    if model.level is not None and not revnet:
        yield ["task.model.level"], "task.model.level needs `backbone: revnet`. Remove it."
    if model.pooling == place_head.BEST and model.dropout_rate:
        keys = ["task.model.dropout_rate", "task.model.pooling"]
        yield (
            keys,
            f"{keys[0]} acts between the pool and the logits, which `best` lacks. Remove it.",
        )
    if model.may_average and not model.fits_head:
        keys = ["task.model.may_average", "task.model.fits_head"]
        yield keys, f"{keys[0]} needs {keys[1]}. Remove it."
    if not model.scans:
        for name in _ONLY_FOR_SCANS:
            if getattr(model, name) != classifier_fields.DEFAULTS[name]:
                yield [key := f"task.model.{name}", _SCANS], f"{key} needs {_SCANS}. Remove it."
        return
    if not (revnet and revnet.tile_size):
        yield [_SCANS, f"{REVNET}.tile_size"], f"{_SCANS} needs `backbone: revnet` and a tile_size."
    if config.runtime.distribution_strategy in ("tpu", "parameter_server"):
        yield [_SCANS, "runtime.distribution_strategy"], classification_rules.ONLY_OURS_SCANS
    if model.fits_head and task.init_checkpoint and task.init_checkpoint_modules == "all":
        keys = ["task.model.fits_head", "task.init_checkpoint_modules", "task.init_checkpoint"]
        yield keys, f"{keys[2]} would replace the head of {keys[0]}. Set {keys[1]} to backbone."
    refused = ["task.model.pad_to_input_size"] if model.pad_to_input_size else []
    for split in ("train_data", "validation_data"):
        refused += (f"task.{split}.{x}" for x in _NOT_FOR_SCANNED_DATA if task.get(split).get(x))
    for key in refused:
        yield [key, _SCANS], f"{key} does not go with {_SCANS}. Remove one of them."
