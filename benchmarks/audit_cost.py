"""Measures what the audit adds to the time and memory of `revnet prepare`.

The class folders are first made several times as large, with a few more bytes in each repeat of a
file, so that the audit finds no copies to leave out. `prepare` then runs in turns as it is and with
the audit taken out, each time in a new process. TensorFlow is imported before the clock starts.
"""

import argparse
import collections
import contextlib
import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import types
from pathlib import Path
from unittest import mock

_ROOT = Path(__file__).resolve().parents[1]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.audit_cost", description=__doc__)
    parser.add_argument("source", type=Path, help="class folders of JPEG or PNG files")
    parser.add_argument("--times", type=int, default=10, help="how often each file is repeated")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--baseline", type=Path, help="compare with this checkout instead")
    parser.add_argument("--child", choices=("whole", "bare"), help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        print(json.dumps(_measure(options.source, options.child == "bare")))
        return

    other = (options.baseline, "whole") if options.baseline else (_ROOT, "bare")
    cases = {"with the audit": (_ROOT, "whole"), "without": other}
    results = collections.defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        count = _enlarge(options.source, source := Path(folder, "source"), options.times)
        for _ in range(options.rounds):
            for name, (checkout, mode) in cases.items():
                results[name].append(_in_a_new_process(source, checkout, mode))
    print(f"{count:,} files; medians of {options.rounds}")
    medians = {name: [*map(statistics.median, zip(*x, strict=True))] for name, x in results.items()}
    for name, (wall, cpu, peak) in medians.items():
        print(f"{name:>14}: {wall:.1f} s, {cpu:.1f} s of CPU, a peak of {peak / 2**20:,.0f} MiB")
    (wall, cpu, peak), (bare_wall, bare_cpu, bare_peak) = medians.values()
    print(
        f"The audit adds {wall / bare_wall - 1:.1%} to the time, {cpu / bare_cpu - 1:.1%} to the "
        f"CPU time, and {(peak - bare_peak) / count:,.0f} bytes a file to the peak."
    )


def _enlarge(source: Path, target: Path, times: int) -> int:
    """Writes each file `times` times, and returns how many it wrote."""
    files = [path for path in source.rglob("*") if path.is_file()]
    for path in files:
        data, place = path.read_bytes(), target / path.relative_to(source)
        place.parent.mkdir(parents=True, exist_ok=True)
        for turn in range(times):
            place.with_stem(f"{path.stem}_{turn}").write_bytes(data + bytes(turn))
    return times * len(files)


def _in_a_new_process(source: Path, checkout: Path, mode: str) -> list[float]:
    command = [sys.executable, __file__, str(source), f"--child={mode}"]
    # Without the second, this folder's modules would hide libraries of the same names.
    settings = {"PYTHONPATH": str(checkout), "PYTHONSAFEPATH": "1", "TF_CPP_MIN_LOG_LEVEL": "3"}
    output = subprocess.check_output(command, env=os.environ | settings, text=True)
    shutil.rmtree(source.with_name("out"))
    return json.loads(output.splitlines()[-1])


def _measure(source: Path, without_audit: bool) -> list[float]:
    """Returns the seconds, the CPU seconds and the peak bytes of one preparation."""
    from official_revnet.data import preparation, records  # noqa: F401

    with _audit_taken_out() if without_audit else contextlib.nullcontext():
        wall, cpu = time.perf_counter(), time.process_time()
        preparation.prepare(source, source.with_name("out"), preparation.Request())
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    unit = 1 if sys.platform == "darwin" else 1024
    return [wall, cpu, unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss]


def _audit_taken_out() -> contextlib.ExitStack:
    no_twins = types.SimpleNamespace(
        remove_leaks=lambda skip: [], find_conflicts=list, find_renamed_leaks=list, group=int
    )
    replacements = {
        "audit.ledger.Ledger.follow": lambda self, source, *_: source,
        "audit.ledger.Ledger.mark_written": lambda *_: None,
        "audit.ledger.Ledger.write": lambda *_: collections.Counter(),
        "audit.copies.Twins": lambda _: no_twins,
        "audit.suspicions.find": lambda *_: [],
        "features.appearance.judge": lambda *_: None,
        "survey.choose_pixels": lambda _: None,
    }
    stack = contextlib.ExitStack()
    for name, replacement in replacements.items():
        stack.enter_context(mock.patch(f"official_revnet.data.{name}", replacement))
    return stack


if __name__ == "__main__":
    main()
