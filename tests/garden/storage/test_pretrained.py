"""`pretrained` in experiments and commands."""

import json

import numpy as np
import pytest
import tensorflow as tf
import yaml
from official.core import exp_factory, task_factory
from support import commands, datasets, hub, reference_resnet, tiny

from official_revnet import registry_imports  # noqa: F401
from official_revnet.data import preparation
from official_revnet.errors import InputError
from official_revnet.garden.config import loading
from official_revnet.garden.storage import pretrained

PRETRAINED = f"{tiny.REVNET}.pretrained"
TENSORS = reference_resnet.generate()


@pytest.fixture
def weights(tmp_path):
    return reference_resnet.save(tmp_path / "weights", TENSORS)


def photos(photo_data, name, count=2):
    changes = {k: v for k, v in tiny.photos(photo_data, count).items() if tiny.REVNET not in k}
    return {**changes, PRETRAINED: str(name)}


def stem_kernel(model_dir):
    reader = tf.train.load_checkpoint(model_dir)
    shapes = reader.get_variable_to_shape_map()
    (key,) = (k for k, shape in shapes.items() if shape[:2] == [7, 7] and "SLOT" not in k)
    return reader.get_tensor(key).transpose(3, 2, 0, 1)


def test_a_run_fetches_once_and_then_never_needs_the_hub(weights, photo_data, tmp_path):
    run, changes = tmp_path / "run", photos(photo_data, hub.NAME) | tiny.constant_rate(1e-4)
    del (
        changes[f"{tiny.SCHEDULE}.cosine.decay_steps"],
        changes[f"{tiny.SCHEDULE}.cosine.initial_learning_rate"],
    )
    del changes["trainer.optimizer_config.warmup.linear.warmup_steps"]
    flags = ["--experiment=revnet_imagenet", f"--params_override={commands.nested(changes)}"]
    with hub.serving(weights, tmp_path / "cache") as (env, downloads):
        resnet = commands.nested(changes | {f"{tiny.REVNET}.layout": "resnet"})
        plan = commands.revnet(
            "plan", flags[0], f"--params_override={resnet}", "--memory=1GiB", env=env
        )
        assert "recompute" in plan.succeeded().out and "reverse" not in plan.out
        assert not downloads
        result = commands.train("revnet_imagenet", run, changes, env=env).succeeded()
        check = commands.revnet("check", *flags, env=env).succeeded()
        assert len(downloads) == 1
    assert f"Loaded the backbone from {hub.NAME}, revision {hub.COMMIT}" in result.out
    assert "angle to store's gradients: 0.0" in check.out
    recorded = yaml.safe_load((run / "params.yaml").read_text())["task"]["model"]["backbone"]
    assert recorded["revnet"].items() >= {"pretrained": hub.NAME, "revision": hub.COMMIT}.items()
    assert 0 < np.abs(stem_kernel(run) - TENSORS["conv1.weight"]).max() < 0.01

    env = hub.offline(tmp_path / "empty")
    longer = changes | {"trainer.train_steps": 4}
    assert "Restored" in commands.train("revnet_imagenet", run, longer, env=env).succeeded().out
    commands.revnet("plan", *flags, f"--model_dir={run}", "--memory=1GiB", env=env).succeeded()
    commands.revnet("export", run, tmp_path / "model.tflite", env=env).succeeded()
    datasets.scene(0)[0].save(image := tmp_path / "photo.png")
    scores = [
        json.loads(commands.revnet("predict", model, image, "--json", env=env).succeeded().out)
        for model in (run, tmp_path / "model.tflite")
    ]
    first, second = ([each["score"] for each in one[0]["predictions"]] for one in scores)
    np.testing.assert_allclose(first, second, atol=1e-4)
    other = changes | {PRETRAINED: "tests/other"}
    commands.train("revnet_imagenet", run, other, env=env).refused("holds another network")


def test_weights_that_cannot_be_had_are_refused_before_anything_is_written(
    weights, photo_data, tmp_path
):
    def train(name, env, **fields):
        changes = photos(photo_data, name) | {f"{tiny.REVNET}.{k}": v for k, v in fields.items()}
        return commands.train("revnet_imagenet", tmp_path / "out", changes, env=env)

    with hub.serving(weights, tmp_path / "cache") as (env, _):
        train(hub.NAME, env, revision="v9").refused("has no revision v9")
        source = datasets.class_folders(tmp_path / "photos")
        wrong = commands.revnet("prepare", source, tmp_path / "out", "--pretrained=a/b", env=env)
        wrong.refused("a/b is no file or folder, and no model")
    train(hub.NAME, hub.offline(tmp_path / "cache")).refused(f"Cannot get {hub.NAME}", "network")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "experiment", ["revnet_cifar10", "retinanet_revnetfpn_coco", "seg_deeplabv3_pascal"]
)
def test_model_gardens_builder_gives_the_published_features_whatever_the_defaults(
    experiment, weights
):
    """Without our config loader, as under Model Garden's own trainer."""
    task = exp_factory.get_exp_config(experiment).task
    revnet = {"pretrained": str(weights)}
    task.model.override({"backbone": {"type": "revnet", "revnet": revnet}})
    task.model.norm_activation.override({"activation": "swish", "norm_epsilon": 0.1})
    images = tf.random.normal([1, *(side or 64 for side in task.model.input_size)])

    actual = task_factory.get_task(task).build_model().backbone(images, training=False)["5"]

    expected = reference_resnet.Reference(TENSORS)(images, rewired=True)["5"]
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_model_gardens_own_trainer_fine_tunes_and_its_run_imports(weights, photo_data, tmp_path):
    changes = photos(photo_data, weights, 1) | tiny.steps(1, rate=1e-4)
    flags = ["--mode=train", "--gin_params=import official_revnet.registry_imports"]
    run, program = tmp_path / "run", "official.vision.train"
    commands.train("revnet_imagenet", run, changes, *flags, program=program).succeeded()
    commands.revnet("import", run, tmp_path / "ours").succeeded()
    np.testing.assert_allclose(stem_kernel(tmp_path / "ours"), TENSORS["conv1.weight"], atol=0.01)
    assert "stem_filters: 5" in (tmp_path / "ours/params.yaml").read_text()


@pytest.mark.parametrize(
    ("generate", "task", "changes"),
    [
        (datasets.coco, "detection", {"task.model.head.num_convs": 1}),
        (
            datasets.coco,
            "instance_segmentation",
            {"task.model.detection_generator.max_num_detections": 4, **tiny.ONE_OP_NMS},
        ),
        (datasets.voc, "semantic_segmentation", {}),
    ],
)
def test_what_prepare_writes_fine_tunes(generate, task, changes, weights, tmp_path):
    data, source = tmp_path / "data", generate(tmp_path / "source")
    report = preparation.prepare(
        source, data, preparation.Request(task=task, pretrained=str(weights))
    )
    changes, config = changes | tiny.steps(2), f"--config_file={data}/experiment.yaml"
    commands.train(report.experiment, tmp_path / "run", changes, config, "--mode=train").succeeded()
    assert 0 < np.abs(stem_kernel(tmp_path / "run") - TENSORS["conv1.weight"]).max() < 0.01


def test_prepare_chooses_weights_only_when_asked(tmp_path):
    source, env = datasets.class_folders(tmp_path / "photos"), hub.offline(tmp_path / "cache")
    assert "--pretrained" in commands.revnet("prepare", source, tmp_path / "a").succeeded().out
    commands.revnet("prepare", "--pretrained", source, tmp_path / "b", env=env).succeeded()
    plain, tuned = (
        loading.load("revnet_imagenet", [f"{tmp_path}/{name}/experiment.yaml"]).task.model
        for name in "ab"
    )
    assert plain.backbone.revnet.pretrained is None
    assert tuned.backbone.revnet.pretrained == "timm/resnet18.a1_in1k"
    assert plain.input_size[0] < 128 <= tuned.input_size[0]


def test_tiny_images_keep_the_published_statistics(weights, tmp_path):
    source, data = datasets.class_folders(tmp_path / "icons", size=(32, 32)), tmp_path / "data"
    preparation.prepare(source, data, preparation.Request(pretrained=str(weights)))
    task = loading.load("revnet_imagenet", [f"{data}/experiment.yaml"]).task
    assert task.model.input_size[0] == 128
    revnet = task.model.backbone.revnet
    assert (revnet.bn_trainable, revnet.layout) == (False, "resnet")
    assert task.model.kernel_initializer == "zeros"
    assert task.train_data.tf_resize_method == task.validation_data.tf_resize_method


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"layout": "paper"}, "pretrained is for a ResNet"),
        ({"layout": "resnet", "backprop": "reverse"}, "Set layout to rewired"),
        ({"stem": "cifar"}, "stem is cifar"),
    ],
)
def test_what_the_user_gave_is_not_overruled(fields, message):
    changes = commands.nested({tiny.REVNET: {"pretrained": "a/b", **fields}})
    with pytest.raises(InputError, match=message):
        loading.load("revnet_cifar10", [], changes)


@pytest.mark.parametrize(("layout", "count"), [("rewired", 1), ("resnet", 0)])
def test_a_frozen_rewired_backbone_gets_a_warning(layout, count, weights):
    revnet = {"pretrained": weights, "layout": layout}
    changes = commands.nested({tiny.REVNET: revnet, "task.freeze_backbone": True})
    config, _ = pretrained.fetch(loading.load("retinanet_revnetfpn_coco", [], changes))
    assert len(pretrained.warnings(config)) == count


@pytest.mark.parametrize("path", sorted(commands.ROOT.glob("configs/*_fine_tune.yaml")), ids=str)
def test_the_fine_tuning_files_load(path):
    config = loading.load(path.stem.removesuffix("_fine_tune"), [str(path)], on_this_machine=False)
    revnet, trainer = config.task.model.backbone.revnet, config.trainer
    layout = "rewired" if revnet.bn_trainable else "resnet"
    assert (revnet.pretrained, revnet.layout) == ("timm/resnet50.a1_in1k", layout)
    assert trainer.optimizer_config.learning_rate.cosine.decay_steps == trainer.train_steps
