"""Plots a run's loss, scores and learning rate from its TensorBoard summaries."""

import collections
import contextlib
import posixpath
from collections.abc import Sequence

import tensorflow as tf

FILE = "curves.png"


def plot(model_dir: str, summary_folders: Sequence[str], scores: Sequence[str]) -> None:
    from matplotlib.figure import Figure  # Slow to import.

    found = read_scalars([posixpath.join(model_dir, each) for each in summary_folders])
    panels = {
        "loss": ["training_loss", "validation_loss"],
        "validation score": scores,
        "learning rate": ["learning_rate"],
    }
    figure = Figure(figsize=(12, 3.5))
    figure.subplots_adjust(left=0.05, right=0.98, bottom=0.15, wspace=0.25)
    for axes, (title, names) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        axes.set(title=title, xlabel="step")
        # Tasks that compute no validation loss report 0.
        for name in (each for each in names if any(found[each].values())):
            axes.plot(*zip(*sorted(found[name].items()), strict=True), marker=".", label=name)
            axes.legend()
    with tf.io.gfile.GFile(posixpath.join(model_dir, FILE), "wb") as file:
        figure.savefig(file, format="png")


def read_scalars(folders: Sequence[str]) -> dict[str, dict[int, float]]:
    """Reads the summaries by name and step.

    Steps that a resumed run has repeated get their later values.
    """
    found: dict[str, dict[int, float]] = collections.defaultdict(dict)
    for folder in filter(tf.io.gfile.isdir, folders):
        for name in sorted(each for each in tf.io.gfile.listdir(folder) if "tfevents" in each):
            with contextlib.suppress(tf.errors.DataLossError):  # A killed run cuts its last one.
                for record in tf.data.TFRecordDataset(posixpath.join(folder, name)):
                    event = tf.compat.v1.Event.FromString(record.numpy())
                    for value in event.summary.value:
                        if value.metadata.plugin_data.plugin_name == "scalars":
                            found[value.tag][event.step] = float(tf.make_ndarray(value.tensor))
    return found
