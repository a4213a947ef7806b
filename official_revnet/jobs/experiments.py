"""Turns a folder and Model Garden's flags into an experiment's config."""

import dataclasses
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from official_revnet.errors import InputError, UsageError
from official_revnet.files import manifest
from official_revnet.runs import descriptions

if TYPE_CHECKING:
    from official_revnet.config import loading, plain_flags
    from official_revnet.runs import layering


@dataclasses.dataclass(frozen=True)
class Selection:
    """An experiment with its config files.

    Attributes:
      prepared: The folder of prepared data, if the user named one.
    """

    experiment: str
    config_files: list[str]
    model_dir: str | None
    prepared: Path | None = None


def select(
    folder: Path | None, experiment: str | None, config_files: Sequence[str], model_dir: str | None
) -> Selection:
    """Fills in what `folder`, prepared data or a run, stands for. Loads no TensorFlow."""
    if folder is None:
        if not experiment:
            raise UsageError("Give a folder or an --experiment. Try --experiment=revnet_digits")
        return Selection(experiment, list(config_files), model_dir)
    if not folder.is_dir():
        raise UsageError(f"{folder} is not a folder. Give prepared data or a model directory")
    own: str | None
    if run := descriptions.in_local_folder(folder):
        own = run.experiment
        if model_dir and Path(model_dir).expanduser().resolve() != folder.resolve():
            raise UsageError(f"{folder} is a model directory already. Remove --model_dir")
    elif not (own := manifest.experiment_of(folder)):
        raise UsageError(
            f"{folder} is neither prepared data nor a model directory. For a folder of images, "
            f"first run `revnet prepare {shlex.quote(str(folder))} OUT`"
        )
    if experiment not in (None, own):
        raise UsageError(f"{folder} is for {own}. Remove --experiment")
    if run:
        return Selection(own, [str(folder / descriptions.PARAMS_FILE), *config_files], str(folder))
    files = [str(folder / manifest.EXPERIMENT_FILE), *config_files]
    return Selection(own, files, model_dir, folder)


def bind_gin(files: Sequence[str] | None, bindings: Sequence[str] | None) -> None:
    """Applies `--gin_file` and `--gin_params`."""
    import gin

    try:
        with gin.unlock_config():
            gin.parse_config_files_and_bindings(files, bindings)
    except (OSError, SyntaxError, ValueError, ImportError) as error:
        raise InputError(f"Check --gin_file and --gin_params: {error}") from error


def load(
    selection: Selection,
    params_override: str | None,
    plain: "plain_flags.PlainFlags",
    tpu: str | None,
    tf_data_service: str | None,
    on_this_machine: bool = True,
    continued: "layering.Continuation | None" = None,
) -> "loading.Loaded":
    """Loads TensorFlow and the plugin, and returns the checked config."""
    from official_revnet import registry_imports  # noqa: F401
    from official_revnet.config import loading

    # An empty name means the TPU of this machine.
    from_flags: dict[str, Any] = {} if tpu is None else {"runtime": {"tpu": tpu}}
    if tf_data_service:
        service = {"tf_data_service_address": tf_data_service}
        from_flags["task"] = {"train_data": service, "validation_data": service}
    return loading.load_with_sources(
        selection.experiment,
        selection.config_files,
        params_override,
        from_flags,
        on_this_machine,
        plain,
        continued,
    )
