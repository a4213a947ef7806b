"""Starts a run whose config has `fits_head`: one scan gives its head, and its level too."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from official.core.config_definitions import ExperimentConfig

from official_revnet import errors
from official_revnet.garden import pretrained
from official_revnet.garden.step import TrainStep
from official_revnet.hardware import devices
from official_revnet.images import network_inputs
from official_revnet.modeling.tiles import blanks
from official_revnet.runs import checkpoints
from official_revnet.scanning import head_fitting, reading, scanner
from official_revnet.training import progress, scan_inputs, scan_step, seeding

_LEVELS_TRIED = 3
# With more images than fit in this, each class gets an equal share of it.
_MOST_BYTES_KEPT, _FEWEST_OF_A_CLASS = 2**28, 8


def fit(
    config: ExperimentConfig, published: Any, threads: int | None, display: progress.Progress
) -> tuple[ExperimentConfig, list[np.ndarray]]:
    """Returns the config with its level, and the weights of its dense layer."""
    task = config.task
    examples = scan_inputs.Examples(task, "train_data")
    scan_inputs.Examples(task, "validation_data").labels()  # Its faults must not wait for a scan.
    count, step = len(examples.labels()), TrainStep.build(config)
    try:
        pretrained.load_into(step.model, config, published)
        if task.init_checkpoint:
            checkpoints.initialize(task, step.model, lambda warning: None)
        digester = _Digester(config, step.model, threads)
        found = display.status.counting(
            _digest_some(examples, digester, task), "scanning, to start the head", "images", count
        )
        with errors.naming_damaged_images(), seeding.compiling(devices.compiles(config.runtime)):
            truth, *by_level = zip(*found, strict=True)
    finally:
        step.release()
    display.status.begin("fitting the head")
    has_several = task.train_data.is_multilabel
    heads = [head_fitting.fit(rows, np.array(truth), has_several) for rows in by_level]
    chosen = int(_of_first_worker(np.argmin([each.error for each in heads])))
    level, share = int(digester.levels[chosen]), digester.tally.skipped_share
    display.say(
        f"Started the head from a scan of {len(truth):,} images, in which {share:.0%} of the "
        f"windows were skipped as blank. It reads level {level}, with a place every {2**level} "
        "pixels."
    )
    weights = [_of_first_worker(each) for each in (heads[chosen].kernel, heads[chosen].bias)]
    return config.replace(task={"model": {"level": level}}), weights


def with_recorded_level(config: ExperimentConfig, params: Any) -> ExperimentConfig:
    """Fills in the level that the scan chose, from the `params.yaml` of the config's run."""
    if not (params and config.task.model.get("fits_head")) or config.task.model.level is not None:
        return config
    return config.replace(task={"model": {"level": params["task"]["model"].get("level")}})


class _Digester:
    """Scans an image once for all `levels`, in the windows of the deepest."""

    def __init__(self, config: ExperimentConfig, model: Any, threads: int | None) -> None:
        tiling, own = model.tiling(), config.task.model
        every = sorted(model.backbone.output_specs, key=int)
        self.levels = every[-_LEVELS_TRIED:] if own.level is None else [str(own.level)]
        self.tally, self._pooling = scanner.Tally(), own.pooling
        self._channels = [model.backbone.output_specs[level][-1] for level in self.levels]

        def network(pixels: tf.Tensor) -> Iterator[tf.Tensor]:
            maps = tiling.in_one_window(network_inputs.normalized(pixels), False, self.levels)
            for level, features in zip(self.levels, maps, strict=True):
                yield tf.cast(features, tf.float32)
                if own.skips_blank:
                    yield blanks.find_filled(tf.cast(pixels, tf.float32), tiling.margins([level]))
                else:
                    yield tf.ones_like(features[..., 0], tf.bool)

        settings = scan_step.settings_for(config, model, threads=threads)
        cutter = dataclasses.replace(settings.cutter, margins=tiling.margins(self.levels))
        self._scanner = scanner.Scanner(network, dataclasses.replace(settings, cutter=cutter))

    def __call__(self, image: reading.View) -> list[np.ndarray]:
        digests = [head_fitting.Digest(self._pooling, each) for each in self._channels]
        for window, _, maps in self._scanner.scan(image, self.tally):
            levels = zip(self.levels, digests, maps[::2], maps[1::2], strict=True)
            for level, digest, features, filled in levels:
                counted = filled.copy()
                counted[0, 0] |= not filled.any()
                digest.add(window.in_cells_of(2 ** int(level)), counted, features)
        return [each.rows() for each in digests]


def _digest_some(
    examples: scan_inputs.Examples, digest: _Digester, task: Any
) -> Iterator[Sequence[np.ndarray]]:
    """Yields each image's classes, as booleans, and then its rows for each level."""
    classes, has_several = task.model.num_classes, task.train_data.is_multilabel
    kept = np.zeros([2, classes + 1])  # The images and the bytes of each class, and of none.
    for image, label in examples:
        truth = label > 0 if has_several else np.arange(classes) == label
        own = np.append(truth, not truth.any())
        is_full = (kept[0] >= _FEWEST_OF_A_CLASS) & (kept[1] > _MOST_BYTES_KEPT / classes)
        if not is_full[own].all():
            rows = digest(image)
            kept[:, own] += [[1], [sum(each.nbytes for each in rows)]]
            yield truth, *rows


def _of_first_worker(values: Any) -> np.ndarray:
    """Workers' kernels may round differently, and all must start alike."""
    rows = devices.from_all_workers(tf.distribute.get_strategy(), np.ravel(values).tolist())
    return rows[0].reshape(np.shape(values)).astype(np.float32)
