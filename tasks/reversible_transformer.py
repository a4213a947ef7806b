"""Trains a reversible transformer, made of stock Keras layers, to reverse sequences of digits.

python tasks/reversible_transformer.py --depth 32
"""

import argparse

import keras
import numpy as np
import tensorflow as tf

from official_revnet import RevBlock

VOCABULARY, LENGTH = 10, 8


def attention(width: int, dropout: float) -> keras.Model:
    inputs = keras.Input([None, width])
    x = keras.layers.LayerNormalization()(inputs)
    x = keras.layers.MultiHeadAttention(2, width // 2, dropout=dropout)(x, x)
    return keras.Model(inputs, keras.layers.Dropout(dropout)(x))


def feed_forward(width: int, dropout: float) -> keras.Model:
    return keras.Sequential(
        [
            keras.layers.LayerNormalization(),
            keras.layers.Dense(4 * width, "gelu"),
            keras.layers.Dense(width),
            keras.layers.Dropout(dropout),
        ]
    )


def build_model(
    vocabulary: int, length: int, width: int, depth: int, dropout: float
) -> keras.Model:
    tokens = keras.Input([length], dtype="int32")
    positions = keras.ops.cumsum(keras.ops.ones_like(tokens), axis=1) - 1
    x = keras.layers.Embedding(vocabulary, width)(tokens)
    x += keras.layers.Embedding(length, width)(positions)
    # Attention is F and the feed-forward network is G, as in the Reformer.
    y1, y2 = RevBlock(
        [attention(width, dropout) for _ in range(depth)],
        [feed_forward(width, dropout) for _ in range(depth)],
        num_layers=depth,
    ).forward(x, x)
    x = keras.layers.LayerNormalization()(y1 + y2)
    return keras.Model(tokens, keras.layers.Dense(vocabulary)(x))


def main(depth: int = 2, steps: int = 400) -> float:
    """Returns the accuracy on new sequences."""
    digits = np.random.default_rng(0).integers(VOCABULARY, size=(steps + 1, 64, LENGTH))
    batches = tf.data.Dataset.from_tensor_slices((digits, digits[..., ::-1]))
    model = build_model(VOCABULARY, LENGTH, width=32, depth=depth, dropout=0.1)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(3e-3), loss, metrics=["accuracy"])
    model.fit(batches.skip(1), verbose=2)
    return model.evaluate(batches.take(1), verbose=2)[1]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--depth", type=int, default=2)
    parser.add_argument("--steps", type=int, default=400)
    main(**vars(parser.parse_args()))
