"""Training's validation and `evaluate` give the right scores for boxes that the test chooses."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf
from official.core import task_factory
from support import commands, datasets, prepared

from official_revnet import waiting
from official_revnet.config import loading
from official_revnet.files import manifest
from official_revnet.garden.tasks import inputs, kinds
from official_revnet.serving import predictors
from official_revnet.serving.evaluation import evaluating, truth


def voc_of_one_image(root, size, objects, difficult=()):
    """Each split has one image with these objects. Those named in `difficult` are marked so."""
    labels = datasets.voc_xml(objects, size)
    for name in difficult:
        labels = labels.replace(f"{name}</name>", "nut</name><difficult>1</difficult>")
    for seed, split in enumerate(("train", "val")):
        (root / split).mkdir(parents=True)
        datasets.noisy((120, 120, 120), size, seed).save(root / split / f"{seed}.jpg")
        (root / split / f"{seed}.xml").write_text(labels)
    return root


def scores_of_both(data, boxes, size, tmp_path):
    """Scores `boxes`, the best first, in the pixels of an original image of `size`."""
    config = loading.load(manifest.experiment_of(data), [str(data / "experiment.yaml")])
    task = task_factory.get_task(config.task)
    task.build_metrics(training=False)
    ((_, labels),) = inputs.Pipeline(task, "validation_data").build()
    info, limit = (
        labels["image_info"].numpy(),
        config.task.model.detection_generator.max_num_detections,
    )
    boxes = np.float32(boxes)[:limit, [1, 0, 3, 2]] * np.tile(
        info[0, 0] * info[0, 2] / size[::-1], 2
    )
    outputs = {
        "detection_boxes": np.pad(np.float32(boxes), [(0, limit - len(boxes)), (0, 0)])[None],
        "detection_scores": np.linspace(0.9, 0.6, limit, dtype=np.float32)[None],
        "detection_classes": np.ones([1, limit], np.int32),
        "num_detections": np.array([len(boxes)]),
        "source_id": labels["groundtruths"]["source_id"].numpy(),
        "image_info": info,
    }
    step = {
        task.coco_metric.name: (labels["groundtruths"], tf.nest.map_structure(tf.constant, outputs))
    }
    of_training = task.reduce_aggregated_logs(task.aggregate_logs(None, step))

    interface = dataclasses.replace(
        kinds.interface_of(config.task), class_names=prepared.names(data)
    )
    predictor = predictors.Predictor(interface, lambda images: outputs)
    silent = waiting.Status(None)
    of_evaluate = evaluating.evaluate(
        predictor, data, truth.Request(), 0.5, tmp_path, print, silent
    )

    assert {name: of_evaluate[name] for name in of_training} == pytest.approx(of_training)
    return of_evaluate


def test_all_of_144_objects_count(tmp_path):
    corners = [np.multiply(divmod(cell, 12), 16).tolist() for cell in range(144)]
    boxes = [(x + 2, y + 2, x + 14, y + 14) for x, y in corners]
    source = voc_of_one_image(tmp_path / "source", (192, 192), [("nut", box) for box in boxes])
    scores = scores_of_both(prepared.prepare(source), boxes, (192, 192), tmp_path)
    assert (scores["AP"], scores["max_detections"], scores["notes"]) == (pytest.approx(1), 144, [])


def test_sizes_are_those_of_the_original_image_and_boxes_end_at_its_edge(tmp_path):
    """The image is stored at an eighth of its size, where each of these boxes would be small."""
    size, large, medium = (1000, 400), (800, 200, 1000, 400), (100, 100, 180, 180)
    source = voc_of_one_image(tmp_path / "source", size, [("nut", large), ("nut", medium)])
    false_and_large, into_the_padding = (400, 100, 600, 300), (800, 200, 1000, 500)
    boxes = [false_and_large, into_the_padding, medium]

    scores = scores_of_both(prepared.prepare(source, image_size=96), boxes, size, tmp_path)

    assert [scores[name] for name in ("APs", "APm", "APl")] == pytest.approx([-1, 1, 0.5])


@pytest.mark.parametrize(
    ("best_box", "expected", "precision"),
    [(None, 1, 1), ((40, 0, 96, 60), 1, 1), ((50, 10, 70, 30), 0.5, 0.5)],
    ids=["missed", "found", "a false box inside it, which a crowd would excuse"],
)
def test_a_difficult_object_neither_counts_nor_excuses(best_box, expected, precision, tmp_path):
    objects = [("nut", plain := (4, 4, 30, 30)), ("hard", (40, 0, 96, 60))]
    source = voc_of_one_image(tmp_path / "source", (96, 64), objects, difficult=["hard"])
    boxes = [best_box, plain] if best_box else [plain]
    scores = scores_of_both(prepared.prepare(source), boxes, (96, 64), tmp_path)
    (nut,) = scores["classes"]
    assert scores["AP"] == pytest.approx(expected)
    assert (nut["count"], nut["recall"], nut["precision"]) == (1, 1, precision)


@pytest.mark.parametrize(("given", "used"), [(256, 600), (400, 400)])
def test_only_a_limit_below_the_number_of_detections_is_raised(given, used):
    changes = {
        "task.model.detection_generator.max_num_detections": 300,
        "task.model.roi_generator.test_num_proposals": given,
    }
    config = loading.load("maskrcnn_revnetfpn_coco", [], commands.nested(changes))
    fitted = task_factory.get_task(config.task).task_config
    assert fitted.model.roi_generator.test_num_proposals == used
    assert fitted.model.detection_generator == config.task.model.detection_generator
    assert fitted.validation_data.parser.max_num_instances == 300
