"""Accounts for every file of a source: it is used, or it is left out for a reason."""

import collections
import contextlib
import csv
import dataclasses
import os
import pickle
import re
import sqlite3
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from official_revnet.data import readings
from official_revnet.data.audit.stray_masks import StrayMasks
from official_revnet.data.formats.tree import MASK_WORDS, Tree, images_in
from official_revnet.files import text_files
from official_revnet.images import image_files, listing
from official_revnet.labels import examples

WRITTEN, READ, LEFT_OUT, DOCUMENT, HIDDEN = "written", "read", "left out", "document", "hidden"
# An example names the file, but that example has not been written yet.
_CLAIMED = "claimed"
_SET_FATE = "INSERT OR REPLACE INTO files VALUES (?, ?, ?)"
_NO_LABEL = "no label or class folder was found for it"
_NOT_READ = "may hold labels, but was not read"
_NUMBERS = re.compile(r"\s*\d[\d.]*[ \t]+[-\d.]")
_LABEL_SUFFIXES = (".xml", ".txt", ".json", ".csv", ".tsv", ".yaml", ".yml", ".names", ".data")
_DOCUMENTS = re.compile(
    r"(readme|licen[cs]e|notice|citation|changelog)\b.*|.*\.(md|rst|bib|html|py|ipynb|sh|cache)",
    re.IGNORECASE,
)


class Ledger:
    """The fate of each file, in a table on disk.

    A reader says which files it used, and may say why it passed one over. Whatever else lies
    under the source is found here.

    Attributes:
      unlabelled: How many images no label was found for.
      orphans: How many label files, rows or entries match no image.
    """

    def __init__(self, report: readings.Skip, most_reported: int | None = None) -> None:
        """Starts an empty ledger.

        `report` is told what is left out, but of unused files only the first `most_reported`.
        """
        self._report, self._most_reported = report, most_reported
        self._table = sqlite3.connect("")
        self._table.execute("CREATE TABLE files (path PRIMARY KEY, fate, detail) WITHOUT ROWID")
        # Rows wait here while images are decoded: a call to the table would queue for the GIL.
        self._pending = tempfile.TemporaryFile()  # noqa: SIM115
        self.orphans = self.unlabelled = 0
        self._first_orphan = self._first_unlabelled = ""

    def skip(self, what: object, why: str) -> None:
        """Records that a file, a row or a box is left out."""
        self._report(what, why)
        self._count(what, why)
        if isinstance(what, Path):
            self._set(what, LEFT_OUT, why)

    def follow(self, source: readings.Source, path: Path, tree: Tree) -> readings.Source:
        """Returns `source` with examples that, once all are read, have settled the other files."""
        return dataclasses.replace(source, examples=self._followed(source, path, tree))

    def mark_written(self, example: examples.Example) -> None:
        if isinstance(example.image, Path):
            split = "train, and a strip as val" if example.part else example.split
            pickle.dump((_key(example.image), WRITTEN, split), self._pending)
        if example.origin:
            pickle.dump((_key(example.origin), READ, ""), self._pending)

    def write(self, file: Path, root: Path) -> collections.Counter[str]:
        """Lists every file with its fate, once the records are written. Returns their counts."""
        self._table.executemany(_SET_FATE, self._read_pending())
        claimed = self._table.execute("SELECT path FROM files WHERE fate = ?", (_CLAIMED,))
        why = "its image is left out, or has its labels from another file"
        for (path,) in claimed.fetchall():
            self._set(os.fsdecode(path), LEFT_OUT, why)
        counts, prefix = collections.Counter[str](), _key(root) + os.fsencode(os.sep)
        with file.open("w", encoding="utf-8", errors="replace", newline="") as text:
            writer = csv.writer(text, csv.excel_tab, lineterminator="\n")
            writer.writerow(("file", "fate", "split or reason"))
            for path, fate, detail in self._table.execute("SELECT * FROM files"):
                name = text_files.as_cell(os.fsdecode(path.removeprefix(prefix)), guard="./")
                writer.writerow((name, fate, text_files.as_cell(detail, guard="'")))
                counts[fate] += 1
        return counts

    def close(self) -> None:
        self._table.close()
        self._pending.close()

    def _read_pending(self) -> Iterator[tuple[bytes, str, str]]:
        self._pending.seek(0)
        with contextlib.suppress(EOFError):
            while True:
                yield pickle.load(self._pending)

    def _followed(
        self, source: readings.Source, path: Path, tree: Tree
    ) -> Iterator[examples.Example]:
        """Yields the examples but for stray masks, and then settles the files that none named."""
        is_one_file, masks = path.is_file(), StrayMasks(tree)
        parents, label_suffixes = set[Path](), set[str]()
        first_empty, empty, bare = "", 0, 0
        for example in source.examples:
            if why := masks.recognise(example):
                self.skip(example.image, why)
                continue
            if isinstance(example.image, Path):
                self._set(example.image, _CLAIMED)
                parents.update([example.image.parent] if is_one_file else ())
            if example.origin:
                self._set(example.origin, _CLAIMED)
                label_suffixes.add(example.origin[example.origin.rfind(".") :].lower())
            if (
                example.label is None
                and example.labels is None
                and not (example.boxes or example.mask)
            ):
                first_empty, empty = first_empty or str(example.image), empty + 1
                bare += not example.origin
            yield example
        for file in source.files:
            self._set(file, READ)
        if is_one_file:  # The images beside its own are accounted for.
            files = (image for folder in sorted(parents) for image in images_in(folder))
            self._settle(
                ((file, False) for file in self._without_fate(files)), tree, label_suffixes
            )
        else:
            found = self._without_fate(listing.files_under(path, with_hidden=True))
            depth = len(path.parts)
            marked = ((x, any(map(listing.is_hidden, x.parts[depth:]))) for x in found)
            self._settle(marked, tree, label_suffixes)
        if bare:
            source.notes.append(f"Images that have no label file, so show no object: {bare:,}.")
        if self.orphans and (lacking := empty + self.unlabelled):
            source.warnings.append(
                f"Some labels match no image ({self.orphans:,}, such as {self._first_orphan}), "
                f"while some images have no label ({lacking:,}, such as "
                f"{self._first_unlabelled or first_empty}). They may belong together: check that "
                "their names agree."
            )

    def _without_fate(self, files: Iterable[Path]) -> Iterator[Path]:
        query = "SELECT 1 FROM files WHERE path = ?"
        return (file for file in files if not self._table.execute(query, (_key(file),)).fetchone())

    def _settle(self, files: Iterable[tuple[Path, bool]], tree: Tree, suffixes: set[str]) -> None:
        """Gives each file a fate. Each comes with whether it is hidden."""
        reasons = collections.Counter[str]()
        for file, is_hidden in files:
            if is_hidden or _is_document(file):
                self._set(file, HIDDEN if is_hidden else DOCUMENT)
                continue
            why = _why_unused(file, tree, suffixes)
            self._set(file, LEFT_OUT, why)
            self._count(file, why)
            reasons[why] += 1
            if reasons[why] <= (self._most_reported or reasons[why]):
                self._report(file, why)
        for why, count in reasons.items():
            if (rest := count - (self._most_reported or count)) > 0:
                self._report(f"{rest:,} more files, each alike", why)

    def _count(self, what: object, why: str) -> None:
        if why == readings.NO_IMAGE:
            self.orphans += 1
            self._first_orphan = self._first_orphan or str(what)
        elif why == _NO_LABEL:
            self.unlabelled += 1
            self._first_unlabelled = self._first_unlabelled or str(what)

    def _set(self, path: Path | str, fate: str, detail: str = "") -> None:
        row = (_key(path), fate, examples.clean_name(detail) if fate == LEFT_OUT else detail)
        self._table.execute(_SET_FATE, row)


def may_hold_labels(file: Path) -> bool:
    """Says whether a file could be one of labels. A text file must start with a number."""
    if _is_document(file) or file.suffix.lower() not in _LABEL_SUFFIXES or not file.is_file():
        return False
    if file.suffix.lower() != ".txt":
        return True
    with text_files.opened(file, errors="replace") as text:
        return bool(_NUMBERS.match(text.read(100)))


def _is_document(file: Path) -> bool:
    return bool(_DOCUMENTS.fullmatch(file.name)) and not listing.has_image_suffix(file)


def _why_unused(file: Path, tree: Tree, label_suffixes: set[str]) -> str:
    """Returns why a file was not read. The labels that were read have `label_suffixes`."""
    if listing.has_image_suffix(file):
        is_mask = tree.is_named_for(file.parent, MASK_WORDS) and not listing.has_jpeg_suffix(file)
        return _NOT_READ if is_mask else _NO_LABEL
    # These kinds of file are named after their image.
    if file.suffix.lower() in label_suffixes & {".xml", ".txt"} and may_hold_labels(file):
        return readings.NO_IMAGE
    if file.suffix.lower() in _LABEL_SUFFIXES:
        return _NOT_READ
    return listing.why_not_read(file.suffix) or image_files.NOT_AN_IMAGE


def _key(path: Path | str) -> bytes:
    return os.fsencode(os.path.abspath(path))  # noqa: PTH100 (Links must not be resolved.)
