"""`trainer.recompute_backbone` changes a stock backbone's memory, and nothing else."""

import numpy as np
import pytest
import tensorflow as tf
import yaml
from official.core import exp_factory, task_factory
from support import commands, compare, stock, tiny

from official_revnet import registry_imports  # noqa: F401
from official_revnet.config import loading
from official_revnet.errors import InputError
from official_revnet.garden import backbones
from official_revnet.garden.fields import trainer_fields
from official_revnet.garden.step import TrainStep
from official_revnet.reversible import recompute

FIELD = "trainer.recompute_backbone"


@pytest.fixture(autouse=True)
def few_blocks(monkeypatch):
    stock.shorten(monkeypatch)


@pytest.fixture
def recomputed_calls(monkeypatch):
    calls, original = [], recompute.recomputed

    def counted(*args, **kwargs):
        calls.append(args[2])
        return original(*args, **kwargs)

    monkeypatch.setattr(recompute, "recomputed", tf.autograph.experimental.do_not_convert(counted))
    return calls


def batch():
    return tf.random.normal([8, 32, 32, 3]), tf.range(8) % 3


@pytest.mark.parametrize(
    ("name", "blocks", "in_a_graph"),
    [
        ("resnet", 4, True),
        ("basic_resnet", 4, False),
        ("dilated_resnet", 4, False),
        ("mobilenet", 7, False),
        ("efficientnet", 4, False),
        ("vit", 2, False),
    ],
)
def test_gradients_and_statistics_equal_model_gardens_with_stochastic_depth(
    name, blocks, in_a_graph, monkeypatch, tmp_path, recomputed_calls
):
    config, (images, labels) = stock.config(name, {FIELD: True}), batch()
    step = TrainStep.build(config)
    for weight in step.model.trainable_variables:  # Some start at zero, which hides gradients.
        weight.assign_add(tf.random.normal(weight.shape, stddev=0.05))
    plain = task_factory.get_task(config.task).build_model()
    path = tf.train.Checkpoint(model=step.model).write(f"{tmp_path}/recomputed")
    tf.train.Checkpoint(model=plain).read(path).assert_consumed()
    keys = tf.train.list_variables(tf.train.Checkpoint(model=plain).write(f"{tmp_path}/plain"))
    assert keys == tf.train.list_variables(path)

    draws, uniform = [], tf.random.uniform

    def noted(*args, **kwargs):
        draws.append(uniform(*args, **kwargs))
        return draws[-1]

    def gradients_and_draws():
        return [gradient for gradient, _ in step.gradients((images, labels))[1]], list(draws)

    monkeypatch.setattr(tf.random, "uniform", tf.autograph.experimental.do_not_convert(noted))
    gradients, drawn = (tf.function(gradients_and_draws) if in_a_graph else gradients_and_draws)()
    assert len(recomputed_calls) == blocks

    # The plain network gets the first pass's numbers. The replays had to draw theirs again.
    first_pass = drawn[: len(drawn) // 2]
    assert np.min(first_pass) < 0.2 < 0.6 < np.max(first_pass)  # Some were dropped, and some kept.
    monkeypatch.setattr(tf.random, "uniform", lambda *_, **__: first_pass.pop(0))
    with tf.GradientTape() as tape:
        logits = plain(images, training=True)
        loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
    assert not first_pass
    assert compare.relative_error(gradients, tape.gradient(loss, plain.trainable_variables)) < 1e-4
    for ours, theirs in zip(step.model.get_weights(), plain.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6)


def test_a_list_recomputes_the_stages_that_it_names(recomputed_calls):
    config = stock.config("efficientnet", {FIELD: [False, True, False]})
    step = TrainStep.build(config)
    step.model(batch()[0])
    assert len(recomputed_calls) == 2
    backbones.find(config).set_policies(step.model, "store")
    step.model(batch()[0])
    assert len(recomputed_calls) == 2
    with pytest.raises(InputError, match="has 2 entries, but this efficientnet has 3 stages"):
        TrainStep.build(stock.config("efficientnet", {FIELD: [True, False]}))


def test_building_a_vit_leaves_the_config_as_a_rerun_will_find_it():
    config = stock.config("vit")
    TrainStep.build(config)
    assert config.as_dict() == stock.config("vit").as_dict()


@pytest.mark.parametrize(
    ("changes", "fix"),
    [
        ({"task.model.backbone.type": "revnet"}, f"set {tiny.REVNET}.backprop to reverse or"),
        ({"task.model.backbone.type": "spinenet"}, "spinenet backbone cannot.*accumulation_steps"),
        ({"task.freeze_backbone": True}, "freeze_backbone.*Remove it"),
    ],
)
def test_it_is_refused_where_it_could_have_no_effect(changes, fix):
    config = loading.load("resnet_imagenet", [], commands.nested({FIELD: True, **changes}))
    with pytest.raises(InputError, match=fix):
        TrainStep.build(config)


def test_a_run_that_recomputes_nothing_stores_a_config_that_model_garden_reads():
    config = stock.config("resnet", {FIELD: True})
    config = config.replace(**backbones.find(config).changes_for(["store"] * 4))
    trainer = trainer_fields.without_unused(config.as_dict()["trainer"])
    stored = yaml.safe_load(yaml.safe_dump({"trainer": trainer}))
    exp_factory.get_exp_config("resnet_imagenet").override(stored, is_strict=True)
    assert "recompute_backbone" not in trainer
