"""The benchmark's machinery. No test judges a time."""

import gzip

from benchmarks import cases, measuring, report, turns
from official_revnet.modeling import specs


def test_measures_tabulates_and_plots(tmp_path):
    suite = [cases.Case(name, "blocks", batch=n) for n in (1, 2) for name in ("store", "recompute")]
    results = turns.measure(suite, on_gpu=False, seconds=0)
    rows = [line.split(" | ") for line in report.table(suite, results).splitlines()[2:]]
    assert [float(row[2]) < 0.6 for row in rows] == [False, True, False, True]
    report.plot("batch", suite, results, tmp_path)
    assert (tmp_path / "memory_against_batch.png").stat().st_size


def test_exports_a_fenced_xla_program(tmp_path, monkeypatch):
    monkeypatch.setitem(specs.NETWORKS, 104, specs.Network(True, (4, 4, 4, 4), (2, 1, 1, 1)))
    case = cases.Case("reverse", mode="xla", precision="bfloat16", batch=2, size=32)
    with gzip.open(measuring.export(case, tmp_path)["program"], "rt") as file:
        assert "optimization_barrier" in file.read()
