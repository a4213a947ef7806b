"""Model Garden's export modules, where ours must serve differently."""

from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf
from official.vision.serving import detection, export_base

from official_revnet.garden.tasks import large_images
from official_revnet.serving.interface import Interface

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

    def serve(self, images: tf.Tensor) -> Outputs:
        outputs = dict(super().serve(images))
        if "detection_boxes" not in outputs or self._normalized_boxes:  # Those are clipped.
            return outputs
        boxes = outputs["detection_boxes"]
        if "detection_masks" in outputs:  # A mask still fills the whole box.
            outputs.setdefault("detection_outer_boxes", boxes)
        if self._takes_prepared:
            size = _size_without_padding(images)
        else:
            size = outputs["image_info"][:, 0] * outputs["image_info"][:, 2]
        limits = tf.cast(tf.concat([size, size], -1)[:, None], tf.float32)
        clip = _clip_bits if self._for_int8 else _clip
        return outputs | {"detection_boxes": clip(boxes, limits)}


def _clip(values: tf.Tensor, limits: tf.Tensor) -> tf.Tensor:
    return tf.minimum(tf.maximum(values, 0), limits)


def _clip_bits(values: tf.Tensor, limits: tf.Tensor) -> tf.Tensor:
    """Clips floats as the integers that their bits spell, which above zero are in the same order.

    The converter would round floats to 256 steps here, within the range of the calibration images.
    """
    return tf.bitcast(_clip(tf.bitcast(values, tf.int32), tf.bitcast(limits, tf.int32)), tf.float32)


def _size_without_padding(images: tf.Tensor) -> tf.Tensor:
    """Returns each prepared image's height and width, short of the zeros that pad it."""
    brightness = tf.reduce_max(tf.abs(images), -1)
    sides = []
    for across in (2, 1):
        is_filled = tf.cast(tf.reduce_max(brightness, across) > 0, tf.int32)
        positions = tf.range(1, is_filled.shape[1] + 1)
        sides.append(tf.reduce_max(is_filled * positions, 1))
    return tf.stack(sides, -1)


class ClassifierModule(export_base.ExportModule):
    """Serves a classifier, preparing images, grey ones too, exactly as evaluation does."""

    def __init__(self, prepare: Callable[..., Any] | None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._prepare = prepare
        self._channels = kwargs["num_channels"]

    def serve(self, images: tf.Tensor) -> Outputs:
        return self._classify(self._prepared(images, tf.identity) if self._prepare else images)

    @tf.function
    def inference_from_image_bytes(self, inputs: tf.Tensor) -> Outputs:
        return self._classify(self._prepared(inputs, self._decode))

    @tf.function
    def inference_from_tf_example(self, inputs: tf.Tensor) -> Outputs:
        return self._classify(self._prepared(_encoded_images(inputs), self._decode))

    def _decode(self, encoded: tf.Tensor) -> tf.Tensor:
        image = tf.io.decode_image(encoded, channels=3, expand_animations=False)
        return tf.image.rgb_to_grayscale(image) if self._channels == 1 else image

    def _prepared(self, batch: tf.Tensor, to_image: Callable[..., tf.Tensor]) -> tf.Tensor:
        prepare = self._prepare
        assert prepare
        return tf.map_fn(
            lambda each: prepare(to_image(each))[0], batch, fn_output_signature="float32"
        )

    def _classify(self, images: tf.Tensor) -> Outputs:
        return self._outputs(self.inference_step(images))

    def _outputs(self, logits: tf.Tensor) -> Outputs:
        squash = tf.sigmoid if self.params.task.train_data.is_multilabel else tf.nn.softmax
        return {"logits": logits, "probs": squash(logits)}


class LargeImageModule(ClassifierModule):
    """Serves a classifier that takes 8-bit pixels. The images of a batch go through one by one."""

    def __init__(self, facts: Interface, **kwargs: Any) -> None:
        super().__init__(None, **kwargs)
        # A function, so that the module does not look for weights in the interface's lists.
        self._facts = lambda: facts

    def serve(self, images: tf.Tensor) -> Outputs:
        if self._facts().pads:  # Taking the batch apart would copy each image.
            return self._classify(large_images.padded(images, self._facts().input_size[:2]))
        return self._classify_each(images, tf.identity)

    @tf.function
    def inference_from_image_bytes(self, inputs: tf.Tensor) -> Outputs:
        return self._classify_each(inputs, self._decode)

    @tf.function
    def inference_from_tf_example(self, inputs: tf.Tensor) -> Outputs:
        return self._classify_each(_encoded_images(inputs), self._decode)

    def _classify_each(self, batch: tf.Tensor, to_image: Callable[..., tf.Tensor]) -> Outputs:
        def logits(each: tf.Tensor) -> tf.Tensor:
            image = tf.ensure_shape(to_image(each), [None, None, self._channels])
            return self.inference_step(self._facts().fit_pixels(image)[None])[0]

        return self._outputs(
            tf.map_fn(logits, batch, fn_output_signature="float32", parallel_iterations=1)
        )


def _encoded_images(examples: tf.Tensor) -> tf.Tensor:
    feature = {"image/encoded": tf.io.FixedLenFeature((), tf.string)}
    return tf.io.parse_example(examples, feature)["image/encoded"]
