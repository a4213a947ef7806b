"""What Model Garden's own trainer makes of a user's YAML, with the plugin imported."""

import types

import pytest
from official.core import task_factory, train_utils

from official_revnet import RevNet, registry_imports  # noqa: F401
from official_revnet.errors import InputError
from official_revnet.garden.fields import trainer_fields

SHORTHAND = "task:\n  model:\n    backbone: revnet\n"


@pytest.fixture
def parse(tmp_path):
    def parse_text(text, override="", experiment="resnet_imagenet"):
        (file := tmp_path / "my.yaml").write_text(text)
        flags = Flags(experiment=experiment, config_file=[str(file)], params_override=override)
        return train_utils.parse_configuration(flags, print_return=False)

    return parse_text


class Flags(types.SimpleNamespace):
    tpu = None

    def __contains__(self, name):
        return hasattr(self, name)


def test_the_shorthand_builds_the_backbone(parse):
    narrow = "{task: {model: {backbone: {revnet: {filters: [4], block_repeats: [1]}}}}}"
    backbone = task_factory.get_task(parse(SHORTHAND, narrow).task).build_model().backbone
    assert isinstance(backbone, RevNet)
    assert backbone.output_specs["2"][-1] == 16
    from_flag = parse("trainer: {}", "task.model.backbone=revnet")
    assert from_flag.as_dict() == parse(SHORTHAND).as_dict()


@pytest.mark.parametrize(
    "experiment", ["retinanet_resnetfpn_coco", "maskrcnn_resnetfpn_coco", "seg_deeplabv3_pascal"]
)
def test_the_shorthand_drops_only_the_checkpoint_of_the_stock_backbone(experiment, parse):
    task = parse(SHORTHAND, experiment=experiment).task
    assert (task.model.backbone.type, task.init_checkpoint) == ("revnet", None)
    own = parse("task: {init_checkpoint: mine}", "task.model.backbone=revnet", experiment)
    assert own.task.init_checkpoint == "mine"


@pytest.mark.parametrize("name", trainer_fields.TrainerConfig.__annotations__)
def test_a_field_of_our_trainer_is_refused_unless_it_changes_nothing(name, parse):
    with pytest.raises(InputError, match=f"trainer.{name} is 2.*`revnet train`"):
        parse(f"trainer: {{{name}: 2}}")
    default = getattr(trainer_fields.TrainerConfig, name)
    text = f"trainer: {{{name}: {'null' if default is None else default}, train_steps: 7}}"
    assert parse(text).trainer.train_steps == 7
