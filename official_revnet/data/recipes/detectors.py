"""The experiments of RetinaNet, for boxes, and of Mask R-CNN, for instance masks."""

import math

from official_revnet.data.census import Census
from official_revnet.data.recipes import dense, recipe
from official_revnet.data.recipes.recipe_options import Config
from official_revnet.labels import candidates, label_kinds

_SMALLEST_OBJECT_PIXELS = 16
_USUAL_MOST_OBJECTS = 100


class RetinaNet(dense.Dense):
    experiment, labels, zoom = "retinanet_revnetfpn_coco", label_kinds.BOXES, (0.8, 1.2)
    _usual_min_level = 3

    def _network(self) -> Config:
        """Shrinks the images as far as the small objects allow, and spans those with anchors."""
        data, is_large = self._data, self._is_large
        longer = min(max(_SMALLEST_OBJECT_PIXELS / data.small_box, 640 if is_large else 256), 1024)
        longer = self._options.image_size or min(longer, max(data.size))
        small, large = data.small_box * longer, data.large_box * longer
        min_level = 2 if small < 12 else self._usual_min_level
        anchor_size = round(min(max(small / 2**min_level, 2), 8), 1)
        max_level = min(max(math.ceil(math.log2(large / anchor_size / 1.5)), 5), 7)
        model: Config = {
            "input_size": [*recipe.in_proportion(data.size, longer, 2**max_level), 3],
            "min_level": min_level,
            "max_level": max_level,
            "anchor": {"anchor_size": anchor_size, "num_scales": 3},
            "backbone": recipe.backbone(is_large, [32, 64, 128, 256]),
        }
        if not is_large:
            model |= {"decoder": {"fpn": {"num_filters": 64}}, **self._small_heads()}
        blocks: Config = {"train_data": {"parser": {}}, "validation_data": {"parser": {}}}
        return {"model": model, "annotation_file": None, **blocks}

    def _small_heads(self) -> Config:
        return {"head": {"num_filters": 64, "num_convs": 2}}

    def _fit_to_records(self, task: Config, census: Census) -> None:
        most = max(census.most_objects, _USUAL_MOST_OBJECTS)
        task["model"]["detection_generator"] = {"max_num_detections": most}
        if most > _USUAL_MOST_OBJECTS:
            task["model"]["detection_generator"]["pre_nms_top_k"] = max(
                candidates.BEFORE_SUPPRESSION * most, 5000
            )
        for key in ("train_data", "validation_data"):
            task[key]["parser"]["max_num_instances"] = most

    @property
    def _augmentation(self) -> Config:
        return self._task["train_data"]["parser"]


class MaskRCNN(RetinaNet):
    experiment, labels, zoom = "maskrcnn_revnetfpn_coco", label_kinds.INSTANCE_MASKS, (0.8, 1.25)
    _usual_min_level = 2

    def _small_heads(self) -> Config:
        return {
            "rpn_head": {"num_filters": 64},
            "roi_generator": {"num_proposals": 256, "test_num_proposals": 256},
            "roi_sampler": {"num_sampled_rois": 64},
            "detection_head": {"num_convs": 0, "num_fcs": 2, "fc_dims": 256},
            "mask_sampler": {"num_sampled_masks": 16},
            "mask_head": {"num_filters": 64, "num_convs": 2},
        }

    def _fit_to_records(self, task: Config, census: Census) -> None:
        super()._fit_to_records(task, census)
        task["validation_data"]["num_examples"] = census.examples[census.validation_split]
        if (most := census.most_objects) > _USUAL_MOST_OBJECTS:
            proposals = task["model"].setdefault("roi_generator", {})
            usual = proposals.get("test_num_proposals", 1000)
            proposals.update(
                test_pre_nms_top_k=candidates.BEFORE_PROPOSING * most,
                test_num_proposals=max(candidates.PROPOSALS * most, usual),
            )
