"""What a run changes when its norms would see one image at a time."""

import pytest
from support import commands, tiny

from official_revnet import registry_imports  # noqa: F401
from official_revnet.config import loading, single_images

BATCH, SLICES = "task.train_data.global_batch_size", "trainer.accumulation_steps"
PRETRAINED, NORMS = f"{tiny.REVNET}.pretrained", f"{tiny.REVNET}.bn_trainable"
OPTIMIZER = "trainer.optimizer_config.optimizer.type"
UNCHANGED, FROZEN, ONLY_FROZEN = (True, 0.001), (False, 0.0001), (False, 0.001)


def load(changes):
    common = {PRETRAINED: "a/b", BATCH: 1, OPTIMIZER: "adam", **tiny.steps(10, rate=0.001)}
    return loading.load("revnet_imagenet", [], commands.nested(common | changes))


def settle(changes, replicas=1, chosen=(), stored=None):
    """Returns whether the norms train and the peak rate, and then what was said."""
    lines, given = [], load(changes)
    config = single_images.freeze_norms_if_needed(given, replicas, chosen, stored, lines.append)
    assert given.as_dict() == load(changes).as_dict()
    rate = config.trainer.optimizer_config.learning_rate.cosine.initial_learning_rate
    return (config.task.model.backbone.revnet.bn_trainable, rate), " ".join(lines)


@pytest.mark.parametrize(
    ("changes", "replicas", "expected"),
    [
        ({}, 1, FROZEN),
        ({BATCH: 7, SLICES: 7}, 1, FROZEN),
        ({BATCH: 2}, 2, FROZEN),
        ({PRETRAINED: None, "task.init_checkpoint": "run"}, 1, FROZEN),
        ({OPTIMIZER: "sgd"}, 1, ONLY_FROZEN),
        ({"task.freeze_backbone": True}, 1, ONLY_FROZEN),
        ({BATCH: 2}, 1, UNCHANGED),
        ({BATCH: 2, "task.model.norm_activation.use_sync_bn": True}, 2, UNCHANGED),
        ({PRETRAINED: None}, 1, UNCHANGED),
    ],
    ids=str,
)
def test_trained_norms_are_frozen_for_one_image(changes, replicas, expected):
    settings, said = settle(changes, replicas)
    assert settings == expected
    assert ("are frozen" in said) == (expected != UNCHANGED)
    assert ("learning rate is 0.0001" in said) == (expected == FROZEN)


def test_what_the_user_chose_stays():
    assert settle({}, chosen=[NORMS]) == (UNCHANGED, "")
    for key in ("--learning_rate", f"{tiny.SCHEDULE}.cosine.initial_learning_rate"):
        settings, said = settle({}, chosen=[key])
        assert settings == ONLY_FROZEN
        assert "warning: with frozen norms, a learning rate of 0.001" in said


def test_a_resumed_run_changes_only_if_its_slices_do():
    ones = {BATCH: 7, SLICES: 7}
    assert settle(ones, stored=load(ones).as_dict())[0] == UNCHANGED
    assert settle(ones, stored=load({BATCH: 7}).as_dict())[0] == FROZEN
