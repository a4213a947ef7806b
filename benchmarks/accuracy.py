"""Trains a classifier once for each method and seed, and prints a table of final accuracies."""

import json
import multiprocessing
import statistics
import sys
from collections.abc import Callable, Sequence
from concurrent import futures
from pathlib import Path
from typing import Any, NamedTuple

from official_revnet.cli import terminal


class Trial(NamedTuple):
    experiment: str
    config_files: list[str]
    changes: str


def compare(
    methods: Sequence[str], seeds: int, trial: Callable[[str, int], Trial], out: Path
) -> None:
    terminal.tune_tensorflow()
    accuracies: dict[str, list[float]] = {method: [] for method in methods}
    for seed in range(seeds):
        for method, results in accuracies.items():
            with futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                job = process.submit(_train, trial(method, seed), seed, out / f"{method}-{seed}")
                results.append(job.result())
    print("\n| Method | Test accuracy by seed, % | Mean |\n|---|---|---|")
    for method, results in accuracies.items():
        by_seed = ", ".join(f"{each:.1f}" for each in results)
        print(f"| {method} | {by_seed} | {statistics.mean(results):.1f} |")


def schedule(steps: int, rate: float) -> dict[str, Any]:
    """Returns the `trainer:` block of a run that is evaluated once, at its end."""
    return {
        "train_steps": steps,
        "validation_interval": steps,
        "checkpoint_interval": steps,
        "steps_per_loop": 50,
        "summary_interval": 50,
        "optimizer_config": {
            "learning_rate": {"cosine": {"initial_learning_rate": rate, "decay_steps": steps}},
            "warmup": {"linear": {"warmup_steps": steps // 10}},
        },
    }


def _train(trial: Trial, seed: int, model_dir: Path) -> float:
    import tf_keras

    from official_revnet import registry_imports  # noqa: F401
    from official_revnet.config import loading
    from official_revnet.training import progress, running

    tf_keras.utils.set_random_seed(seed)
    request = running.Request(
        trial.experiment, loading.load(*trial), "train_and_eval", str(model_dir)
    )
    running.run(request, progress.Progress(sys.stdout), lambda: None)
    return 100 * json.loads((model_dir / "metrics.json").read_text())["accuracy"]
