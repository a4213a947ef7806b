"""Rules that hold across the package."""

import ast
import re
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from support.commands import ROOT, revnet

PACKAGE = ROOT / "official_revnet"
BELOW_PLANNING = {"garden", "modeling", "reversible", "files"}
MAY_IMPORT = {
    "files": set(),
    "reversible": set(),
    "modeling": {"reversible", "files"},
    "garden": {"modeling", "reversible", "files"},
    "planning": BELOW_PLANNING,
    "training": {"planning", *BELOW_PLANNING},
    "serving": {"planning", "data", *BELOW_PLANNING},
    "data": {"files"},
    "jobs": {"training", "serving", "planning", "data", *BELOW_PLANNING},
}
PRIVATE_MODULE = re.compile(r"tensorflow\.(python|compiler|core)|(tf_)?keras\.src")


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_imports_point_one_way(layer):
    names = [name for path in (PACKAGE / layer).rglob("*.py") for name in imports(path)]
    used = {name.split(".")[1] for name in names if name.startswith("official_revnet.")}
    assert names
    assert used & {*MAY_IMPORT, "cli"} <= MAY_IMPORT[layer] | {layer}
    if layer in ("reversible", "data", "files"):
        of_garden = {name for name in names if name.startswith("official.")}
        assert of_garden <= ({"official.vision.data.tfrecord_lib"} if layer == "data" else set())


def test_every_package_has_a_place_in_that_order_and_few_files():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == {*MAY_IMPORT, "cli"}
    assert max(len([*path.parent.glob("[!_]*.py")]) for path in PACKAGE.rglob("__init__.py")) <= 15


def test_private_modules_are_imported_in_one_place_each():
    """Those files name what they use as they load, so any test fails if something moves."""
    users = {p.name for p in PACKAGE.rglob("*.py") if any(map(PRIVATE_MODULE.match, imports(p)))}
    assert users == {
        "tf_internals.py",
        "keras_internals.py",
        "garden_internals.py",
        "process_internals.py",
    }


def python(text):
    subprocess.run([sys.executable, "-c", text], cwd=ROOT, check=True)


def test_importing_the_package_and_asking_for_help_load_no_tensorflow():
    python(
        "import sys, official_revnet\n"
        "from official_revnet.cli import check, evaluate, export, import_, plan, predict\n"
        "from official_revnet.cli import prepare, train\n"
        "assert 'tensorflow' not in sys.modules and 'RevNet' in dir(official_revnet)"
    )


def test_importing_the_package_changes_no_warning_filter():
    python(
        "import warnings, numpy, PIL.Image\n"
        "before = list(warnings.filters)\n"
        "from official_revnet.files import image_files\n"
        "assert warnings.filters == before"
    )


def test_the_plugin_may_be_imported_before_model_garden():
    """Other tests, whose processes load Model Garden first, cover the other order."""
    python(
        "import official_revnet\n"
        "official_revnet.RevNet\n"
        "from official.vision.configs import backbones\n"
        "assert not hasattr(backbones.RevNet(), 'layout')\n"
        "import official_revnet.registry_imports\n"
        "import official.vision.train\n"
        "from official.core import exp_factory\n"
        "config = exp_factory.get_exp_config('retinanet_resnetfpn_coco').task.model.backbone\n"
        "config.override({'type': 'revnet', 'revnet': {'layout': 'paper'}})\n"
        "assert config.revnet.layout == 'paper' and exp_factory.get_exp_config('revnet_digits')"
    )


@pytest.mark.parametrize(
    "command", ["prepare", "train", "evaluate", "predict", "export", "import", "plan", "check"]
)
def test_each_help_has_an_example(command):
    assert f"example:\n  revnet {command} " in revnet(command, "--help").succeeded().out


def test_the_gpu_extra_keeps_a_cudnn_that_runs_on_pascal_and_volta():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    (cudnn,) = (each for each in map(Requirement, extras["gpu"]) if "cudnn" in each.name)
    assert [*cudnn.specifier.filter(["9.10.2.21", "9.11.0.98"])] == ["9.10.2.21"]


def test_version():
    version = re.search(r'^version = "(.*)"', (ROOT / "pyproject.toml").read_text(), re.M)[1]
    assert revnet("--version").succeeded().out == f"revnet {version}\n"
