"""`--epochs` and its fellows, and configs that follow their folders."""

import json
import shutil

import pytest
from support import commands, tiny

from official_revnet import registry_imports  # noqa: F401
from official_revnet.config import loading
from official_revnet.config.plain_flags import PlainFlags
from official_revnet.errors import InputError
from official_revnet.runs import model_dirs


def load(data, override=None, **flags):
    files = [f"{data}/experiment.yaml"]
    return loading.load("revnet_imagenet", files, override, plain=PlainFlags(**flags))


def test_the_schedule_follows_the_epochs_the_batch_and_the_rate(photo_data):
    config = load(photo_data, epochs=100, batch_size=4, learning_rate=0.5)
    trainer, schedule = config.trainer, config.trainer.optimizer_config
    assert trainer.train_steps == schedule.learning_rate.cosine.decay_steps == 100 * 24 / 4
    assert schedule.learning_rate.cosine.initial_learning_rate == 0.5
    assert schedule.warmup.linear.warmup_steps == 600 / 20
    assert trainer.validation_interval == trainer.checkpoint_interval == 600 / 5
    assert config.task.validation_data.global_batch_size == 4


def test_another_batch_keeps_the_epochs(photo_data):
    before, after = load(photo_data), load(photo_data, batch_size=4)
    images = [x.trainer.train_steps * x.task.train_data.global_batch_size for x in (before, after)]
    assert images[0] == images[1]


def test_a_stepwise_schedule_keeps_its_shape_on_data_without_a_manifest(photo_data):
    records = {k: v for k, v in tiny.records(photo_data).items() if k.endswith("path")}
    stock, changed = (
        loading.load("revnet_imagenet", [], commands.nested(records), plain=flags).trainer
        for flags in (None, PlainFlags(epochs=900, batch_size=8, learning_rate=0.2))
    )
    assert changed.train_steps == 900 * 24 / 8
    old, new = (each.optimizer_config.learning_rate.stepwise for each in (stock, changed))
    shares = [each / stock.train_steps for each in old.boundaries]
    assert [each / changed.train_steps for each in new.boundaries] == pytest.approx(shares, 1e-2)
    assert new.values == pytest.approx([0.2 * each / old.values[0] for each in old.values])


def test_patience_counts_epochs_and_keeps_the_best():
    config = loading.load("revnet_digits", plain=PlainFlags(patience=3, batch_size=100))
    assert config.trainer.validation_interval == 15  # 1,437 images.
    assert config.trainer.best_checkpoint_eval_metric == "balanced_skill"


@pytest.mark.parametrize(
    ("override", "flag"),
    [
        ("trainer.train_steps=9", "epochs"),
        (f"{tiny.SCHEDULE}.cosine.initial_learning_rate=1", "learning_rate"),
    ],
)
def test_a_flag_and_an_override_of_the_same_thing_are_refused(override, flag, photo_data):
    with pytest.raises(InputError, match=f"--{flag} and trainer"):
        load(photo_data, override, **{flag: 2})


def test_a_copy_of_prepared_data_reads_its_own_records(photo_data, tmp_path):
    copy = shutil.copytree(photo_data, tmp_path / "copy")
    assert load(copy).task.train_data.input_path == f"{copy}/train-*.tfrecord"


def test_a_folder_without_a_manifest_is_followed_once_its_old_place_is_gone(photo_data, tmp_path):
    copy = shutil.copytree(photo_data, tmp_path / "copy")
    (copy / "prepared.json").unlink()
    assert load(copy).task.train_data.input_path == f"{photo_data}/train-*.tfrecord"
    file = copy / "experiment.yaml"
    file.write_text(file.read_text().replace(str(photo_data), str(tmp_path / "gone")))
    assert load(copy).task.validation_data.input_path == f"{copy}/val-*.tfrecord"


def test_params_hold_no_field_that_model_garden_lacks_unless_it_is_used(digits_run):
    assert not {"patience", "seed"} & set(model_dirs.stored_params(str(digits_run))["trainer"])
    assert json.loads((digits_run / "revnet.json").read_text())["format"] == 1
