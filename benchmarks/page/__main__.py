"""Measures the tables of memory and time, and writes them and their plot into the manual.

Keep the machine idle meanwhile.
"""

import argparse
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path

from benchmarks import compiling, turns
from benchmarks.page import growth, tables
from benchmarks.page.figures import Figures

_ROOT = Path(__file__).parents[2]
PAGES = (_ROOT / "README.md", _ROOT / "docs/benchmarks.md")
# A comment that names a table, and the table as it stands.
PLACE = re.compile(r"^(<!-- table: (\w+) -->\n)(?:\|.*\n)*", re.M)


def filled_in(page: str, texts: Mapping[str, str]) -> str:
    return PLACE.sub(lambda place: place[1] + texts[place[2]], page)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.page", description=__doc__)
    parser.add_argument("--rounds", type=int, default=15, help="timed steps of each case")
    parser.add_argument("--resume", type=Path, metavar="FOLDER", help="of a run that was stopped")
    options = parser.parse_args()
    if options.rounds < 2:
        parser.error("--rounds must be at least 2, or the times have no spread.")
    if options.resume and not options.resume.is_dir():
        parser.error(f"{options.resume} is no folder. Give the one that the stopped run printed.")
    compiling.require_compiler()
    turns.set_up()
    Path("runs").mkdir(exist_ok=True)
    folder = options.resume or Path(tempfile.mkdtemp(prefix="page_", dir="runs"))
    print(f"The results go to {folder}", flush=True)
    figures = Figures(folder, options.rounds)
    texts = {name: tables.as_markdown(table(figures)) for name, table in tables.TABLES.items()}
    growth.plot(figures, _ROOT / "docs/images/memory.png")
    for page in PAGES:
        page.write_text(filled_in(page.read_text(), texts))


if __name__ == "__main__":
    main()
