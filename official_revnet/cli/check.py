"""`revnet check`."""

from collections.abc import Sequence

from official_revnet.cli import experiment_flags, terminal
from official_revnet.jobs.arguments import to_path_or_url

_USAGE = """\
usage: revnet check DIR [flags]
       revnet check --experiment=NAME [flags]

Runs one training step as configured and one with `backprop: store`, on the same batch and weights.
Prints the angle between their gradients and the peak memory of each. In half precision, it also
prints each one's angle to the gradients in float32. Writes nothing.

  --model_dir=DIR         use the newest checkpoint there (default: new weights)
"""
_ADVICE = (
    "Rebuilding bends the gradients. Set `exact: true` under task.model.backbone.revnet to remove "
    "that, at some cost in memory."
)


def main(arguments: Sequence[str]) -> None:
    experiment_flags.define()
    options, _ = experiment_flags.parse(arguments, _USAGE, "check data/ --batch_size=8")
    with terminal.session(options.verbose) as console:
        config = experiment_flags.load_config(options)
        from official_revnet.garden import devices
        from official_revnet.training import gradient_check

        model_dir = options.model_dir and to_path_or_url(options.model_dir)
        result = gradient_check.compare(config, model_dir, console.say)
        revnet = config.task.model.backbone.revnet
        lines = [
            f"{options.experiment}: one step on {devices.describe(config.runtime)}, with "
            f"{result.checkpoint or revnet.pretrained or 'initial weights'}",
            f"angle to store's gradients: {result.degrees:.4f} degrees",
            f"peak memory, backprop {revnet.backprop}: {result.peak / 2**20:,.1f} MiB",
            f"peak memory, backprop store: {result.store_peak / 2**20:,.1f} MiB",
        ]
        for mode, angle in zip((revnet.backprop, "store"), result.to_float32 or (), strict=False):
            lines.append(f"angle to float32's gradients, backprop {mode}: {angle:.4f} degrees")
        if result.rebuilding_matters and not revnet.exact:
            lines.append(_ADVICE)
        elif result.to_float32 and not result.rebuilding_matters:
            lines.append("Rebuilding adds little to the error that half precision has anyway.")
        console.say("\n".join(lines))
