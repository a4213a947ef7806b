"""Serves a classifier that scans, from its model directory or from its SavedModel."""

import dataclasses
from typing import Any

import tensorflow as tf

from official_revnet.images import network_inputs
from official_revnet.labels.interface import Interface, Scan
from official_revnet.modeling.tiles.windows import Margins
from official_revnet.scanning import scanner, surveys
from official_revnet.scanning.cutting import Cutter


def describe(model: Any, model_config: Any) -> Scan:
    margins = dataclasses.asdict(model.tiling().last_margins)
    return Scan(model_config.pooling, model_config.skips_blank, **margins)


def add_functions(holder: Any, model: Any, interface: Interface) -> Any:
    """Gives `holder` what `to_surveyor` needs, as functions that a SavedModel can keep."""
    head, tiling = model.head(), model.tiling()
    squash = tf.sigmoid if interface.has_several_labels else tf.nn.softmax

    def read_places(pixels: tf.Tensor) -> list[tf.Tensor]:
        images = network_inputs.normalized(pixels)
        (maps,) = tiling.in_one_window(images, False, [tiling.last_level])
        return [head.scores(maps), head.evidence(maps), maps]

    holder.read_places = tf.function(read_places, [scanner.PIXELS], autograph=False)
    holder.to_probabilities = tf.function(
        lambda pooled: squash(head.logits(pooled)), [tf.TensorSpec([1, head.width])]
    )
    return holder


def to_surveyor(holder: Any, interface: Interface, compiles: bool = False) -> surveys.Surveyor:
    scan = interface.scan
    assert scan
    margins = Margins(scan.cell, scan.before, scan.after, scan.needs_parity)
    settings = scanner.Settings(Cutter(margins, interface.tile_size), scan.skips_blank, compiles)
    return surveys.Surveyor(
        lambda pixels: holder.read_places(pixels),  # It keeps the holder's variables alive.
        holder.to_probabilities,
        scan.pooling,
        len(interface.class_names),
        settings,
    )
