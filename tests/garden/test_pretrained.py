"""`pretrained` in experiments and commands."""

import numpy as np
import pytest
import tensorflow as tf
import yaml
from official.core import exp_factory, task_factory
from official.modeling import optimization
from official.vision.modeling import backbones
from support import commands, datasets, hub, in_process, jobs, reference_resnet, tiny

import official_revnet
from official_revnet import batches, registry_imports  # noqa: F401
from official_revnet.config import loading
from official_revnet.errors import InputError
from official_revnet.garden import pretrained

PRETRAINED = f"{tiny.REVNET}.pretrained"
STORE = {f"{tiny.REVNET}.backprop": "store"}
TENSORS = reference_resnet.generate((1, 4, 1, 1))


@pytest.fixture
def weights(tmp_path):
    return reference_resnet.save(tmp_path / "weights", TENSORS)


def photos(photo_data, name, count=2):
    changes = {k: v for k, v in tiny.photos(photo_data, count).items() if tiny.REVNET not in k}
    return {**changes, PRETRAINED: str(name)}


def train(model_dir, changes, experiment="revnet_imagenet", **flags):
    return jobs.train(None, changes, experiment=experiment, model_dir=model_dir, **flags)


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
    with hub.serving(weights, tmp_path / "cache") as downloads:
        resnet = commands.nested(changes | {f"{tiny.REVNET}.layout": "resnet"})
        plan = in_process.revnet("plan", flags[0], f"--params_override={resnet}", "--memory=1GiB")
        assert "recompute" in plan.succeeded().out and "reverse" not in plan.out
        assert not downloads
        printed = train(run, changes, mode="train")
        check = in_process.revnet("check", *flags).succeeded()
        assert len(downloads) == 1
    assert f"Loaded the backbone from {hub.NAME}, revision {hub.COMMIT}" in printed
    assert "angle to store's gradients: 0.0" in check.out
    recorded = yaml.safe_load((run / "params.yaml").read_text())["task"]["model"]["backbone"]
    assert recorded["revnet"].items() >= {"pretrained": hub.NAME, "revision": hub.COMMIT}.items()
    assert 0 < np.abs(stem_kernel(run) - TENSORS["conv1.weight"]).max() < 0.01

    with hub.offline(tmp_path / "empty"):
        assert "Restored" in train(run, changes | {"trainer.train_steps": 4} | STORE)
        in_process.revnet("plan", *flags, f"--model_dir={run}", "--memory=1GiB").succeeded()
        exported = official_revnet.export(run, tmp_path / "model.tflite")
        first, second = (
            [each.score for each in model.predict(datasets.scene(0)[0])[0]]
            for model in map(official_revnet.load, (run, exported))
        )
        np.testing.assert_allclose(first, second, atol=1e-4)
        with pytest.raises(InputError, match="holds another network"):
            train(run, changes | {PRETRAINED: "tests/other"})


def test_weights_that_cannot_be_had_are_refused_before_anything_is_written(
    weights, photo_data, tmp_path
):
    out, changes = tmp_path / "out", photos(photo_data, hub.NAME)
    with hub.serving(weights, tmp_path / "cache"):
        with pytest.raises(InputError, match="has no revision v9"):
            train(out, changes | {f"{tiny.REVNET}.revision": "v9"})
        source = datasets.class_folders(tmp_path / "photos")
        with pytest.raises(InputError, match="a/b is no file or folder, and no model"):
            official_revnet.prepare(source, out, pretrained="a/b")
    with (
        hub.offline(tmp_path / "cache"),
        pytest.raises(InputError, match=f"(?s)Cannot get {hub.NAME}.*network"),
    ):
        train(out, changes)
    assert not out.exists()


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
    """The experiment is the stock ResNet's, whose backbone the shorthand replaces."""
    changes = photos(photo_data, weights, 1) | tiny.steps(1, rate=1e-4)
    (tmp_path / "my.yaml").write_text("task:\n  model:\n    backbone: revnet\n")
    flags = ["--mode=train", "--gin_params=import official_revnet.registry_imports"]
    flags.append(f"--config_file={tmp_path}/my.yaml")
    run, program = tmp_path / "run", "official.vision.train"
    commands.train("resnet_imagenet", run, changes, *flags, program=program).succeeded()
    in_process.revnet("import", run, tmp_path / "ours").succeeded()
    np.testing.assert_allclose(stem_kernel(tmp_path / "ours"), TENSORS["conv1.weight"], atol=0.01)
    assert "stem_filters: 5" in (tmp_path / "ours/params.yaml").read_text()


@pytest.mark.parametrize(
    ("generate", "task", "changes"),
    [
        (datasets.coco, "detection", {"task.model.head.num_convs": 1, **tiny.TWO_LEVELS}),
        (
            datasets.coco,
            "instance_segmentation",
            {
                "task.model.detection_generator.max_num_detections": 4,
                **tiny.ONE_OP_NMS,
                **tiny.TWO_LEVELS,
            },
        ),
        (datasets.voc, "semantic_segmentation", {}),
    ],
)
def test_what_prepare_writes_fine_tunes(generate, task, changes, weights, tmp_path):
    data, source = tmp_path / "data", generate(tmp_path / "source")
    official_revnet.prepare(source, data, task=task, pretrained=weights)
    jobs.train(
        data, changes | tiny.steps(2) | tiny.OWN_NORMS, model_dir=tmp_path / "run", mode="train"
    )
    assert 0 < np.abs(stem_kernel(tmp_path / "run") - TENSORS["conv1.weight"]).max() < 0.01


def test_prepare_chooses_weights_only_when_asked(tmp_path):
    source = datasets.class_folders(tmp_path / "photos")
    assert "--pretrained" in in_process.revnet("prepare", source, tmp_path / "a").succeeded().out
    with hub.offline(tmp_path / "cache"):
        in_process.revnet("prepare", "--pretrained", source, tmp_path / "b").succeeded()
    plain, tuned = (
        loading.load("revnet_imagenet", [f"{tmp_path}/{name}/experiment.yaml"]).task.model
        for name in "ab"
    )
    assert plain.backbone.revnet.pretrained is None
    assert tuned.backbone.revnet.pretrained == "timm/resnet18.a1_in1k"
    assert tuned.backbone.revnet.backprop == "store"
    assert plain.input_size[0] < 128 <= tuned.input_size[0]


def test_tiny_images_keep_the_published_statistics(weights, tmp_path):
    source, data = datasets.class_folders(tmp_path / "icons", size=(32, 32)), tmp_path / "data"
    official_revnet.prepare(source, data, pretrained=weights)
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


# By experiment: whether the network is rewired, with norms that train, and the peak learning rate.
FINE_TUNING_FILES = {
    "revnet_imagenet": (True, 0.0005),
    "retinanet_revnetfpn_coco": (True, 0.0003),
    "maskrcnn_revnetfpn_coco": (False, 0.0001),
    "seg_revnet_pascal": (True, 0.0003),
}


def fine_tuning_file(experiment):
    return commands.ROOT / f"configs/{experiment}_fine_tune.yaml"


def test_no_fine_tuning_file_goes_untested():
    shipped = commands.ROOT.glob("configs/*_fine_tune.yaml")
    assert set(shipped) == set(map(fine_tuning_file, FINE_TUNING_FILES))


@pytest.mark.parametrize("experiment", FINE_TUNING_FILES)
def test_a_fine_tuning_file_gives_the_published_network_and_a_whole_schedule(experiment, weights):
    (rewired, peak), path = FINE_TUNING_FILES[experiment], fine_tuning_file(experiment)
    config = loading.load(experiment, [str(path)], on_this_machine=False)
    model, trainer = config.task.model, config.trainer
    assert f"--experiment={experiment} --config_file=configs/{path.name}" in path.read_text()
    assert model.backbone.revnet.pretrained == "timm/resnet50.a1_in1k"
    assert config.task.init_checkpoint is None  # It would overwrite the published weights.

    block = model.backbone.replace(revnet={"pretrained": str(weights)})
    backbone = backbones.factory.build_backbone(None, block, model.norm_activation)
    images = tf.random.normal([1, 64, 64, 3])
    features = backbone(images, training=False)
    every = 32 // (block.revnet.output_stride or 32)
    expected = reference_resnet.Reference(TENSORS)(images, rewired)["5"]
    np.testing.assert_allclose(features[max(features)][:, ::every, ::every], expected, atol=1e-4)
    assert any("gamma" in each.name for each in backbone.trainable_variables) == rewired
    assert rewired == (config.task.train_data.global_batch_size >= batches.SMALLEST_FOR_NORMS)

    rate = optimization.OptimizerFactory(trainer.optimizer_config).build_learning_rate()
    steps = [0, 500, trainer.train_steps // 2, trainer.train_steps]
    rates = [float(rate(tf.constant(step))) / peak for step in steps]
    np.testing.assert_allclose(rates, [0, 1, 0.5, 0], atol=0.01)
    assert trainer.optimizer_config.learning_rate.cosine.decay_steps == trainer.train_steps
