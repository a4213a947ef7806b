"""`revnet train` and `train.py`."""

import inspect
from collections.abc import Sequence

from official_revnet.cli import experiment_flags, terminal
from official_revnet.jobs.train import train

_USAGE = """\
usage: revnet train DIR [flags]
       revnet train --experiment=NAME [flags]

Trains or evaluates an experiment. Run it again to go on from the last checkpoint: the run keeps
its settings, except those that you give.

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
    options, folder = experiment_flags.parse_as_given(arguments, _USAGE, "train data/ --epochs=20")
    values = {
        name: options[name].value for name in inspect.signature(train).parameters if name in options
    }
    with terminal.session(options.verbose, takes_steps=True):
        train(folder, **{name: value for name, value in values.items() if value is not None})
