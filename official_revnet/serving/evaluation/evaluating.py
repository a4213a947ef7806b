"""Runs a model over labelled images, scores it, and draws its mistakes."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from official_revnet import errors, waiting
from official_revnet.errors import InputError
from official_revnet.images.image_sources import ImageSource
from official_revnet.labels.interface import Interface
from official_revnet.labels.label_kinds import Annotated
from official_revnet.scoring import coco_scores
from official_revnet.serving import predictors
from official_revnet.serving.evaluation import pictures, truth

MATRIX_FILE, MISTAKES_FILE = "confusion_matrix.png", "worst_mistakes.jpg"


@errors.naming_damaged_images()
def evaluate(
    predictor: predictors.Predictor,
    source: Path,
    request: truth.Request,
    threshold: float,
    out: Path,
    say: Callable[[str], None],
    status: waiting.Status,
) -> dict[str, Any]:
    """Returns the scores, as `--json` prints them, and writes the pictures into `out`."""
    interface, names, kind = predictor.interface, predictor.interface.class_names, predictor.labels
    scorer = kind.scorer(interface, threshold)

    def checked(one: Annotated) -> tuple[Annotated, ImageSource]:
        try:
            return one, predictor.check(one.image)
        except errors.UnreadableImageError as error:
            raise InputError(f"{one.name} in {source} {error}.") from error

    worst, count = pictures.WorstMistakes(names, threshold), 0
    with truth.reading(source, request, predictor, say) as (split, images, notes):
        guesses = predictor.guess_each(map(checked, images))
        for one, guess in status.counting(guesses, "evaluating", "images"):
            count += 1
            worst.add(one, guess, scorer.add(one.truth, guess))
    if not count:
        raise InputError(f"{source} has no usable image to score. Mend those that were skipped.")
    try:
        out.mkdir(parents=True, exist_ok=True)
        pictures.save_matrix(scorer.confusion, names, out / MATRIX_FILE)
        worst.save(out / MISTAKES_FILE)
    except OSError as error:
        raise InputError(f"Cannot write to {out}: {error}. Choose another --output_dir.") from error

    overall, by_label = scorer.scores()
    columns = ("count", "precision", "recall", *kind.class_scores)
    classes = [
        {"label": label, "name": names[label], **{key: row[key] for key in columns if key in row}}
        for label, row in by_label.items()
    ]
    totals = {"step": interface.step, "split": split, "examples": count, **overall}
    return {**totals, "notes": [*notes, *_notes(interface, totals)], "classes": classes}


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
