"""Runs `revnet import`: a run of Model Garden's own RevNet becomes one of our model directories."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import orbit
import tensorflow as tf
from official.vision.configs import backbones

from official_revnet.config import loading
from official_revnet.errors import InputError
from official_revnet.files import staging
from official_revnet.garden.step import TrainStep
from official_revnet.garden.tasks import kinds
from official_revnet.modeling import layouts, options
from official_revnet.modeling.backbone import RevNet
from official_revnet.runs import checkpoints, model_dirs


def import_run(source: str, out: Path, warn: Callable[[str], None]) -> tuple[str, int]:
    """Keeps the weights, the optimizer's state and the step. Returns the experiment and step.

    A run of Model Garden's trainer with this plugin loaded is taken too.
    """
    params = model_dirs.stored_params(source)
    if params is None:
        raise InputError(f"{source} has no params.yaml. Give the --model_dir of a training run.")
    model = params["task"].get("model") or {}
    backbone = model.get("backbone") or {}
    experiment = next((kind.experiment for kind in kinds.KINDS if kind.model_key in model), None)
    if backbone.get("type") != "revnet" or experiment is None:
        raise InputError(f"{source} is not a run of a RevNet on images. Nothing needs importing.")
    path = checkpoints.newest(source, warn)
    is_stock = checkpoints.is_of_garden_revnet(path)
    defaults = {**backbones.RevNet().as_dict(), "stem_only_options": is_stock}
    built_from = options.Options(**{**defaults, **backbone.get("revnet", {})})
    layouts.fill_in_family_defaults(built_from, given=())
    backbone["revnet"] = fields = vars(built_from)
    if family := layouts.pretrained_family_of(built_from):
        fields |= family.read_shape(built_from)
    params["task"]["init_checkpoint"] = None
    with staging.staged(out) as folder:
        folder.mkdir()
        model_dirs.write(str(folder), experiment, params, class_names=None)
        built = TrainStep.build(loading.load_run(str(folder)))
        mean = getattr(built.task, "mean_image", None)
        model_dirs.write(str(folder), experiment, params, None, mean)
        return experiment, _convert(built, path, str(folder), is_stock)


def _convert(built: TrainStep, path: str, model_dir: str, is_stock: bool) -> int:
    model, step = built.model, orbit.utils.create_global_step()
    state = {"model": model, "optimizer": built.optimizer, "global_step": step}
    state |= model.checkpoint_items
    # An object at the top is matched before the same one is reached through the model.
    as_saved = {**state, "backbone": _as_garden_arranges_it(model.backbone)} if is_stock else state
    fix = "Its params.yaml does not describe it; put back the one that was written with it."
    checkpoints.load(tf.train.Checkpoint(**as_saved), path, {"model": model}, fix)
    tf.train.CheckpointManager(tf.train.Checkpoint(**state), model_dir, 1).save(int(step))
    return int(step)


def _as_garden_arranges_it(backbone: RevNet) -> Any:
    """Lists the stem's layers and every unit side by side, as Model Garden saves them."""
    stem, stages = backbone.stem_and_stages()
    layers = [*stem.sublayers, *(unit for stage in stages for unit in stage.units)]
    return tf.train.Checkpoint(**{f"layer_with_weights-{i}": each for i, each in enumerate(layers)})
