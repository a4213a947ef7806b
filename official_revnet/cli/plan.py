"""`revnet plan`."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import yaml
from absl import flags
from tabulate import tabulate

from official_revnet.cli import experiment_flags, terminal
from official_revnet.errors import InputError
from official_revnet.jobs import memory_limit
from official_revnet.jobs.arguments import to_path_or_url

if TYPE_CHECKING:
    from official_revnet.planning import plans

_USAGE = """\
usage: revnet plan DIR --memory=SIZE [flags]
       revnet plan --experiment=NAME --memory=SIZE [flags]

Estimates what a training step needs when the backbone's activations are stored, recomputed or
rebuilt, and finds the fastest mix that fits. Needs neither the device nor the data.

  --memory=SIZE           of one device, such as 16GiB or 8000MiB
  --devices=N             how many share the batch (default: runtime.num_gpus times the workers in
                          TF_CONFIG); for a TPU, its cores
  --model_dir=DIR         a run that has recorded the shape of its pretrained network
"""
_WITH_XLA = "They are for a GPU with XLA."
_FOR_A_TPU = "They follow XLA on a GPU. A TPU pads its tensors, and may need much more."
_WITHOUT_XLA = (
    "They are for a step without XLA. For a GPU, add --params_override=runtime.num_gpus=1."
)


def main(arguments: Sequence[str]) -> None:
    experiment_flags.define()
    flags.DEFINE_string("memory", None, "The memory of one device.")
    flags.DEFINE_integer("devices", None, "How many devices share the batch.", lower_bound=1)
    options, _ = experiment_flags.parse(arguments, _USAGE, "plan data/ --memory=8GiB")
    with terminal.session(options.verbose) as console:
        memory = memory_limit.parse_size(options.memory)
        config = experiment_flags.load_config(options, on_this_machine=False)
        from official_revnet.garden import pretrained
        from official_revnet.planning import plans
        from official_revnet.runs import model_dirs

        if options.model_dir:
            run = model_dirs.stored_params(to_path_or_url(options.model_dir))
            config = pretrained.as_recorded(config, run)
        plan = plans.make(config, memory, options.devices)
        what = "a batch" if plan.step.slices == 1 else f"{plan.step.slices} slices"
        what = "a window at a time" if config.task.model.get("scans") else f"{what} of {plan.batch}"
        console.say(
            f"{options.experiment}: estimates for {what} on one device with "
            f"{_mib(memory)} MiB, of which {plans.RESERVE:.0%} is held in reserve"
        )
        for text in describe(plan, config.runtime.distribution_strategy == "tpu"):
            console.say(text)


def describe(plan: "plans.Plan", on_tpu: bool = False) -> Iterator[str]:
    """Yields the table, and then YAML for the fastest mix. Raises `InputError` if none fits."""
    from official_revnet.planning import plans

    yield _FOR_A_TPU if on_tpu else _WITH_XLA if plan.step.compiled else _WITHOUT_XLA
    yield f"The precision is {plan.step.precision}.\n"
    yield _table(plan) + "\n"
    if any(each.largest_batch + 1 > plan.most_images for each in plan.uniform.values()):
        yield plans.explain_most_images(plan.most_images)
    backbone = plan.step.backbone
    if backbone.tile_size:
        yield f"The stages' activations are for one tile of up to {backbone.tile_size} pixels."
    if backbone.policies == ("store",):
        yield f"{backbone.why_only_stored} Only accumulation can lower its memory."
    if plan.fastest is None:
        raise InputError(_advice(plan))
    yield f"# The fastest mix that fits peaks at {_mib(plan.fastest.peak)} MiB."
    if changes := backbone.changes_for(plan.fastest.policies):
        # A list of policies stands on one line, and each block on lines of its own.
        has_list = backbone.describe(plan.fastest.policies)[1].startswith("[")
        yield yaml.safe_dump(changes, default_flow_style=None if has_list else False).rstrip()


def _mib(size: float) -> str:
    return f"{size / 2**20:,.0f}"


def _table(plan: "plans.Plan") -> str:
    step, options = plan.step, list(plan.uniform.values())
    rows = {
        "weights": [_mib(step.weight_bytes)] * len(options),
        "their gradients": [_mib(step.gradient_bytes)] * len(options),
        "optimizer state": [_mib(step.optimizer_bytes)] * len(options),
        "inputs, with those prefetched": [_mib(plan.batch * step.input_bytes)] * len(options),
    }
    for index, name in enumerate([*(part.name for part in step.parts), "heads and loss"]):
        rows[f"activations, {name}"] = [_mib(each.kept[index]) for each in options]
    rows["peak"] = [_mib(each.peak) for each in options]
    rows["largest batch"] = [f"{each.largest_batch:,}" for each in options]
    lines = [[label, *cells] for label, cells in rows.items()]
    align = ["left", *["right"] * len(options)]
    return tabulate(lines, ["MiB", *plan.uniform], "plain", disable_numparse=True, colalign=align)


def _advice(plan: "plans.Plan") -> str:
    largest = max(each.largest_batch for each in plan.uniform.values())
    smaller = f"Use a batch of {largest} per device" if largest else "Use a smaller network"
    backbone = plan.step.backbone
    tiles = backbone.why_no_tiles or "It also chooses a tile_size, if one image is too large."
    return (
        f"A batch of {plan.batch} does not fit. {smaller}, smaller images or "
        "runtime.mixed_precision_dtype, or let `revnet train --memory` split the batch."
        + ("" if largest else f" {tiles}")
    )
