"""A scan's loss and gradients are those of plain autodiff on the whole image."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf
from support import compare, scans, tiny

from official_revnet.modeling import convolving
from official_revnet.scanning import cutting, replicas, scanner
from official_revnet.training import scan_step

CASES = [
    ("garden", 2, "best", 2),
    ("garden", 4, "max", 3),
    ("paper", 3, "best", 40),
    ("paper", 2, "average", 2),
    ("resnet", 5, "best", 3),
    ("resnet", 2, "max", 2),
    ("rewired", 3, "best", 2),
    ("rewired", 4, "average", 5),
]


def drawn_images(subject, random):
    """Yields images of odd sizes, whose best places lie at edges, on seams, and in ties."""
    tile, cell = subject.tile, subject.margins.cell
    seam = (tile // cell - subject.margins.after) * cell
    yield scans.noise(*random.integers(1, 2 * cell, 2))
    yield scans.noise(tile + random.integers(1, cell), random.integers(cell, tile))
    for _ in range(2):
        height, width = random.integers(tile + cell, tile + 9 * cell, 2)
        spot = scans.noise(cell, cell, random.integers(99))
        for corners in (
            [(0, width - cell), (height - cell, 0)],
            [(height - cell, width - cell)],
            [(seam - random.integers(cell), seam - random.integers(cell))],
        ):
            image = np.full([height, width, 3], 120, np.uint8)
            for top, left in corners:
                image[top : top + cell, left : left + cell] = spot
            yield image
    yield np.tile(scans.noise(2 * cell, 2 * cell), [tile // cell, 3, 1])


def errors_of(subject):
    """Yields the relative error of the loss and of the gradients, for each image."""
    cutter = cutting.Cutter(subject.margins, subject.tile)
    step = scan_step.ScanStep(subject.step, scanner.Settings(cutter))
    for index, pixels in enumerate(drawn_images(subject, np.random.default_rng(0))):
        loss = step.add([scans.example(pixels, index % 2)], 1)
        expected_loss, expected = subject.expected(pixels, index % 2)
        yield abs(loss / expected_loss - 1), compare.relative_error(step.take(), expected)


@pytest.mark.parametrize(("layout", "level", "pooling", "classes"), CASES)
def test_a_scan_gives_plain_autodiffs_results(
    layout, level, pooling, classes, tmp_path, monkeypatch
):
    monkeypatch.setattr(convolving, "_IS_NARROW", level % 2)  # So any CPU tries both of its ops.
    subject = scans.Subject(layout, level, pooling, classes, tmp_path)
    losses, gradients = np.transpose([*errors_of(subject)])
    assert losses.max() < 1e-5 and gradients.max() < 1e-4, (losses, gradients)


@pytest.mark.parametrize("side", ["before", "after"])
def test_that_check_fails_if_only_the_crops_are_a_cell_too_small(side, monkeypatch, tmp_path):
    subject, crop = scans.Subject("resnet", 2, "best", 2, tmp_path), cutting.Cutter._crop
    small = dataclasses.replace(subject.margins, **{side: getattr(subject.margins, side) - 1})
    monkeypatch.setattr(
        cutting.Cutter, "_crop", lambda self, *x: crop(dataclasses.replace(self, margins=small), *x)
    )
    losses, gradients = np.transpose([*errors_of(subject)])
    assert losses.max() < 1e-5 and gradients.max() > 1e-3


BATCH = [scans.example(scans.noise(150, 211), 0), scans.example(scans.noise(301, 90, 1), 2)]


def gradients_of(step):
    loss = step.add(BATCH, len(BATCH))
    return loss, [each.numpy() for each in step.sums.variables]


@pytest.mark.parametrize(
    ("changes", "error"),
    [
        ({"runtime.enable_xla": True}, 1e-4),
        ({"runtime.mixed_precision_dtype": "float16", "runtime.loss_scale": 128}, 0.05),
        ({"runtime.mixed_precision_dtype": "bfloat16"}, 0.3),
        ({"trainer.accumulation_steps": 2, f"{tiny.REVNET}.backprop": "recompute"}, 1e-4),
    ],
)
def test_other_ways_to_run_a_step_give_the_same(changes, error):
    plain, scan = scans.step_of(scans.config())
    expected_loss, expected = gradients_of(scan)
    loss, gradients = gradients_of(scans.step_of(scans.config(changes), plain.model)[1])
    assert loss == pytest.approx(expected_loss, rel=error)
    assert compare.relative_error(gradients, expected) < error


@pytest.mark.parametrize(("pooling", "xla"), [("best", True), ("average", False)])
def test_two_replicas_make_the_update_of_the_models_own_call(pooling, xla, strategy):
    """That call is what an export runs. The loss has weight decay and class weights here."""
    changes = {"task.model.pooling": pooling, "task.losses.l2_weight_decay": 0.01}
    changes |= {"task.model.class_weights": [1.0, 2.0, 3.0], **tiny.constant_rate(0.1)}
    images = np.stack([scans.noise(150, 200, seed) for seed in range(3)])
    images[:, :, 60:] = 200
    plain, _ = scans.step_of(scans.config(changes))
    with strategy.scope():
        shared, scan = scans.step_of(
            scans.config(changes | {"runtime.enable_xla": xla}), plain.model
        )
        before = shared.model.get_weights()
        loss = scan.add(map(scans.example, images, range(3)), 3)
        scan.apply()
    assert loss == pytest.approx(float(plain.function()((images, tf.range(3)))), rel=1e-5)
    updates = (
        [x - y for x, y in zip(each.model.get_weights(), before, strict=True)]
        for each in (shared, plain)
    )
    assert compare.relative_error(*updates) < 1e-3
    assert not any(each.numpy().any() for each in scan.sums.variables)


def test_best_runs_only_crops_backward_and_stages_reverse_in_them(monkeypatch):
    step, scan = scans.step_of(scans.config({f"{tiny.REVNET}.tile_size": 512}))
    drifts, shapes, call = [], [], replicas.OnReplicas.__call__
    for stage in step.model.backbone.stem_and_stages()[1]:
        stage.on_drift = drifts.append

    def noting(self, jobs):
        jobs = list(jobs)
        shapes.append([arrays[0].shape[:2] for _, arrays in jobs])
        return call(self, jobs)

    monkeypatch.setattr(replicas.OnReplicas, "__call__", noting)
    scan.add([scans.example(scans.noise(1200, 1300))], 1)
    forward, backward = (np.prod(each, 1).sum() for each in shapes)
    assert forward > 1200 * 1300 and backward < 0.1 * forward
    assert len(drifts) == 2


def test_more_sizes_cause_no_more_tracing_or_compiling(monkeypatch):
    monkeypatch.setattr(replicas, "_MOST_UNUSUAL_SHAPES_COMPILED", 2)
    traced = []

    def was_compiled(pixels):
        traced.append(pixels.shape)
        return [tf.constant([tf.__internal__.get_enclosing_xla_context() is not None])]

    run = replicas.OnReplicas(was_compiled, [scanner.PIXELS], lambda shape: shape == (9, 9))
    sides = [1, 2, 3, 4, 9, 1, 5]
    results = run((side, [scans.noise(side, side)]) for side in sides)
    assert [side for side, (compiled,) in results if compiled] == [1, 2, 9, 1]
    assert len(traced) == 2
