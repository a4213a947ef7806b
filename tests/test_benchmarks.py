"""The benchmark's machinery. No test judges a time."""

import dataclasses
import gzip
from pathlib import Path

import numpy as np
import pytest
from support import datasets, prepared, programs

from benchmarks import cases, cifar, kernels, large_images, measuring, plain_resnet, report, turns
from benchmarks.page import __main__ as page
from benchmarks.page import figures, tables
from official_revnet.files import idx
from official_revnet.modeling.revnet import family


def test_measures_tabulates_and_plots(tmp_path):
    suite = [cases.Case(name, "blocks", batch=n) for n in (1, 2) for name in ("store", "recompute")]
    results = turns.measure(suite, on_gpu=False, seconds=0)
    rows = [line.split(" | ") for line in report.table(suite, results).splitlines()[2:]]
    assert [float(row[2]) < 0.6 for row in rows] == [False, True, False, True]
    report.plot("batch", suite, results, tmp_path)
    assert (tmp_path / "memory_against_batch.png").stat().st_size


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
    text = page.as_markdown([["MiB"], [str(figures.Figures(tmp_path, 2).asked(case))]])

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
        return [Path(measuring.export(each, folder)["program"]) for each in suite]


def text_of(program):
    return gzip.decompress(program.read_bytes()).decode()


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
    """`python -m benchmarks --compile depth` asks the same of XLA's own scheduler for a GPU."""
    shallow, deep, stored = (programs.eager_peak(text_of(each), batch=64) for each in exported)
    assert deep < 1.1 * shallow
    assert deep < 0.4 * stored


@pytest.mark.parametrize("mib", [700, 2_000, 7_373, 22_118])
def test_the_largest_image_fits_and_the_next_size_does_not(mib):
    def sizes(side):
        return {"peak_mib": 100 + side**2 / 2_000, "resident_mib": 300 + side**2 / 80_000}

    side = large_images.largest_side(sizes, mib)
    assert sum(sizes(side).values()) <= mib < sum(sizes(side + 128).values())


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
    assert kernels.work_of(listing) == (3 * 2 * (x + k + y) + 3 * y, 3 * 2 * k * 2 * 4 * 4)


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
