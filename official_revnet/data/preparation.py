"""Runs `revnet prepare`."""

import collections
import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from pathlib import Path
from typing import TextIO

import yaml
from tqdm import tqdm

from official_revnet.data import examples, features, sources
from official_revnet.data.census import Census
from official_revnet.data.spool import Spool
from official_revnet.errors import InputError
from official_revnet.files import resnet_weights, staging

SKIPPED_FILE = "skipped.txt"
_SKIPS_SHOWN = 10
_PATTERN_CHARACTERS = ",*?[]"


@dataclasses.dataclass(frozen=True)
class Report:
    source: examples.Source
    experiment: str
    census: Census
    class_count: int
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
    task: str | None = None,
    seed: int = 0,
    bar: TextIO | None = None,
    pretrained: str | None = None,
) -> Report:
    """Shows a progress bar on `bar`, if that is a terminal. See `recipes.fit` for `pretrained`."""
    out = out.resolve()
    _check_out(path.resolve(), out)
    if pretrained:
        resnet_weights.shape_of(pretrained)  # Refuses a wrong name now, and not as training starts.
        if (local := Path(pretrained).expanduser()).exists():
            pretrained = str(local.absolute())
    with staging.staged(out) as folder:
        folder.mkdir()
        with (folder / SKIPPED_FILE).open("w", encoding="utf-8", errors="replace") as file:
            skips = Skips(file)
            source = sources.read(path, task, skips)
            with contextlib.closing(Spool(source.examples, seed)) as spool:
                _check_counts(spool.counts(), skips)
                census = _write_records(folder, source, spool, skips, bar)
        _check_counts(census.examples, skips)
        return _describe(folder, out, source, census, skips, pretrained)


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
    folder: Path, source: examples.Source, spool: Spool, skip: Skips, bar: TextIO | None
) -> Census:
    from official_revnet.data import records  # Loads TensorFlow, so bad input is refused first.

    census, counts = Census(), spool.counts()
    hidden = bar is None or not bar.isatty()
    with tqdm(total=sum(counts.values()), unit=" images", file=bar, disable=hidden) as progress:
        for split, count in counts.items():
            results = _in_threads(functools.partial(features.of, source), spool.shuffled(split))
            with records.writing(folder, split, count) as write:
                for example, result in results:
                    progress.update()
                    try:
                        ready = result.result()
                    except features.UnusableError as error:
                        skip(example.image, str(error))
                        continue
                    for reason in ready.dropped:
                        skip(example.image, reason)
                    census.add(split, ready)
                    write(ready.values)
    return census


def _in_threads(
    convert: Callable[[examples.Example, int], features.Features], items: Iterable[examples.Example]
) -> Iterator[tuple[examples.Example, futures.Future[features.Features]]]:
    """Converts examples on threads, in order and only a few ahead."""
    workers = min(os.cpu_count() or 1, 16)
    ahead: collections.deque = collections.deque()
    with futures.ThreadPoolExecutor(workers) as pool:
        for identifier, item in enumerate(items, 1):
            ahead.append((item, pool.submit(convert, item, identifier)))
            if len(ahead) > 4 * workers:
                yield ahead.popleft()
        yield from ahead


def _describe(
    folder: Path,
    out: Path,
    source: examples.Source,
    census: Census,
    skips: Skips,
    pretrained: str | None,
) -> Report:
    from official_revnet.data import recipes

    highest = max(census.labels, default=0)
    if not highest:
        raise InputError(
            "Nothing is labelled but class 0, or the background. Check the annotations; in a mask, "
            f"label classes 1, 2, ... since {examples.IGNORED_PIXEL} marks pixels to ignore."
            + "".join(f"\n  {line}" for line in skips.first)
        )
    names = source.class_names or [str(label) for label in range(highest + 1)]
    if highest >= len(names):
        raise InputError(
            f"A mask has the label {highest}, but only {len(names)} classes are named. List every "
            "class, starting with the background."
        )
    (folder / "classes.txt").write_text("".join(f"{name}\n" for name in names), encoding="utf-8")
    experiment = recipes.EXPERIMENTS[source.task]
    config = recipes.fit(source.task, census, len(names), out, pretrained)
    text = yaml.safe_dump(config, sort_keys=False, default_flow_style=None, allow_unicode=True)
    header = f"# For --experiment={experiment}. Keep train_steps and decay_steps equal.\n"
    (folder / "experiment.yaml").write_text(header + text, encoding="utf-8")
    return Report(source, experiment, census, len(names), skips)
