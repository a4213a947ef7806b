"""`revnet check`."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from official_revnet.cli import experiment_flags, terminal
from official_revnet.jobs.arguments import to_path_or_url

if TYPE_CHECKING:
    from official_revnet.garden.backbones.interface import Backbone
    from official_revnet.training.gradient_check import Comparison

_USAGE = """\
usage: revnet check DIR [flags]
       revnet check --experiment=NAME [flags]

Runs one training step as configured and one with plain backpropagation, on the same batch and
weights. Prints the angle between their gradients and the peak memory of each. In half precision or
a GPU's TF32, it also prints each one's angle to the gradients in true float32. Writes nothing.

  --model_dir=DIR         use the newest checkpoint there (default: new weights)
"""


def main(arguments: Sequence[str]) -> None:
    experiment_flags.define()
    options, _ = experiment_flags.parse(arguments, _USAGE, "check data/ --batch_size=8")
    with terminal.session(options.verbose, takes_steps=True) as console:
        config = experiment_flags.load_config(options)
        from official_revnet.garden import backbones
        from official_revnet.garden.fields import backbone_fields, trainer_fields
        from official_revnet.hardware import devices
        from official_revnet.training import gradient_check

        backbone, revnet = backbones.find(config), backbone_fields.revnet_of(config)
        is_idle = not (revnet or trainer_fields.recomputes_backbone(config))
        if is_idle and "recompute" in backbone.policies:
            console.say("trainer.recompute_backbone is off. This checks what it would do if on.")
            config = config.replace(**backbone.changes_for("recompute"))
        model_dir = options.model_dir and to_path_or_url(options.model_dir)
        result = gradient_check.compare(config, model_dir, console.say)
        console.say(
            f"{options.experiment}: one step on {devices.describe(config.runtime)}, with "
            f"{result.checkpoint or (revnet and revnet.pretrained) or 'initial weights'}"
        )
        console.say("\n".join(describe(result, backbones.find(config))))


def describe(result: "Comparison", backbone: "Backbone") -> Iterator[str]:
    """Yields the figures, and then any advice, line by line."""
    labels = [" ".join(backbone.describe(each)) for each in (backbone.configured_policies, "store")]
    if backbone.tile_size:
        labels = [f"{labels[0]} in tiles", f"{labels[1]} without tiles"]
    if result.part:
        yield (
            "So that it fits without tiles, the check takes the central {} by {} pixels of each "
            "image, in tiles of {}.".format(*result.part)
        )
    yield f"angle to store's gradients: {result.degrees:.4f} degrees"
    for label, peak in zip(labels, (result.peak, result.store_peak), strict=True):
        yield f"peak memory, {label}: {peak / 2**20:,.1f} MiB"
    for label, angle in zip(labels, result.to_float32 or (), strict=False):
        yield f"angle to float32's gradients, {label}: {angle:.4f} degrees"
    if result.rebuilding_matters and backbone.fix_for_drift:
        yield (
            f"Rebuilding bends the gradients. Set {backbone.fix_for_drift} to remove that, at some "
            "cost in memory."
        )
    elif result.to_float32 and not result.rebuilding_matters:
        method = "Rebuilding" if "reverse" in backbone.policies else "Recomputing"
        cause = "this GPU's TF32" if result.precision == "tf32" else "half precision"
        yield f"{method} adds little to the error that {cause} has anyway."
