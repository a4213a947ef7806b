"""Hands `revnet COMMAND ...` to that command's module."""

import argparse
import importlib
import sys

_COMMANDS = {
    "train": "train or evaluate an experiment",
    "check": "compare an experiment's gradients and memory with plain backpropagation",
}


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="revnet", description="Train deep networks in little memory."
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        commands.add_parser(name, help=summary, add_help=False)
    command = parser.parse_args(sys.argv[1:2]).command
    importlib.import_module(f"official_revnet.cli.{command}").main(sys.argv[2:])
