"""The manual's examples work, and its links lead somewhere."""

import ast
import functools
import re
import shlex

import pytest
import yaml
from support import commands, datasets, in_process, jobs, runs, tiny
from support.commands import ROOT

import official_revnet
from official_revnet import (
    dotted,
    registry_imports,  # noqa: F401
)
from official_revnet.config import loading

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
# Their commands need other hosts, outside data, or an hour.
NOT_RUN = [ROOT / f"docs/{name}.md" for name in ("distribution", "benchmarks", "accuracy")]
PROGRAMS = {
    "revnet": None,
    "python train.py": ROOT / "train.py",
    "python -m official.vision.train": "official.vision.train",
}


def pages_with(language, pages=PAGES):
    found = (
        (page, re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)) for page in pages
    )
    return [pytest.param(blocks, id=page.name) for page, blocks in found if blocks]


@pytest.mark.parametrize("blocks", pages_with("python"))
def test_python_examples_run(blocks, tmp_path, monkeypatch, photo_export):
    """A page's examples build on one another, and assert what they claim."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "exported").symlink_to(photo_export)
    datasets.class_folders(tmp_path / "photos")
    small = {**jobs.SMALLEST, **jobs.ONE_DEVICE}
    shortened = functools.partial(official_revnet.train, params_override=small)
    monkeypatch.setattr(official_revnet, "train", shortened)
    claims, checked = [], []
    names = {"_checked": checked}
    for block in blocks:
        tree = ast.parse(block)
        for node in ast.walk(tree):
            if isinstance(node, ast.Assert):
                claims.append(claim := ast.unparse(node.test))
                node.test = ast.parse(f"_checked.append({claim!r}) or ({claim})", mode="eval").body
        exec(compile(tree, "example", "exec", optimize=0), names)
    assert claims
    assert checked == claims


@pytest.mark.parametrize("blocks", pages_with("yaml"))
def test_every_value_of_a_yaml_example_reaches_the_config(blocks, tmp_path):
    for block in blocks:
        # Where it can, an example starts from a ResNet, so that choosing the RevNet shows.
        named = re.search(r"--experiment=(\w+)", block)
        selects = re.search(r"(backbone|type): revnet", block)
        experiment = named[1] if named else "resnet_imagenet" if selects else "revnet_imagenet"
        (tmp_path / "example.yaml").write_text(block)

        config = loading.load(experiment, [f"{tmp_path}/example.yaml"], on_this_machine=False)

        given, loaded = dotted.flatten(yaml.safe_load(block)), dotted.flatten(config.as_dict())
        if shorthand := given.pop("task.model.backbone", None):
            given["task.model.backbone.type"] = shorthand
        assert {key: loaded[key] for key in given} == given
        unchanged = dotted.flatten(loading.load(experiment, on_this_machine=False).as_dict())
        assert any(unchanged.get(key) != value for key, value in given.items())
        if "these defaults" in block:
            defaults = dotted.flatten(loading.load("revnet_imagenet").as_dict())
            assert {key: defaults[key] for key in given} == given


def lines_of(blocks):
    return list(dict.fromkeys("".join(blocks).replace("\\\n", "").splitlines()))


def shortening(line, photo_data, fine_tunes, keeps_size=False):
    """Config changes that make a command quick, and stand in for ImageNet."""
    changes = tiny.digits(1, 1) if "revnet_digits" in line else tiny.photos(photo_data, count=1)
    own = (tiny.SCHEDULE,)
    if "scene_data" in line:
        changes = runs.SMALL_RETINANET | tiny.steps(1) | tiny.SHORT_DETECTOR
        changes["task.model.min_level"] = 3
        changes["task.train_data.global_batch_size"] = 2
        fine_tunes = False
    if "--experiment" not in line:
        own += ("input_path", *[tiny.REVNET] * fine_tunes, *["input_size"] * keeps_size)
    changes = {key: value for key, value in changes.items() if not any(x in key for x in own)}
    return commands.nested({**changes, "trainer.preemption_on_demand_checkpoint": False})


def sequences():
    """Each page's commands. Pages that begin with the same two share a sequence."""
    by_start = {}
    for page in pages_with("sh", [each for each in PAGES if each not in NOT_RUN]):
        lines = [each for each in lines_of(*page.values) if not each.startswith("make ")]
        names, known = by_start.setdefault(tuple(lines[:2]), ([], {}))
        names.append(page.id)
        known.update(dict.fromkeys(lines))
    return [pytest.param([*lines], id="+".join(names)) for names, lines in by_start.values()]


@pytest.mark.parametrize("lines", sequences())
def test_commands_run(lines, tmp_path, photo_data, digits_run, short_resnet, request):
    """The commands build on one another, in a folder with the files that they name.

    The page on pretrained weights fetches the real ones, and the others get a short network.
    """
    datasets.class_folders(tmp_path / "photos")
    datasets.scene(0)[0].save(tmp_path / "photo.jpg")
    datasets.voc(tmp_path / "scenes")
    links = {"new_photos": "photos/red", "configs": ROOT / "configs", "old_run": digits_run}
    for name, target in links.items():
        (tmp_path / name).symlink_to(target)

    fine_tunes, keeps_size = (flag in "".join(lines) for flag in ("--pretrained", "--tile_size"))
    for line in lines:
        (start,) = (each for each in PROGRAMS if line.startswith(each))
        arguments = shlex.split(line.removeprefix(start), comments=True)
        if "--pretrained" in arguments and "pretrained.md" not in request.node.name:
            arguments[arguments.index("--pretrained")] += f"={short_resnet}"
        if "--experiment" in line or line.startswith("revnet train"):
            (tmp_path / "short.yaml").write_text(
                shortening(line, photo_data, fine_tunes, keeps_size)
            )
            arguments.append("--config_file=short.yaml")
        if program := PROGRAMS[start]:
            commands.revnet(*arguments, program=program, cwd=tmp_path).succeeded()
        else:
            in_process.revnet(*arguments, cwd=tmp_path).succeeded()


def test_the_recipes_train_together(photo_data, tmp_path):
    """All but those that need published weights, which other tests cover."""
    (blocks,) = pages_with("yaml", [ROOT / "docs/recipes.md"])[0].values
    texts = [each for each in blocks if "pretrained" not in each]
    texts.append(shortening("", photo_data, fine_tunes=False))
    for index, text in enumerate(texts):
        (tmp_path / f"{index}.yaml").write_text(text)
    files = [f"--config_file={index}.yaml" for index in range(len(texts))]
    in_process.revnet(
        "train", photo_data, *files, "--learning_rate=0.001", cwd=tmp_path
    ).succeeded()
    assert (len(texts), commands.metrics(tmp_path / "runs" / photo_data.name)["step"]) == (5, 1)


@pytest.mark.parametrize("blocks", pages_with("sh", NOT_RUN))
def test_other_commands_name_real_experiments_files_and_keys(blocks):
    checked = []
    for line in lines_of(blocks):
        words = shlex.split(line, comments=True)
        flags = dict(word.split("=", 1) for word in words if "=" in word)
        if experiment := flags.get("--experiment"):
            shipped = [str(ROOT / each) for each in flags.values() if each.startswith("configs/")]
            override = flags.get("--params_override")
            checked.append(loading.load(experiment, shipped, override, on_this_machine=False))
        elif words[:2] == ["python", "-m"]:
            usage = commands.revnet("--help", program=words[2], cwd=ROOT).succeeded().out
            assert {*re.findall(r"--\w+", line)} <= {*re.findall(r"--\w+", usage)}
            checked.append(usage)
    assert checked


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.S)
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
