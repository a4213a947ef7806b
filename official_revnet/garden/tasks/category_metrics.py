"""Supplies what `per_category_metrics` reports. Model Garden expects it of a pycocotools fork."""

from typing import Any

import numpy as np

_ALL_SIZES = 0


def summarize_by_category(evaluation: Any) -> np.ndarray:
    """COCO's twelve summary figures, in its order, for each category. -1 where it has no object."""
    # By overlap threshold, (recall,) category, object size and most detections.
    precision, recall = evaluation.eval["precision"], evaluation.eval["recall"]
    overlaps = evaluation.params.iouThrs
    rows = [
        precision[..., _ALL_SIZES, -1],
        *(precision[np.isclose(overlaps, each)][..., _ALL_SIZES, -1] for each in (0.5, 0.75)),
        *(precision[..., size, -1] for size in (1, 2, 3)),
        *(recall[..., _ALL_SIZES, most] for most in (0, 1, 2)),
        *(recall[..., size, -1] for size in (1, 2, 3)),
    ]
    return np.array([row.reshape(-1, row.shape[-1]).mean(0) for row in rows])
