"""Faults outside training name their true cause and leave nothing, and users' text stays text."""

import csv
import io
import re
import shlex
import signal
import tomllib

import huggingface_hub
import numpy as np
import pytest
import yaml
from PIL import Image
from support import commands, datasets, prepared, serving

import official_revnet
from official_revnet import errors
from official_revnet.data.recipes import sides
from official_revnet.errors import InputError
from official_revnet.images import drawing
from official_revnet.images.image_sources import Decoded
from official_revnet.serving import picture_files
from official_revnet.weights import weight_files


def jpeg(**options):
    noise = np.random.default_rng(0).integers(0, 255, (96, 128, 3), np.uint8)
    Image.fromarray(noise).save(file := io.BytesIO(), "JPEG", **options)
    return file.getvalue()


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"comment": b"\xff\xd9"}])
def test_a_jpeg_that_ends_in_zeros_is_refused_unless_it_is_whole(options, tmp_path):
    whole, file = jpeg(**options), tmp_path / "a.jpg"
    file.write_bytes(whole + b"trailer\0\0")
    np.testing.assert_array_equal(serving.read(file), Image.open(io.BytesIO(whole)))
    file.write_bytes(whole[: len(whole) // 2].ljust(len(whole), b"\0"))
    with pytest.raises(errors.UnreadableImageError, match="ends in zeros"):
        serving.read(file)


def test_prepare_lists_such_a_jpeg_and_writes_no_formula(tmp_path):
    source = datasets.class_folders(tmp_path / "photos")
    (source / "red/cut.jpg").write_bytes(jpeg()[:3000].ljust(9000, b"\0"))
    for name in ("=1+1.txt", "@SUM(1).txt", "-2.txt", "+3.txt"):
        (source / name).write_text("a note")

    out = official_revnet.prepare(source, tmp_path / "data")

    fates = prepared.fates(out)
    assert "ends in zeros" in fates["red/cut.jpg"][1]
    assert all((source / name).exists() for name in fates)
    with (out / "files.tsv").open(newline="") as file:
        assert not [
            x for row in csv.reader(file, csv.excel_tab) for x in row if re.match("[=@+-]", x)
        ]


@pytest.mark.parametrize(
    ("names", "is_sided"),
    [
        (["left", "right"], True),
        (["Turn Left", "stop", "Turn Right"], True),
        (["turnleft", "turnright"], True),
        (["kidney_L", "kidney_R"], True),
        (["LHand", "RHand"], True),
        (["clockwise", "counter-clockwise"], True),
        (["左手", "右手"], True),
        (["left eye", "right ear"], False),
        (["bright", "dark", "cleft"], False),
        (["lice", "rice"], False),
        (["Left", "left"], False),
    ],
)
def test_names_that_differ_only_in_a_side(names, is_sided):
    assert bool(sides.find_mirrored_pair(names)) == is_sided


def test_such_classes_are_not_mirrored(tmp_path, capsys):
    def mirrors(name):
        file = official_revnet.prepare(source, tmp_path / name) / "experiment.yaml"
        return yaml.safe_load(file.read_text())["task"]["train_data"].get("aug_rand_hflip", True)

    source = datasets.class_folders(tmp_path / "photos", 4, (96, 96))
    assert mirrors("colours")
    (source / "red").rename(source / "arrow_left")
    (source / "blue").rename(source / "arrow_right")
    assert not mirrors("arrows")
    assert "turn the class arrow_left into arrow_right" in capsys.readouterr().out


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("command", ["prepare", "export"])
def test_a_signal_leaves_no_folder_and_no_advice_on_batches(command, number, digits_run, tmp_path):
    source = datasets.class_folders(tmp_path / "photos") if command == "prepare" else digits_run
    owner = {"prepare": "data.survey.measure_sizes", "export": "serving.trained.load"}[command]
    module = "official_revnet." + owner.rpartition(".")[0]
    setup = (
        f"import os, time, {module}\n"
        f"official_revnet.{owner} = lambda *_: (os.kill(os.getpid(), {number:d}), time.sleep(60))"
    )

    result = commands.revnet(command, source, tmp_path / "outputs/out", setup=setup)

    assert result.status == (143 if number == signal.SIGTERM else -9)
    assert ("Stopped by SIGTERM." if number == signal.SIGTERM else "was killed") in result.err
    assert "batch" not in result.err
    assert not [*(tmp_path / "outputs").iterdir()]


def test_a_saved_model_on_a_full_disk(photo_run, tmp_path):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2**16, 2**16))"
    result = commands.revnet("export", photo_run, tmp_path / "out", setup=limit)
    result.refused("Could not make", "File too large", "Nothing was kept")
    assert not [*tmp_path.iterdir()]


def test_a_download_that_breaks_off(monkeypatch):
    def fail(*_, **__):
        raise RuntimeError("Data processing error: CAS service error")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fail)
    with pytest.raises(InputError, match=r"Cannot get tests/absent .*CAS service.*network"):
        weight_files.WeightFile("tests/absent").read()


@pytest.mark.parametrize("name", ["x.onnx", "x.tflite", "x"])
def test_a_model_that_does_not_exist(name, tmp_path):
    with pytest.raises(InputError, match=f"{name} does not exist"):
        official_revnet.load(tmp_path / name)


def test_printed_commands_quote_their_paths(tmp_path):
    (folder := tmp_path / "Ann's photos; 2").mkdir()

    def advised(call):
        with pytest.raises(InputError) as refusal:
            call(folder)
        return shlex.split(re.search("`(revnet .*)`", str(refusal.value))[1])

    assert advised(official_revnet.train) == ["revnet", "prepare", str(folder), "OUT"]
    (folder / "params.yaml").touch()
    assert advised(official_revnet.load) == ["revnet", "import", str(folder), "OUT"]


def test_a_picture_longer_than_a_jpeg_can_be(tmp_path):
    strip, marks = (
        Decoded(Image.new("RGB", (70_000, 20))),
        [drawing.Mark(1, "crack", (5, 5, 900, 15))],
    )
    path = picture_files.PictureFolder(tmp_path).save(
        drawing.draw(strip, marks, picture_files.LONGEST_SIDE), tmp_path / "a.png"
    )
    assert Image.open(path).size == (65_500, 19)
    assert drawing.draw(strip, marks, 256).size == (256, 1)


def test_no_hint_installs_this_package_by_a_name_that_others_could_take():
    files = [*commands.ROOT.glob("official_revnet/**/*.py"), *commands.ROOT.glob("docs/*.md")]
    hint = re.compile(r"""pip install ["']?official.revnet(\[[\w,]+\])?["'`]""")
    assert not [
        each for each in [*files, commands.ROOT / "README.md"] if hint.search(each.read_text())
    ]
    project = tomllib.loads((commands.ROOT / "pyproject.toml").read_text())["project"]
    assert any(each.startswith("lxml") for each in project["dependencies"])
