"""Hides the differences between TensorFlow's modes and the two Keras versions."""
