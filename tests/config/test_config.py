"""Config as people type it."""

from pathlib import Path

import pytest
import yaml
from official.core import train_utils
from support import commands

from official_revnet import registry_imports  # noqa: F401
from official_revnet.config import loading
from official_revnet.errors import InputError
from official_revnet.garden import garden_internals
from official_revnet.garden.tasks import experiments
from official_revnet.runs import model_dirs

CLEAN = """\
task:
  model:
    input_size: [224, 224, 3]
    backbone: {type: revnet}
    norm_activation:
      use_sync_bn: false
      norm_epsilon: 0.0001
  train_data:
    input_path: HOME/données/*
    shuffle_buffer_size: 1500
trainer:
  train_steps: 10000
""".replace("HOME", str(Path.home()))


@pytest.fixture
def load(tmp_path):
    def load_text(text, experiment="resnet_imagenet"):
        (tmp_path / "my.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return loading.load(experiment, [str(tmp_path / "my.yaml")]).as_dict()

    return load_text


def changed(old, new):
    assert old in CLEAN
    return CLEAN.replace(old, new)


def test_the_clean_form_takes_effect(load):
    config = load(CLEAN)
    assert config["task"]["model"]["backbone"]["revnet"]["model_id"] == 56
    assert config["task"]["model"]["norm_activation"]["norm_epsilon"] == 1e-4
    assert config["trainer"]["train_steps"] == 10_000


@pytest.mark.parametrize(
    "text",
    [
        changed("{type: revnet}", "revnet"),
        changed("revnet", "RevNet"),
        changed("revnet}", 'revnet, revnet: {model_id: "56"}}'),
        changed("revnet}", "revnet, revnet: {model_id: 56.0}}"),
        changed("1500", "1.5e3"),
        changed("0.0001", '"1e-4"'),
        changed("10000", "1e4"),
        changed("false", '"false"'),
        changed("[224, 224, 3]", "224"),
        changed("[224, 224, 3]", "[224, 224]"),
        changed(str(Path.home()) + "/", "~/"),
        changed("\n", "\r\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
    ],
    ids=lambda _: "",
)
def test_same_result_as_the_clean_form(text, load):
    assert repr(load(text)) == repr(load(CLEAN))


def test_same_result_from_params_override(load):
    override = (
        "task.model.backbone=RevNet, task.model.input_size=224,trainer.train_steps=1e4,task.model"
        '.norm_activation={use_sync_bn: "false", norm_epsilon: 1e-4},task.train_data.input_path='
        "~/données/*,task.train_data.shuffle_buffer_size=1.5e3"
    )
    assert repr(loading.load("resnet_imagenet", [], override).as_dict()) == repr(load(CLEAN))


@pytest.mark.parametrize("text", ["", "# Nothing yet.\n", "task:\n"])
def test_an_empty_file_changes_nothing(text, load):
    assert load(text) == loading.load("resnet_imagenet").as_dict()


def in_task(line, train_data_line=""):
    return changed("  train_data:\n", f"  {line}\n  train_data:\n    {train_data_line}\n")


def optimization(text):
    return f"{CLEAN}  optimizer_config: {text}\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (changed("train_steps", "train_stesp"), "line 12: trainer.train_stesp.*mean train_steps"),
        (changed("  train_steps", "\ttrain_steps"), "line 12: .*tabs"),
        (CLEAN + "task: {}", "line 13: task appears twice"),
        (changed("type: revnet", "revnet: {model_id: 38}"), "would be ignored.*type: revnet"),
        (optimization("{optimizer: {adam: {}}}"), "optimizer.adam would be ignored"),
        (optimization("{learning_rate: {cosine: {}}}"), "cosine would be ignored"),
        (changed("revnet}", "revnet, revnet: {model_id: 50}}"), "38, 56, 104, 110, 164"),
        (changed("revnet}", "revnet, revnet: {filters: [8, 8]}}"), "differ in length"),
        (changed("revnet}", "revnet, revnet: {backprop: [store]}}"), "1 entries for 4 stages"),
        (changed("revnet}", "revnet, revnet: {output_stride: 12}}"), "4, 8, 16, 32"),
        (optimization("{learning_rate: {stepwise: {values: [1]}}}"), "one more value"),
        (changed("  train_data:", "  validation_data:\n    is_training: true"), "is_training is"),
        (changed("type: revnet", "type: "), "backbone.type has no value"),
        (changed("10000", "10.5"), "train_steps is '10.5'. Give a whole number"),
        (changed("0.0001", "-1"), "must be above 0"),
        (changed("false", "maybe"), "true or false"),
        (changed("revnet}", "revnet, revnet: {kernel_initializer: he}}"), "Give he_fan_out"),
        (optimization("{ema: {}, optimizer: sgd_experimental}"), "cannot wrap sgd_experimental"),
        (
            in_task("losses: {one_hot: true}", "mixup_and_cutmix: {}"),
            "needs task.losses.one_hot: f",
        ),
        (in_task("validation_data: {mixup_and_cutmix: {}}"), "Move it to train_data"),
        (
            in_task(
                "losses: {one_hot: false}\n"
                "  evaluation: {report_per_class_precision_and_recall: true}"
            ),
            "needs one label per image",
        ),
    ],
    ids=lambda _: "",
)
def test_a_message_names_the_file_the_key_and_the_fix(text, message, load):
    with pytest.raises(InputError, match=f"my.yaml, .*{message}"):
        load(text)


def test_an_unknown_experiment_lists_the_known():
    with pytest.raises(InputError, match=r"Did you mean revnet_digits.*revnet_imagenet"):
        loading.load("revnet_digit")


def vision_experiments():
    for name in garden_internals.EXPERIMENTS:
        if "video" not in name and name not in ("image_classification", "semantic_segmentation"):
            yield name


@pytest.mark.parametrize("name", list(vision_experiments()))
def test_params_yaml_reads_back_whoever_wrote_it(name, tmp_path):
    config = loading.load(name)
    model_dirs.write(str(tmp_path), name, config.as_dict(), None)
    train_utils.serialize_config(config, str(tmp_path / "stock"))
    for path in tmp_path.rglob("params.yaml"):
        again = loading.load(name, [str(path)])
        assert plain(again) == plain(config)


def plain(config):
    return yaml.safe_load(yaml.safe_dump(config.as_dict()))


@pytest.mark.parametrize("name", experiments.FACTORIES)
def test_each_experiment_has_a_file_that_restates_it(name):
    path = commands.ROOT / f"configs/{name}.yaml"
    assert plain(loading.load(name, [str(path)])) == plain(loading.load(name))


@pytest.mark.parametrize("variant", ["one_gpu", "accumulated", "multi_gpu", "tpu"])
def test_imagenet_variants_scale_the_recipe_with_their_batch(variant):
    """Only reads the file: nothing here looks for a TPU."""
    stock = loading.load("revnet_imagenet")
    ours = loading.load(
        "revnet_imagenet", [f"{commands.ROOT}/configs/revnet_imagenet_{variant}.yaml"]
    )

    def per_image(config):
        batch, schedule = config.task.train_data.global_batch_size, config.trainer.optimizer_config
        steps = [config.trainer.train_steps, schedule.warmup.linear.warmup_steps]
        stepwise = schedule.learning_rate.stepwise
        rates = [rate / batch for rate in stepwise.values]
        return rates + [each * batch for each in (*steps, *stepwise.boundaries)]

    assert per_image(ours) == pytest.approx(per_image(stock), rel=0.01)
