"""Runs a model over labelled images, scores it, and draws its mistakes."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from official_revnet import errors, waiting
from official_revnet.errors import InputError
from official_revnet.images.image_sources import ImageSource
from official_revnet.labels.base import Scorer
from official_revnet.labels.interface import Interface
from official_revnet.labels.label_kinds import Annotated
from official_revnet.scoring import coco_scores
from official_revnet.serving import predictors
from official_revnet.serving.evaluation import pictures, table, truth

MATRIX_FILE, MISTAKES_FILE = "confusion_matrix.png", "worst_mistakes.jpg"
CURVES_FILE, TABLE_FILE = "curves.png", "scores.csv"


@errors.naming_damaged_images()
def evaluate(
    predictor: predictors.Predictor,
    source: Path,
    request: truth.Request,
    threshold: float | None,
    out: Path,
    say: Callable[[str], None],
    status: waiting.Status,
) -> dict[str, Any]:
    """Returns the scores, as `--json` prints them, and writes the other files into `out`."""
    interface, names, kind = predictor.interface, predictor.interface.class_names, predictor.labels
    threshold = interface.threshold if threshold is None else threshold
    scorer = kind.scorer(interface, threshold)

    def checked(one: Annotated) -> tuple[Annotated, ImageSource]:
        try:
            return one, predictor.check(one.image)
        except errors.UnreadableImageError as error:
            raise InputError(f"{one.name} in {source} {error}.") from error

    worst, count = pictures.WorstMistakes(names, threshold), 0
    with contextlib.closing(table.Table()) as rows:
        with truth.reading(source, request, predictor, say) as (split, images, notes):
            guesses = predictor.guess_each(map(checked, images))
            for one, guess in status.counting(guesses, "evaluating", "images"):
                count += 1
                row, mistakes = scorer.add(one.truth, guess)
                rows.add(one.name, row)
                worst.add(one, guess, mistakes)
        if not count:
            raise InputError(
                f"{source} has no usable image to score. Mend those that were skipped."
            )
        files = _write_files(out, scorer, names, worst, rows)

    overall, by_label = scorer.scores()
    columns = ("count", "precision", "recall", *kind.class_scores)
    classes = [
        {"label": label, "name": names[label], **{key: row[key] for key in columns if key in row}}
        for label, row in by_label.items()
    ]
    totals = {"step": interface.step, "split": split, "examples": count, **overall}
    notes = [*notes, *_notes(interface, totals)]
    return {**totals, "notes": notes, "files": files, "classes": classes}


def _write_files(
    out: Path, scorer: Scorer, names: list[str], worst: pictures.WorstMistakes, rows: table.Table
) -> list[str]:
    """Returns their paths."""
    ranked = scorer.ranked()
    savers: dict[str, Callable[[Path], None] | None] = {
        MATRIX_FILE: functools.partial(pictures.save_matrix, scorer.confusion, names)
        if scorer.has_matrix
        else None,
        CURVES_FILE: functools.partial(pictures.save_curves, *ranked, names) if ranked else None,
        MISTAKES_FILE: worst.save,
        TABLE_FILE: rows.save,
    }
    try:
        out.mkdir(parents=True, exist_ok=True)
        for name, save in savers.items():
            if save:
                save(out / name)
    except OSError as error:
        raise InputError(f"Cannot write to {out}: {error}. Choose another --output_dir.") from error
    return [str(out / name) for name, save in savers.items() if save]


def _notes(interface: Interface, totals: Mapping[str, Any]) -> Iterator[str]:
    """Yields what a reader of these scores must know to trust them."""
    # The images may come prepared, as their source or as its test folder. The count holds for all.
    if totals["split"] in ("test", None) and totals["examples"] == interface.chosen_on_test:
        yield (
            f"The test split of {totals['examples']:,} images also chose this checkpoint as the "
            "best, which flatters its score there. For a fair one, prepare the data again, which "
            "holds a val split out, or give --checkpoint=last."
        )
    if ceiling := coco_scores.find_ceiling(totals):
        yield ceiling
    if interface.training_precision:
        yield (
            f"These scores are computed in float32. Training's were in "
            f"{interface.training_precision}, so they may differ a little."
        )
