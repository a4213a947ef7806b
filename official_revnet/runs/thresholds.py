"""Keeps the threshold that validation has fitted for each of a run's steps."""

from official_revnet.runs import model_dirs

FILE = "thresholds.json"
_FIX = "Remove it, to use 0.5."


def read(model_dir: str, step: int) -> float | None:
    return model_dirs.read_json(model_dir, FILE, _FIX).get(str(step))


def write(model_dir: str, step: int, threshold: float) -> None:
    known = model_dirs.read_json(model_dir, FILE, _FIX)
    model_dirs.write_json(model_dir, FILE, known | {str(step): threshold})
