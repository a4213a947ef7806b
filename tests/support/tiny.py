"""Config changes that make experiments small enough to test."""

REVNET = "task.model.backbone.revnet"
SCHEDULE = "trainer.optimizer_config.learning_rate"


def stages(count, width=8):
    return {
        f"{REVNET}.model_id": 38,
        f"{REVNET}.filters": [width] * count,
        f"{REVNET}.block_repeats": [1] * count,
    }


# For an R-CNN whose proposals are not under test. The default's nested loops are slow to trace.
ONE_OP_NMS = {"task.model.roi_generator.use_batched_nms": True}
# Synchronized norms, which the dense tasks have by default, take many more ops.
OWN_NORMS = {"task.model.norm_activation.use_sync_bn": False}
# For dense tasks that need not find anything. Each stage and each level has its own ops to trace.
TWO_LEVELS = {"task.model.min_level": 4, "task.model.max_level": 5}
TWO_STAGES = stages(2)
SHORT_DETECTOR = TWO_STAGES | OWN_NORMS | {"task.model.min_level": 2, "task.model.max_level": 3}
SHORT_SEGMENTER = {
    **TWO_STAGES,
    **OWN_NORMS,
    f"{REVNET}.output_stride": 4,
    "task.model.decoder.aspp": {"level": 2, "num_filters": 8, "dilation_rates": [2]},
    "task.model.head": {"level": 2, "num_filters": 8, "num_convs": 1},
}


def steps(count, loop=None, rate=None):
    """One evaluation at the end, and a checkpoint after every loop."""
    loop = loop or count
    schedule = {f"{SCHEDULE}.type": "cosine", f"{SCHEDULE}.cosine.decay_steps": count}
    if rate:
        schedule[f"{SCHEDULE}.cosine.initial_learning_rate"] = rate
    return {
        "trainer.train_steps": count,
        "trainer.steps_per_loop": loop,
        "trainer.summary_interval": loop,
        "trainer.checkpoint_interval": loop,
        "trainer.validation_interval": count,
        "trainer.optimizer_config.warmup.linear.warmup_steps": 1,
        **schedule,
    }


def constant_rate(rate):
    return {
        f"{SCHEDULE}.type": "constant",
        f"{SCHEDULE}.constant.learning_rate": rate,
        "trainer.optimizer_config.warmup.type": None,
    }


def digits(count=4, loop=2):
    changes = {f"{REVNET}.filters": [8], f"{REVNET}.block_repeats": [1], **steps(count, loop)}
    return {key: value for key, value in changes.items() if SCHEDULE not in key}


def four_stages(width=8):
    return stages(4, width)


def records(folder, batch=4):
    """For data that `revnet prepare` wrote."""
    return {
        "task.train_data.input_path": f"{folder}/train-*",
        "task.train_data.global_batch_size": batch,
        "task.train_data.shuffle_buffer_size": 16,
        "task.validation_data.input_path": f"{folder}/val-*",
        "task.validation_data.global_batch_size": batch,
    }


def photos(folder, count=2):
    """For `revnet_imagenet`, on the three classes of `datasets.class_folders`."""
    return {
        "task.model.num_classes": 3,
        "task.model.input_size": [32, 32, 3],
        f"{REVNET}.model_id": 38,
        f"{REVNET}.filters": [8],
        f"{REVNET}.block_repeats": [1],
        **records(folder),
        **steps(count, rate=0.05),
    }
