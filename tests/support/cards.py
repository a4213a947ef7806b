"""Makes TensorFlow list GPUs that are not there. Nothing can run on them."""

import types

import tensorflow as tf

PASCAL, VOLTA, TURING, AMPERE, RTX_50 = (6, 1), (7, 0), (7, 5), (8, 0), (12, 0)


def pretend(monkeypatch, *capabilities):
    """A capability of None is another maker's card."""
    cards = [
        types.SimpleNamespace(name=f"/physical_device:GPU:{index}", capability=each)
        for index, each in enumerate(capabilities)
    ]

    def details(card):
        known = {"compute_capability": card.capability} if card.capability else {}
        return {"device_name": "Test Card", **known}

    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind=None: cards)
    monkeypatch.setattr(tf.config.experimental, "get_device_details", details)
