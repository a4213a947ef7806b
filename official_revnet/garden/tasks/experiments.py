"""The experiments that `--experiment` can name. `configs/` has a YAML file for each."""

import functools
from collections.abc import Callable
from typing import Any

from official.core.config_definitions import ExperimentConfig
from official.vision.configs import image_classification

from official_revnet.garden.tasks import dense_experiments, small_images


def revnet_imagenet() -> ExperimentConfig:
    """Returns Model Garden's recipe, but with an evaluation that keeps the last, partial batch."""
    config = image_classification.image_classification_imagenet_revnet()
    config.task.validation_data.drop_remainder = False
    config.trainer.validation_steps = -1
    return config


def revnet_cifar(classes: int) -> ExperimentConfig:
    """Returns Gomez et al.'s network and schedule. `revnet_cifar_authors.yaml` has the rest."""
    means = {10: [125.3, 123.0, 113.9], 100: [129.3, 124.1, 112.4]}
    stddevs = {10: [63.0, 62.1, 66.7], 100: [68.2, 65.4, 70.4]}
    return _small_images(
        model={"num_classes": classes, "input_size": [32, 32, 3]},
        source={"tfds_name": f"cifar{classes}", "mean": means[classes], "stddev": stddevs[classes]},
        training={"global_batch_size": 100, "aug_pad": 4, "aug_rand_hflip": True},
        losses={"l2_weight_decay": 2e-4},
        steps=80_000,
        steps_per_loop=500,
        validation_interval=2_000,
        optimization={
            "optimizer": {"type": "sgd", "sgd": {"momentum": 0.9}},
            "learning_rate": {
                "type": "stepwise",
                "stepwise": {"boundaries": [40_000, 60_000], "values": [0.1, 0.01, 0.001]},
            },
        },
    )


def revnet_fashion_mnist() -> ExperimentConfig:
    """Returns a recipe of five epochs, short enough for a CPU."""
    return _small_images(
        model={"num_classes": 10, "input_size": [28, 28, 1]},
        source={"tfds_name": "fashion_mnist", "mean": [72.9], "stddev": [90.0]},
        training={"global_batch_size": 60, "aug_pad": 0, "aug_rand_hflip": True},
        losses={"l2_weight_decay": 3e-4, "label_smoothing": 0.1},
        steps=5_000,
        steps_per_loop=100,
        validation_interval=1_000,
        optimization=_cosine_sgd(rate=0.1, steps=5_000, warmup_steps=200),
    )


def revnet_digits() -> ExperimentConfig:
    """Returns a demonstration that needs no download."""
    return _small_images(
        model={"num_classes": 10, "input_size": [8, 8, 1]},
        source={"sklearn_name": "digits", "mean": [77.8], "stddev": [95.9]},
        training={"global_batch_size": 64, "aug_pad": 1, "aug_rand_hflip": False},
        losses={"l2_weight_decay": 5e-4, "label_smoothing": 0.1},
        steps=1_000,
        steps_per_loop=50,
        validation_interval=250,
        optimization=_cosine_sgd(rate=0.1, steps=1_000, warmup_steps=50),
    )


FACTORIES: dict[str, Callable[[], ExperimentConfig]] = {
    "revnet_imagenet": revnet_imagenet,
    "revnet_cifar10": functools.partial(revnet_cifar, 10),
    "revnet_cifar100": functools.partial(revnet_cifar, 100),
    "revnet_fashion_mnist": revnet_fashion_mnist,
    "revnet_digits": revnet_digits,
    "retinanet_revnetfpn_coco": dense_experiments.retinanet_revnetfpn_coco,
    "maskrcnn_revnetfpn_coco": dense_experiments.maskrcnn_revnetfpn_coco,
    "seg_revnet_pascal": dense_experiments.seg_revnet_pascal,
}


def _cosine_sgd(rate: float, steps: int, warmup_steps: int) -> dict[str, Any]:
    return {
        "optimizer": {"type": "sgd", "sgd": {"momentum": 0.9, "nesterov": True}},
        "learning_rate": {
            "type": "cosine",
            "cosine": {"initial_learning_rate": rate, "decay_steps": steps},
        },
        "warmup": {"type": "linear", "linear": {"warmup_steps": warmup_steps}},
    }


def _small_images(
    *,
    model: dict[str, Any],
    source: dict[str, Any],
    training: dict[str, Any],
    losses: dict[str, Any],
    steps: int,
    steps_per_loop: int,
    validation_interval: int,
    optimization: dict[str, Any],
) -> ExperimentConfig:
    """Returns a recipe for the paper's RevNet-38, evaluated on all of the test split."""
    config = ExperimentConfig(task=small_images.TaskConfig())
    config.task.override(
        {
            "model": {
                **model,
                "backbone": {
                    "type": "revnet",
                    "revnet": {"model_id": 38, "layout": "paper", "stem": "cifar"},
                },
                "norm_activation": {"norm_momentum": 0.9, "norm_epsilon": 1e-5},
                "add_head_batch_norm": True,
                "add_head_activation": True,
            },
            "losses": losses,
            "train_data": {**source, **training, "is_training": True, "tfds_split": "train"},
            "validation_data": {
                **source,
                "is_training": False,
                "tfds_split": "test",
                "global_batch_size": training["global_batch_size"],
                "drop_remainder": False,
            },
        }
    )
    config.trainer.override(
        {
            "train_steps": steps,
            "steps_per_loop": steps_per_loop,
            "summary_interval": steps_per_loop,
            "validation_interval": validation_interval,
            "checkpoint_interval": validation_interval,
            "validation_steps": -1,
            "optimizer_config": optimization,
        }
    )
    return config
