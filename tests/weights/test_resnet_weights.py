import json
import pickle
import re

import huggingface_hub
import ml_dtypes
import numpy as np
import pytest
from support import hub
from support.reference_resnet import generate, save

from official_revnet.errors import InputError
from official_revnet.weights import resnet_weights
from official_revnet.weights.resnet_weights import Shape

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


TIMM = {"architecture": "resnet50"}
CONFIG, PREPROCESSOR = "config.json", "preprocessor_config.json"


@pytest.mark.parametrize("name", ["model.safetensors", "mine.safetensors"])
@pytest.mark.parametrize(
    ("file", "description", "named"),
    [
        (CONFIG, {"architecture": "resnetblur50"}, "architecture is resnetblur50"),
        (CONFIG, {"pretrained_cfg": {"architecture": "resnetaa50"}}, "architecture is resnetaa50"),
        (CONFIG, {"model_type": "resnet", "downsample_in_bottleneck": True}, "downsample_in_b"),
        (CONFIG, {"model_type": "resnet", "hidden_act": "silu"}, "hidden_act is silu"),
        (CONFIG, TIMM | {"pretrained_cfg": {"mean": [0.5, 0.5, 0.5]}}, "mean is"),
        (CONFIG, TIMM | {"model_args": {"act_layer": "silu"}}, "act_layer is silu"),
        (CONFIG, TIMM | {"model_args": {"output_stride": 8}}, "output_stride is 8"),
        (CONFIG, TIMM | {"model_args": {"aa_layer": "blur"}}, "model_args set aa_layer to blur"),
        (PREPROCESSOR, {"image_std": [0.5, 0.5, 0.5]}, "image_std is"),
        (PREPROCESSOR, {"image_mean": 0.5}, "image_mean is"),
        (PREPROCESSOR, {"do_normalize": False}, "do_normalize is False"),
        (PREPROCESSOR, {"rescale_factor": 1 / 127.5}, "rescale_factor is"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_function_under_the_same_keys_is_refused(file, description, named, name, tmp_path):
    (tmp_path / file).write_text(json.dumps(description))
    with pytest.raises(InputError, match=f"not a plain ImageNet ResNet: its {named}.*its {file}"):
        resnet_weights.read(str(save(tmp_path, name=name)))


@pytest.mark.parametrize("path", ["resnetblur50.bt_in1k/model", "weights/resnetaa50"])
def test_a_variant_without_a_description_is_refused_by_its_name(path, tmp_path):
    folder, name = path.split("/")
    with pytest.raises(InputError, match=r"architecture is resnet(blur|aa)50, by its name"):
        resnet_weights.read(str(save(tmp_path / folder, name=f"{name}.safetensors")))


@pytest.mark.parametrize(
    ("file", "description"),
    [
        (CONFIG, TIMM | {"pretrained_cfg": None, "model_args": None}),
        (CONFIG, TIMM | {"model_args": {"act_layer": "relu", "aa_layer": None, "drop_rate": 0.1}}),
        (PREPROCESSOR, {"image_mean": np.float32([0.485, 0.456, 0.406]).tolist(), "size": 224}),
    ],
    ids=["null", "model_args", "float32"],
)
def test_settings_that_leave_the_function_alone_are_taken(file, description, tmp_path):
    (tmp_path / file).write_text(json.dumps(description))
    assert resnet_weights.read(str(save(tmp_path))).shape.block_repeats == [1, 4, 2, 1]


@pytest.mark.parametrize(
    ("file", "description"),
    [(CONFIG, {"architecture": "resnetblur50"}), (PREPROCESSOR, {"do_normalize": False})],
    ids=[CONFIG, PREPROCESSOR],
)
def test_weights_from_the_hub_are_never_taken_unchecked(file, description, tmp_path):
    weights, cache = save(tmp_path / "hub"), tmp_path / "cache"
    weights.with_name(file).write_text(json.dumps(description))
    with hub.serving(weights, cache):
        huggingface_hub.hf_hub_download(hub.NAME, weights.name)  # As another library would.
        with hub.offline(cache), pytest.raises(InputError, match=f"Cannot get {hub.NAME}"):
            resnet_weights.read(hub.NAME)
        with pytest.raises(InputError, match=f"by its {file}"):
            resnet_weights.read(hub.NAME)
    with hub.offline(cache), pytest.raises(InputError, match=f"by its {file}"):
        resnet_weights.read(hub.NAME)


def test_weights_that_were_read_once_are_read_offline(tmp_path):
    with hub.serving(save(tmp_path / "hub"), tmp_path / "cache"):
        resnet_weights.read(hub.NAME)
    with hub.offline(tmp_path / "cache"):
        assert resnet_weights.read(hub.NAME).revision == hub.COMMIT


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
