"""The RevNet backbone for Keras 3, which is what `keras` and `tf.keras` mean."""

from official_revnet.modeling.keras3_backbone import RevNet

__all__ = ["RevNet"]
