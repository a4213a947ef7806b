"""Writes published_features.json, from timm's and Transformers' own code.

    pip install torch timm transformers
    python tests/modeling/resnet/make_published_features.py

It keeps a few values and the mean of each stage's output, for generated images.
"""

import json
from pathlib import Path

import numpy as np

PATH = Path(__file__).with_name("published_features.json")
NAMES = ("timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k", "microsoft/resnet-50")
SIZES = ((64, 96), (67, 53))


def image(size):
    return np.random.RandomState(0).uniform(-2, 2, (1, *size, 3)).astype(np.float32)


def digest(features):
    """The mean, and the largest channel at each corner, where wrong padding shows."""
    corners = np.asarray(features)[0, [0, 0, -1, -1], [0, -1, 0, -1]]
    return [float(each) for each in (np.mean(features), *corners.max(-1), *corners.mean(-1))]


def published_features(name, images):
    import timm
    import torch
    import transformers

    batch = torch.from_numpy(images).permute(0, 3, 1, 2)
    with torch.no_grad():
        if name.startswith("timm/"):
            model = timm.create_model(name.removeprefix("timm/"), True, features_only=True)
            stages = model.eval()(batch)
        else:
            model = transformers.ResNetModel.from_pretrained(name)
            stages = model.eval()(batch, output_hidden_states=True).hidden_states
    return [each.permute(0, 2, 3, 1).numpy() for each in stages[1:]]


if __name__ == "__main__":
    lines = [
        f'"{name} {size}": '
        + json.dumps(np.round([*map(digest, published_features(name, image(size)))], 6).tolist())
        for name in NAMES
        for size in SIZES
    ]
    PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")
