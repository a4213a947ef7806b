"""What `plan` estimates for tiles, and when `--memory` chooses them."""

import pytest
import tensorflow as tf
from support import memory, tiled, tiny

from official_revnet.cli import plan as plan_command
from official_revnet.errors import InputError
from official_revnet.garden.step import TrainStep
from official_revnet.planning import budgets, plans, steps

pytestmark = pytest.mark.usefixtures("shared_profiles")

MIB = 2**20
WIDE = {f"{tiny.REVNET}.filters": [32, 64], "task.model.input_size": [512, 640, 3]}
WHOLE = WIDE | {f"{tiny.REVNET}.tile_size": 0, "task.train_data.global_batch_size": 1}


def measured_peak(step, count):
    function = step.function()
    batch = tf.zeros([count, 512, 640, 3], tf.uint8), tf.zeros([count], tf.int32)
    return memory.activation_peak(lambda: [function(batch)])


@pytest.mark.parametrize("policy", ["reverse", "store"])
def test_the_estimate_is_near_the_measured_peak(policy):
    step = steps.Step(tiled.config(WIDE | {f"{tiny.REVNET}.tile_size": 300}))
    assert step.input_spec[0].dtype == tf.uint8
    estimate = step.profile(policy).peak(4)
    assert estimate == pytest.approx(measured_peak(step.train_step, 4), rel=0.15)


def test_a_budget_chooses_tiles_where_one_image_does_not_fit():
    config, budget = tiled.config(WHOLE), 14 * MIB
    choice = budgets.choose(config, budget, 1)
    assert choice.tile_size < 512 and f"tile_size: {choice.tile_size}" in choice.describe(config)
    waiting = 7 * 512 * 640 * 3
    assert measured_peak(TrainStep.build(choice.applied_to(config)), 1) + waiting < budget
    assert choice.peak > waiting


def test_a_budget_that_holds_one_image_chooses_no_tiles():
    assert budgets.choose(tiled.config(WHOLE), 200 * MIB, 1).tile_size is None


@pytest.mark.parametrize(
    ("changes", "budget", "message"),
    [
        ({f"{tiny.REVNET}.bn_trainable": True}, 14, "`bn_trainable: false`, --memory can choose"),
        ({}, 2, r"at a time in tiles of \d+ pixels, would need --memory=\d+MiB"),
    ],
)
def test_a_refusal_names_tiles(changes, budget, message):
    with pytest.raises(InputError, match=message):
        budgets.choose(tiled.config(WHOLE | changes), budget * MIB, 1)


def test_plan_says_that_its_figures_are_for_one_tile():
    text = "\n".join(plan_command.describe(plans.make(tiled.config(), 100 * MIB)))
    assert "one tile of up to 128 pixels" in text
