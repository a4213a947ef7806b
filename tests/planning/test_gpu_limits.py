"""`plan` and `--memory` keep every tensor of a GPU below 2^31 elements."""

import pytest
from support import commands, tiny

from official_revnet import registry_imports  # noqa: F401
from official_revnet.cli import plan as plan_command
from official_revnet.config import loading
from official_revnet.errors import InputError
from official_revnet.planning import budgets, plans

pytestmark = pytest.mark.usefixtures("shared_profiles")

HUGE = 2**42
# The stem of `revnet_imagenet`, which makes 112 by 112 places of 128 channels.
STEM = {f"{tiny.REVNET}.filters": [128], f"{tiny.REVNET}.block_repeats": [1]}
MOST = (2**31 - 1) // (112 * 112 * 128)


def config_of(changes, gpus=1):
    changes = {**STEM, "runtime.num_gpus": gpus, **changes}
    return loading.load("revnet_imagenet", [], commands.nested(changes), on_this_machine=False)


def test_a_plan_offers_no_larger_batch_and_says_why():
    plan, lines = plans.make(config_of({}), HUGE), []
    assert {each.largest_batch for each in plan.uniform.values()} == {MOST} == {1337}
    with pytest.raises(InputError, match="Use a batch of 1337"):
        lines.extend(plan_command.describe(plan))
    assert any("2^31 elements" in line and "at most 1,337" in line for line in lines)


def test_a_cpu_has_no_such_limit():
    assert plans.make(config_of({}, gpus=0), HUGE).uniform["store"].largest_batch > 4096


def test_a_budget_splits_the_batches_of_training_and_evaluation():
    config = config_of({})
    chosen = budgets.choose(config, HUGE, 1).applied_to(config)
    assert config.task.train_data.global_batch_size == 4096
    assert chosen.trainer.accumulation_steps == 4
    assert chosen.task.validation_data.global_batch_size == 1024


def test_the_least_memory_refuses_a_batch_that_it_may_not_split():
    with pytest.raises(InputError, match=r"at most 1,337 at a time.*accumulation_steps"):
        budgets.choose(config_of({}), None, 1)


def test_one_image_that_is_too_large_gets_tiles_or_a_refusal():
    changes = {"task.model.input_size": 8448, "task.train_data.global_batch_size": 1}
    with pytest.raises(InputError, match=r"not even one\. Images of 8160 by 8160 pixels would fit"):
        budgets.choose(config_of(changes), HUGE, 1)
    choice = budgets.choose(config_of({**changes, f"{tiny.REVNET}.bn_trainable": False}), HUGE, 1)
    assert choice.tile_size and (choice.tile_size // 2) ** 2 * 128 < 2**31


@pytest.mark.parametrize("gpus", [0, 1])
def test_a_plan_counts_the_batches_that_wait_as_a_budget_does(gpus):
    config = config_of({"task.train_data.global_batch_size": 64}, gpus)
    plan, choice = plans.make(config, HUGE), budgets.choose(config, HUGE, 1)
    assert plan.fastest.peak == choice.peak
    assert plan.step.input_bytes >= 2 * 224 * 224 * 3 * 4
