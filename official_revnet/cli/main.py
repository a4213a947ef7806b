"""Hands `revnet COMMAND ...` to that command's module."""

import argparse
import importlib
import importlib.metadata
import keyword
import sys

_COMMANDS = {
    "prepare": "turn a folder of images into TFRecords and an experiment",
    "train": "train or evaluate an experiment",
    "evaluate": "score a trained model on labelled images",
    "predict": "run a trained model on images",
    "export": "write a SavedModel, a TFLite file or an ONNX file",
    "import": "turn a run of Model Garden's own RevNet into a model directory",
    "plan": "estimate what fits in a given memory",
    "check": "compare an experiment's gradients and memory with plain backpropagation",
}


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="revnet", description="Train deep networks in little memory."
    )
    version = importlib.metadata.version("official-revnet") if "--version" in sys.argv else ""
    parser.add_argument("--version", action="version", version=f"revnet {version}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        commands.add_parser(name, help=summary, add_help=False)
    command = parser.parse_args(sys.argv[1:2]).command
    module = f"{command}_" if keyword.iskeyword(command) else command
    importlib.import_module(f"official_revnet.cli.{module}").main(sys.argv[2:])
