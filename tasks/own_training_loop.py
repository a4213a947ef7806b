"""Trains a small RevNet on scikit-learn's digits in a hand-written loop.

python tasks/own_training_loop.py
"""

import tensorflow as tf
import tf_keras
from sklearn import datasets, model_selection

from official_revnet import RevNetClassifier, hparams


def main(epochs: int = 8) -> float:
    """Returns the held-out accuracy."""
    digits = datasets.load_digits()
    images = (digits.images[..., None] / 8 - 1).astype("float32")
    train_images, test_images, train_labels, test_labels = model_selection.train_test_split(
        images, digits.target, random_state=0
    )

    config = hparams.get_hparams_cifar_38()
    config.input_shape, config.batch_size = (8, 8, 1), 32
    config.filters, config.block_repeats = [16, 32], [2, 2]
    model = RevNetClassifier(config)
    optimizer = tf_keras.optimizers.SGD(0.05, momentum=0.9)

    @tf.function
    def train_step(images: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        grads, variables, _, loss = model.compute_gradients(images, labels)
        optimizer.apply_gradients(zip(grads, variables, strict=True))
        return loss

    examples = tf.data.Dataset.from_tensor_slices((train_images, train_labels))
    batches = examples.shuffle(len(train_labels)).batch(config.batch_size, drop_remainder=True)
    for epoch in range(1, epochs + 1):
        loss = tf.reduce_mean([train_step(*batch) for batch in batches])
        logits, _ = model(test_images, training=False)
        accuracy = float((logits.numpy().argmax(-1) == test_labels).mean())
        print(f"epoch {epoch} | loss {loss:.4f} | held-out accuracy {accuracy:.4f}")
    return accuracy


if __name__ == "__main__":
    main()
