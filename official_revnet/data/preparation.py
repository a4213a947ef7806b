"""Takes a source through reading, the audit and the split, to records and an experiment."""

import collections
import contextlib
import dataclasses
import math
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TextIO

import yaml

from official_revnet import waiting
from official_revnet.data import features, pixel_choice, preview, readings, sources, survey
from official_revnet.data.audit import suspicions
from official_revnet.data.audit.ledger import Ledger
from official_revnet.data.census import Census
from official_revnet.data.recipes import catalogue, sides
from official_revnet.data.recipes.recipe import INIT_FOLDER, Recipe
from official_revnet.data.recipes.recipe_options import Config, RecipeOptions
from official_revnet.data.splitting import groups
from official_revnet.data.spool import Spool
from official_revnet.errors import InputError
from official_revnet.files import fingerprints, manifest, staging
from official_revnet.images.pixel_scale import Pixels
from official_revnet.images.size_limit import SizeLimit
from official_revnet.labels import label_kinds, large_files
from official_revnet.weights import resnet_weights

FILES_FILE, SKIPPED_FILE = "files.tsv", "skipped.txt"
_REASONS_SHOWN, _SKIPS_SHOWN_OF_A_REASON = 10, 3
# A shuffle buffer holds few large images. So they are shuffled by their shards, which are small.
_PIXELS_PER_SHARD_OF_WHOLE_IMAGES = 2**25
_PIECES_PER_SHARD = 256
_PATTERN_CHARACTERS = ",*?[]"


@dataclasses.dataclass(frozen=True)
class Request(readings.Choices, pixel_choice.PixelOptions, RecipeOptions, manifest.SplitOptions):
    """Everything that the user has said. `seed` is for the shuffle and the split."""

    seed: int = 0


@dataclasses.dataclass(frozen=True)
class Report:
    """What was made of a source.

    Attributes:
      files: How many of the source's files had each fate.
      warnings: What the audit suspects, in sentences.
    """

    source: readings.Source
    recipe: Recipe
    census: Census
    class_names: list[str]
    skips: "Skips"
    pixels: Pixels | None
    files: collections.Counter[str]
    warnings: list[str]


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
        plan = groups.plan(source, request)
        labelled = status.counting(source.examples, "reading the labels", "images")
        kind = label_kinds.BY_TASK[source.task]
        tile = request.tile_size if kind.has_places else None
        spool = stack.enter_context(contextlib.closing(Spool(labelled, request.seed, bool(tile))))
        status.begin("looking for copies, and splitting")
        spool.separate(ledger.skip, plan, tile and tile * request.downsample // 2)
        source.notes.extend(spool.notes)
        warnings = [*source.warnings, *spool.warnings]
        _check_some_are_for_training(counts := spool.counts(), ledger)
        _check_counts(counts, skips, [*warnings, *spool.notes])

        status.begin("measuring the images")
        found = survey.measure_sizes(
            map(spool.shuffled, counts), counts["train"], request.downsample
        )
        if not request.no_mirror and (pair := sides.find_mirrored_pair(source.class_names or ())):
            source.notes.append("A mirror would turn the class {} into {}.".format(*pair))
            request = dataclasses.replace(request, no_mirror=True)
        recipe = catalogue.fit(source.task, found, request)
        pixels = pixel_choice.choose(spool.files(), request)
        check_backbone(recipe.backbone_options)
        is_whole, usual = bool(request.tile_size), math.prod(found.size)
        limit = None if request.keep_size or is_whole else recipe.size_limit()
        # Without tiles, an image that is not scaled down is held whole, whatever its file.
        held = found.held_pixels if limit or is_whole else max(found.held_pixels, usual)
        scans = is_whole and not tile
        storage = features.Storage(limit, pixels, is_whole, held, recipe.crop_size, folder, scans)
        converted = {
            split: stack.enter_context(
                contextlib.closing(
                    features.convert_each(source, spool.shuffled(split), storage, ledger.skip)
                )
            )
            for split in counts
        }
        per_shard = max(_PIXELS_PER_SHARD_OF_WHOLE_IMAGES // usual, 1) if is_whole else None
        shown = preview.Preview(kind, counts["train"])
        census = _write_records(
            folder, converted, counts, per_shard, bool(tile), shown, ledger, status
        )
        status.begin("accounting for every file")
        _check_counts(census.examples, skips, warnings)
        names = _class_names(source, census, skips)
        files = ledger.write(folder / FILES_FILE, path if path.is_dir() else path.parent)
        warnings += suspicions.find(source.task, names, census)
        # The network has seen no larger image than these, and its own resizing would alias one.
        serving_limit = limit or SizeLimit(census.largest[0], census.largest[1])
        manifest.Manifest(
            recipe.experiment,
            dict(census.examples),
            str(out),
            census.checksum,
            limit=limit if census.shrunk else None,
            serving_limit=None if census.shrunk or is_whole else serving_limit,
            pixels=pixels,
            pieces=census.pieces or None,
            held_out=spool.held_out,
            validation_inputs=census.validation_inputs,
            large_files=large_files.listed(folder),
            originals=census.originals,
        ).write(folder)
        for split, joined in census.fingerprints.items():
            fingerprints.file_of(folder, split).write_bytes(joined)
        _write_experiment(folder, recipe.experiment, recipe.config(census, len(names), out))
        (folder / manifest.CLASSES_FILE).write_text("".join(f"{x}\n" for x in names), "utf-8")
        shown.save(folder, names)
        for each in request.init.files if request.init else ():
            (folder / INIT_FOLDER).mkdir(exist_ok=True)
            shutil.copy(each, folder / INIT_FOLDER)
        check(recipe.experiment, folder / manifest.EXPERIMENT_FILE)
        return Report(source, recipe, census, names, skips, pixels, files, warnings)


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
    has_pieces: bool,
    shown: preview.Preview,
    ledger: Ledger,
    status: waiting.Status,
) -> Census:
    from official_revnet.data import records  # Loads TensorFlow, so bad input is refused first.

    census = Census()
    status.begin("writing the records", "images", sum(counts.values()))
    for split, count in counts.items():
        is_cut = has_pieces and split == "train"
        shards = (_PIECES_PER_SHARD, None) if is_cut else (count, per_shard)
        with records.writing(folder, split, *shards) as write:
            for ready in converted[split]:
                census.add_image(ready)
                for values in ready.pieces or [ready.values]:
                    census.add_record(values, write(values), is_cut)
                    if split == "train":
                        shown.offer(values, is_cut)
                ledger.mark_written(ready.example)
                status.count += 1
    return census


def _class_names(source: readings.Source, census: Census, skips: Skips) -> list[str]:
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
