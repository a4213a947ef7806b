"""Compares the CPU seconds from `revnet train` to the end of its first step with another commit's.

The two take turns, after one run of each that fills the caches. Keep the machine idle meanwhile.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

_ROOT = Path(__file__).parents[1]


def seconds_to_first_step(checkout: Path, data: Path) -> float:
    """Trains with the code in `checkout`, and returns the CPU seconds of all its threads."""
    with tempfile.TemporaryDirectory() as run:
        command = [sys.executable, checkout / "train.py", data.resolve(), f"--model_dir={run}"]
        environment = {**os.environ, "PYTHONPATH": str(checkout)}
        with psutil.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
            if not any(line.startswith("step ") for line in process.stdout):
                sys.exit(f"The code in {checkout} took no step on {data}.")
            times = process.cpu_times()
            for each in (*process.children(), process):
                each.kill()
    return times.user + times.system


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.first_step", description=__doc__)
    parser.add_argument("data", nargs="+", type=Path, help="folders that `revnet prepare` wrote")
    parser.add_argument("--against", required=True, metavar="COMMIT")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as other:
        archive = subprocess.check_output(["git", "archive", options.against], cwd=_ROOT)
        subprocess.run(["tar", "-x", "-C", other], input=archive, check=True)
        print(f"| Data | {options.against} | This checkout | Ratio |\n|---|---|---|---|")
        for data in options.data:
            _, *rounds = (
                [seconds_to_first_step(each, data) for each in (Path(other), _ROOT)]
                for _ in range(options.rounds + 1)
            )
            then, now = map(statistics.median, zip(*rounds, strict=True))
            ratio = statistics.median(own / theirs for theirs, own in rounds)
            print(f"| {data.name} | {then:.1f} | {now:.1f} | {ratio:.2f} |", flush=True)


if __name__ == "__main__":
    main()
