"""Takes a source through reading, the audit and the split, to records and an experiment."""

import collections
import contextlib
import dataclasses
import itertools
import math
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TextIO

import yaml

from official_revnet import waiting
from official_revnet.data import annotated, drawing, examples, features, sources, survey
from official_revnet.data.audit import suspicions
from official_revnet.data.audit.ledger import Ledger
from official_revnet.data.census import Census
from official_revnet.data.recipes import sides
from official_revnet.data.recipes.recipe import INIT_FOLDER, Recipe
from official_revnet.data.recipes.wishes import Config, Wishes
from official_revnet.data.spool import Spool
from official_revnet.errors import InputError
from official_revnet.files import manifest, resnet_weights, staging
from official_revnet.files.pixel_scale import Pixels

FILES_FILE, SKIPPED_FILE, PREVIEW_FILE = "files.tsv", "skipped.txt", "preview.jpg"
_REASONS_SHOWN, _SKIPS_SHOWN_OF_A_REASON, _IMAGES_PREVIEWED = 10, 3, 12
# A shuffle buffer holds few large images. So they are shuffled by their shards, which are small.
_PIXELS_PER_SHARD_OF_WHOLE_IMAGES = 2**25
_PIECES_PER_SHARD = 256
_PATTERN_CHARACTERS = ",*?[]"


@dataclasses.dataclass(frozen=True)
class Request(sources.Choices, Wishes):
    """Everything that the user has said. `seed` is for the shuffle and the split."""

    seed: int = 0
    keep_size: bool = False


@dataclasses.dataclass(frozen=True)
class Report:
    """What was made of a source.

    Attributes:
      files: How many of the source's files had each fate.
      warnings: What the audit suspects, in sentences.
      tile_size: If the network gets every pixel, the size of its tiles.
      found: The sizes of the images and their objects.
    """

    source: examples.Source
    experiment: str
    census: Census
    class_names: list[str]
    input_size: list[int]
    skips: "Skips"
    pixels: Pixels | None
    augmentation: str
    files: collections.Counter[str]
    warnings: list[str]
    found: survey.Survey
    tile_size: int | None = None


class Skips:
    """Lists everything that is left out in a file, and keeps a few lines for each reason."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        self.count = 0
        self._counts = collections.Counter[str]()
        self._first: dict[str, list[str]] = {}

    def __call__(self, what: object, why: str) -> None:
        self.count += 1
        print(f"{what}: {why}", file=self._file)
        reason = re.match(r"(?:[A-Za-z,:]+(?: |$)){,5}", why)[0]  # type: ignore[index]
        if reason in self._first or len(self._first) < _REASONS_SHOWN:
            self._counts[reason] += 1
            if len(lines := self._first.setdefault(reason, [])) < _SKIPS_SHOWN_OF_A_REASON:
                lines.append(f"{what}: {why}")

    def samples(self) -> Iterator[str]:
        for reason, lines in self._first.items():
            yield from lines
            if rest := self._counts[reason] - len(lines):
                yield f"  and {rest:,} more like these"


def prepare(
    path: Path,
    out: Path,
    request: Request,
    progress: TextIO | None = None,
    check: Callable[[str, Path], None] = lambda experiment, file: None,
    check_backbone: Callable[[Config], object] = lambda options: None,
) -> Report:
    """Writes the data at `path` to the new folder `out`, and returns what was made of it.

    Long work is shown on `progress`. `check` may refuse the experiment's file,
    and `check_backbone` its `revnet:` block, before any image is written.
    """
    out = out.resolve()
    _check_out(path.resolve(), out)
    if request.pretrained:
        resnet_weights.shape_of(request.pretrained)  # Refuses a wrong name before training does.
        if (local := Path(request.pretrained).expanduser()).exists():
            request = dataclasses.replace(request, pretrained=str(local.absolute()))
    with staging.staged(out) as folder, contextlib.ExitStack() as stack:
        folder.mkdir()
        skipped = (folder / SKIPPED_FILE).open("w", encoding="utf-8", errors="replace")
        skips = Skips(stack.enter_context(skipped))
        ledger = stack.enter_context(contextlib.closing(Ledger(skips)))
        status = stack.enter_context(waiting.Status(progress))
        status.begin("listing the files")
        source = sources.read_into(ledger, path, request)
        labelled = status.counting(source.examples, "reading the labels", "images")
        spool = stack.enter_context(contextlib.closing(Spool(labelled, request.seed)))
        status.begin("looking for copies, and splitting")
        spool.separate(ledger.skip)
        source.notes.extend(spool.notes)
        warnings = [*source.warnings, *spool.warnings]
        _check_some_are_for_training(counts := spool.counts(), ledger)
        _check_counts(counts, skips, [*warnings, *spool.notes])

        status.begin("measuring the images")
        found = survey.measure_sizes(map(spool.shuffled, counts), counts["train"])
        if not request.no_mirror and (pair := sides.find_mirrored_pair(source.class_names or ())):
            source.notes.append("A mirror would turn the class {} into {}.".format(*pair))
            request = dataclasses.replace(request, no_mirror=True)
        recipe, pixels = Recipe(source.task, found, request), survey.choose_pixels(spool.files())
        check_backbone(recipe.backbone_options)
        is_whole, usual = bool(request.tile_size), math.prod(found.size)
        limit = None if request.keep_size or is_whole else recipe.size_limit()
        storage = features.Storage(limit, pixels, is_whole, usual, recipe.crop_size)
        converted = {
            split: features.convert_each(source, spool.shuffled(split), storage, ledger.skip)
            for split in counts
        }
        per_shard = max(_PIXELS_PER_SHARD_OF_WHOLE_IMAGES // usual, 1) if is_whole else None
        census = _write_records(folder, converted, counts, per_shard, storage, ledger, status)
        status.begin("accounting for every file")
        _check_counts(census.examples, skips, warnings)
        names = _class_names(source, census, skips)
        report = Report(
            source,
            recipe.experiment,
            census,
            names,
            recipe.input_size(census),
            skips,
            pixels,
            recipe.describe_augmentation(),
            ledger.write(folder / FILES_FILE, path if path.is_dir() else path.parent),
            warnings + suspicions.find(source.task, names, census),
            found,
            recipe.crop_size or request.tile_size,
        )

        manifest.Manifest(
            recipe.experiment,
            dict(census.examples),
            str(out),
            census.checksum,
            limit if census.shrunk else None,
            pixels,
            census.pieces or None,
        ).write(folder)
        _write_experiment(folder, recipe.experiment, recipe.config(census, len(names), out))
        _write_names_and_preview(folder, names)
        for each in request.init.files if request.init else ():
            (folder / INIT_FOLDER).mkdir(exist_ok=True)
            shutil.copy(each, folder / INIT_FOLDER)
        check(report.experiment, folder / manifest.EXPERIMENT_FILE)
        return report


def _check_out(source: Path, out: Path) -> None:
    if out.is_relative_to(source):
        raise InputError(f"{out} is inside the source, and would be read as data. Move it out.")
    if set(str(out)) & set(_PATTERN_CHARACTERS):
        raise InputError(
            f"Model Garden would read {out} as a pattern. Choose a path without any of "
            f"{' '.join(_PATTERN_CHARACTERS)}"
        )


def _check_some_are_for_training(counts: dict[str, int], ledger: Ledger) -> None:
    """Refuses data whose labels are all held out, as those for anomaly detection are."""
    if counts and "train" not in counts and not ledger.orphans:
        others = f" from the {ledger.unlabelled:,} other images" if ledger.unlabelled else ""
        raise InputError(
            f"Only the {' and '.join(counts)} images have labels or masks, so nothing can be "
            f"learnt{others}. Label training images, or move some of the labelled ones to train."
        )


def _check_counts(counts: dict[str, int], skips: Skips, remarks: list[str]) -> None:
    if not counts.get("train") or not (counts.get("val") or counts.get("test")):
        lacking = "validation" if counts.get("train") else "training"
        reasons = "".join(f"\n  {line}" for line in skips.samples())
        raise InputError(
            f"No usable image is left for {lacking}. Add images"
            + (f", or mend the {skips.count} things skipped:{reasons}" if reasons else ".")
            + "".join(f"\n{line}" for line in remarks)
        )


def _write_records(
    folder: Path,
    converted: Mapping[str, Iterable[features.Features]],
    counts: dict[str, int],
    per_shard: int | None,
    storage: features.Storage,
    ledger: Ledger,
    status: waiting.Status,
) -> Census:
    from official_revnet.data import records  # Loads TensorFlow, so bad input is refused first.

    census = Census()
    status.begin("writing the records", "images", sum(counts.values()))
    for split, count in counts.items():
        is_cut = storage.tile_size and split == "train"
        shards = (_PIECES_PER_SHARD, None) if is_cut else (count, per_shard)
        with records.writing(folder, split, *shards) as write:
            for ready in converted[split]:
                census.add(ready, [write(each) for each in ready.pieces or [ready.values]])
                ledger.mark_written(ready.example)
                status.count += 1
    return census


def _class_names(source: examples.Source, census: Census, skips: Skips) -> list[str]:
    if not (highest := max(census.labels, default=0)):
        raise InputError(
            "Nothing is labelled but one class, or the background. Check the annotations."
            + "".join(f"\n  {line}" for line in skips.samples())
        )
    return source.class_names or [str(label) for label in range(highest + 1)]


def _write_experiment(folder: Path, experiment: str, config: Config) -> None:
    text = yaml.safe_dump(config, sort_keys=False, default_flow_style=None, allow_unicode=True)
    header = f"# For --experiment={experiment}. Keep train_steps and decay_steps equal.\n"
    (folder / manifest.EXPERIMENT_FILE).write_text(header + text, encoding="utf-8")


def _write_names_and_preview(folder: Path, names: list[str]) -> None:
    from official_revnet.data import records

    (folder / manifest.CLASSES_FILE).write_text("".join(f"{n}\n" for n in names), encoding="utf-8")
    thumbnails = []
    for values in itertools.islice(records.read(folder, "train"), _IMAGES_PREVIEWED):
        one = annotated.decode_record(values)
        caption = one.name if one.label is None else f"{names[one.label]}\n{one.name}"
        marks = one.marks(names)
        thumbnails.append((drawing.draw(one.image, marks, drawing.thumbnail_side(marks)), caption))
    drawing.sheet(thumbnails).save(folder / PREVIEW_FILE, quality=90, subsampling=0)
