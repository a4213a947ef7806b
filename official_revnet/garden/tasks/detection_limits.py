"""Raises the limits of a detector that would keep it from giving `max_num_detections` boxes."""

from typing import Any

from official_revnet.labels import candidates
from official_revnet.scoring.coco_scores import COCO_LIMIT


def fit_to_detections(task_config: Any) -> Any:
    """Returns the `task:` block, with each limit raised that is below a raised number of boxes."""
    model = task_config.model
    most = model.detection_generator.max_num_detections
    if most <= COCO_LIMIT:
        return task_config
    raised: dict[str, dict[str, int]] = {}
    for (block, name), per_box in candidates.PER_BOX.items():
        if block in model and model.get(block).get(name) < most:
            raised.setdefault(block, {})[name] = per_box * most
    changes: dict[str, Any] = {"model": raised} if raised else {}
    # The parser drops the objects beyond this, and their boxes would count as false.
    if task_config.validation_data.parser.max_num_instances < most:
        changes["validation_data"] = {"parser": {"max_num_instances": most}}
    return task_config.replace(**changes) if changes else task_config
