"""Reads what `revnet prepare --init` takes from a run: its backbone, with the weights."""

import glob
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from official_revnet.config import loading
from official_revnet.errors import ConflictError, InputError
from official_revnet.garden import pretrained
from official_revnet.garden.fields import backbone_fields
from official_revnet.garden.tasks import kinds, large_images
from official_revnet.hardware import gpus
from official_revnet.modeling import options
from official_revnet.modeling.backbone import RevNet
from official_revnet.runs import choosing

# These suit the run's own task and data, and leave the meaning of the weights alone.
_NOT_ADOPTED = ("output_stride", "backprop", "pretrained", "revision", "tile_size")


def read_network_settings(model_dir: Path, warn: Callable[[str], None]) -> dict[str, Any]:
    """Returns the fields of a recipe's `Origin`."""
    config = pretrained.without_weights(loading.load_run(str(model_dir)))
    model, revnet, kind = (
        config.task.model,
        backbone_fields.revnet_of(config),
        kinds.find(config.task),
    )
    if not revnet or not kind or model.input_size[-1] != 3:
        raise InputError(
            f"--init needs a run with `backbone: revnet` on images of three channels, as prepared "
            f"data has. {model_dir} is not one."
        )
    fields = {name: revnet.get(name) for name in options.FIELDS if name not in _NOT_ADOPTED}
    if fields["bn_trainable"]:
        del fields["bn_trainable"]  # The new run may yet have to freeze them.
    checkpoint = choosing.choose(str(model_dir), config.trainer, None, warn).path
    scales = kinds.classifies(config.task) and not large_images.keeps_size(model)
    return {
        "revnet": {name: value for name, value in fields.items() if value is not None},
        "norm_activation": {
            name: model.norm_activation.get(name) for name in ("activation", "norm_epsilon")
        },
        "side": math.isqrt(math.prod(model.input_size[:2])) if scales else None,
        "files": sorted(Path(checkpoint).parent.glob(f"{glob.escape(Path(checkpoint).name)}.*")),
    }


def check_fit(experiment: str, config_file: Path) -> None:
    """Refuses an experiment whose heads need what the adopted backbone lacks."""
    try:
        loading.load(experiment, [str(config_file)], on_this_machine=False)
    except ConflictError as error:
        raise InputError(
            f"The backbone of --init does not suit this task: {error.problem}"
        ) from error


def check_tiles(revnet: dict[str, Any]) -> None:
    """Refuses a `revnet:` block whose `tile_size` is too small for its layers."""
    if revnet.get("tile_size"):
        gpus.check_usable()
        RevNet(**revnet)
