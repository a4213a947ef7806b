"""Where small images come from: TFDS, a folder of IDX files, or scikit-learn's digits."""

from pathlib import Path

import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds

from official_revnet.errors import InputError
from official_revnet.files import idx

_DIGITS_HELD_OUT = 0.2


def from_tfds(name: str, split: str, data_dir: str) -> tf.data.Dataset:
    """Downloads the data set first, if need be."""
    try:
        return tfds.load(name, split=split, data_dir=data_dir or None, as_supervised=True)
    except Exception as error:  # TFDS passes on whatever its downloaders raise.
        other_way = (
            " Or set input_path, for train_data and validation_data, to a folder of the four IDX "
            "files from github.com/zalandoresearch/fashion-mnist."
        )
        raise InputError(
            f"Split {split!r} of the TFDS data set {name!r} is needed, and could not be loaded or "
            f"downloaded: {error}\nRun `tfds build {name} --data_dir=DIR` on a machine with "
            "internet access, copy DIR here, and set tfds_data_dir to it for train_data and "
            f"validation_data.{other_way if name == 'fashion_mnist' else ''}"
        ) from error


def from_idx(folder: str, split: str) -> tf.data.Dataset:
    _check_split(split)
    images, labels = idx.read_split(Path(folder).expanduser(), split)
    return tf.data.Dataset.from_tensor_slices((images, labels))


def from_digits(split: str) -> tf.data.Dataset:
    """Returns a split of scikit-learn's digits. The test split is a fixed fifth of each class."""
    from sklearn import datasets, model_selection  # Slow to import.

    _check_split(split)
    digits = datasets.load_digits()
    images = np.round(digits.images * (255 / 16)).astype(np.uint8)[..., np.newaxis]
    train, test = model_selection.train_test_split(
        np.arange(len(images)), test_size=_DIGITS_HELD_OUT, stratify=digits.target, random_state=0
    )
    chosen = train if split == "train" else test
    return tf.data.Dataset.from_tensor_slices((images[chosen], digits.target[chosen]))


def _check_split(split: str) -> None:
    if split not in ("train", "test"):
        raise InputError(f"tfds_split is {split!r}. This data set has the splits train and test.")
