"""Real weights from huggingface.co, against features that their publishers' code computed."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest

from official_revnet import RevNet

RECIPE = runpy.run_path(str(Path(__file__).with_name("make_published_features.py")))
EXPECTED = json.loads(RECIPE["PATH"].read_text())


@pytest.mark.parametrize(
    ("name", "layout"),
    [*((name, "resnet") for name in RECIPE["NAMES"]), ("timm/resnet18.a1_in1k", "rewired")],
)
def test_features_are_the_publishers(name, layout):
    model = RevNet(pretrained=name, layout=layout)
    for size in RECIPE["SIZES"]:
        outputs = model(RECIPE["image"](size), training=False)
        actual = [RECIPE["digest"](outputs[level]) for level in "2345"]
        np.testing.assert_allclose(actual, EXPECTED[f"{name} {size}"], atol=1e-4, rtol=0)
