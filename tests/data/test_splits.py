"""Groups stay on one side, classes are on both, and the folds cover every image once."""

import collections
import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from support import datasets, prepared
from support.datasets import put

import official_revnet
from official_revnet.data.splitting.groups import Plan
from official_revnet.data.spool import Spool
from official_revnet.errors import InputError
from official_revnet.files.manifest import SplitOptions
from official_revnet.labels.examples import Example


@pytest.fixture
def source(tmp_path):
    return tmp_path / "source"


def held_out(examples, seed, **options):
    plan = Plan(SplitOptions(**options), lambda path: path.split("/")[-2], "folder")
    with contextlib.closing(Spool(examples, seed)) as spool:
        spool.separate(print, plan)
        assert sum(spool.counts().values()) == len(examples)
        return {each.image for each in spool.shuffled("val")}


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(st.randoms(use_true_random=True))
def test_no_group_is_on_two_sides_and_each_image_is_held_out_once(tmp_path_factory, random):
    root, folds, classes = (
        tmp_path_factory.getbasetemp(),
        random.randint(2, 6),
        random.randint(2, 5),
    )
    most_labels, largest, seed = (
        random.choice([1, 1, 2]),
        random.choice([1, 3, 9]),
        random.getrandbits(8),
    )
    examples = [
        Example(
            f"{group}/{n}",
            "train",
            root / f"{group}/{n}.png",
            labels=tuple(random.choices(range(classes), range(1, classes + 1), k=most_labels)),
        )
        for group in range(random.randint(2 * folds, 40))
        for n in range(random.randint(1, largest))
    ]
    parts = [held_out(examples, seed, folds=folds, fold=fold) for fold in range(folds)]
    plain = held_out(examples, seed)

    assert sorted(image for part in parts for image in part) == sorted(x.image for x in examples)
    assert plain == held_out(random.sample(examples, len(examples)), seed)
    for part in (*parts, plain):
        assert 0 < len(part) < len(examples)
        assert not {x.parent for x in part} & {
            x.image.parent for x in examples if x.image not in part
        }
    for label in range(classes) if largest == most_labels == 1 else ():
        counts = [sum(x.image in part and label in x.labels for x in examples) for part in parts]
        assert max(counts) - min(counts) <= 1


def slides(source, header, row_of, folder="slides", count=40):
    """Slide n is of patient n % 10, and so are its class and its fold."""
    for n in range(count):
        put(source / folder.format(n % 2) / f"s{n}.png", datasets.noisy((99, 99, 99), (16, 16), n))
    put(source / "table.csv", "\n".join([header, *map(row_of, range(count))]))
    return source


def by_split(out, modulus=10):
    found = collections.defaultdict(set)
    for name, (fate, split) in prepared.fates(out).items():
        if fate == "written":
            found[split].add(int(name.rpartition("/s")[2][:-4]) % modulus)
    return found


@pytest.mark.parametrize(
    ("header", "folder", "flags"),
    [
        ("Patient ID,slide_id,finding", "slides", {}),
        ("case,image,label", "class{}", {}),
        ("donor,image,finding", "slides", {"group_column": "Donor"}),
        ("age,image,label", "slides", {"group_pattern": r"(\d)\.png"}),
    ],
)
def test_a_patient_stays_on_one_side(header, folder, flags, source):
    out, text = prepared.described(
        slides(source, header, lambda n: f"p{n % 10},s{n},{n % 2}", folder), **flags
    )
    patients = by_split(out)
    assert (len(patients["train"]), len(patients["val"])) == (8, 2)
    assert {each % 2 for each in patients["val"]} == {0, 1}
    assert "40 of 40 images are grouped" in text
    assert "in 10 groups" in text


def test_grouping_can_be_turned_off_and_a_scene_can_be_the_class(source):
    slides(source, "patient,image,label", lambda n: f"p{n % 10},s{n},{n % 2}")
    assert len(by_split(prepared.prepare(source, no_groups=True))["train"]) == 10
    slides(source, "image,scene", lambda n: f"s{n},{('beach', 'town')[n % 2]}")
    out, text = prepared.described(source, "scenes")
    assert (prepared.names(out), "grouped" in text) == (["beach", "town"], False)
    slides(source, "image,scene,author", lambda n: f"s{n},{('beach', 'town')[n % 2]},a{n % 3}")
    with pytest.raises(InputError, match="could be in scene, author"):
        prepared.prepare(source, "refused")


@pytest.mark.parametrize(
    ("name", "are_slices"),
    [
        ("scene{n}_{x}_{y}_{r}_{b}", True),
        ("P000{n}__1__{x}___{y}", True),
        ("map {n}_x{x}_y{y}", True),
        ("camera{n}_0{m}_15_2020_1{x}{y}", False),
    ],
)
def test_slices_of_a_scene_stay_on_one_side(name, are_slices, source):
    places = [(n, x, y) for n in range(5) for x in (0, 48, 96) for y in (0, 32)]
    for index, (n, x, y) in enumerate(places):
        stem = name.format(n=n, m=n + 1, x=x, y=y, r=x + 96, b=y + 64)
        put(source / f"images/{stem}.png", datasets.noisy((99, 99, 99), (96, 64), index))
        put(source / f"labels/{stem}.txt", "0 0.5 0.5 0.3 0.3")
    out, text = prepared.described(source)
    scenes = {each.name.partition("_")[0] for each in prepared.written(out, "val")}
    assert prepared.counts(out) == {"train": 24, "val": 6}
    assert (len(scenes) == 1) == ("in 5 groups" in text) == are_slices


def test_a_given_split_that_leaks_a_group(source):
    def rows(val):
        return lambda n: f"p{n % 10},s{n},{n % 2},{'val' if n in val else 'train'}"

    out, text = prepared.described(slides(source, "patient,image,label,split", rows((0, 1))))
    assert by_split(out) == {"val": {0, 1}, "train": {*range(2, 10)}}
    assert "share a group with held-out ones are left out: 6" in text
    out, text = prepared.described(
        slides(source, "patient,image,label,split", rows(range(10))), "all"
    )
    assert (prepared.counts(out), len(by_split(out)["val"])) == ({"train": 32, "val": 8}, 2)
    assert "that split is not used" in text


def test_a_tables_own_folds(source):
    slides(source, "image,kfold,finding", lambda n: f"s{n},{n % 5 + 1},{n % 2}")
    for fold, flags in ((0, {}), (3, {"fold": 3}), (4, {"folds": 5, "fold": 4})):
        assert by_split(prepared.prepare(source, str(fold), **flags), 5)["val"] == {fold}
    out, text = prepared.described(source, folds=2)
    assert (prepared.counts(out), "5 folds, so it is not used" in text) == (
        {"train": 20, "val": 20},
        True,
    )


@pytest.mark.parametrize("task", ["detection", "semantic_segmentation"])
def test_a_rare_class_of_boxes_or_masks_is_on_both_sides(task, source):
    for n in range(20):
        put(source / f"images/{n}.png", datasets.noisy((99, 99, 99), (32, 32), n))
        if task == "detection":
            put(source / f"labels/{n}.txt", "0 0.5 0.5 0.3 0.3\n" + "1 0.2 0.2 0.3 0.3" * (n < 2))
        else:
            mask = np.tile(np.uint8([0, 1, 1, 1 + (n < 2)]).repeat(8), (32, 1))
            put(source / f"masks/{n}.png", Image.fromarray(mask))
    for seed in range(4):
        out, text = prepared.described(source, str(seed), seed=seed)
        assert (prepared.counts(out), "Nothing in" in text) == ({"train": 16, "val": 4}, False)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"group_column": "site"}, "has a column site"),
        ({"group_pattern": "x(y)"}, "finds nothing"),
        ({"group_pattern": "("}, "no regular expression"),
        ({"group_pattern": "s"}, r"(?s)left for validation.*in 1 groups.*--no_groups"),
        ({"group_column": "a", "no_groups": True}, "only one of"),
        ({"fold": 1}, "--fold needs --folds"),
        ({"folds": 3, "fold": 3}, "from 0 to 2"),
        ({"folds": 11}, "10 images or groups, too few"),
    ],
)
def test_refusals(flags, message, source, tmp_path):
    slides(source, "patient,image,label", lambda n: f"p{n % 10},s{n},{n % 2}")
    with pytest.raises(InputError, match=message):
        official_revnet.prepare(source, tmp_path / "out", **flags)


def test_a_measurement_is_refused_unless_its_values_are_classes(source):
    slides(source, "image,grade", lambda n: f"s{n},{n % 5 / 2}")
    with pytest.raises(InputError, match=r"grade looks like a measurement.*--task=classification"):
        prepared.prepare(source)
    assert len(prepared.names(prepared.prepare(source, task="classification"))) == 5
    slides(source, "image,age", lambda n: f"s{n},{20 + n % 15}")
    with pytest.raises(InputError, match="age looks like a measurement"):
        prepared.prepare(source, "ages")


LABELS = [("blue",), ("blue", "red"), ("red",), ()]
TABLES = {
    "image,blue,red": lambda n, own: f"s{n},{int('blue' in own)},{int('red' in own)}",
    "image,labels": lambda n, own: f"s{n},{' | '.join(own)}",
    "image,label": lambda n, own: "\n".join(f"s{n},{each}" for each in own or [""]),
}


@pytest.mark.parametrize("header", TABLES)
def test_several_labels_an_image(header, source):
    out, text = prepared.described(
        slides(source, header, lambda n: TABLES[header](n, LABELS[n % 4]))
    )
    found = {x.name: tuple(prepared.names(out)[y] for y in x.labels) for x in prepared.written(out)}
    assert found == {f"s{n}.png": LABELS[n % 4] for n in range(40)}
    assert "for multilabel_classification: 2 classes" in text
    assert "Warning" not in text
