"""Runs a loaded model on images, in batches and if need be in tiles."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import tensorflow as tf
from PIL import Image

from official_revnet.errors import UnreadableImageError
from official_revnet.images import network_inputs
from official_revnet.images.image_sources import Decoded, ImageSource
from official_revnet.images.pixel_scale import Warn
from official_revnet.labels import label_kinds
from official_revnet.labels.base import LabelKind, Outputs
from official_revnet.labels.findings import Finding, Place
from official_revnet.labels.interface import Interface
from official_revnet.labels.tiled_guess import TiledGuess
from official_revnet.scanning.surveys import Survey, Surveyor
from official_revnet.shapes.windows import Size
from official_revnet.tiling import grid

Item = TypeVar("Item")
# A batch is closed at any of these: images, pixels of the network's input, pixels of the images.
_MOST_IMAGES, _MOST_INPUT_PIXELS, _MOST_IMAGE_PIXELS = 32, 2**19, 2**24
_MOST_PIXELS_OF_TILES = 2**20


class Found(NamedTuple):
    """What a model makes of one image. Only a classifier that scans has a `survey`."""

    guess: Any
    findings: list[Finding]
    survey: Survey | None = None

    @property
    def label(self) -> int:
        """A classifier's first class, or its likeliest if none has reached the threshold."""
        return self.findings[0].label if self.findings else int(self.guess.argmax())


@dataclasses.dataclass(frozen=True)
class Predictor:
    """A loaded model. Several threads may use it at once.

    Attributes:
      run: Maps images to Model Garden's outputs. Unless `mixes_sizes`, they must share a size.
      backbone: Maps prepared images to features by level. Only TensorFlow's formats have it.
      one_at_a_time: Whether a batch must be a single image.
      embed, find_evidence: Those of a classifier that takes pixels. See `classifiers.Classifier`.
      surveyor: That of a classifier that scans. It takes the place of all the functions above.
      learnt: The fingerprints of the training images, if a model directory has kept them.
    """

    interface: Interface
    run: Callable[[Sequence[Image.Image]], Mapping[str, Any]]
    backbone: Callable[[tf.Tensor], Mapping[str, tf.Tensor]] | None = None
    one_at_a_time: bool = False
    mixes_sizes: bool = True
    embed: Callable[[tf.Tensor], tf.Tensor] | None = None
    find_evidence: Callable[[tf.Tensor, int], tf.Tensor] | None = None
    surveyor: Surveyor | None = None
    learnt: frozenset[bytes] | None = None

    @property
    def labels(self) -> LabelKind:
        return label_kinds.of_model(self.interface)

    def check(self, image: ImageSource) -> ImageSource:
        """Returns the image, unless the network cannot take it."""
        if self.interface.cuts_tiles or self.surveyor:
            return image
        image.check_within(self.interface.size_limit)
        if self.interface.keeps_aspect:
            scale = min(np.divide(self.interface.input_size[:2], image.size[::-1]))
            if min(image.size) * scale <= 0.5:
                raise UnreadableImageError(
                    "is {}x{}, and less than a pixel across when scaled to fit the network; cut "
                    "it into pieces".format(*image.size)
                )
        return image

    def guess_each(self, items: Iterable[tuple[Item, ImageSource]]) -> Iterator[tuple[Item, Any]]:
        """Yields the model's guess for each image, of its `labels`, after the item beside it."""
        if self.surveyor:
            yield from ((item, self.surveyor.survey(image).probabilities) for item, image in items)
            return
        if not self.interface.cuts_tiles:
            sized = (((item, image.size), image) for item, image in items)
            for (item, size), outputs in self.outputs_of(sized):
                yield item, self.labels.read_outputs(outputs, self.interface, size)
            return
        for item, image in items:
            guess = TiledGuess(self.interface, image.size)
            for _, outputs in self.outputs_of(enumerate(self.tiles_of(image))):
                guess.add(outputs)
            yield item, guess.result()

    def find_each(
        self, items: Iterable[tuple[Item, ImageSource]], top_k: int, threshold: float
    ) -> Iterator[tuple[Item, Found]]:
        """Does as `guess_each`, and lists the findings too, in the pixels that the model sees."""
        names = self.interface.class_names
        if not self.surveyor:
            for (item, size), guess in self.guess_each(((x, y.size), y) for x, y in items):
                yield (
                    item,
                    Found(guess, self.labels.list_findings(guess, names, size, top_k, threshold)),
                )
            return
        for item, image in items:
            survey = self.surveyor.survey(image)
            guess = survey.probabilities
            listed = self.labels.list_findings(guess, names, image.size, top_k, threshold)
            placed = [_with_places(each, survey, image.size) for each in listed]
            yield item, Found(guess, placed, survey)

    def outputs_of(
        self, items: Iterable[tuple[Item, ImageSource]]
    ) -> Iterator[tuple[Item, Outputs]]:
        """Does as `guess_each`, but cuts no image into tiles, and yields the raw outputs."""
        for batch in self._batches(items):
            small = [image.read_within(self.interface.size_limit) for _, image in batch]
            outputs = {name: np.asarray(each) for name, each in self.run(small).items()}
            for index, (item, image) in enumerate(batch):
                own = {name: each[index].copy() for name, each in outputs.items()}
                if "image_info" in own:  # Its scale is to be against the image as it was given.
                    own["image_info"][2] *= np.divide(small[index].size, image.size)[::-1]
                yield item, own

    def tiles_of(self, image: ImageSource) -> Iterator[ImageSource]:
        return map(Decoded, grid.cut(image, self.interface))

    def last_maps(self, images: Iterable[ImageSource]) -> Iterator[tuple[ImageSource, np.ndarray]]:
        """Yields each image with the backbone's last features for it."""
        assert self.backbone
        interface = self.interface
        for batch in self._batches((image, image) for image in images):
            small = (
                to_tensor(image.read_within(interface.size_limit), interface) for image, _ in batch
            )
            levels = self.backbone(
                tf.stack([network_inputs.prepare(x, interface)[0] for x in small])
            )
            for (image, _), maps in zip(batch, levels[max(levels, key=int)].numpy(), strict=True):
                yield image, maps

    def pixels_of(self, image: ImageSource) -> tf.Tensor:
        """Returns a batch of one for `embed` and `find_evidence`, without any padding."""
        interface = self.interface
        pixels = to_tensor(image.read_within(interface.size_limit), interface)
        return (pixels if interface.pads else network_inputs.fit_pixels(pixels, interface))[None]

    def _batches(
        self, items: Iterable[tuple[Item, ImageSource]]
    ) -> Iterator[list[tuple[Item, ImageSource]]]:
        """Groups the images, in their order, into batches that the network takes."""
        most = 1 if self.one_at_a_time else full_batch(self.interface)
        for _, alike in itertools.groupby(items, lambda each: self.mixes_sizes or each[1].size):
            batch, pixels = [], 0
            for item, image in alike:
                batch.append((item, self.check(image)))
                pixels += math.prod(image.size)
                if len(batch) >= most or pixels >= _MOST_IMAGE_PIXELS:
                    yield batch
                    batch, pixels = [], 0
            if batch:
                yield batch


def _with_places(finding: Finding, survey: Survey, size: Size) -> Finding:
    corners = survey.best.places[:, finding.label, ::-1] * survey.cell
    centres = (corners + np.minimum(corners + survey.cell, size)) / 2
    pairs = zip(centres.tolist(), survey.best.values[:, finding.label].tolist(), strict=True)
    return dataclasses.replace(finding, places=tuple(Place(x, y, own) for (x, y), own in pairs))


def full_batch(interface: Interface) -> int:
    room = _MOST_PIXELS_OF_TILES if interface.cuts_tiles else _MOST_INPUT_PIXELS
    return min(max(room // math.prod(interface.input_size[:2]), 1), _MOST_IMAGES)


def to_tensor(image: Image.Image, interface: Interface) -> tf.Tensor:
    """Returns an RGB image's 8-bit values, in grey if the network takes one channel."""
    return network_inputs.with_channels(tf.constant(np.asarray(image)), interface)


def naming(name: object, say: Callable[[str], None]) -> Warn:
    """Returns a function that says a doubt about an image's pixels, with the image's name."""
    return lambda problem: say(f"warning: {name} {problem}.")
