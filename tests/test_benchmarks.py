"""The benchmark's machinery. No test judges a time."""

import gzip
import importlib.util
from pathlib import Path

import pytest
from support import programs

from benchmarks import cases, compiling, kernels, large_images, measuring, report, turns
from official_revnet.modeling import options


def test_measures_tabulates_and_plots(tmp_path):
    suite = [cases.Case(name, "blocks", batch=n) for n in (1, 2) for name in ("store", "recompute")]
    results = turns.measure(suite, on_gpu=False, seconds=0)
    rows = [line.split(" | ") for line in report.table(suite, results).splitlines()[2:]]
    assert [float(row[2]) < 0.6 for row in rows] == [False, True, False, True]
    report.plot("batch", suite, results, tmp_path)
    assert (tmp_path / "memory_against_batch.png").stat().st_size


def export(folder, monkeypatch, method="reverse", depth=1):
    monkeypatch.setitem(
        options.NETWORKS, 104, options.Network(True, (16, 16, 16, 16), (2, 1, 1, 2))
    )
    case = cases.Case(method, mode="xla", precision="bfloat16", batch=64, size=128, depth=depth)
    return Path(measuring.export(case, folder)["program"])


def test_the_xla_program_keeps_only_what_lies_between_stages(tmp_path, monkeypatch):
    shallow, deep, stored = (
        gzip.decompress(export(tmp_path, monkeypatch, *each).read_bytes()).decode()
        for each in [("reverse", 1), ("reverse", 2), ("store", 2)]
    )
    (few, _), (kept, convolutions), (all_kept, forward_convolutions) = (
        programs.before_the_loss(each, batch=64) for each in (shallow, deep, stored)
    )
    stem_and_stages = 64 * (32 * 32 * 16 + sum(side * side * 64 for side in (32, 16, 8, 4)))
    assert kept == few
    assert stem_and_stages <= kept <= stem_and_stages + 64 * 128 * 128 * 3  # The images.
    assert all_kept > 3 * kept
    assert convolutions == forward_convolutions
    assert "select_and_scatter" not in deep  # It would keep a tensor of zeros through the step.


@pytest.mark.skipif(
    not importlib.util.find_spec("jax_cuda13_plugin"), reason="needs the gpu-compiler extra"
)
def test_compiled_for_a_gpu_memory_does_not_grow_with_depth(tmp_path, monkeypatch):
    shallow, deep, stored = (
        compiling.for_h100(export(tmp_path, monkeypatch, *each))["peak_mib"]
        for each in [("reverse", 1), ("reverse", 3), ("store", 3)]
    )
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
