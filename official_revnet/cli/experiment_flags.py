"""Model Garden's flags, for each command that takes an experiment."""

import sys
from collections.abc import Sequence
from typing import Any

from absl import flags
from official.common import flags as garden_flags

from official_revnet.errors import InputError

_BAD_USAGE = 2
HELP = """\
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


def parse(arguments: Sequence[str], usage: str) -> flags.FlagValues:
    """Exits on `--help` or a mistake, without loading TensorFlow."""
    if {"-h", "-help", "--help"} & set(arguments):
        print(usage + HELP, end="")
        sys.exit()
    try:
        if extra := flags.FLAGS(["revnet", *arguments])[1:]:
            raise flags.Error(f"{extra[0]!r} is not a flag. Write flags as --name=value")
        if not flags.FLAGS.experiment:
            raise flags.Error("--experiment is missing. Try --experiment=revnet_digits")
    except flags.Error as error:
        print(f"error: {error}\nSee --help.", file=sys.stderr)
        sys.exit(_BAD_USAGE)
    return flags.FLAGS


def load_config(options: flags.FlagValues, on_this_machine: bool = True) -> Any:
    """Loads TensorFlow and the plugin, and returns the experiment's config."""
    import gin

    from official_revnet import registry_imports  # noqa: F401
    from official_revnet.garden.config import loading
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
    )
