"""Streams the labelled images of a source, with its labels turned into the model's by name."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from official_revnet.data import annotated, examples, features, records, sources
from official_revnet.data.formats.annotation_files import some
from official_revnet.data.spool import Spool
from official_revnet.errors import InputError
from official_revnet.files import manifest
from official_revnet.files.pixel_scale import Pixels
from official_revnet.files.record_labels import Values
from official_revnet.files.size_limit import SizeLimit
from official_revnet.garden.tasks import kinds
from official_revnet.serving.interface import Interface

_DOUBTS_SHOWN = 5
# Their size is not known beforehand, so few are read ahead.
_PIXELS_OF_A_TILED_IMAGE = 2**26
_TASKS = {
    kinds.CLASSIFIER: examples.CLASSIFICATION,
    kinds.DETECTOR: examples.DETECTION,
    kinds.SEGMENTER: examples.SEMANTIC_SEGMENTATION,
}


@dataclasses.dataclass(frozen=True)
class Request(sources.Choices):
    """`split` is by default val, or else test, or else all that there is."""

    split: str | None = None


class Labelled(NamedTuple):
    """The images to score. `split` is None where the source is not split."""

    split: str | None
    images: Iterator[annotated.Annotated]


@contextlib.contextmanager
def reading(
    path: Path, request: Request, facts: Interface, with_masks: bool, say: Callable[[str], None]
) -> Iterator[Labelled]:
    """Opens a source, and tells `say` what was assumed and skipped.

    `with_masks` asks for the objects' outlines too, if the source has them.
    """
    with contextlib.ExitStack() as stack:
        if manifest.is_prepared(path):
            if request.format or request.label_column:
                raise InputError(f"{path} is prepared already. Remove --format and --label_column.")
            _compare_pixels(path, facts, say)
            names = (path / manifest.CLASSES_FILE).read_text("utf-8-sig").splitlines()
            present = [x for x in examples.SPLITS if any(path.glob(manifest.records_pattern(x)))]
            stream = records.read(path, split := _split(path, request.split, present, say))
            _check_images_are_whole(path, split, facts)
        else:

            def skip(what: object, why: str) -> None:
                say(f"Skipped {what}: {why}")

            source = _source(path, request, facts, with_masks, skip)
            spool = stack.enter_context(contextlib.closing(Spool(source.examples, seed=0)))
            for note in (*source.notes, *source.warnings, *spool.notes):
                say(note)
            names, present = source.class_names, [*spool.counts()]
            split = _split(path, request.split, present, say)
            chosen = (dataclasses.replace(each, split="val") for each in spool.shuffled(split))
            limit = None if facts.cuts_tiles else facts.size_limit
            storage = features.Storage(
                SizeLimit(**limit) if limit else None,
                facts.pixel_rule,
                facts.pads or facts.cuts_tiles,
                _PIXELS_OF_A_TILED_IMAGE if facts.cuts_tiles else math.prod(facts.input_size[:2]),
                facts.tile_size if facts.cuts_tiles else None,
            )
            stream = _values(features.convert_each(source, chosen, storage, skip), say)
        images = _relabelled(map(annotated.decode_record, stream), path, names, facts)
        yield Labelled(None if present == ["train"] else split, images)


def _check_images_are_whole(path: Path, split: str, facts: Interface) -> None:
    prepared = manifest.read(path)
    if prepared and prepared.pieces and split == "train":
        problem = "holds its training images only as overlapping pieces"
    elif prepared and prepared.limit and facts.cuts_tiles:
        problem = "holds images that were scaled down, and tiles are of the original pixels"
    else:
        return
    raise InputError(f"{path} {problem}. Give the folder of original images.")


def _compare_pixels(path: Path, facts: Interface, say: Callable[[str], None]) -> None:
    """Warns if the records were made 8-bit in another way than the model's training images."""
    prepared = manifest.read(path)
    theirs, own = (prepared and prepared.pixels) or Pixels(), facts.pixel_rule or Pixels()
    # Without `bits`, the records came from 8-bit images or an earlier release: there is no telling.
    if theirs.bits not in (None, own.bits or 16) or theirs.fourth_band != own.fourth_band:
        say(
            f"warning: {path} was prepared with {_describe(theirs)}, and the model's images with "
            f"{_describe(own)}. Give the folder of original images, to read them as the model's."
        )


def _describe(pixels: Pixels) -> str:
    return f"{pixels.bits or 16} bits in 16-bit files and a fourth band as {pixels.fourth_band}"


def _values(converted: Iterable[features.Features], say: Callable[[str], None]) -> Iterator[Values]:
    """Yields the records' values, and says the first few doubts about their pixels."""
    doubted = 0
    for each in converted:
        doubted += bool(each.doubts)
        for doubt in each.doubts if doubted <= _DOUBTS_SHOWN else ():
            say(f"warning: {each.values['image/filename'][0].decode()} {doubt}.")
        yield each.values
    if doubted > _DOUBTS_SHOWN:
        say(f"warning: {doubted:,} images in all may have been misread like that.")


def _source(
    path: Path, request: Request, facts: Interface, with_masks: bool, skip: examples.Skip
) -> examples.Source:
    tasks = [examples.INSTANCE_SEGMENTATION] * with_masks + [_TASKS[facts.kind]]
    for task in tasks[:-1]:
        with contextlib.suppress(sources.OtherTaskError):
            return sources.read(path, dataclasses.replace(request, task=task), skip)
    return sources.read(path, dataclasses.replace(request, task=tasks[-1]), skip)


def _split(path: Path, wanted: str | None, present: list[str], say: Callable[[str], None]) -> str:
    split = wanted or next((each for each in ("val", "test") if each in present), "train")
    if split not in present:
        raise InputError(f"{path} has no {split} images. It has: {', '.join(present) or 'none'}.")
    if len(present) > 1:
        say(f"Scoring the {split} split of {path}.")
    return split


def _relabelled(
    stream: Iterable[annotated.Annotated], path: Path, names: Sequence[str], facts: Interface
) -> Iterator[annotated.Annotated]:
    known = facts.class_names
    by_name = {name: label for label, name in reversed([*enumerate(known)])}

    def own(label: int) -> int:
        name = names[label] if label < len(names) else str(label)
        if known[label : label + 1] == [name]:  # Two classes may share a name, as in ImageNet.
            return label
        if name not in by_name:
            raise InputError(
                f"{path} has the class {name!r}, which the model lacks: it has {some(known)}. "
                "Spell the classes as the model does, or leave that one out."
            )
        return by_name[name]

    for one in stream:
        is_of = {kinds.CLASSIFIER: one.label is not None, kinds.SEGMENTER: one.regions is not None}
        if (kind := next((k for k, holds in is_of.items() if holds), kinds.DETECTOR)) != facts.kind:
            raise InputError(f"The model is a {facts.kind}, but {path} has labels for a {kind}.")
        regions = one.regions
        if regions is not None:
            table = np.full(256, examples.IGNORED_PIXEL, np.uint8)
            for label in set(np.unique(regions).tolist()) - {examples.IGNORED_PIXEL}:
                table[label] = own(label)
            regions = table[regions]
        yield dataclasses.replace(
            one,
            label=None if one.label is None else own(one.label),
            objects=[dataclasses.replace(each, label=own(each.label)) for each in one.objects],
            regions=regions,
        )
