"""Rules that hold across the package."""

import ast
import collections
import graphlib
import re
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from support.commands import ROOT, revnet

PACKAGE = ROOT / "official_revnet"
# Each may import only those after it. The manual's page on the architecture has the same order.
ORDER = (
    "cli jobs serving training planning config runs garden scanning hardware data labels tiling "
    "scoring modeling weights files images shapes reversible"
)
PRIVATE_MODULE = re.compile(r"tensorflow\.(python|compiler|core)|(tf_)?keras\.src")


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def own_imports(path):
    """Yields the parts of each imported name, below the package."""
    names = (each.split(".") for each in imports(path))
    return (parts[1:] for parts in names if parts[0] == "official_revnet")


def test_imports_point_one_way():
    order = ORDER.split()
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == {*order}
    for place, package in enumerate(order):
        used = {
            parts[0] for path in (PACKAGE / package).rglob("*.py") for parts in own_imports(path)
        }
        assert not used.intersection(order[:place]), package
    rows = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/architecture.md").read_text(), re.M)
    assert rows[: len(order)] == order


def test_no_two_folders_or_modules_import_each_other_at_any_depth():
    """In each folder, its modules and its whole subfolders are the things that must not."""
    needs = collections.defaultdict(set)
    for path in PACKAGE.rglob("*.py"):
        own = path.relative_to(PACKAGE).with_suffix("").parts
        for other in own_imports(path):
            pairs = enumerate(zip(own, other, strict=False), 1)
            if depth := next((n for n, (mine, theirs) in pairs if mine != theirs), None):
                needs[own[:depth]].add(tuple(other[:depth]))

    assert ("data", "formats") in needs["data", "audit"]
    graphlib.TopologicalSorter(needs).prepare()


def test_the_engine_stands_alone_and_the_data_needs_nothing_of_model_garden():
    def used(package):
        return {name for path in (PACKAGE / package).rglob("*.py") for name in imports(path)}

    assert all(".reversible" in name for name in used("reversible") if name.startswith("official"))
    of_garden = {name for name in used("data") | used("files") if name.startswith("official.")}
    assert not of_garden


def test_only_one_package_names_the_files_of_a_run():
    names = {
        "params.yaml",
        "revnet.json",
        "history.json",
        "metrics.json",
        "info.json",
        "checkpoint",
    }
    users = {
        path.relative_to(PACKAGE).as_posix()
        for path in PACKAGE.rglob("*.py")
        if names
        & {x.value for x in ast.walk(ast.parse(path.read_text())) if isinstance(x, ast.Constant)}
    }
    # An export has a `revnet.json` of its own.
    assert {each for each in users if not each.startswith("runs/")} == {"labels/interface.py"}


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
        "from official_revnet.images import image_files\n"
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
