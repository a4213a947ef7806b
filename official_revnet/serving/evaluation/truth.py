"""Streams the labelled images of a source, with its labels turned into the model's by name."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from official_revnet.data import features, readings, records, sources
from official_revnet.data.formats.annotation_files import some
from official_revnet.data.splitting import groups
from official_revnet.data.spool import Spool
from official_revnet.errors import InputError
from official_revnet.files import fingerprints, manifest
from official_revnet.images.image_sources import Decoded
from official_revnet.images.pixel_scale import Pixels
from official_revnet.labels import examples, label_kinds
from official_revnet.labels.interface import Interface
from official_revnet.labels.label_kinds import Annotated
from official_revnet.labels.record_values import Values
from official_revnet.serving.evaluation.unlearnt import Unlearnt
from official_revnet.serving.predictors import Predictor

Say = Callable[[str], None]
_DOUBTS_SHOWN = 5
# Their size is not known beforehand, so few are read ahead.
_PIXELS_OF_A_TILED_IMAGE = 2**26


@dataclasses.dataclass(frozen=True)
class Request(readings.Choices):
    """`split` is by default the source's own val, or else its test, or else all that there is."""

    split: str | None = None


class Labelled(NamedTuple):
    """The images to score. `split` is None where the source is not split.

    `notes` say what a reader of the scores must know. They are complete after `images`.
    """

    split: str | None
    images: Iterator[Annotated]
    notes: list[str]


@contextlib.contextmanager
def reading(path: Path, request: Request, model: Predictor, say: Say) -> Iterator[Labelled]:
    """Opens a source, and tells `say` what was assumed and skipped."""
    unlearnt = Unlearnt(path, model.learnt if request.split != "train" else None)
    read = _from_records if manifest.is_prepared(path) else _from_source
    with read(path, request, model, unlearnt, say) as (split, names, stream):
        images = _relabelled(map(label_kinds.decode_record, stream), path, names, model)
        yield Labelled(split, images, unlearnt.notes)


@contextlib.contextmanager
def _from_records(
    path: Path, request: Request, model: Predictor, unlearnt: Unlearnt, say: Say
) -> Iterator[tuple[str | None, list[str], Iterator[Values]]]:
    if request.format or request.label_column:
        raise InputError(f"{path} is prepared already. Remove --format and --label_column.")
    _compare_pixels(path, model.interface, say)
    names = (path / manifest.CLASSES_FILE).read_text("utf-8-sig").splitlines()
    present = [x for x in examples.SPLITS if any(path.glob(manifest.records_pattern(x)))]
    prepared = manifest.read(path)
    split = _choose_split(path, request.split, present, bool(prepared and prepared.held_out), say)
    if prepared:
        _check_images_are_whole(path, prepared, split, model.interface)
    known = iter(fingerprints.of_records(str(path / manifest.records_pattern(split))))
    stream = unlearnt.among(records.read(path, split), lambda _: next(known, None))
    yield None if present == ["train"] else split, names, stream


@contextlib.contextmanager
def _from_source(
    path: Path, request: Request, model: Predictor, unlearnt: Unlearnt, say: Say
) -> Iterator[tuple[str | None, list[str], Iterator[Values]]]:
    def skip(what: object, why: str) -> None:
        say(f"Skipped {what}: {why}")

    interface, held_out = model.interface, model.interface.held_out
    request = dataclasses.replace(request, group_column=held_out.group_column if held_out else None)
    source = _read_source(path, request, model, skip)
    spool = Spool(source.examples, held_out.seed if held_out else 0, interface.cuts_tiles)
    with contextlib.closing(spool):
        if held_out and spool.digest == held_out.source_digest:
            # It is split as it was for the training.
            plan, least_strip = groups.plan(source, held_out), 0 if held_out.is_strip else None
            spool.separate(lambda what, why: None, plan, least_strip)
        for note in (*source.notes, *source.warnings, *spool.notes):
            say(note)
        present = [*spool.counts()]
        split = _choose_split(path, request.split, present, bool(spool.held_out), say)
        if present == ["train"] and model.learnt is None and not request.split:
            unlearnt.note_that_it_is_unknown()
        chosen = unlearnt.among(spool.shuffled(split), _fingerprint)
        storage = features.Storage(
            None if interface.cuts_tiles else interface.size_limit,
            interface.pixels,
            interface.pads or interface.cuts_tiles,
            _PIXELS_OF_A_TILED_IMAGE
            if interface.cuts_tiles or interface.scan
            else math.prod(interface.input_size[:2]),
            interface.tile_size if interface.cuts_tiles else None,
            scans=bool(model.surveyor),
        )
        whole = (dataclasses.replace(each, split="val") for each in chosen)
        stream = _values(features.convert_each(source, whole, storage, skip), say)
        yield None if present == ["train"] else split, source.class_names, stream


def _fingerprint(example: examples.Example) -> bytes | None:
    with contextlib.suppress(OSError):  # It is reported when its turn comes.
        return features.fingerprint_of(example)
    return None


def _check_images_are_whole(
    path: Path, prepared: manifest.Manifest, split: str, interface: Interface
) -> None:
    """Refuses records that show the model less than the original images would."""
    limit, (height, width, _) = prepared.limit, interface.input_size
    if prepared.pieces and split == "train":
        problem = "holds its training images only as overlapping pieces"
    elif limit and (interface.cuts_tiles or interface.pads):
        problem = "holds images that were scaled down, and tiles are of the original pixels"
    elif (
        limit and limit != interface.size_limit and (height > limit.height and width > limit.width)
    ):
        problem = f"holds images that were scaled down, and the model takes {height}x{width} pixels"
    else:
        return
    raise InputError(f"{path} {problem}. Give the folder of original images.")


def _compare_pixels(path: Path, interface: Interface, say: Callable[[str], None]) -> None:
    """Refuses records that were made 8-bit in another way than the model's training images."""
    prepared = manifest.read(path)
    theirs, own = (prepared and prepared.pixels) or Pixels(), interface.pixels or Pixels()
    fix = "Give the folder of original images, to read them as the model's."
    # Without a range, the images had 8 bits or do not say: there is no telling.
    ranges = theirs.stated_range or own.stated_range, own.stated_range or theirs.stated_range
    for flag, (given, wanted) in {
        "--pixel_range": ranges,
        "--bands": (theirs.bands or (1, 2, 3), own.bands or (1, 2, 3)),
        "--downsample": ((theirs.downsample,), (own.downsample,)),
    }.items():
        if given != wanted:
            first, second = (f"{flag}={','.join(map(str, x or ()))}" for x in (given, wanted))
            raise InputError(
                f"{path} was prepared with {first}, and the model's images with {second}. {fix}"
            )
    if theirs.fourth_band != own.fourth_band:
        say(
            f"warning: {path} was prepared with a fourth band as {theirs.fourth_band}, and the "
            f"model's images with one as {own.fourth_band}. {fix}"
        )


def _values(converted: Iterable[features.Features], say: Say) -> Iterator[Values]:
    """Yields the records' values, and says the first few doubts about their pixels."""
    doubted = 0
    for each in converted:
        doubted += bool(each.doubts)
        for doubt in each.doubts if doubted <= _DOUBTS_SHOWN else ():
            say(f"warning: {each.values['image/filename'][0].decode()} {doubt}.")
        yield each.values
    if doubted > _DOUBTS_SHOWN:
        say(f"warning: {doubted:,} images in all may have been misread like that.")


def _read_source(
    path: Path, request: Request, model: Predictor, skip: readings.Skip
) -> readings.Source:
    """Reads the objects' outlines too, if the source has them and the model gives masks."""
    if model.labels is label_kinds.BOXES:
        ((_, outputs),) = model.outputs_of([(None, Decoded(Image.new("RGB", (32, 32))))])
        if "detection_masks" in outputs:
            with contextlib.suppress(sources.OtherTaskError):
                outlined = dataclasses.replace(request, task=label_kinds.INSTANCE_MASKS.task)
                return sources.read(path, outlined, skip)
    try:
        return sources.read(path, dataclasses.replace(request, task=model.labels.task), skip)
    except sources.OtherTaskError:
        if model.labels is not label_kinds.SEVERAL_CLASSES:
            raise
    return sources.read(path, dataclasses.replace(request, task=label_kinds.CLASSES.task), skip)


def _choose_split(
    path: Path, wanted: str | None, present: list[str], val_is_made: bool, say: Say
) -> str:
    """Returns the split to score. A val that `prepare` made gives way to the user's own test."""
    order = ("test", "val") if val_is_made else ("val", "test")
    split = wanted or next((each for each in order if each in present), "train")
    if split not in present:
        raise InputError(f"{path} has no {split} images. It has: {', '.join(present) or 'none'}.")
    if len(present) > 1:
        say(f"Scoring the {split} split of {path}.")
    return split


def _relabelled(
    stream: Iterable[Annotated], path: Path, names: Sequence[str], model: Predictor
) -> Iterator[Annotated]:
    known = model.interface.class_names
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
        if (one.kind, model.labels) == (label_kinds.CLASSES, label_kinds.SEVERAL_CLASSES):
            one = one._replace(kind=model.labels, truth=(one.truth,))
        if one.kind is not model.labels:
            wanted, given = model.labels.model, one.kind.model
            problem = f"labels for a {given}" if given != wanted else "several labels an image"
            raise InputError(f"The model is a {wanted}, but {path} has {problem}.")
        yield one._replace(truth=one.kind.relabel(one.truth, own))
