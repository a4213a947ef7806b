"""Model Garden's export modules, where ours must serve differently."""

from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf
from official.vision.ops import box_ops
from official.vision.serving import detection, export_base

from official_revnet.images import network_inputs
from official_revnet.reversible.compat import keras_internals

Outputs = Mapping[str, tf.Tensor]


class DetectorModule(detection.DetectionModule):
    """Serves a detector, with its boxes clipped to the image and not only to the padded input.

    Args:
      normalized_boxes: Whether Model Garden gives the boxes as shares of the image.
      for_int8: Whether TFLite's converter is to quantize the graph.
    """

    def __init__(self, normalized_boxes: bool, for_int8: bool, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._takes_prepared = kwargs["input_type"] == "tflite"
        self._normalized_boxes, self._for_int8 = normalized_boxes, for_int8
        settings = self.params.task.model.detection_generator
        # In int8, the boxes would be rounded at each step of this.
        if settings.nms_version == "tflite" and self._takes_prepared and not for_int8:
            _clip_before_suppression(self.model.detection_generator, settings.box_coder_weights)

    def serve(self, images: tf.Tensor) -> Outputs:
        outputs = dict(super().serve(images))
        if "detection_boxes" not in outputs or self._normalized_boxes:  # Those are clipped.
            return outputs
        boxes = outputs["detection_boxes"]
        if "detection_masks" in outputs:  # A mask still fills the whole box.
            outputs.setdefault("detection_outer_boxes", boxes)
        if self._takes_prepared:
            size = network_inputs.size_before_zeros(images)
        else:
            size = outputs["image_info"][:, 0] * outputs["image_info"][:, 2]
        limits = tf.cast(tf.concat([size, size], -1)[:, None], tf.float32)
        clip = _clip_bits if self._for_int8 else _clip
        return outputs | {"detection_boxes": clip(boxes, limits)}


def _clip_before_suppression(generator: Any, weights: Sequence[float] | None) -> None:
    """Makes TFLite's own op compare boxes within the input, as evaluation does.

    It would otherwise keep a second box of an object at the edge, by the parts that lie outside.
    """

    def clipped(codes: tf.Tensor, anchors: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
        anchors = tf.reshape(anchors, [-1, 4])
        boxes = box_ops.decode_boxes(tf.reshape(codes, [-1, 4]), anchors, weights)
        boxes = _clip(boxes, tf.concat([size, size], -1))
        return tf.reshape(box_ops.encode_boxes(boxes, anchors, weights), codes.shape)

    def call(generate: Any, codes: Outputs, scores: Outputs, anchors: Outputs, *others: Any) -> Any:
        codes = {level: clipped(x, anchors[level], others[0]) for level, x in codes.items()}
        return generate(codes, scores, anchors, *others)

    keras_internals.wrap_calls(generator, call)


def _clip(values: tf.Tensor, limits: tf.Tensor) -> tf.Tensor:
    return tf.minimum(tf.maximum(values, 0), limits)


def _clip_bits(values: tf.Tensor, limits: tf.Tensor) -> tf.Tensor:
    """Clips floats as the integers that their bits spell, which above zero are in the same order.

    The converter would round floats to 256 steps here, within the range of the calibration images.
    """
    return tf.bitcast(_clip(tf.bitcast(values, tf.int32), tf.bitcast(limits, tf.int32)), tf.float32)


class ClassifierModule(export_base.ExportModule):
    """Serves a classifier's prepared images. One that pads takes them at any size."""

    def __init__(self, pads: bool, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._least_size = tuple(kwargs["input_image_size"]) if pads else None

    def serve(self, images: tf.Tensor) -> Outputs:
        if self._least_size:
            images = network_inputs.padded(images, self._least_size)
        logits = self.inference_step(images)
        squash = tf.sigmoid if self.params.task.train_data.is_multilabel else tf.nn.softmax
        return {"logits": logits, "probs": squash(logits)}
