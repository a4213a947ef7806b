"""Turns an experiment's name and the user's changes into a checked config."""

import difflib
import posixpath
from collections.abc import Container, Mapping, Sequence
from typing import Any

import tensorflow as tf
from official.core import config_definitions, exp_factory

from official_revnet.errors import ConflictError, InputError
from official_revnet.garden import devices, garden_internals
from official_revnet.garden.config import (
    plain_flags,
    reading,
    relocation,
    rules,
    trainer_fields,
    yaml_sources,
)
from official_revnet.garden.tasks import kinds
from official_revnet.modeling import options


def load(
    experiment: str,
    config_files: Sequence[str] = (),
    params_override: str | None = None,
    from_flags: Mapping[str, Any] | None = None,
    on_this_machine: bool = True,
    plain: plain_flags.PlainFlags | None = None,
) -> config_definitions.ExperimentConfig:
    """Applies the files in order, then `from_flags`, `params_override` and `plain`."""
    config = _base(experiment)
    trainer_fields.add_to(config)
    # None marks what is still to be chosen by the devices at hand.
    config.runtime.override({"num_gpus": None, "enable_xla": None})
    # Our trainer saves on a signal by itself, without asking a cloud's metadata server.
    config.trainer.preemption_on_demand_checkpoint = False
    stock_checkpoint = config.task.init_checkpoint
    reader = reading.Reader(config)
    for path in config_files:
        reader.apply(yaml_sources.from_file(path))
        relocation.follow(config.task, path)
        if on_this_machine and _is_record_of_a_run(path):
            devices.reset_device_defaults(config.runtime)
    config.override(dict(from_flags or {}))
    overridden = (
        reader.apply(yaml_sources.from_override(params_override)) if params_override else ()
    )
    reader.refuse_idle_blocks()

    if rules.revnet_of(config) and config.task.init_checkpoint == stock_checkpoint:
        config.task.init_checkpoint = None  # It is for the experiment's own backbone.
    _settle_untouched(config, reader.places)
    if plain:
        plain_flags.apply(config, plain, overridden)
    if config.trainer.get("patience"):
        _keep_best(config)
    for keys, problem in rules.conflicts(config):
        place = next((reader.places[key] for key in keys if key in reader.places), experiment)
        raise ConflictError(place, problem)
    devices.fill_in_defaults(config.runtime)
    if on_this_machine:
        devices.check_present(config.runtime)
    try:
        config.validate()
    except KeyError as error:
        raise InputError(f"The config breaks a rule of {experiment}: {error.args[0]}") from error
    config.lock()
    return config


def _is_record_of_a_run(path: str) -> bool:
    folder, name = posixpath.split(posixpath.expanduser(path))
    marks = (posixpath.join(folder, each) for each in ("revnet.json", "checkpoint"))
    return name == "params.yaml" and any(map(tf.io.gfile.exists, marks))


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
    if revnet := rules.revnet_of(config):
        named = {name for name in options.FIELDS if f"{rules.REVNET}.{name}" in given}
        options.settle(revnet, named)
    if kind := kinds.find(config.task):
        kind.settle(config.task, given)


def _keep_best(config: config_definitions.ExperimentConfig) -> None:
    """Patience counts from the best checkpoint, so one must be kept."""
    trainer, kind = config.trainer, kinds.find(config.task)
    trainer.best_checkpoint_export_subdir = trainer.best_checkpoint_export_subdir or "best"
    if not trainer.best_checkpoint_eval_metric:
        name, better = (
            (kinds.SCORES[kind.output], "higher") if kind else ("validation_loss", "lower")
        )
        trainer.best_checkpoint_eval_metric, trainer.best_checkpoint_metric_comp = name, better


def _base(experiment: str) -> config_definitions.ExperimentConfig:
    try:
        return exp_factory.get_exp_config(experiment)
    except LookupError as error:
        known = sorted(garden_internals.EXPERIMENTS, key=lambda name: ("revnet" not in name, name))
        close = difflib.get_close_matches(experiment.lower(), known, n=1)
        hint = f"Did you mean {close[0]}? " if close else ""
        raise InputError(
            f"There is no experiment {experiment!r}. {hint}The known ones are: {', '.join(known)}."
        ) from error
