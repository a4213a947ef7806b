"""What the argument parsers of several commands share."""

import argparse
from collections.abc import Sequence


def new(command: str, description: str, example: str) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(
        f"revnet {command}",
        description=description,
        epilog=f"example:\n  revnet {command} {example}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )


def add_source_flags(parser: argparse.ArgumentParser, formats: Sequence[str]) -> None:
    parser.add_argument("--format", choices=formats, help="if the folder can be read in two ways")
    parser.add_argument("--label_column", metavar="NAME", help="the classes' column in a CSV file")


def add_checkpoint_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--checkpoint",
        metavar="WHICH",
        help="best, last or a step (default: best after `revnet prepare`, and otherwise last)",
    )


def add_threshold_flag(parser: argparse.ArgumentParser) -> None:
    def share(text: str) -> float:
        if not 0 <= float(text) <= 1:
            raise argparse.ArgumentTypeError("must be from 0 to 1")
        return float(text)

    parser.add_argument(
        "--threshold", type=share, help="least score of a box or a class (default: the model's own)"
    )


def add_tile_size_flag(parser: argparse.ArgumentParser) -> None:
    text = "work in tiles of N pixels, in place of the model's own; 0 turns tiles off"
    parser.add_argument("--tile_size", type=int, metavar="N", help=text)
