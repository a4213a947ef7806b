"""Compares a stored run with a request, and decides what a rerun means.

A run is what its folder says. A command that names an existing run starts from the run's own
settings (`find_continuation`), and changes only what it gives. `decide` then gives one answer:
start, resume, extend or finished. What would spoil the run, it refuses.
"""

import dataclasses
import enum
import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf
from official.core.config_definitions import ExperimentConfig
from official.modeling import optimization

from official_revnet import dotted
from official_revnet.errors import InputError
from official_revnet.files import manifest
from official_revnet.garden.fields import classifier_fields, trainer_fields
from official_revnet.modeling import options
from official_revnet.runs import best, checkpoints, history, layering, model_dirs

# These leave the meaning of the weights alone.
_MAY_CHANGE = re.compile(
    rf".*\.({'|'.join(name for name, field in options.FIELDS.items() if field['may_change'])}"
    r"|use_sync_bn|norm_momentum|\w*drop\w*_rate|output_softmax|turns_images|fits_head|may_average"
    r"|(detection_generator|roi_generator|roi_sampler|mask_sampler)\..*)"
)
# Where a run and its files are is no change to it. Other data shows in its checksum.
_PLACES = re.compile(r"runtime\.(?!mixed_precision|loss_scale).*|task\.init_checkpoint")
# After a change in these, a new score cannot be compared with the best so far.
_DECIDES_SCORES = re.compile(
    r"data_checksum|task\.tile_size|task\.model\.(input_size|detection_generator\..*)"
    r"|trainer\.best_checkpoint_metric_comp"
    r"|task\.validation_data\.(?!global_batch_size|prefetch_buffer_size|tf_data_service).*"
)
# `params.yaml` leaves these out while they are at their defaults, or predates them.
_IMPLIED = {
    **{f"task.model.{name}": value for name, value in classifier_fields.DEFAULTS.items()},
    "task.model.backbone.revnet.tile_size": None,
    "task.tile_size": None,
}
_STEPS_KEY = "trainer.train_steps"


class Verdict(enum.Enum):
    START = "The folder has no checkpoint."
    RESUME = "The run has steps left."
    EXTEND = "The run is made longer."
    FINISHED = "The run has no step left, or its patience has run out."


@dataclasses.dataclass(frozen=True)
class Decision:
    """What a request does to the run in its folder.

    Attributes:
      changes: By dotted key, the stored and the requested value of each setting that differs.
      past: The run's history, with those changes if they are going to be trained with.
      best_score: The best score so far, as far as it still counts.
      lines: What the user should be told.
    """

    verdict: Verdict
    changes: dict[str, list[Any]] = dataclasses.field(default_factory=dict)
    past: history.History = dataclasses.field(default_factory=history.History)
    best_score: best.BestScore = dataclasses.field(default_factory=best.BestScore)
    lines: list[str] = dataclasses.field(default_factory=list)

    @property
    def rescores(self) -> bool:
        """Whether the changes make later scores incomparable with earlier ones."""
        return any(map(_DECIDES_SCORES.fullmatch, self.changes))


def find_continuation(
    model_dir: str, experiment: str, prepared: Path | None, chose_model_dir: bool
) -> layering.Continuation | None:
    """Returns the run of `experiment` that `model_dir` holds, if it has a checkpoint."""
    has_other_data = prepared is not None and _has_other_data(model_dir, manifest.read(prepared))
    if has_other_data and not chose_model_dir:  # Other data may have had the same name.
        raise InputError(
            f"{model_dir} holds a run on other data. Give a new --model_dir, or to go on with "
            f"that run on this data, add --model_dir={shlex.quote(model_dir)}"
        )
    if not (description := model_dirs.describe(model_dir)) or description.experiment != experiment:
        return None
    params, step = model_dirs.stored_params(model_dir), checkpoints.newest_step(model_dir, _ignore)
    if params is None or step is None:
        return None
    past = history.read(model_dir)
    images = past.count_images(step, dotted.flatten(params).get(history.BATCH_KEY) or 0)
    is_unrecorded = prepared and not has_other_data and manifest.EXPERIMENT_FILE not in past.files
    unrecorded = [manifest.EXPERIMENT_FILE] if is_unrecorded else []
    params_file = model_dirs.params_path(model_dir)
    return layering.Continuation(params_file, step, images, past.files, unrecorded)


def refuse_replaced_data(model_dir: str, config: ExperimentConfig) -> None:
    """Refuses a run whose data has been prepared again, for a command that names only the run."""
    records = config.task.train_data.input_path
    if _has_other_data(model_dir, manifest.beside(records)):
        folder = shlex.quote(posixpath.dirname(records))
        raise InputError(
            f"{model_dir} holds a run on other data: {folder} has been prepared again since, so "
            "its validation images may be ones that the run has learnt. For a new run, give "
            f"`revnet train {folder}` a new --model_dir. To go on with this one all the same, add "
            f"--model_dir={shlex.quote(model_dir)} to that command."
        )


def decide(model_dir: str, step: int | None, config: ExperimentConfig, trains: bool) -> Decision:
    """Judges `config` against the run whose newest checkpoint is of `step`."""
    if step is None and trains:
        return Decision(Verdict.START)
    stored = None if step is None else model_dirs.stored_params(model_dir)
    changes = _find_changes(model_dir, stored, config) if stored else {}
    past = history.read(model_dir)
    later = past
    if changes and step is not None and trains:
        later = dataclasses.replace(past, changes=[*past.changes, history.Change(step, changes)])
    lines: list[str] = []
    best_score = _read_best_score(model_dir, step, config, later, lines)
    if step is None or not trains:
        of_scores = {key: each for key, each in changes.items() if _DECIDES_SCORES.fullmatch(key)}
        return Decision(Verdict.FINISHED, of_scores, past, best_score, lines)
    steps = config.trainer.train_steps
    if step >= steps or best_score.has_run_out(config.trainer.get("patience")):
        lines += _explain_finished(step, steps, changes)
        return Decision(Verdict.FINISHED, changes, past, best_score, lines)
    extends = _STEPS_KEY in changes and changes[_STEPS_KEY][0] < steps
    verdict = Verdict.EXTEND if extends and history.BATCH_KEY not in changes else Verdict.RESUME
    if stored and changes:
        lines += _explain_changes(verdict, step, changes, stored, config)
    return Decision(verdict, changes, later, best_score, lines)


def refuse_other_network(model_dir: str, config: ExperimentConfig, trains: bool) -> None:
    """Compares with `params.yaml`. Without that, only the weights' shapes are checked, later."""
    stored = model_dirs.stored_params(model_dir)
    if stored is None:
        return
    before, now = (_fixed_settings(each, trains) for each in (stored, config.as_dict()))
    changes = [
        f"\n  {key}: {before[key]} there, {value} here"
        for key, value in now.items()
        if before.get(key, value) != value
    ]
    if changes:
        raise InputError(
            f"{model_dir} holds another network:{''.join(changes)}\nUse a new --model_dir, or "
            f"leave those settings out to go on with that one, as {model_dir}/params.yaml has it."
        )


def _fixed_settings(params: dict[str, Any], trains: bool) -> dict[str, Any]:
    every = _IMPLIED | dotted.flatten(params)
    settings = {key: value for key, value in every.items() if key.startswith("task.model.")}
    size = settings.pop("task.model.input_size", None) or []
    settings["the channels of task.model.input_size"] = size[-1:]
    if trains:  # Another optimizer could not use the saved state.
        key = "trainer.optimizer_config.optimizer.type"
        settings[key] = every.get(key)
    return {key: value for key, value in settings.items() if not _MAY_CHANGE.fullmatch(key)}


def _has_other_data(model_dir: str, now: manifest.Manifest | None) -> bool:
    """Says whether the run last trained on prepared data other than that of this manifest."""
    before = model_dirs.data_checksum(model_dir)
    return before is not None and now is not None and before != now.checksum


def _find_changes(
    model_dir: str, stored: dict[str, Any], config: ExperimentConfig
) -> dict[str, list[Any]]:
    requested = config.as_dict()
    # `params.yaml` leaves out our own trainer fields while they are at their defaults.
    ours = requested["trainer"].keys() & trainer_fields.TrainerConfig.__annotations__
    before = {f"trainer.{name}": getattr(trainer_fields.TrainerConfig, name) for name in ours}
    before |= _IMPLIED | dotted.flatten(stored)
    now = dotted.flatten(requested)
    changes = {key: [before[key], now[key]] for key in now if before.get(key, now[key]) != now[key]}
    # A block that is absent is a single None.
    for absent, present, values in ((before, now, ["off", "on"]), (now, before, ["on", "off"])):
        for key in (each for each, value in absent.items() if value is None):
            if any(each.startswith(f"{key}.") for each in present):
                changes[key] = values
    checksum = model_dirs.data_checksum(model_dir)
    for key in [each for each in changes if each.endswith(".input_path")]:
        old, new = changes[key]
        prepared = manifest.beside(new)
        if prepared and prepared.checksum == checksum and Path(str(old)).name == Path(new).name:
            del changes[key]
    prepared = manifest.beside(config.task.train_data.input_path)
    if prepared and checksum not in (None, prepared.checksum):
        changes["data_checksum"] = [checksum, prepared.checksum]
    return {key: values for key, values in changes.items() if not _PLACES.fullmatch(key)}


def _read_best_score(
    model_dir: str,
    step: int | None,
    config: ExperimentConfig,
    past: history.History,
    lines: list[str],
) -> best.BestScore:
    """Reads the best score so far, and forgets it if later scores are made in another way."""
    if not best.is_wanted(config.trainer):
        return best.BestScore()
    prepared = manifest.beside(config.task.validation_data.input_path)
    checksum = prepared.checksum if prepared else None
    best_score = best.read_score(model_dir, config.trainer, checksum, step, lines.append)
    if best_score.step is None:
        return best_score
    since = (key for each in past.changes if each.step >= best_score.step for key in each.settings)
    if key := next(filter(_DECIDES_SCORES.fullmatch, since), None):
        lines.append(f"{key} has changed since the best score, so that score no longer counts.")
        return best.BestScore()
    return best_score


def _explain_finished(step: int, steps: int, changes: Mapping[str, list[Any]]) -> Iterator[str]:
    fix = "a larger --epochs" if step >= steps else "a larger --patience"
    yield f"This run has already finished, at step {step}. To train it further, give {fix}."
    if changes:
        yield "warning: nothing is trained, so the run keeps its settings. Not taken over:"
        yield from _list_changes(changes)


def _explain_changes(
    verdict: Verdict,
    step: int,
    changes: Mapping[str, list[Any]],
    stored: dict[str, Any],
    config: ExperimentConfig,
) -> Iterator[str]:
    action = "Extending the run" if verdict is Verdict.EXTEND else "Resuming"
    yield f"{action} from step {step}, with these changes:"
    yield from _list_changes(changes)
    if schedule := stored.get("trainer", {}).get("optimizer_config"):
        old = _learning_rate_at(step, optimization.OptimizationConfig(schedule))
        new = _learning_rate_at(step, config.trainer.optimizer_config)
        if abs(new - old) > 0.02 * max(new, old):
            how = "rises again" if new > old else "falls"
            yield f"The learning rate {how} at step {step}, from {old:.3g} to {new:.3g}."


def _list_changes(changes: Mapping[str, list[Any]]) -> Iterator[str]:
    return (f"  {key}: {old} -> {new}" for key, (old, new) in changes.items())


def _learning_rate_at(step: int, settings: optimization.OptimizationConfig) -> float:
    rate = optimization.OptimizerFactory(settings).build_learning_rate()
    return float(rate(tf.constant(step, tf.int64)) if callable(rate) else rate)


def _ignore(warning: str) -> None:
    """Drops a warning of damaged checkpoints. The run gives it, once it holds the folder's lock."""
