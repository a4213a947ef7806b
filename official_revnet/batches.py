"""What a batch's size must allow for: the devices, the slices and the norms' statistics."""

# Norms cannot estimate their statistics from fewer images at a time.
SMALLEST_FOR_NORMS = 8
# Frozen norms no longer undo a change in a kernel's scale, so Adam's steps must be shorter. They
# are shorter still where the norms are frozen for want of images.
RATE_WITH_FROZEN_NORMS, RATE_FOR_TOO_FEW_IMAGES = 0.0003, 0.0001
# A training step does the work of about three forward passes.
_PASSES_IN_A_STEP = 3


def images_per_norm(batch: int, replicas: int, slices: int, syncs_norms: bool) -> int:
    """Returns how many images a norm takes its statistics from at a time."""
    return batch // (slices * (1 if syncs_norms else replicas))


def find_uneven_split(key: str, batch: int, devices: int = 1, slices: int = 1) -> str | None:
    """Says what to do if the batch of the data block `key` cannot be shared out equally."""
    if batch > 0 and batch % (devices * slices) == 0:
        return None
    parts = [f"{devices} devices"] * (devices > 1)
    parts += [f"the {slices} slices of trainer.accumulation_steps"] * (slices > 1)
    wanted = f"a multiple of {devices * slices}, for {' and '.join(parts)}"
    return f"task.{key}.global_batch_size is {batch}. It must be {wanted if batch else 'above 0'}."


def steps_for_validation(inputs: int, batch: int) -> float:
    """Returns how many training steps take as long as scoring so many images or tiles."""
    return inputs / _PASSES_IN_A_STEP / max(batch, 1)


def affordable_validations(steps: int, steps_for_one: float) -> int:
    """Returns how many add at most a quarter to the training's time, but at least one."""
    return max(int(steps / 4 / max(steps_for_one, 1e-9)), 1)
