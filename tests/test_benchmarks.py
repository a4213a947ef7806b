"""The benchmark's machinery. No test judges a time."""

import dataclasses
import gzip
import json
import multiprocessing
import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from support import commands, datasets, prepared, programs

from benchmarks import (
    agreement,
    cases,
    cifar,
    compiling,
    gpu,
    large_images,
    measuring,
    plain_resnet,
    turns,
)
from benchmarks.page import __main__ as page
from benchmarks.page import figures, tables
from official_revnet.files import idx
from official_revnet.modeling.revnet import family


def test_measures_in_turns():
    suite = [cases.Case(name, "blocks", batch=1) for name in ("store", "recompute")]
    stored, recomputed = turns.measure(suite, rounds=2).values()
    assert recomputed["peak_mib"] < 0.6 * stored["peak_mib"]
    assert len(stored["every_step_s"]) == len(recomputed["every_step_s"]) == 2


@pytest.fixture
def run_here(monkeypatch, capsys, tmp_path):
    """Returns what the benchmark prints. Its processes fork from the server of `commands`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(multiprocessing, "set_forkserver_preload", lambda modules: None)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["gpu", *arguments])
        with mock.patch.dict(os.environ):
            gpu.main()
        return capsys.readouterr().out

    return run


def run_without_tensorflow(*arguments):
    Path("tensorflow.py").write_text("raise ImportError('This machine has only JAX.')")
    environment = {**os.environ, "PYTHONPATH": f"{Path.cwd()}:{commands.ROOT}"}
    command = [sys.executable, "-m", "benchmarks.gpu", *arguments]
    return subprocess.check_output(command, env=environment, text=True)


@pytest.mark.parametrize(
    ("runner", "tasks", "methods"),
    [
        ("TensorFlow", ["retinanet"], ["reverse"]),
        ("JAX", ["tiles"], ["reverse"]),
    ],
)
def test_the_gpu_benchmark_runs_from_end_to_end(runner, tasks, methods, run_here, tmp_path):
    manual = shutil.copy(commands.ROOT / "docs/benchmarks.md", tmp_path / "manual.md")
    before, flags, run = manual.read_text(), ["--tiny", "--only", *tasks, *methods], run_here
    if runner == "JAX":
        run(*flags, "--export=programs")
        flags, run = ["--programs=programs"], run_without_tensorflow

    run(*flags, f"--page={manual}")

    results = json.loads((tmp_path / "runs/gpu/results.json").read_text())
    assert len(results["steps"]) == 2 * len(tasks)
    for step in results["steps"]:
        if step["precision"] == "float32":
            assert step["degrees"] < 1
            assert (step["loss"], step["length"]) == pytest.approx((step["cpu_loss"], 1), 1e-2)
        else:
            assert step["rounding_degrees"] > 0
    ours = [each for name, each in results["cases"].items() if "-reverse-" in name]
    assert ours[0]["peak_mib"] > 0 and ours[0]["plan_mib"] > 0 and len(ours[0]["ratios"]) == 3
    assert sum("error" not in each for each in results["cases"].values()) == 1 + len(methods)
    text = manual.read_text()
    assert gpu.describe(results) in text
    assert f"on a CPU, with {runner}" in text
    assert text.partition("<!-- gpu")[0] == before.partition("<!-- gpu")[0]
    assert run(*flags) == gpu.describe(results) + "\n"


def test_the_gpu_benchmark_writes_no_cpus_figures_for_a_cards(run_here):
    with pytest.raises(SystemExit, match="sees no GPU"):
        run_here()


@pytest.mark.parametrize(
    ("loss", "update", "agrees"),
    [
        (1, [1, 0], True),
        (1.1, [1, 0], False),
        (1, [1, 0.4], False),
        (1, [2, 0], False),
        (np.nan, [1, 0], False),
        (1, [np.nan, 0], False),
    ],
)
def test_a_step_that_differs_from_the_cpus_is_found_even_in_a_small_gradient(loss, update, agrees):
    on_cpu = agreement.Outcome(1, [np.ones(2), np.array([1e-6, 0])])
    on_device = agreement.Outcome(loss, [np.ones(2), 1e-6 * np.array(update)])
    rows = agreement._compare("task", [on_cpu] * 2, [on_device] * 2)
    assert [row["agrees"] for row in rows] == [agrees] * 2


def test_a_time_ratio_is_to_the_baseline_in_the_same_round():
    baseline, case = {"every_step_s": [1, 10, 100, 2, 4]}, {"every_step_s": [1, 20, 300, 8, 20]}
    assert figures.time_ratios(case, baseline) == [2, 3, 4]


def test_a_figure_is_measured_once_and_written_in_its_tables_place(tmp_path):
    case = cases.Case("store", "blocks", batch=1)
    activations = 64 * 2048 * 128 * 4 / cases.MIB
    asked = figures.Figures(tmp_path, 2).asked(case)
    assert activations <= asked < 1.1 * activations
    (note,) = tmp_path.iterdir()
    note.write_text('{"asked_mib": 7}')
    text = tables.as_markdown([["MiB"], [str(figures.Figures(tmp_path, 2).asked(case))]])

    filled = page.filled_in("Text\n<!-- table: a -->\n| Old |\n\n| Other |\n", {"a": text})

    assert filled == "Text\n<!-- table: a -->\n| MiB |\n| --- |\n| 7 |\n\n| Other |\n"


def test_each_table_has_a_place_and_is_the_same_wherever_it_stands():
    places = [each for path in page.PAGES for each in page.PLACE.finditer(path.read_text())]
    assert sorted(name for _, name in {(p[0], p[2]) for p in places}) == sorted(tables.TABLES)
    assert all("| --- |" in place[0] for place in places)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """The programs of a shallow and a deep reversed network, and of the deep one stored."""
    folder = tmp_path_factory.mktemp("programs")
    case = cases.Case("reverse", mode="xla", precision="bfloat16", batch=64, size=128)
    suite = [case, *(dataclasses.replace(case, method=m, depth=2) for m in ("reverse", "store"))]
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setitem(
            family.NETWORKS, 104, family.Network(True, (16, 16, 16, 16), (2, 1, 1, 2))
        )
        return [measuring.export(each, folder) for each in suite]


def text_of(program):
    return gzip.decompress(Path(f"{program}.mlir.gz").read_bytes()).decode()


def test_the_xla_program_keeps_only_what_lies_between_stages(exported):
    shallow, deep, stored = map(text_of, exported)
    (few, _), (kept, convolutions), (all_kept, forward_convolutions) = (
        programs.before_the_loss(each, batch=64) for each in (shallow, deep, stored)
    )
    stages = 64 * sum(side * side * 64 for side in (32, 16, 8, 4))
    assert kept == few
    assert stages <= kept <= stages + 64 * 128 * 128 * 3  # The images.
    assert all_kept > 3 * kept
    assert convolutions == forward_convolutions
    assert "select_and_scatter" not in deep  # It would keep a tensor of zeros through the step.


def test_the_xla_programs_peak_does_not_grow_with_depth_even_if_ops_start_at_once(exported):
    """`python -m benchmarks.page` asks the same of XLA's own scheduler for a GPU."""
    shallow, deep, stored = (programs.eager_peak(text_of(each), batch=64) for each in exported)
    assert deep < 1.1 * shallow
    assert deep < 0.4 * stored


@pytest.mark.parametrize("mib", [700, 2_000, 7_373, 22_118])
def test_the_largest_image_fits_and_the_next_size_does_not(mib):
    def sizes(side):
        return {"peak_mib": 100 + side**2 / 2_000, "resident_mib": 300 + side**2 / 80_000}

    side = large_images.largest_side(lambda side: sizes(side) | {"largest_tensor": side**2}, mib)
    assert sum(sizes(side).values()) <= mib < sum(sizes(side + 128).values())


def test_the_largest_image_makes_no_tensor_of_2_to_the_31_elements():
    def sizes(side):
        return {"peak_mib": side**2 / 2_000, "resident_mib": 300, "largest_tensor": 64 * side**2}

    assert large_images.largest_side(sizes, 2**20) == 5760


def test_counts_the_work_of_compiled_kernels():
    labels = 'dim_labels=b01f_o01i->b01f, custom_call_target="__cudnn$conv'
    listing = f"""
%fused (p: bf16[9]) -> bf16[9] {{
  ROOT %inner = bf16[9]{{0}} negate(%p)
}}

ENTRY %main {{
  %x = bf16[2,8,8,3]{{3,2,1,0}} parameter(0)
  %k = bf16[5,1,1,3]{{3,2,1,0}} parameter(1)
  %c = (bf16[2,4,4,5]{{3,2,1,0}}, u8[0]{{0}}) custom-call(%x, %k), {labels}Forward"
  %y = bf16[2,4,4,5]{{3,2,1,0}} get-tuple-element(%c), index=0
  %dk = (bf16[5,1,1,3]{{3,2,1,0}}, u8[0]{{0}}) custom-call(%x, %y), {labels}BackwardFilter"
  %dx = (bf16[2,8,8,3]{{3,2,1,0}}, u8[0]{{0}}) custom-call(%y, %k), {labels}BackwardInput"
  ROOT %f = pred[2,4,4,5]{{3,2,1,0}} fusion(%y), calls=%fused
}}"""
    x, k, y = 2 * 8 * 8 * 3, 5 * 3, 2 * 4 * 4 * 5
    assert compiling.work_of(listing) == (3 * 2 * (x + k + y) + 3 * y, 3 * 2 * k * 2 * 4 * 4, x)


def test_the_cifar_rival_has_the_published_size_and_both_read_the_same_colours(tmp_path):
    model = plain_resnet.build(2e-4, 0.9, 1e-5)
    assert sum(each.shape.num_elements() for each in model.trainable_variables) == 464_154
    for split, size in (("train", 3), ("test", 2)):
        datasets.class_folders(tmp_path / "source" / split, size, (32, 32))
    cifar.write_idx(tmp_path / "source", tmp_path / "idx")
    images, labels = idx.read_split(tmp_path / "idx", "test")
    assert images.mean((1, 2)).argmax(-1).tolist() == [2 - label for label in labels]
    for each in prepared.written(prepared.prepare(tmp_path / "idx")):
        assert np.mean(each.image, (0, 1)).argmax() == 2 - each.label
