"""Turns an experiment's name and the user's changes into a checked config."""

import dataclasses
import difflib
from collections.abc import Container, Mapping, Sequence
from typing import Any

from official.core import config_definitions, exp_factory

from official_revnet import dotted
from official_revnet.config import plain_flags, reading, relocation, rules, yaml_sources
from official_revnet.errors import ConflictError, InputError
from official_revnet.files import manifest
from official_revnet.garden import garden_internals
from official_revnet.garden.fields import backbone_fields, trainer_fields
from official_revnet.garden.tasks import class_validation, kinds
from official_revnet.hardware import devices, precision
from official_revnet.modeling import layouts, options
from official_revnet.runs import descriptions, layering, model_dirs

# These follow other settings, so in a stored run they do not count as the user's choice.
_FOLLOWERS = ("trainer.summary_interval", "task.losses.one_hot", "task.losses.soft_labels")
# A run or `prepare` wrote these files, not the user.
_GENERATED = {descriptions.PARAMS_FILE, manifest.EXPERIMENT_FILE}


@dataclasses.dataclass(frozen=True)
class Loaded:
    """A checked config.

    Attributes:
      files: What each config file said, for a run to remember.
      chosen: The dotted keys that the user has set, and `--learning_rate` if that was given.
      notes: What the user should be told about how the files were applied.
      chose_precision: Whether nothing named a precision, so that the devices at hand decided it.
    """

    config: config_definitions.ExperimentConfig
    files: layering.FileSettings
    chosen: frozenset[str]
    notes: list[str]
    chose_precision: bool

    @property
    def names_data(self) -> bool:
        """Whether the command says which data to train on, and does not leave that to a run."""
        return "task.train_data.input_path" in self.chosen or manifest.EXPERIMENT_FILE in self.files


def load(
    experiment: str,
    config_files: Sequence[str] = (),
    params_override: str | None = None,
    from_flags: Mapping[str, Any] | None = None,
    on_this_machine: bool = True,
    plain: plain_flags.PlainFlags | None = None,
) -> config_definitions.ExperimentConfig:
    """Applies the files in order, then `from_flags`, `params_override` and `plain`."""
    sources = (config_files, params_override, from_flags)
    return load_with_sources(experiment, *sources, on_this_machine, plain, None).config


def load_run(model_dir: str) -> config_definitions.ExperimentConfig:
    """Returns a run's config, set for one CPU whatever it was trained on."""
    runtime = {"num_gpus": 0, "enable_xla": False, "distribution_strategy": "one_device"}
    experiment, files = model_dirs.read(model_dir).experiment, [model_dirs.params_path(model_dir)]
    return load(experiment, files, from_flags={"runtime": runtime})


def load_with_sources(
    experiment: str,
    config_files: Sequence[str],
    params_override: str | None,
    from_flags: Mapping[str, Any] | None,
    on_this_machine: bool,
    plain: plain_flags.PlainFlags | None,
    continued: layering.Continuation | None,
) -> Loaded:
    """Does as `load`, but starts from the settings of the `continued` run if there is one."""
    config = _base(experiment)
    stock_checkpoint = config.task.init_checkpoint
    reader = reading.Reader(config)
    notes: list[str] = []
    if continued:
        files, notes = _apply_over_run(config, reader, config_files, continued, _base(experiment))
        if plain and plain.budget_sets_slices and trainer_fields.can_accumulate(config):
            config.trainer.accumulation_steps = 1  # The stored ones may not divide a new batch.
    else:
        files = _apply_files(config, reader, config_files, on_this_machine)
    config.override(dict(from_flags or {}))
    overridden = (
        reader.apply(yaml_sources.from_override(params_override)) if params_override else ()
    )
    reader.refuse_idle_blocks()

    if backbone_fields.revnet_of(config) and config.task.init_checkpoint == stock_checkpoint:
        config.task.init_checkpoint = None  # It is for the experiment's own backbone.
    _settle_untouched(config, reader.places)
    if plain:
        plain_flags.apply(config, plain, overridden, continued)
    if config.trainer.get("patience"):
        _keep_best(config)
    for keys, problem in rules.conflicts(config):
        place = next((reader.places[key] for key in keys if key in reader.places), experiment)
        raise ConflictError(place, problem)
    devices.fill_in_defaults(config.runtime)
    if chose_precision := _leaves_precision_open(config, reader.places):
        config.runtime.mixed_precision_dtype = precision.choose(config.runtime)
    if on_this_machine:
        devices.check_present(config.runtime)
    try:
        config.validate()
    except KeyError as error:
        raise InputError(f"The config breaks a rule of {experiment}: {error.args[0]}") from error
    config.lock()
    chosen = {*overridden, *(key for name in files.keys() - _GENERATED for key in files[name])}
    if plain and plain.learning_rate:
        chosen.add("--learning_rate")
    return Loaded(config, files, frozenset(chosen), notes, chose_precision)


def _leaves_precision_open(
    config: config_definitions.ExperimentConfig, given: Container[str]
) -> bool:
    """Says whether to choose a precision. A None in a file, as in a stored run, means float32.

    A task of another kind may not scale its loss, or may have layers that need float32.
    """
    is_named = config.runtime.mixed_precision_dtype or "runtime.mixed_precision_dtype" in given
    return not is_named and kinds.find(config.task) is not None


def _apply_files(
    config: config_definitions.ExperimentConfig,
    reader: reading.Reader,
    paths: Sequence[str],
    on_this_machine: bool,
) -> layering.FileSettings:
    """Returns what each file said."""
    files: layering.FileSettings = {}
    for path in paths:
        keys = reader.apply(yaml_sources.from_file(path))
        relocation.follow(config.task, path)
        if (model_dir := model_dirs.holding(path)) and on_this_machine:
            devices.reset_device_defaults(config.runtime)
        if model_dir and dotted.read(config, "task.model.pad_to_input_size"):
            stored = dotted.flatten(model_dirs.stored_params(model_dir) or {})
            config.task.model.averages_padding = stored.get("task.model.averages_padding", False)
        values = dotted.flatten(config.as_dict())
        files.setdefault(layering.name_of(path), {}).update(
            {k: values.get(k) for k in sorted(keys)}
        )
    return files


def _apply_over_run(
    config: config_definitions.ExperimentConfig,
    reader: reading.Reader,
    paths: Sequence[str],
    run: layering.Continuation,
    defaults: config_definitions.ExperimentConfig,
) -> tuple[layering.FileSettings, list[str]]:
    """Applies the run's settings, and then what is new in the files. Returns those, and notes."""
    _apply_files(config, reader, [run.params_file], on_this_machine=True)
    for key in _FOLLOWERS:
        reader.places.pop(key, None)
    for key in layering.PLACE_KEYS:
        dotted.assign(config, key, dotted.read(defaults, key))
    stored = dotted.flatten(config.as_dict())
    files = _apply_files(config, reader, paths, on_this_machine=True)
    layering.keep_stored_values(config, stored, defaults, files, run)
    values, notes = dotted.flatten(config.as_dict()), []
    for name in run.unrecorded:
        if kept := [key for key, value in files[name].items() if values.get(key, value) != value]:
            notes.append(
                f"The run keeps its own {', '.join(kept)}, where {name} differs. To change one, "
                "give it with --params_override."
            )
    return files, notes


def _settle_untouched(config: config_definitions.ExperimentConfig, given: Container[str]) -> None:
    """Makes the defaults that the user has left alone suit what they have changed."""
    trainer, validation = config.trainer, config.task.get("validation_data")
    if "trainer.summary_interval" not in given:  # Orbit wants a multiple.
        loops = max(trainer.summary_interval // trainer.steps_per_loop, 1)
        trainer.summary_interval = loops * trainer.steps_per_loop
    if validation is not None and not trainer.eval_tf_while_loop:
        # The stock experiments count their own data's whole batches, and drop the rest.
        if "trainer.validation_steps" not in given:
            trainer.validation_steps = -1
        if "task.validation_data.drop_remainder" not in given:
            validation.drop_remainder = False
    if revnet := backbone_fields.revnet_of(config):
        named = {name for name in options.FIELDS if f"{backbone_fields.REVNET}.{name}" in given}
        layouts.fill_in_family_defaults(revnet, named)
    if kind := kinds.find(config.task):
        kind.settle(config.task, given)


def _keep_best(config: config_definitions.ExperimentConfig) -> None:
    """Has the run keep its best checkpoint, from which patience counts."""
    trainer, kind = config.trainer, kinds.find(config.task)
    trainer.best_checkpoint_export_subdir = trainer.best_checkpoint_export_subdir or "best"
    if not trainer.best_checkpoint_eval_metric:
        name, better = (kind.labels.main_score, "higher") if kind else ("validation_loss", "lower")
        if kinds.classifies(config.task) and not class_validation.is_scored(config.task):
            name = "accuracy"
        trainer.best_checkpoint_eval_metric, trainer.best_checkpoint_metric_comp = name, better


def _base(experiment: str) -> config_definitions.ExperimentConfig:
    try:
        config = exp_factory.get_exp_config(experiment)
    except LookupError as error:
        known = sorted(garden_internals.EXPERIMENTS, key=lambda name: ("revnet" not in name, name))
        close = difflib.get_close_matches(experiment.lower(), known, n=1)
        hint = f"Did you mean {close[0]}? " if close else ""
        raise InputError(
            f"There is no experiment {experiment!r}. {hint}The known ones are: {', '.join(known)}."
        ) from error
    trainer_fields.add_to(config)
    # None marks what is still to be chosen by the devices at hand.
    config.runtime.override({"num_gpus": None, "enable_xla": None})
    # Our trainer saves on a signal by itself, without asking a cloud's metadata server.
    config.trainer.preemption_on_demand_checkpoint = False
    return config
