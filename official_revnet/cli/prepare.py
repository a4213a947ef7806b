"""`revnet prepare`."""

import argparse
import shlex
from collections.abc import Sequence

from official_revnet.cli import parsers, terminal
from official_revnet.data import sources
from official_revnet.jobs.arguments import to_path
from official_revnet.jobs.prepare import prepare
from official_revnet.labels import label_kinds


def main(arguments: Sequence[str]) -> None:
    flags = vars(_parse(arguments))
    source, out = flags.pop("source"), flags.pop("out")
    with terminal.session() as console:
        prepare(source, out, **flags)
        console.say(f"Train with:\n  revnet train {shlex.quote(str(out))}")


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = parsers.new(
        "prepare",
        "Writes TFRecords, class names and an experiment.yaml that fits the data.",
        "photos/ data/ --pretrained",
    )
    add = parser.add_argument
    add("source", type=to_path, help="class folders, VOC, COCO, YOLO, DOTA, CSV, masks or IDX")
    add("out", type=to_path, help="a new folder")
    add("--task", choices=label_kinds.BY_TASK, help="if the data has labels for several")
    parsers.add_source_flags(parser, sources.FORMATS)
    add("--seed", type=int, default=0, help="for the shuffle and the split")
    add("--group_column", metavar="NAME", help="keep the images of each value in one split")
    add("--group_pattern", metavar="REGEX", help="the same, by a part of each file's name")
    add("--no_groups", action="store_true", help="do not group by patient, scene or the like")
    add("--folds", type=int, metavar="K", help="divide the images into K folds")
    add("--fold", type=int, metavar="I", help="the fold to hold out, from 0")
    add("--image_size", type=int, metavar="N", help="the longer side of the network's input")
    add("--keep_size", action="store_true", help="store images whole, however large")
    add("--no_mirror", action="store_true", help="never mirror images: left and right matter")
    add("--tile_size", type=int, metavar="N", help="keep every pixel, and work in tiles of N")
    add("--downsample", type=int, metavar="N", help="work at 1/N of the files' resolution")
    add("--bands", metavar="R,G,B", help="the one or three bands to read, counted from 1")
    add("--pixel_range", metavar="LOW,HIGH", help="the values that become black and white")
    start = parser.add_mutually_exclusive_group()
    start.add_argument(
        "--pretrained",
        metavar="NAME",
        help="fine-tune ImageNet weights: alone, those that suit the data; or as "
        "--pretrained=NAME, a ResNet on huggingface.co or in a folder or .safetensors file",
    )
    start.add_argument(
        "--init", type=to_path, metavar="MODEL_DIR", help="fine-tune that run's backbone"
    )
    # Alone, the flag must not take the path after it for its value.
    return parser.parse_args(["--pretrained=" if x == "--pretrained" else x for x in arguments])
