"""The manual's examples work, and its links lead somewhere."""

import re
import shlex

import pytest
from support.commands import ROOT

from official_revnet import registry_imports  # noqa: F401
from official_revnet.garden import config_loading

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def pages_with(language):
    found = (
        (page, re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)) for page in PAGES
    )
    return [pytest.param(blocks, id=page.name) for page, blocks in found if blocks]


@pytest.mark.parametrize("blocks", pages_with("python"))
def test_python_examples_run(blocks, tmp_path, monkeypatch, photo_export):
    """A page's examples build on one another, and assert what they claim."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "exported").symlink_to(photo_export)
    names = {}
    for block in blocks:
        exec(block, names)
    assert "assert" in "".join(blocks)


@pytest.mark.parametrize("blocks", pages_with("yaml"))
def test_yaml_examples_load(blocks, tmp_path):
    for block in blocks:
        named = re.search(r"--experiment=(\w+)", block)
        experiment = named[1] if named else "revnet_imagenet"
        (tmp_path / "example.yaml").write_text(block)
        config = config_loading.load(
            experiment, [f"{tmp_path}/example.yaml"], on_this_machine=False
        )
        assert config.task.model.backbone.type == "revnet"


@pytest.mark.parametrize("blocks", pages_with("sh"))
def test_commands_name_real_experiments_files_and_keys(blocks):
    """The tests of each command and of `tasks/` run them. These would need the reader's data."""
    for line in "".join(blocks).replace("\\\n", "").splitlines():
        flags = dict(word.split("=", 1) for word in shlex.split(line, True) if "=" in word)
        if experiment := flags.get("--experiment"):
            shipped = [str(ROOT / each) for each in flags.values() if each.startswith("configs/")]
            override = flags.get("--params_override")
            assert config_loading.load(experiment, shipped, override, on_this_machine=False)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.S)
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
