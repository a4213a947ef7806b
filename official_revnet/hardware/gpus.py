"""Tells which generation the visible GPUs are of, and whether TensorFlow can run on them."""

import tensorflow as tf

from official_revnet.errors import InputError

# NVIDIA's compute capability, as a major and a minor number.
Capability = tuple[int, int]
VOLTA, AMPERE, BLACKWELL = (7, 0), (8, 0), (10, 0)
# Many of a GPU's kernels count in 32 bits, and abort the process on a larger tensor.
MOST_ELEMENTS = 2**31 - 1


def capabilities(count: int | None = None) -> list[Capability]:
    """Returns those of the first `count` GPUs, or of all. Another maker's card has (0, 0)."""
    return [each.get("compute_capability", (0, 0)) for each in _details()[:count]]


def check_usable() -> None:
    """Tries one op on each card that is newer than TensorFlow's kernels, and explains a failure.

    Every visible card counts, since ops outside a strategy go to the first one whatever a run asks.
    """
    for index, details in enumerate(_details()):
        if (capability := details.get("compute_capability", (0, 0))) < BLACKWELL:
            continue
        try:
            with tf.device(f"GPU:{index}"):  # Casts are among the kernels that fail.
                tf.cast(tf.constant([1.0, 2.0]), tf.float16).numpy()
        except (tf.errors.OpError, RuntimeError) as error:
            raise InputError(
                f"TensorFlow {tf.__version__} cannot run on the {details.get('device_name', 'GPU')}"
                ": its packages have no code for compute capability {}.{}. ".format(*capability)
                + "To use the CPU, set CUDA_VISIBLE_DEVICES=-1 in the environment and start again. "
                "To use this card, install a TensorFlow that was built for it. CUDA said: "
                f"{str(error).strip()}"
            ) from error


def _details() -> list[dict]:
    return [*map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))]
