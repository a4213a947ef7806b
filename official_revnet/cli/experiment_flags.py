"""Model Garden's flags and ours, for each command that takes an experiment."""

import contextlib
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from absl import flags
from official.common import flags as garden_flags

from official_revnet.errors import InputError
from official_revnet.jobs import experiments
from official_revnet.jobs.arguments import to_path

_BAD_USAGE = 2
HELP = """\
  DIR                     a folder of `revnet prepare`, or a model directory; it gives the
                          experiment and its config
  --batch_size=N          for all devices together; the steps change to keep the epochs
  --experiment=NAME       revnet_digits, revnet_fashion_mnist, revnet_cifar10, revnet_cifar100,
                          revnet_imagenet, or any vision experiment of Model Garden
  --config_file=FILE      a YAML file of changes to it; may be repeated
  --params_override=TEXT  further changes, such as trainer.train_steps=100,runtime.num_gpus=1
  --gin_file, --gin_params, --tpu, --tf_data_service
                          as in Model Garden
  --verbose               show TensorFlow's output
"""


def define() -> None:
    garden_flags.define_flags()
    flags.DEFINE_bool("verbose", False, "Show TensorFlow's output.")
    flags.DEFINE_integer("batch_size", None, "For all devices together.", lower_bound=1)


def define_for_training() -> None:
    """Adds the flags that only `revnet train` has. The job checks their values."""
    for name in ("epochs", "learning_rate"):
        flags.DEFINE_float(name, None, "See --help.")
    for name in ("patience", "seed"):
        flags.DEFINE_integer(name, None, "See --help.")
    flags.DEFINE_string("memory", None, "See --help.")
    flags.DEFINE_bool("enable_async_checkpointing", False, "Save checkpoints in the background.")


def parse(arguments: Sequence[str], usage: str, example: str) -> tuple[Any, Path | None]:
    """Returns the flags, filled in from the folder, and that folder if it is prepared data."""
    options, folder = parse_as_given(arguments, usage, example)
    with _exiting_on_a_mistake():
        files = options.config_file or ()
        selection = experiments.select(folder, options.experiment, files, options.model_dir)
    options.experiment, options.model_dir = selection.experiment, selection.model_dir
    options.config_file = selection.config_files
    return options, selection.prepared


def parse_as_given(arguments: Sequence[str], usage: str, example: str) -> tuple[Any, Path | None]:
    """Returns the flags and the folder. Exits on `--help` or a mistake, without TensorFlow."""
    if {"-h", "-help", "--help"} & set(arguments):
        print(f"{usage}{HELP}\nexample:\n  revnet {example}")
        sys.exit()
    with _exiting_on_a_mistake():
        words = flags.FLAGS(["revnet", *arguments])[1:]
        if words[1:] or (words and not to_path(words[0]).is_dir()):
            raise flags.Error(
                f"{words[-1]!r} is not a flag or a folder. Write flags as --name=value"
            )
    return flags.FLAGS, to_path(words[0]) if words else None


@contextlib.contextmanager
def _exiting_on_a_mistake() -> Iterator[None]:
    try:
        yield
    except (flags.Error, InputError) as error:
        print(f"error: {error}\nSee --help.", file=sys.stderr)
        sys.exit(_BAD_USAGE)


def load_config(options: flags.FlagValues, on_this_machine: bool = True) -> Any:
    """Loads TensorFlow and the plugin, and returns the config of the flags from `parse`."""
    from official_revnet import registry_imports  # noqa: F401
    from official_revnet.config import plain_flags

    experiments.bind_gin(options.gin_file, options.gin_params)
    selection = experiments.Selection(options.experiment, options.config_file, options.model_dir)
    plain = plain_flags.PlainFlags(batch_size=options.batch_size)
    places = (options.tpu, options.tf_data_service)
    return experiments.load(
        selection, options.params_override, plain, *places, on_this_machine
    ).config
