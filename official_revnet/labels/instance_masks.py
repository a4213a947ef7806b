"""Objects, each with a class, a box and a mask."""

import math
from typing import Any

from official_revnet.labels import base, boxes, examples
from official_revnet.shapes import outlines


class InstanceMasks(boxes.Boxes):
    """An image that is stored for tiles may be huge, so each of its masks is stored as a patch."""

    task, main_score = examples.INSTANCE_SEGMENTATION, "mask_AP"

    def _encode_object(
        self, box: examples.Box, example: examples.Example, frame: base.Frame
    ) -> dict[str, Any]:
        own = super()._encode_object(box, example, frame)
        is_in_shares = example.in_shares and isinstance(box.outline, list)
        mask = outlines.draw(box.outline, (1, 1) if is_in_shares else frame.original, frame.size)
        own["area"] = int(mask.pixels.sum()) * math.prod(frame.original) / math.prod(frame.size)
        return own | boxes.encode_mask(mask, as_patch=frame.is_for_tiles)
