"""Runs a model over labelled images, scores it, and draws its mistakes."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from PIL import Image

from official_revnet import waiting
from official_revnet.data.annotated import Annotated
from official_revnet.errors import InputError
from official_revnet.files import image_files
from official_revnet.garden.scoring import coco_scores
from official_revnet.garden.tasks import kinds
from official_revnet.serving import findings, interface, predictors
from official_revnet.serving.evaluation import pictures, scorers, truth

MATRIX_FILE, MISTAKES_FILE = "confusion_matrix.png", "worst_mistakes.jpg"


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
    facts, names = predictor.interface, predictor.interface.class_names
    scorer: scorers.Scorer
    if detects := facts.kind == kinds.DETECTOR:
        scorer = scorers.ObjectScorer(facts, threshold)
    else:
        classifies = facts.kind == kinds.CLASSIFIER
        scorer = (scorers.ClassScorer if classifies else scorers.RegionScorer)(facts)
    blank = Image.new("RGB", (32, 32))
    with_masks = (
        detects and findings.read_detections(predictor(blank), facts, (32, 32), 1).has_masks
    )

    def checked(one: Annotated) -> tuple[Annotated, Image.Image]:
        try:
            return one, predictor.check(one.image)
        except image_files.UnreadableImageError as error:
            raise InputError(f"{one.name} in {source} {error}.") from error

    worst, count = pictures.WorstMistakes(names), 0
    with truth.reading(source, request, facts, with_masks, say) as (split, images):
        results = predictor.on_each(map(checked, images))
        for one, outputs in status.counting(results, "evaluating", "images"):
            count += 1
            if mistake := scorer.add(one, outputs):
                worst.add(one, mistake)
    if not count:
        raise InputError(f"{source} has no usable image to score. Mend those that were skipped.")
    try:
        out.mkdir(parents=True, exist_ok=True)
        pictures.save_matrix(scorer.confusion, names, out / MATRIX_FILE)
        worst.save(out / MISTAKES_FILE)
    except OSError as error:
        raise InputError(f"Cannot write to {out}: {error}. Choose another --output_dir.") from error

    overall, by_class = scorer.scores()
    classes = [
        {"label": label, "name": name, **{key: x[label].item() for key, x in by_class.items()}}
        for label, name in enumerate(names)
        if label or not detects
    ]
    totals = {"step": facts.step, "split": split, "examples": count, **overall}
    return {**totals, "notes": list(_notes(facts, totals)), "classes": classes}


def _notes(facts: interface.Interface, totals: Mapping[str, Any]) -> Iterator[str]:
    """Yields what a reader of these scores must know to trust them."""
    # The images may come prepared, as their source or as its test folder. The count holds for all.
    if totals["split"] in ("test", None) and totals["examples"] == facts.chosen_on_test:
        yield (
            f"The test split of {facts.chosen_on_test:,} images also chose this checkpoint as the "
            "best, which flatters its score there. For a fair one, prepare the data with a val "
            "split too, or give --checkpoint=last."
        )
    if ceiling := coco_scores.find_ceiling(totals):
        yield ceiling
    if facts.training_precision:
        yield (
            f"These scores are computed in float32. Training's were in "
            f"{facts.training_precision}, so they may differ a little."
        )
