"""Starts a run whose config has `fits_head`: one scan gives its head, its level and its pool."""

import collections
import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from official.core.config_definitions import ExperimentConfig

from official_revnet import errors
from official_revnet.garden import pretrained
from official_revnet.garden.step import TrainStep
from official_revnet.hardware import devices
from official_revnet.images import network_inputs
from official_revnet.modeling import place_head
from official_revnet.modeling.tiles import blanks
from official_revnet.runs import checkpoints
from official_revnet.scanning import head_fitting, scanner
from official_revnet.training import progress, scan_inputs, scan_step, seeding

# Counted from the deepest. A texture shows best in early features, which are too weak one by one.
_LEVELS_TRIED = {place_head.BEST: 3, place_head.MAX: 3, place_head.AVERAGE: 4}
_IMAGES_SCANNED_AGAIN = 8
# An average makes every step several times as long, so its error must be lower by this much.
_COST_OF_AN_AVERAGE = 0.15
# A deeper level has more to gain from training, and few images give a noisy error. So a level must
# beat the next deeper one by this factor.
_COST_OF_A_SHALLOWER_LEVEL = 1.15
# With more images than fit in this, each class gets an equal share of it.
_MOST_BYTES_KEPT, _FEWEST_OF_A_CLASS = 2**28, 8


def fit(
    config: ExperimentConfig, published: Any, threads: int | None, display: progress.Progress
) -> tuple[ExperimentConfig, list[np.ndarray]]:
    """Returns the config with its level and pool, and the weights of its dense layer."""
    task = config.task
    examples = scan_inputs.Examples(task, "train_data")
    scan_inputs.Examples(task, "validation_data").labels()  # Its faults must not wait for a scan.
    count, step = len(examples.labels()), TrainStep.build(config)
    try:
        pretrained.load_into(step.model, config, published)
        if task.init_checkpoint:
            checkpoints.initialize(task, step.model, lambda warning: None)
        with errors.naming_damaged_images(), seeding.compiling(devices.compiles(config.runtime)):
            kind, *weights = _Fitter(config, step.model, threads).fit(examples, count, display)
    finally:
        step.release()
    chosen = {"level": int(kind.level), "pooling": kind.pooling, "may_average": False}
    return config.replace(task={"model": chosen}), [_of_first_worker(each) for each in weights]


def as_recorded(config: ExperimentConfig, params: Any) -> ExperimentConfig:
    """Fills in what the scan chose, from the `params.yaml` of the config's run."""
    if not (params and (model := config.task.model).get("fits_head")):
        return config
    stored = params["task"]["model"]
    chosen = {"level": stored.get("level")} if model.level is None else {}
    if model.may_average:
        chosen |= {"pooling": stored.get("pooling", place_head.AVERAGE), "may_average": False}
    return config.replace(task={"model": chosen})


class _Kind(NamedTuple):
    """A head that is tried."""

    level: str
    pooling: str


class _Fitter:
    """Scans each image once for all levels that are tried, in the windows of the deepest."""

    def __init__(self, config: ExperimentConfig, model: Any, threads: int | None) -> None:
        self._task, self._tiling, self._tally = config.task, model.tiling(), scanner.Tally()
        self._settings = scan_step.settings_for(config, model, threads=threads)
        specs, level = model.backbone.output_specs, config.task.model.level
        levels = sorted(specs, key=int) if level is None else [str(level)]
        poolings = {config.task.model.pooling}
        poolings |= {place_head.AVERAGE} if config.task.model.may_average else set()
        self._kinds = sorted(
            _Kind(x, way) for way in poolings for x in levels[-_LEVELS_TRIED[way] :]
        )
        self._channels = {kind.level: specs[kind.level][-1] for kind in self._kinds}

    def fit(
        self, examples: scan_inputs.Examples, count: int, display: progress.Progress
    ) -> tuple[_Kind, np.ndarray, np.ndarray]:
        """Returns the kind that does best on images that it has not seen, and its weights."""
        counted = display.status.counting(examples, "scanning, to start the head", "images", count)
        digests = dict(self._digest_some(counted))
        display.status.begin("fitting the head")
        truth, *by_kind = zip(*digests.values(), strict=True)
        has_several = self._task.train_data.is_multilabel
        heads = [head_fitting.fit(rows, np.array(truth), has_several) for rows in by_kind]
        chosen = int(_of_first_worker(_choose(self._kinds, [each.error for each in heads])))
        (level, pooling), (kernel, bias, _) = self._kinds[chosen], heads[chosen]
        if pooling == place_head.BEST:
            display.status.begin("scanning a few images again, to centre the head")
            rows = dict(zip(digests, by_kind[chosen], strict=True))
            sample = {index: rows[index] for index in _few_of_each_class([*digests], truth)}
            bias = bias - self._measure_shortfall(examples, sample, level, kernel)
        display.say(
            f"Started the head from a scan of {len(truth):,} images, in which "
            f"{self._tally.skipped_share:.0%} of the windows were skipped as blank. It reads level "
            f"{level}, with a place every {2 ** int(level)} pixels, by `pooling: {pooling}`."
        )
        return self._kinds[chosen], kernel, bias

    def _digest_some(
        self, examples: Iterable[scan_inputs.Example]
    ) -> Iterator[tuple[int, list[np.ndarray]]]:
        """Yields an image's index, with its classes as booleans and then its rows by kind."""
        classes, has_several = self._task.model.num_classes, self._task.train_data.is_multilabel
        every_level = self._scanner(self._read_levels, [*self._channels])
        kept = np.zeros([2, classes + 1])  # The images and the bytes of each class, and of none.
        for index, (image, label) in enumerate(examples):
            truth = label > 0 if has_several else np.arange(classes) == label
            own = np.append(truth, not truth.any())
            is_full = (kept[0] >= _FEWEST_OF_A_CLASS) & (kept[1] > _MOST_BYTES_KEPT / classes)
            if not is_full[own].all():
                rows = self._digest(every_level.scan(image, self._tally))
                kept[:, own] += [[1], [sum(each.nbytes for each in rows)]]
                yield index, [truth, *rows]

    def _digest(self, windows: Iterable[scanner.Scanned]) -> list[np.ndarray]:
        digests = {x: head_fitting.Digest(x.pooling, self._channels[x.level]) for x in self._kinds}
        for window, _, maps in windows:
            for (level, _), digest in digests.items():
                features, filled = maps[2 * [*self._channels].index(level) :][:2]
                counted = filled.copy()
                counted[0, 0] |= not filled.any()
                digest.add(window.in_cells_of(2 ** int(level)), counted, features)
        return [each.rows() for each in digests.values()]

    def _measure_shortfall(
        self, examples: Iterable[Any], sample: dict[int, np.ndarray], level: str, kernel: np.ndarray
    ) -> np.ndarray:
        """Returns how much higher each class's score is from all places than from the kept rows."""
        scan = self._scanner(lambda x: [tf.tensordot(*self._maps(x, [level]), kernel, 1)], [level])
        gaps = [
            scan.pool(image, place_head.BEST, scanner.Tally()).result()
            - place_head.pool(sample[index][None] @ kernel, place_head.BEST)[0].numpy()
            for index, (image, _) in zip(range(max(sample) + 1), examples, strict=False)
            if index in sample
        ]
        return np.mean(gaps, 0)

    def _read_levels(self, pixels: tf.Tensor) -> Iterator[tf.Tensor]:
        """Yields each level's map, and then which of its places count."""
        for level, maps in zip(self._channels, self._maps(pixels, [*self._channels]), strict=True):
            yield maps
            if self._settings.skips_blank:
                yield blanks.find_filled(tf.cast(pixels, tf.float32), self._tiling.margins([level]))
            else:
                yield tf.ones_like(maps[..., 0], tf.bool)

    def _maps(self, pixels: tf.Tensor, levels: list[str]) -> list[tf.Tensor]:
        maps = self._tiling.in_one_window(network_inputs.normalized(pixels), False, levels)
        return [tf.cast(each, tf.float32) for each in maps]

    def _scanner(self, network: Any, levels: list[str]) -> scanner.Scanner:
        cutter = dataclasses.replace(self._settings.cutter, margins=self._tiling.margins(levels))
        return scanner.Scanner(network, dataclasses.replace(self._settings, cutter=cutter))


def _choose(kinds: Sequence[_Kind], held_out_errors: Sequence[float]) -> int:
    """Returns the index of the kind that is likely to end best."""
    deepest = max(int(kind.level) for kind in kinds)
    costs = [
        error * _COST_OF_A_SHALLOWER_LEVEL ** (deepest - int(level))
        + _COST_OF_AN_AVERAGE * (pooling == place_head.AVERAGE)
        for (level, pooling), error in zip(kinds, held_out_errors, strict=True)
    ]
    return int(np.argmin(costs))


def _few_of_each_class(indices: list[int], truth: Sequence[np.ndarray]) -> list[int]:
    """Takes the classes in turns, each from its first image on."""
    seen, turns = collections.Counter[bytes](), []
    for index, own in zip(indices, truth, strict=True):
        turns.append((seen[own.tobytes()], index))
        seen[own.tobytes()] += 1
    return [index for _, index in sorted(turns)[:_IMAGES_SCANNED_AGAIN]]


def _of_first_worker(values: Any) -> np.ndarray:
    """Workers' kernels may round differently, and all must start alike."""
    rows = devices.from_all_workers(tf.distribute.get_strategy(), np.ravel(values).tolist())
    return rows[0].reshape(np.shape(values)).astype(np.float32)
