"""The precision that a run gets, and cards that TensorFlow cannot use. The cards are pretended."""

import pytest
import tensorflow as tf
import yaml
from support import cards, commands, jobs, tiny

import official_revnet
from official_revnet import registry_imports  # noqa: F401
from official_revnet.cli import plan as plan_command
from official_revnet.config import loading
from official_revnet.errors import InputError
from official_revnet.hardware import gpus, precision
from official_revnet.planning import plans

KEY = "runtime.mixed_precision_dtype"


def precision_of(changes=None, experiment="revnet_imagenet", files=()):
    config = loading.load(experiment, files, commands.nested(changes or {}), on_this_machine=False)
    return precision.name_of(config.runtime)


def recorded(run):
    return yaml.safe_load((run / "params.yaml").read_text())["runtime"]["mixed_precision_dtype"]


@pytest.mark.parametrize(
    ("capabilities", "expected"),
    [
        ([], "float32"),
        ([None], "float32"),
        ([cards.PASCAL], "float32"),
        ([cards.VOLTA], "float16"),
        ([cards.TURING], "float16"),
        ([cards.AMPERE], "bfloat16"),
        ([(8, 9)], "bfloat16"),
        ([(9, 0)], "bfloat16"),
        ([cards.RTX_50], "bfloat16"),
        ([cards.AMPERE, cards.TURING], "float16"),
    ],
)
def test_each_generation_of_card_gets_its_precision(capabilities, expected, monkeypatch, box_data):
    cards.pretend(monkeypatch, *capabilities)
    assert precision_of() == precision_of(experiment="resnet_imagenet") == expected
    assert precision_of({}, "retinanet_revnetfpn_coco", [f"{box_data}/experiment.yaml"]) == expected


def test_only_the_cards_in_use_count_and_a_named_precision_stays(monkeypatch):
    cards.pretend(monkeypatch, cards.AMPERE, cards.PASCAL)
    assert precision_of({"runtime.num_gpus": 1}) == "bfloat16"
    assert precision_of({"runtime.num_gpus": 0}) == "float32"
    for named, expected in ("float32", "float32"), (None, "float32"), ("float16", "float16"):
        assert precision_of({"runtime.num_gpus": 1, KEY: named}) == expected


def test_prepared_data_names_no_precision_for_model_gardens_trainer_to_read(photo_data):
    assert "runtime" not in yaml.safe_load((photo_data / "experiment.yaml").read_text())


def test_the_choice_is_printed_and_recorded_and_a_resumed_run_keeps_it(
    photo_data, tmp_path, monkeypatch
):
    """The CPU runs what was chosen for a Volta."""
    monkeypatch.setattr(precision, "choose", lambda runtime: "float16")
    text = jobs.train(photo_data, jobs.SMALLEST, model_dir=tmp_path, epochs=1)
    assert "The precision is float16 with loss scaling" in text
    assert recorded(tmp_path) == "float16"
    assert any("loss_scale" in name for name, _ in tf.train.list_variables(str(tmp_path)))

    monkeypatch.setattr(precision, "choose", lambda runtime: "bfloat16")
    for epochs, folder in (2, photo_data), (3, tmp_path):
        text = jobs.train(folder, model_dir=tmp_path, epochs=epochs)
        assert "Extending" in text
        assert recorded(tmp_path) == "float16"


@pytest.mark.parametrize("is_ours", [True, False])
def test_a_run_from_before_the_choice_stays_in_float32(is_ours, digits_copy, monkeypatch):
    params = yaml.safe_load((digits_copy / "params.yaml").read_text())
    params["runtime"]["mixed_precision_dtype"] = None
    (digits_copy / "params.yaml").write_text(yaml.safe_dump(params))
    if not is_ours:
        (digits_copy / "revnet.json").unlink()
    monkeypatch.setattr(precision, "choose", lambda runtime: "bfloat16")

    text = jobs.train(None, tiny.digits(6), experiment="revnet_digits", model_dir=digits_copy)

    assert "The precision is float32." in text
    assert "Finished at step 6" in text
    assert recorded(digits_copy) is None


def test_a_plan_for_a_gpu_follows_the_choice():
    def plan(changes):
        changes |= {"runtime.num_gpus": 1, f"{tiny.REVNET}.filters": [8]}
        changes[f"{tiny.REVNET}.block_repeats"] = [1]
        config = loading.load("revnet_cifar10", [], commands.nested(changes), on_this_machine=False)
        return plans.make(config, 2**34)

    chosen, full = plan({}), plan({KEY: "float32"})
    assert "The precision is bfloat16." in "".join(plan_command.describe(chosen))
    assert sum(chosen.uniform["store"].kept) < 0.6 * sum(full.uniform["store"].kept)


@pytest.fixture
def failing_casts(monkeypatch):
    def fail(*_):
        raise tf.errors.InternalError(None, None, "failed with 'CUDA_ERROR_INVALID_HANDLE'")

    monkeypatch.setattr(tf, "cast", fail)


@pytest.mark.parametrize("job", ["train", "export", "evaluate", "load"])
def test_a_card_that_tensorflow_has_no_code_for_is_explained_before_anything_is_written(
    job, photo_data, photo_run, tmp_path, monkeypatch, failing_casts
):
    cards.pretend(monkeypatch, cards.RTX_50)
    out = tmp_path / "out"
    call = {
        "train": lambda: jobs.train(photo_data, {"runtime.num_gpus": 0}, model_dir=out),
        "export": lambda: official_revnet.export(photo_run, out),
        "evaluate": lambda: official_revnet.evaluate(photo_run, photo_data, output_dir=out),
        "load": lambda: official_revnet.load(photo_run),
    }[job]
    message = r"Test Card.*capability 12\.0.*CUDA_VISIBLE_DEVICES=-1.*CUDA_ERROR_INVALID_HANDLE"
    with pytest.raises(InputError, match=message):
        call()
    assert not [*tmp_path.iterdir()]


def test_only_such_a_card_is_tried_and_one_that_works_is_used(monkeypatch):
    tried, cast = [], tf.cast
    monkeypatch.setattr(tf, "cast", lambda *arguments: tried.append(1) or cast(*arguments))
    cards.pretend(monkeypatch, cards.AMPERE, cards.RTX_50)
    gpus.check_usable()
    assert len(tried) == 1
