"""The checks that a pipeline makes before training."""

import pytest
from official.core import task_factory
from support import commands, tiny

from official_revnet import registry_imports  # noqa: F401
from official_revnet.config import loading
from official_revnet.garden.tasks import inputs


@pytest.mark.parametrize(("side", "checked"), [(64, 24), (2048, 16)])
def test_fewer_records_are_checked_first_when_the_input_is_large(side, checked, photo_data):
    changes = {**tiny.records(photo_data, batch=2), "task.model.input_size": side}
    task = task_factory.get_task(loading.load("revnet_imagenet", [], commands.nested(changes)).task)
    pipeline = inputs.Pipeline(task, "train_data")
    pipeline.build()
    counts, read = [], pipeline._read
    pipeline._read = lambda *arguments: counts.append(read(*arguments)) or counts[-1]
    pipeline.check_first_records()
    assert counts == [checked]
