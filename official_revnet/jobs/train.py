"""`official_revnet.train`, which `revnet train` and `train.py` call."""

import contextlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from official_revnet import dotted
from official_revnet.jobs import arguments, consoles, experiments, memory_limit, process_state
from official_revnet.jobs.arguments import PathLike


def train(
    data_or_run: PathLike | None = None,
    *,
    model_dir: PathLike | None = None,
    epochs: float | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    patience: int | None = None,
    seed: int | None = None,
    memory: str | None = None,
    mode: str = "train_and_eval",
    experiment: str | None = None,
    config_file: PathLike | Sequence[PathLike] = (),
    params_override: PathLike | Mapping[str, Any] | None = None,
    gin_file: PathLike | Sequence[PathLike] = (),
    gin_params: str | Sequence[str] = (),
    tpu: str | None = None,
    tf_data_service: str | None = None,
    enable_async_checkpointing: bool = False,
    verbose: bool = False,
) -> dict[str, Any]:
    """Trains an experiment, or goes on with the run that its model directory holds.

    The keywords are the flags of `revnet train`.

    Args:
      data_or_run: A folder that `prepare` wrote, or a model directory. Or else give `experiment`.
      model_dir: For checkpoints and scores. By default, `runs/` and the data's name.
      memory: A size such as "8GiB", or "auto", or "least".
      params_override: As for the flag, or a dict. Its keys may be dotted.
      verbose: Also shows what Model Garden prints.

    Returns:
      The last evaluation, as `metrics.json` holds it. With `mode="train"` there is none, and the
      dict is empty.

    Raises:
      InputError: For anything that the caller can fix. The message says how.
      Stopped: After an interrupt, once the run is saved. The same call resumes it.
    """
    arguments.check_positive("epochs", epochs)
    arguments.check_positive("learning_rate", learning_rate)
    arguments.check_whole_number("batch_size", batch_size, 1)
    arguments.check_whole_number("patience", patience, 1)
    arguments.check_whole_number("seed", seed, 0, 2**31 - 1)
    selection = experiments.select(
        None if data_or_run is None else arguments.to_path(data_or_run),
        experiment,
        _as_list(config_file),
        arguments.to_path_or_url(model_dir) if model_dir else None,
    )
    name = selection.prepared.resolve().name if selection.prepared else selection.experiment
    folder = selection.model_dir or f"runs/{name}"
    budget = _parse_budget(memory)
    console = consoles.current()

    with process_state.isolated(), _hiding_prints(not (verbose or console.is_a_command)):
        from official_revnet.config import plain_flags
        from official_revnet.hardware import devices
        from official_revnet.runs import reruns
        from official_revnet.training import progress, running

        experiments.bind_gin(_as_list(gin_file), _as_list(gin_params))
        continued = reruns.find_continuation(
            folder, selection.experiment, selection.prepared, selection.model_dir is not None
        )
        plain = plain_flags.PlainFlags(
            epochs and float(epochs),
            batch_size and int(batch_size),
            learning_rate and float(learning_rate),
            patience and int(patience),
            seed and int(seed),
            budget_sets_slices=budget not in (None, "least"),
        )
        override = _as_override(params_override)
        loaded = experiments.load(selection, override, plain, tpu, tf_data_service, True, continued)
        if continued and not loaded.names_data:
            reruns.refuse_replaced_data(folder, loaded.config)
        if budget == "auto" and devices.is_cpu(loaded.config.runtime):
            budget = memory_limit.free_for_tensors()

        def keep_log() -> None:
            if "://" not in folder:
                console.keep_log(Path(folder, f"{mode}.log"))

        request = running.Request(
            selection.experiment,
            loaded.config,
            mode,
            folder,
            enable_async_checkpointing,
            budget,
            loaded.files,
            loaded.chosen,
            owns_process=console.is_a_command,
            chose_precision=loaded.chose_precision,
        )
        for line in loaded.notes:
            console.say(line)
        return running.run(request, progress.Progress(console.out), keep_log)


def _parse_budget(memory: str | None) -> Any:
    """Returns None, "auto", "least" or a number of bytes."""
    word = None if memory is None else str(memory).lower()
    if word in (None, "auto", "least"):
        return word
    return memory_limit.parse_size(str(memory), ", or auto, or least")


def _as_list(values: PathLike | Sequence[PathLike]) -> list[str]:
    """Lets one value stand for a flag that may be repeated."""
    several = [values] if isinstance(values, str | os.PathLike) else values
    return [os.fspath(each) for each in several]


def _as_override(changes: PathLike | Mapping[str, Any] | None) -> str | None:
    if isinstance(changes, Mapping):
        return json.dumps(dotted.nest(changes), default=_plain_value, ensure_ascii=False)
    return None if changes is None else os.fspath(changes)


def _plain_value(value: Any) -> Any:
    """Converts NumPy's values and paths for JSON."""
    return value.tolist() if hasattr(value, "tolist") else str(value)


@contextlib.contextmanager
def _hiding_prints(hides: bool) -> Iterator[None]:
    """Discards what is printed inside. Orbit's logs of every loop would bury the progress."""
    with contextlib.ExitStack() as stack:
        if hides:
            stack.enter_context(
                contextlib.redirect_stdout(stack.enter_context(Path(os.devnull).open("w")))
            )
        yield
