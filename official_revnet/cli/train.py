"""`revnet train` and `train.py`."""

from collections.abc import Sequence
from pathlib import Path

from absl import flags

from official_revnet.cli import experiment_flags, memory_limit, terminal
from official_revnet.jobs.arguments import to_path_or_url

_USAGE = """\
usage: revnet train DIR [flags]
       revnet train --experiment=NAME [flags]

Trains or evaluates an experiment. Run it again to go on from the last checkpoint.

  --epochs=N              how long to train; the schedule and the evaluations follow
  --learning_rate=RATE    the schedule's peak
  --patience=N            evaluate every epoch, and stop after N without a better score
  --seed=N                on a CPU, runs with one seed are equal
  --memory=SIZE           train as fast as fits in that much of each device, such as 8GiB;
                          `auto` is what is free, and `least` saves all that backprop can
  --mode=MODE             train_and_eval (default), train, eval, train_and_post_eval or
                          continuous_eval
  --model_dir=DIR         for checkpoints, summaries and metrics.json (default: runs/ and the
                          name of DIR or the experiment)
  --enable_async_checkpointing
                          save checkpoints in the background
"""


def main(arguments: Sequence[str]) -> None:
    experiment_flags.define()
    experiment_flags.define_for_training()
    flags.DEFINE_bool("enable_async_checkpointing", False, "Save checkpoints in the background.")
    flags.DEFINE_string("memory", None, "See --help.")
    options, prepared = experiment_flags.parse(arguments, _USAGE, "train data/ --epochs=20")
    mode = options.mode or "train_and_eval"
    name = prepared.resolve().name if prepared else options.experiment
    model_dir = to_path_or_url(options.model_dir or f"runs/{name}")

    with terminal.session(options.verbose) as console:
        memory = options.memory and options.memory.lower()
        if memory not in (None, "auto", "least"):
            memory = memory_limit.parse_size(options.memory, ", or auto, or least")
        config = experiment_flags.load_config(options)
        from official_revnet.garden import devices
        from official_revnet.training import progress, reruns, runs

        if memory == "auto" and devices.is_cpu(config.runtime):
            memory = memory_limit.free_for_tensors()
        if prepared and not options.model_dir:
            reruns.refuse_other_data(model_dir, prepared)

        def keep_log() -> None:
            if "://" not in model_dir:
                console.keep_log(Path(model_dir, f"{mode}.log"))

        request = runs.Request(
            options.experiment, config, mode, model_dir, options.enable_async_checkpointing, memory
        )
        runs.run(request, progress.Progress(console.out), keep_log)
