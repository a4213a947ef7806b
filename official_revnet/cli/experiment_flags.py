"""Model Garden's flags and ours, for each command that takes an experiment."""

import json
import math
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from absl import flags
from official.common import flags as garden_flags

from official_revnet.errors import InputError
from official_revnet.files import manifest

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
_PLAIN = ("epochs", "batch_size", "learning_rate", "patience", "seed")


def define() -> None:
    garden_flags.define_flags()
    flags.DEFINE_bool("verbose", False, "Show TensorFlow's output.")
    flags.DEFINE_integer("batch_size", None, "For all devices together.", lower_bound=1)


def define_for_training() -> None:
    for name in ("epochs", "learning_rate"):
        flags.DEFINE_float(name, None, "See --help.")
        flags.register_validator(name, lambda x: x is None or 0 < x < math.inf, "must be above 0")
    flags.DEFINE_integer("patience", None, "See --help.", lower_bound=1)
    flags.DEFINE_integer("seed", None, "See --help.", lower_bound=0, upper_bound=2**31 - 1)


def parse(arguments: Sequence[str], usage: str, example: str) -> tuple[Any, Path | None]:
    """Returns the flags, and the folder of prepared data if one is given.

    Exits on `--help` or a mistake, without loading TensorFlow.
    """
    if {"-h", "-help", "--help"} & set(arguments):
        print(f"{usage}{HELP}\nexample:\n  revnet {example}")
        sys.exit()
    options, prepared = flags.FLAGS, None
    try:
        words = options(["revnet", *arguments])[1:]
        if words[1:] or (words and not Path(words[0]).expanduser().is_dir()):
            raise flags.Error(
                f"{words[-1]!r} is not a flag or a folder. Write flags as --name=value"
            )
        if words:
            prepared = _take_folder(Path(words[0]).expanduser(), options)
        if not options.experiment:
            raise flags.Error("Give a folder or an --experiment. Try --experiment=revnet_digits")
    except (flags.Error, InputError) as error:
        print(f"error: {error}\nSee --help.", file=sys.stderr)
        sys.exit(_BAD_USAGE)
    return options, prepared


def _take_folder(folder: Path, options: flags.FlagValues) -> Path | None:
    """Fills in the flags that the folder stands for. Returns it if it is prepared data."""
    description = folder / "revnet.json"
    if is_run := description.is_file():
        try:
            experiment = json.loads(description.read_bytes())["experiment"]
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{description} is damaged ({error!r}). Restore it.") from error
        if options.model_dir and Path(options.model_dir).expanduser().resolve() != folder.resolve():
            raise InputError(f"{folder} is a model directory already. Remove --model_dir")
        options.model_dir = str(folder)
    elif not (experiment := manifest.experiment_of(folder)):
        raise InputError(
            f"{folder} is neither prepared data nor a model directory. For a folder of images, "
            f"first run `revnet prepare {folder} OUT`"
        )
    if options.experiment not in (None, experiment):
        raise InputError(f"{folder} is for {experiment}. Remove --experiment")
    options.experiment = experiment
    own = folder / ("params.yaml" if is_run else manifest.EXPERIMENT_FILE)
    options.config_file = [str(own), *(options.config_file or ())]
    return None if is_run else folder


def load_config(options: flags.FlagValues, on_this_machine: bool = True) -> Any:
    """Loads TensorFlow and the plugin, and returns the experiment's config."""
    import gin

    from official_revnet import registry_imports  # noqa: F401
    from official_revnet.garden.config import loading, plain_flags
    from official_revnet.training import runs  # noqa: F401 (Gin binds to it.)

    try:
        gin.parse_config_files_and_bindings(options.gin_file, options.gin_params)
    except (OSError, SyntaxError, ValueError, ImportError) as error:
        raise InputError(f"Check --gin_file and --gin_params: {error}") from error
    # An empty name means the TPU of this machine.
    from_flags: dict[str, Any] = {} if options.tpu is None else {"runtime": {"tpu": options.tpu}}
    if options.tf_data_service:
        service = {"tf_data_service_address": options.tf_data_service}
        from_flags["task"] = {"train_data": service, "validation_data": service}
    return loading.load(
        options.experiment,
        options.config_file or (),
        options.params_override,
        from_flags,
        on_this_machine,
        plain_flags.PlainFlags(**{name: options[name].value for name in _PLAIN if name in options}),
    )
