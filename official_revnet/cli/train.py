"""`revnet train` and `train.py`."""

from collections.abc import Sequence
from pathlib import Path

from absl import flags

from official_revnet.cli import experiment_flags, terminal

_USAGE = """\
usage: revnet train --experiment=NAME [flags]

Trains or evaluates an experiment. Run it again to go on from the last checkpoint.

  --mode=MODE             train_and_eval (default), train, eval, train_and_post_eval or
                          continuous_eval
  --model_dir=DIR         for checkpoints, summaries and metrics.json (default: runs/NAME)
  --enable_async_checkpointing
                          save checkpoints in the background
"""


def main(arguments: Sequence[str]) -> None:
    experiment_flags.define()
    flags.DEFINE_bool("enable_async_checkpointing", False, "Save checkpoints in the background.")
    options = experiment_flags.parse(arguments, _USAGE)
    mode = options.mode or "train_and_eval"
    model_dir = terminal.path_or_url(options.model_dir or f"runs/{options.experiment}")

    with terminal.session(options.verbose) as console:
        config = experiment_flags.load_config(options)
        from official_revnet.training import progress, runs

        def keep_log() -> None:
            if "://" not in model_dir:
                console.keep_log(Path(model_dir, f"{mode}.log"))

        request = runs.Request(
            options.experiment, config, mode, model_dir, options.enable_async_checkpointing
        )
        runs.run(request, progress.Progress(console.out), keep_log)
