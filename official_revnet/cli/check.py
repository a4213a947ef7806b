"""`revnet check`."""

from collections.abc import Sequence

from official_revnet.cli import experiment_flags, terminal

_USAGE = """\
usage: revnet check --experiment=NAME [flags]

Runs one training step as configured and one with `backprop: store`, on the same batch and weights.
Prints the angle between their gradients and the peak memory of each. Writes nothing.

  --model_dir=DIR         use the newest checkpoint there (default: new weights)
"""
_NOTABLE_DEGREES = 1


def main(arguments: Sequence[str]) -> None:
    experiment_flags.define()
    options = experiment_flags.parse(arguments, _USAGE)
    with terminal.session(options.verbose) as console:
        config = experiment_flags.load_config(options)
        from official_revnet.garden import devices, gradient_check

        model_dir = options.model_dir and terminal.path_or_url(options.model_dir)
        result = gradient_check.compare(config, model_dir, console.say)
        revnet = config.task.model.backbone.revnet
        console.say(
            f"{options.experiment}: one step on {devices.describe(config.runtime)}, with "
            f"{result.checkpoint or 'initial weights'}\n"
            f"angle to store's gradients: {result.degrees:.4f} degrees\n"
            f"peak memory, backprop {revnet.backprop}: {result.peak / 2**20:,.1f} MiB\n"
            f"peak memory, backprop store: {result.store_peak / 2**20:,.1f} MiB"
        )
        if result.degrees > _NOTABLE_DEGREES and not revnet.exact:
            console.say("Set `exact: true` under task.model.backbone.revnet to remove the angle.")
