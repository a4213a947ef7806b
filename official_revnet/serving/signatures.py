"""Model Garden's three signatures, each of which treats an image as `revnet predict` does."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from official_revnet.images import in_graph, network_inputs
from official_revnet.labels.interface import CLASSIFIER
from official_revnet.serving import trained
from official_revnet.serving.export_modules import Outputs
from official_revnet.tiling import grid

TENSORS, FILES, RECORDS = NAMES = ("image_tensor", "image_bytes", "tf_example")


class Signatures:
    """Traces a model's network once, for all of its signatures.

    Args:
      for_users: Whether the images come as they are, and not yet scaled down or cut into tiles.

    Attributes:
      network: Takes a detector's or a segmenter's 8-bit images, or a classifier's own input.
    """

    def __init__(self, model: trained.Trained, for_users: bool) -> None:
        self._interface = interface = model.interface
        self._batch, self._channels = 1 if model.one_image else None, interface.input_size[-1]
        self._limit = interface.size_limit if for_users else None
        self._checks_tiles = for_users and interface.cuts_tiles
        self._classifies = interface.kind == CLASSIFIER
        self._pixels = spec = tf.TensorSpec([self._batch, None, None, self._channels], tf.uint8)
        if self._classifies and not interface.pads:
            dtype = tf.uint8 if interface.takes_pixels else tf.float32
            spec = tf.TensorSpec([self._batch, *interface.input_size], dtype)
        self.network = tf.function(lambda images: model.module.serve(images), [spec])

    def trace(self, name: str) -> Any:
        """Returns the concrete function of one of `NAMES`."""
        spec = self._pixels if name == TENSORS else tf.TensorSpec([self._batch], tf.string)
        serve = self._classify if self._classifies else self._find
        return tf.function(lambda inputs: serve(inputs, name)).get_concrete_function(spec)

    def _classify(self, inputs: tf.Tensor, name: str) -> Outputs:
        """Takes images that may differ in size."""
        interface = self._interface

        def read(one: tf.Tensor) -> tf.Tensor:
            return in_graph.downsampled(self._read(name, one), self._downsample_of(name))

        def prepare(one: tf.Tensor) -> tf.Tensor:
            return network_inputs.prepare(in_graph.within(read(one), self._limit), interface)[0]

        def classify_alone(one: tf.Tensor) -> Outputs:
            pixels = network_inputs.fit_pixels(in_graph.within(read(one), self._limit), interface)
            return {key: each[0] for key, each in self.network(pixels[None]).items()}

        if not interface.takes_pixels:
            return self.network(tf.map_fn(prepare, inputs, fn_output_signature=tf.float32))
        if interface.pads and name == TENSORS and not self._limit:
            return self.network(inputs)  # Taking the batch apart would copy each image.
        types = dict.fromkeys(("logits", "probs"), tf.float32)
        return tf.map_fn(classify_alone, inputs, fn_output_signature=types, parallel_iterations=1)

    def _find(self, inputs: tf.Tensor, name: str) -> Outputs:
        """Takes images of one size. The outputs are against that size, not the scaled-down one."""
        if name != TENSORS:
            read: Callable[[tf.Tensor], tf.Tensor] = functools.partial(self._read, name)
            spec = tf.TensorSpec(self._pixels.shape[1:], tf.uint8)
            inputs = tf.map_fn(read, inputs, fn_output_signature=spec)
        size, factor = tf.shape(inputs)[1:3], self._downsample_of(name)
        checks = [self._check_tile(size, factor)] if self._checks_tiles else []
        with tf.control_dependencies(checks):
            small = tf.identity(in_graph.within(in_graph.downsampled(inputs, factor), self._limit))
        outputs = dict(self.network(small))
        if self._limit or factor > 1:
            growth = tf.cast(size / tf.shape(small)[1:3], tf.float32)
            outputs["image_info"] *= tf.stack([growth, [1, 1], 1 / growth, [1, 1]])
            if self._interface.rescaled_logits:
                outputs["logits"] = tf.image.resize(outputs["logits"], size)
        return outputs

    def _read(self, name: str, one: tf.Tensor) -> tf.Tensor:
        if name == TENSORS:
            return one
        if name == RECORDS:
            one = in_graph.in_record(one)
        with tf.device("CPU:0"):
            if self._channels > 3:
                return tf.io.decode_image(one, self._channels, expand_animations=False)
            rgb = in_graph.decode(one, self._interface.pixels, is_original=name == FILES)
            return network_inputs.with_channels(rgb, self._interface)

    def _downsample_of(self, name: str) -> int:
        """Tensors and records hold images that are converted already, as prepared data does."""
        return self._interface.pixels.downsample if self._interface.pixels and name == FILES else 1

    def _check_tile(self, size: tf.Tensor, factor: int) -> tf.Operation:
        width, height = (side * factor for side in grid.tile_shape(self._interface))
        problem = (
            f"This model takes one tile, {height} pixels high and {width} wide. Cut a larger image "
            "into tiles and pad a smaller one, or let official_revnet.load do that."
        )
        return tf.Assert(tf.reduce_all(size == [height, width]), [problem])
