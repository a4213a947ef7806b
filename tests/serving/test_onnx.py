"""An ONNX file gives its run's results, and is written in little memory."""

import math

import numpy as np
import onnx
import pytest
import tf2onnx
from support import datasets

import official_revnet
from official_revnet.errors import InputError
from official_revnet.images.image_sources import Decoded
from official_revnet.serving import opening


@pytest.mark.parametrize("run", ["photo_run", "deeplab_run"])
def test_each_image_of_a_batch_gets_the_logits_of_the_run(run, request, exported):
    run = request.getfixturevalue(run)
    images = [datasets.scene(index)[0] for index in range(3)]
    images += [datasets.noisy(colour, (96, 64), 0) for colour in datasets.COLOURS.values()]
    models = (opening.open_model(str(each), print) for each in (run, exported(run, "a.onnx")))
    expected, actual = (
        [x["logits"] for _, x in m.outputs_of(enumerate(map(Decoded, images)))] for m in models
    )
    # No image's logits would pass for another's, so a file that ignored its input would fail.
    gaps = [np.abs(a - b).max() for index, a in enumerate(expected) for b in expected[:index]]
    assert min(gaps) > 100 * 1e-4
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_a_file_has_its_class_names_and_must_be_whole(photo_run, exported, tmp_path):
    file = exported(photo_run, "a.onnx")
    assert official_revnet.load(file).class_names == list(datasets.COLOURS)
    (tmp_path / "cut.onnx").write_bytes(file.read_bytes()[:999])
    with pytest.raises(InputError, match="not a whole ONNX file"):
        official_revnet.load(tmp_path / "cut.onnx")


def test_the_converter_never_holds_the_kernels(photo_run, monkeypatch, tmp_path):
    """It would make dozens of copies of them."""
    convert, given = tf2onnx.convert.from_function, []

    def noting_the_result(*arguments, **options):
        result = convert(*arguments, **options)
        given.extend(each.dims for each in result[0].graph.initializer)
        return result

    monkeypatch.setattr(tf2onnx.convert, "from_function", noting_the_result)
    graph = onnx.load(official_revnet.export(photo_run, tmp_path / "a.onnx")).graph

    assert max(map(math.prod, given)) <= 16  # The norms' vectors.
    assert [each.name for each in graph.input] == ["inputs"]
    kernels = {each.name for each in graph.initializer if len(each.dims) == 4}
    assert len(kernels) > 16
    assert {node.op_type for node in graph.node if kernels & {*node.input}} == {"Conv"}


def test_a_detector_suppresses_boxes_without_a_loop(retinanet_run, exported):
    """A loop's constants would take the converter 400 MiB for each class."""
    kinds = {node.op_type for node in onnx.load(exported(retinanet_run, "a.onnx")).graph.node}
    assert "NonMaxSuppression" in kinds and "Loop" not in kinds
