"""Runs a model directory, a SavedModel, a TFLite file or an ONNX file on batches of images."""

import contextlib
import dataclasses
import functools
import io
import itertools
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf
import tf_keras
from PIL import Image

from official_revnet.errors import InputError
from official_revnet.files import image_files, size_limit
from official_revnet.garden import gpus, inference
from official_revnet.garden.tasks import kinds
from official_revnet.serving import (
    interface,
    onnx_files,
    saved_models,
    tflite_files,
    tiled,
    trained,
)
from official_revnet.serving.findings import Outputs

Item = TypeVar("Item")
# A batch is closed at any of these: images, pixels of the network's input, pixels of the images.
_MOST_IMAGES, _MOST_INPUT_PIXELS, _MOST_IMAGE_PIXELS = 32, 2**19, 2**24
_MOST_PIXELS_OF_TILES = 2**20
_loading = threading.Lock()


@dataclasses.dataclass(frozen=True)
class Predictor:
    """A loaded model. Several threads may use it at once.

    Attributes:
      run: Maps images to Model Garden's outputs. Unless `mixes_sizes`, they must share a size.
      backbone: Maps prepared images to features by level. Only TensorFlow's formats have it.
      one_at_a_time: Whether a batch must be a single image.
      embed, find_evidence: Those of a classifier that takes pixels. See `classifiers.Classifier`.
    """

    interface: interface.Interface
    run: Callable[[Sequence[Image.Image]], Mapping[str, Any]]
    backbone: Callable[[tf.Tensor], Mapping[str, tf.Tensor]] | None = None
    one_at_a_time: bool = False
    mixes_sizes: bool = True
    embed: Callable[[tf.Tensor], tf.Tensor] | None = None
    find_evidence: Callable[[tf.Tensor, int], tf.Tensor] | None = None

    def __call__(self, image: Image.Image) -> Outputs:
        return next(self.on_each([(None, image)]))[1]

    def check(self, image: Image.Image) -> Image.Image:
        """Returns the image, unless the network cannot take it."""
        if self.interface.keeps_aspect and not self.interface.cuts_tiles:
            scale = min(np.divide(self.interface.input_size[:2], image.size[::-1]))
            if min(image.size) * scale <= 0.5:
                raise image_files.UnreadableImageError(
                    f"is {image.width}x{image.height}, and less than a pixel across when scaled "
                    "to fit the network; cut it into pieces"
                )
        return image

    def on_each(self, items: Iterable[tuple[Item, Image.Image]]) -> Iterator[tuple[Item, Outputs]]:
        """Runs the images in batches, and yields the outputs of each with the item beside it."""
        if not (facts := self.interface).cuts_tiles:
            yield from self.on_each_whole(items)
            return
        for item, image in items:
            tiles = tiled.lay_out(image, facts)
            by_tile = self.on_each_whole(enumerate(tiled.cut(image, tiles, facts)))
            yield item, tiled.merge((outputs for _, outputs in by_tile), tiles, facts)

    def on_each_whole(
        self, items: Iterable[tuple[Item, Image.Image]]
    ) -> Iterator[tuple[Item, Outputs]]:
        """Does as `on_each`, without cutting any image into tiles."""
        for batch in self._batches(items):
            small = [self.shrunk(image) for _, image in batch]
            outputs = {name: np.asarray(each) for name, each in self.run(small).items()}
            for index, (item, image) in enumerate(batch):
                own = {name: each[index].copy() for name, each in outputs.items()}
                if "image_info" in own:  # Its scale is to be against the image as it was given.
                    own["image_info"][2] *= np.divide(small[index].size, image.size)[::-1]
                yield item, own

    def last_maps(self, images: Iterable[Image.Image]) -> Iterator[tuple[Image.Image, np.ndarray]]:
        """Yields each image as it was scaled down, with the backbone's last features for it."""
        assert self.backbone
        for batch in self._batches(enumerate(images)):
            small, facts = [self.shrunk(image) for _, image in batch], self.interface
            levels = self.backbone(tf.stack([facts.prepare(to_tensor(x, facts))[0] for x in small]))
            yield from zip(small, levels[max(levels, key=int)].numpy(), strict=True)

    def shrunk(self, image: Image.Image) -> Image.Image:
        """Scales an image down as the training images were: the network's own resizing aliases."""
        limit = self.interface.size_limit
        return size_limit.shrunk(image, size_limit.SizeLimit(**limit) if limit else None)

    def pixels_of(self, image: Image.Image) -> tf.Tensor:
        """Returns a batch of one for `embed` and `find_evidence`, without any padding."""
        pixels = to_tensor(self.shrunk(image), self.interface)
        return (pixels if self.interface.pads else self.interface.fit_pixels(pixels))[None]

    def _batches(
        self, items: Iterable[tuple[Item, Image.Image]]
    ) -> Iterator[list[tuple[Item, Image.Image]]]:
        """Groups the images, in their order, into batches that the network takes."""
        most = 1 if self.one_at_a_time else _full_batch(self.interface)
        for _, alike in itertools.groupby(items, lambda each: self.mixes_sizes or each[1].size):
            batch, pixels = [], 0
            for item, image in alike:
                batch.append((item, self.check(image)))
                pixels += image.width * image.height
                if len(batch) >= most or pixels >= _MOST_IMAGE_PIXELS:
                    yield batch
                    batch, pixels = [], 0
            if batch:
                yield batch


def _full_batch(facts: interface.Interface) -> int:
    room = _MOST_PIXELS_OF_TILES if facts.cuts_tiles else _MOST_INPUT_PIXELS
    return min(max(room // math.prod(facts.input_size[:2]), 1), _MOST_IMAGES)


def to_tensor(image: Image.Image, facts: interface.Interface) -> tf.Tensor:
    """Returns an RGB image's 8-bit values, in grey if the network takes one channel."""
    rgb = tf.constant(np.asarray(image))
    return tf.image.rgb_to_grayscale(rgb) if facts.input_size[-1] == 1 else rgb


@contextlib.contextmanager
def _in_float32() -> Iterator[None]:
    """Builds layers in float32 whatever the caller's precision policy is, and restores that."""
    policy = tf_keras.mixed_precision.global_policy()
    tf_keras.mixed_precision.set_global_policy("float32")
    try:
        yield
    finally:
        tf_keras.mixed_precision.set_global_policy(policy)


def load(
    model: str,
    warn: Callable[[str], None],
    checkpoint: str | int | None = None,
    tile_size: int | None = None,
) -> Predictor:
    """Loads a model directory or an export. `tile_size` replaces its own; 0 turns tiles off."""
    gpus.check_usable()
    path = Path(model)
    if "://" not in model and not path.exists():
        raise InputError(f"{path} does not exist. Give a model directory, or an export.")
    is_saved_model = (path / tf.saved_model.SAVED_MODEL_FILENAME_PB).is_file()
    if not (path.is_file() or is_saved_model):
        with _loading, _in_float32():
            return _from_run(trained.load(model, warn, checkpoint, tile_size=tile_size))
    if checkpoint is not None:
        raise InputError(f"{path} is an export, with one set of weights. Choose no checkpoint.")
    export = _from_saved_model(path) if is_saved_model else _from_file(path)
    facts = export.interface
    if tile_size is None or tile_size == facts.tile_size:
        return export
    if facts.kind == kinds.CLASSIFIER:
        raise InputError(
            f"{path} is an export, whose tiles are fixed. Remove --tile_size, or give the model "
            "directory."
        )
    if tile_size and facts.tile_size:
        warn(
            f"warning: {path} has a fixed input, so in these tiles it sees objects at "
            f"{facts.tile_size / tile_size:.2g} times their size in training. Its model directory "
            "would keep their size."
        )
    trained.check_tile_size(tile_size)
    changed = dataclasses.replace(facts, tile_size=tile_size or None)
    return dataclasses.replace(export, interface=changed)


def _from_file(path: Path) -> Predictor:
    is_onnx = path.suffix.lower() == onnx_files.SUFFIX
    facts, network = (onnx_files if is_onnx else tflite_files).load(path)

    def run(images: Sequence[Image.Image]) -> Outputs:
        prepared = (facts.prepare(to_tensor(each, facts)) for each in images)
        inputs, scales = zip(*prepared, strict=True)
        info = [
            [image.size[::-1], facts.input_size[:2], scale, [0, 0]]
            for image, scale in zip(images, scales, strict=True)
        ]
        return {**network(np.stack(inputs)), "image_info": np.array(info)}

    facts = dataclasses.replace(facts, normalized_boxes=False, rescaled_logits=False)
    return Predictor(facts, run, one_at_a_time=not is_onnx or facts.kind == kinds.DETECTOR)


def _from_run(loaded: trained.Trained) -> Predictor:
    is_single = loaded.one_image or loaded.interface.takes_pixels
    batch = 1 if is_single else _full_batch(loaded.interface)
    network = inference.CompiledNetwork(loaded.task.task_config, loaded.module.model, batch)

    @functools.cache
    def signature(name: str) -> Any:
        with network.in_use() if loaded.uses_xla else contextlib.nullcontext():
            return loaded.module.get_inference_signatures({name: name})[name]

    @functools.cache
    def traced_backbone() -> Any:
        images = tf.TensorSpec([None, *loaded.interface.input_size], tf.float32)
        return tf.function(loaded.module.model.backbone).get_concrete_function(images)

    def backbone(images: tf.Tensor) -> Mapping[str, tf.Tensor]:
        with tracing:  # Only `embed` needs it, so it is traced late, but by one thread.
            function = traced_backbone()
        return function(images)

    tracing = threading.Lock()
    predictor = _from_signatures(loaded.interface, signature, backbone)
    if not loaded.interface.takes_pixels:
        return predictor
    embed, find_evidence = trained.trace_pixel_functions(loaded)
    return dataclasses.replace(predictor, embed=embed, find_evidence=find_evidence)


def _from_saved_model(path: Path) -> Predictor:
    file = path / saved_models.INTERFACE_FILE
    if not file.is_file():
        raise InputError(f"{path} was not written by `revnet export`: it has no {file}.")
    facts = interface.from_json(file.read_bytes(), file)
    try:
        loaded = tf.saved_model.load(str(path))
    except (OSError, tf.errors.OpError) as error:
        raise InputError(f"{path} is damaged ({error}). Export the model again.") from error
    predictor = _from_signatures(facts, lambda name: loaded.signatures[name], loaded.backbone)
    if not facts.takes_pixels:
        return predictor
    return dataclasses.replace(predictor, embed=loaded.embed, find_evidence=loaded.find_evidence)


def _from_signatures(
    facts: interface.Interface, signature_named: Callable[[str], Any], backbone: Any
) -> Predictor:
    # A classifier takes encoded images, since those of one batch may then differ in size. Large
    # ones come one at a time, and encoding would copy them twice more.
    encodes = facts.kind == kinds.CLASSIFIER and not facts.takes_pixels
    name = "image_bytes" if encodes else "image_tensor"

    def run(images: Sequence[Image.Image]) -> Mapping[str, Any]:
        batch = [_bitmap(each) if encodes else to_tensor(each, facts) for each in images]
        return signature_named(name)(tf.stack(batch))

    one_at_a_time = signature_named(name).inputs[0].shape[0] == 1 or facts.takes_pixels
    return Predictor(facts, run, backbone, one_at_a_time, mixes_sizes=encodes)


def _bitmap(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "BMP")
    return buffer.getvalue()
