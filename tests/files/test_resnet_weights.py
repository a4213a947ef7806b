import json
import pickle
import re

import ml_dtypes
import numpy as np
import pytest
from support.reference_resnet import generate, save

from official_revnet.errors import InputError
from official_revnet.files import resnet_weights
from official_revnet.files.resnet_weights import Shape

TENSORS = generate()


def as_transformers(key):
    unit = re.fullmatch(r"layer(\d)\.(\d+)\.(.*)", key)
    if key.startswith("fc."):
        return key.replace("fc", "classifier.1")
    place = f"encoder.stages.{int(unit[1]) - 1}.layers.{unit[2]}" if unit else "embedder"
    layer, tensor = (unit[3] if unit else key).rsplit(".", 1)
    kind = "convolution" if layer.startswith("conv") or layer.endswith(".0") else "normalization"
    part = "shortcut" if "downsample" in layer else f"layer.{int(layer[-1]) - 1}"
    return f"resnet.{place}.{part if unit else 'embedder'}.{kind}.{tensor}"


@pytest.mark.parametrize(
    "shape",
    [
        Shape(4, [4, 8, 16, 32], None, [2, 2, 2, 2]),
        Shape(4, [4, 8, 16, 32], None, [3, 4, 6, 3]),
        Shape(4, [16, 32, 64, 128], [4, 8, 16, 32], [3, 4, 23, 3]),
        Shape(4, [16, 32, 64, 128], [4, 8, 16, 32], [3, 8, 36, 3]),
        Shape(4, [16, 32, 64, 128], [8, 16, 32, 64], [3, 4, 6, 3]),
    ],
    ids=["18", "34", "101", "152", "wide 50"],
)
@pytest.mark.parametrize(
    "rename",
    [
        str,
        as_transformers,
        lambda key: as_transformers(key).removeprefix("resnet."),
        "module.{}".format,
    ],
    ids=["timm", "transformers", "transformers without a head", "wrapped"],
)
def test_each_depth_is_read_in_order_under_each_naming(shape, rename, tmp_path):
    tensors = generate(shape.block_repeats, shape.filters, shape.bottleneck_filters, 4)
    path = save(tmp_path, {rename(key): each for key, each in tensors.items()})

    weights = resnet_weights.read(str(tmp_path))

    assert weights.shape == shape == resnet_weights.shape_of(str(path))
    expected = [each for key, each in tensors.items() if each.ndim and not key.startswith("fc")]
    for actual, stored in zip(
        (x for layer in weights.layers for x in layer), expected, strict=True
    ):
        assert np.array_equal(actual, stored.transpose(2, 3, 1, 0) if stored.ndim == 4 else stored)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64])
def test_other_precisions_are_read(dtype, tmp_path):
    save(tmp_path, {key: each.astype(dtype) for key, each in TENSORS.items()}, "mine.safetensors")
    gamma = resnet_weights.read(str(tmp_path)).layers[0][1]
    np.testing.assert_allclose(gamma.astype(float), TENSORS["bn1.weight"], rtol=0.01)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"layer2.1.conv2.weight": np.zeros([4, 2, 3, 3])}, r"shape \(4, 2, 3, 3\), not"),
        ({"layer2.1.se.fc1.weight": np.zeros([4])}, "also has layer2.1.se"),
        ({"layer2.1.se.fc.0.weight": np.zeros([4])}, "also has layer2.1.se"),
        ({"layer2.3.bn2.running_var": None}, "lacks layer2.3.bn2.running_var"),
        ({"conv1.weight": None}, "not a plain ImageNet ResNet"),
        ({"conv1.weight": np.zeros([5])}, "not a plain ImageNet ResNet"),
        ({**dict.fromkeys(TENSORS), "cls_token": np.zeros([4])}, "lacks a ResNet's stem"),
        ({"bn1.bias": np.full([5], np.nan)}, "bn1.bias .* finite"),
        ({"bn1.bias": np.zeros([5], np.int8)}, "quantized"),
    ],
    ids=["resnext", "se", "se as a list", "part", "no stem", "odd stem", "vit", "nan", "int8"],
)
def test_other_tensors_are_refused(changes, message, tmp_path):
    tensors = {key: each for key, each in (TENSORS | changes).items() if each is not None}
    with pytest.raises(InputError, match=message):
        resnet_weights.read(str(save(tmp_path, tensors)))


@pytest.mark.parametrize(
    "description",
    [
        {"architecture": "resnetblur50"},
        {"model_type": "resnet", "downsample_in_bottleneck": True},
        {"model_type": "resnet", "hidden_act": "silu"},
        {"architecture": "resnet50", "pretrained_cfg": {"mean": [0.5, 0.5, 0.5]}},
    ],
    ids=str,
)
def test_another_function_under_the_same_keys_is_refused(description, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(description))
    with pytest.raises(InputError, match="not a plain ImageNet ResNet: its"):
        resnet_weights.read(str(save(tmp_path)))


@pytest.mark.parametrize("read", [resnet_weights.read, resnet_weights.shape_of])
def test_bad_files_and_names_are_refused(read, tmp_path):
    whole = save(tmp_path / "good").read_bytes()
    files = {
        "cut/model.safetensors": whole[:-4],
        "empty/model.safetensors": b"",
        "renamed/model.safetensors": pickle.dumps({}),
        "pickled/pytorch_model.bin": pickle.dumps({}),
        "two/a.safetensors": whole,
        "two/b.safetensors": whole,
        "described/model.safetensors": whole,
        "described/config.json": b"{",
    }
    for name, contents in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(contents)
    messages = {
        **dict.fromkeys(("cut", "empty", "renamed"), "cut short"),
        **dict.fromkeys(("pickled", "pickled/pytorch_model.bin"), "pickle is never opened"),
        "two": "Name one",
        "described": "config.json is damaged",
        "missing.safetensors": "no file or folder",
    }
    for name, message in messages.items():
        with pytest.raises(InputError, match=message):
            read(str(tmp_path / name))
    with pytest.raises(InputError, match="whole name"):
        read("resnet50")


def test_a_local_files_revision_is_its_checksum(tmp_path):
    path = str(save(tmp_path))
    revision = resnet_weights.read(path).revision
    assert resnet_weights.read(path, revision).revision == revision
    save(tmp_path, generate(stem=4))
    with pytest.raises(InputError, match=f"not {revision}"):
        resnet_weights.read(path, revision)
