"""Runs `revnet prepare`."""

import contextlib
import dataclasses
import itertools
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import TextIO

import yaml
from tqdm import tqdm

from official_revnet.data import annotated, drawing, examples, features, sources, survey
from official_revnet.data.census import Census
from official_revnet.data.recipes.recipe import INIT_FOLDER, Recipe
from official_revnet.data.recipes.wishes import Config, Wishes
from official_revnet.data.spool import Spool
from official_revnet.errors import InputError
from official_revnet.files import manifest, resnet_weights, staging
from official_revnet.files.size_limit import SizeLimit

SKIPPED_FILE, PREVIEW_FILE = "skipped.txt", "preview.jpg"
_SKIPS_SHOWN, _IMAGES_PREVIEWED = 10, 12
_PATTERN_CHARACTERS = ",*?[]"


@dataclasses.dataclass(frozen=True)
class Request(sources.Choices, Wishes):
    """Everything that the user has said. `seed` is for the shuffle and the split."""

    seed: int = 0
    keep_size: bool = False


@dataclasses.dataclass(frozen=True)
class Report:
    source: examples.Source
    experiment: str
    census: Census
    class_names: list[str]
    input_size: list[int]
    skips: "Skips"


class Skips:
    """Lists everything that is left out in a file, and keeps the first few lines."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        self.count = 0
        self.first: list[str] = []

    def __call__(self, what: object, why: str) -> None:
        self.count += 1
        print(f"{what}: {why}", file=self._file)
        if len(self.first) < _SKIPS_SHOWN:
            self.first.append(f"{what}: {why}")


def prepare(
    path: Path,
    out: Path,
    request: Request,
    bar: TextIO | None = None,
    check: Callable[[str, Path], None] = lambda experiment, file: None,
) -> Report:
    """Shows progress on `bar`, if that is a terminal. `check` may refuse the experiment's file."""
    out = out.resolve()
    _check_out(path.resolve(), out)
    if request.pretrained:
        resnet_weights.shape_of(request.pretrained)  # Refuses a wrong name before training does.
        if (local := Path(request.pretrained).expanduser()).exists():
            request = dataclasses.replace(request, pretrained=str(local.absolute()))
    with staging.staged(out) as folder:
        folder.mkdir()
        with (folder / SKIPPED_FILE).open("w", encoding="utf-8", errors="replace") as file:
            skips = Skips(file)
            source = sources.read(path, request, skips)
            with contextlib.closing(Spool(source.examples, request.seed)) as spool:
                spool.hold_out()
                source.notes.extend(spool.notes)
                _check_counts(counts := spool.counts(), skips)
                found = survey.measure_sizes(map(spool.shuffled, counts), counts["train"])
                recipe = Recipe(source.task, found, request)
                limit = None if request.keep_size else recipe.size_limit()
                census = _write_records(folder, source, spool, limit, skips, bar)
        _check_counts(census.examples, skips)
        names = _class_names(source, census, skips)
        report = Report(source, recipe.experiment, census, names, recipe.input_size, skips)
        manifest.Manifest(
            recipe.experiment,
            dict(census.examples),
            str(out),
            census.checksum,
            limit if census.shrunk else None,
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


def _check_counts(counts: dict[str, int], skips: Skips) -> None:
    if not counts.get("train") or not (counts.get("val") or counts.get("test")):
        lacking = "validation" if counts.get("train") else "training"
        reasons = "".join(f"\n  {line}" for line in skips.first)
        raise InputError(
            f"No usable image is left for {lacking}. Add images"
            + (f", or mend the {skips.count} things skipped:{reasons}" if reasons else ".")
        )


def _write_records(
    folder: Path,
    source: examples.Source,
    spool: Spool,
    limit: SizeLimit | None,
    skip: Skips,
    bar: TextIO | None,
) -> Census:
    from official_revnet.data import records  # Loads TensorFlow, so bad input is refused first.

    census, counts = Census(), spool.counts()
    hidden = bar is None or not bar.isatty()
    with tqdm(total=sum(counts.values()), unit=" images", file=bar, disable=hidden) as progress:
        for split, count in counts.items():
            with records.writing(folder, split, count) as write:
                for ready in features.of_each(source, spool.shuffled(split), limit, skip):
                    census.add(split, ready, write(ready.values))
                    progress.update()
    return census


def _class_names(source: examples.Source, census: Census, skips: Skips) -> list[str]:
    if not (highest := max(census.labels, default=0)):
        raise InputError(
            "Nothing is labelled but one class, or the background. Check the annotations."
            + "".join(f"\n  {line}" for line in skips.first)
        )
    return source.class_names or [str(label) for label in range(highest + 1)]


def _write_experiment(folder: Path, experiment: str, config: Config) -> None:
    text = yaml.safe_dump(config, sort_keys=False, default_flow_style=None, allow_unicode=True)
    header = f"# For --experiment={experiment}. Keep train_steps and decay_steps equal.\n"
    (folder / manifest.EXPERIMENT_FILE).write_text(header + text, encoding="utf-8")


def _write_names_and_preview(folder: Path, names: list[str]) -> None:
    from official_revnet.data import records

    (folder / manifest.CLASSES_FILE).write_text("".join(f"{n}\n" for n in names), encoding="utf-8")
    tiles = []
    for values in itertools.islice(records.read(folder, "train"), _IMAGES_PREVIEWED):
        one = annotated.decode_record(values)
        caption = one.name if one.label is None else f"{names[one.label]}\n{one.name}"
        tiles.append((drawing.draw(one.image, one.marks(names), drawing.TILE), caption))
    drawing.sheet(tiles).save(folder / PREVIEW_FILE, quality=90, subsampling=0)
