"""A patch stands for exactly the whole mask."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from official.vision.ops import mask_ops
from pycocotools import mask as coco_masks

from official_revnet.labels import detector_outputs
from official_revnet.shapes import outlines, patches


@settings(derandomize=True, deadline=None)
@given(arrays.arrays(bool, st.tuples(st.integers(1, 6), st.integers(1, 6))))
def test_a_patch_gives_the_whole_mask_and_its_runs(mask):
    patch = patches.trimmed(mask)
    assert np.array_equal(patch.to_whole(), mask)
    assert patch.to_runs() == coco_masks.encode(np.asfortranarray(mask, np.uint8))


def test_a_polygon_is_drawn_as_on_the_whole_image():
    random = np.random.default_rng(0)
    for _ in range(50):
        polygon = (random.uniform(-10, 28, 2) + random.uniform(0, 40, (5, 2))).ravel().tolist()
        whole = coco_masks.decode(coco_masks.frPyObjects([polygon], 70, 60))[..., 0]
        assert np.array_equal(outlines.draw([polygon], (60, 70), (60, 70)).to_whole(), whole)


def test_a_predicted_mask_is_pasted_as_model_garden_pastes_it():
    random = np.random.default_rng(0)
    for _ in range(50):
        odds, corner = random.uniform(size=[14, 14]), random.uniform(0, 80, 2)
        sides = random.uniform(2, 70, 2)
        outputs = {
            "detection_boxes": np.array([[*corner, *(corner + sides)]]),
            "detection_masks": odds[None],
            "detection_classes": [1],
            "detection_scores": [1],
            "num_detections": 1,
            "image_info": np.ones([4, 2]),
        }
        box = np.array([[*corner[::-1], *sides[::-1]]])
        (found,) = detector_outputs.read(outputs, (100, 90)).found
        expected = mask_ops.paste_instance_masks(odds[None], box, 90, 100)[0]
        assert np.array_equal(found.mask.to_whole(), expected)
