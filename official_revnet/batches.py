"""What a batch's size must allow for: the devices, the slices and the norms' statistics."""

# Norms cannot estimate their statistics from fewer images at a time.
SMALLEST_FOR_NORMS = 8


def find_uneven_split(key: str, batch: int, devices: int = 1, slices: int = 1) -> str | None:
    """Says what to do if the batch of the data block `key` cannot be shared out equally."""
    if batch > 0 and batch % (devices * slices) == 0:
        return None
    parts = [f"{devices} devices"] * (devices > 1)
    parts += [f"the {slices} slices of trainer.accumulation_steps"] * (slices > 1)
    wanted = f"a multiple of {devices * slices}, for {' and '.join(parts)}"
    return f"task.{key}.global_batch_size is {batch}. It must be {wanted if batch else 'above 0'}."
