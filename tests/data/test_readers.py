"""Readers follow what a data set's own files say, however those were saved."""

import json

import numpy as np
import pytest
from PIL import Image
from support import datasets, prepared
from support.datasets import put, scene

from official_revnet.data import readings, sources
from official_revnet.errors import InputError

KINDS = ["blue", "crème"]
DOT = Image.new("RGB", (96, 64))


def read(path, **choices):
    """By each image's stem, its split and its class or its sorted objects."""
    source = sources.read(path, readings.Choices(**choices), lambda what, why: None)
    every, found = list(source.examples), {}
    for each in every:
        _, labels = found.setdefault(each.image.stem, (each.split, []))
        labels += [] if each.label is None else [source.class_names[each.label]]
        for box in each.boxes:
            corners = np.multiply(box.shares((96, 64), each.in_shares), [96, 64] * 2)
            labels.append((source.class_names[box.label], tuple(corners.round().tolist())))
        labels.sort()
    return found


def objects(index):
    return sorted((name.replace("red", KINDS[1]), corners) for name, corners in scene(index)[2])


def split_of(index):
    return "train" if index < 4 else "val"


BOXES = {f"p{index}": (split_of(index), objects(index)) for index in range(6)}
CLASSES = {f"p{index}": (split_of(index), [KINDS[index % 2]]) for index in range(6)}


def images(root, folder="images", count=6):
    for index in range(count):
        put(root / folder.format(split=split_of(index)) / f"p{index}.jpg", DOT)
    return root


def class_table(root):
    rows = [f"p{index}.jpg,{KINDS[index % 2]},{split_of(index)}\n" for index in range(6)]
    put(images(root) / "labels.csv", "".join(["filename,label,split\n", *rows]))
    return root


def box_table(root, header="filename,class,xmin,ymin,xmax,ymax", row="{n},{l},{t},{r},{b}"):
    lines = [f"{header},split\n"]
    for index in range(6):
        for name, (left, top, right, bottom) in objects(index):
            cells = row.format(
                n=name, l=left, t=top, r=right, b=bottom, w=right - left, h=bottom - top
            )
            lines.append(f"p{index}.jpg,{cells},{split_of(index)}\n")
    put(images(root) / "labels.csv", "".join(lines))
    return root


def lists(folder, pattern):
    for split, indices in (("train", range(4)), ("val", (4, 5))):
        put(folder / f"{split}.txt", "".join(pattern.format(index) + "\n" for index in indices))


def darknet(root):
    for index in range(6):
        put(root / f"labels/p{index}.txt", datasets.yolo_text(objects(index), KINDS))
    put(images(root) / "classes.txt", "\n".join(KINDS) + "\n")
    lists(root, "./images/p{}.jpg")
    return root


def ultralytics(root):
    for index in range(6):
        text = datasets.yolo_text(objects(index), KINDS)
        put(root / f"labels/{split_of(index)}/p{index}.txt", text)
    settings = f"train: images/train\nval: images/val\nnc: 2\nnames: [{', '.join(KINDS)}]\n"
    put(images(root, "images/{split}") / "data.yaml", settings)
    return root


def voc(root):
    for index in range(6):
        put(root / f"Annotations/p{index}.xml", datasets.voc_xml(objects(index)))
    lists(images(root, "JPEGImages") / "ImageSets/Main", "p{}")
    return root


def coco(root):
    for split, indices in (("train", range(4)), ("val", (4, 5))):
        data = datasets.coco_dict(6)
        data["images"] = [{"id": index, "file_name": f"p{index}.jpg"} for index in indices]
        data["annotations"] = [each for each in data["annotations"] if each["image_id"] in indices]
        text = json.dumps(data, indent=1).replace("red", KINDS[1])
        put(root / split / "_annotations.json", text)
    return images(root, "{split}")


LAYOUTS = {
    class_table: CLASSES,
    **dict.fromkeys((box_table, darknet, ultralytics, voc, coco), BOXES),
}


def resave(root, change, encoding="utf-8"):
    for path in [each for each in root.rglob("*.*") if each.suffix != ".jpg"]:
        path.write_bytes(change(path.read_text("utf-8")).encode(encoding))
    return root


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("encoding", "start", "end"),
    [
        ("utf-8", "", "\n"),
        ("utf-8", "\ufeff", "\r\n"),
        ("utf-8", "", "\r"),
        ("utf-8", "\n", " \n\n"),
        ("utf-16-le", "\ufeff", "\r\n"),
        ("utf-16-be", "\ufeff", "\n"),
        ("utf-32", "", "\n"),
    ],
)
def test_encodings_and_line_ends(layout, encoding, start, end, tmp_path):
    resave(layout(tmp_path), lambda text: start + text.replace("\n", end), encoding)
    assert read(tmp_path) == LAYOUTS[layout]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_encoding_that_could_only_be_guessed_is_refused(layout, tmp_path):
    with pytest.raises(InputError, match="Save it as UTF-8"):
        read(resave(layout(tmp_path), str, "cp1252"))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_names_of_files_in_other_letter_case(layout, tmp_path):
    for path in [*layout(tmp_path).rglob("*.*")]:
        path.rename(path.with_name(path.name.upper()))
    assert read(tmp_path) == {name.upper(): each for name, each in LAYOUTS[layout].items()}


def quoted(text, between=","):
    return "\n".join('"' + line.replace(",", f'"{between}"') + '"' for line in text.splitlines())


@pytest.mark.parametrize("layout", [class_table, box_table])
@pytest.mark.parametrize(
    "change",
    [
        *(lambda text, to=to: text.replace(",", to) for to in (";", "\t", "|", ", ", " ; ")),
        quoted,
        lambda text: quoted(text, " , "),
        lambda text: "sep=;\n" + text.replace(",", ";"),
        lambda text: "Labels, second round\n,,\n" + text,
        lambda text: text.replace("\n", ",\n"),
        lambda text: text.partition("\n")[0].upper() + "\n" + text.partition("\n")[2],
        lambda text: text.replace(",train", ",Train").replace(",val", ",VALID"),
        lambda text: text.replace("\n", ',"two, or\nthree, lines, long"\n').replace(
            '"two, or\nthree, lines, long"', "note", 1
        ),
    ],
)
def test_tables_as_spreadsheets_save_them(layout, change, tmp_path):
    assert read(resave(layout(tmp_path), change)) == LAYOUTS[layout]


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("width,height,class,bbox_x,bbox_y,bbox_width,bbox_height", "96,64,{n},{l},{t},{w},{h}"),
        ("width,height,class,left,top,w,h", "96,64,{n},{l},{t},{w},{h}"),
        ("class,left,top,width,height,box_w,box_h", "{n},{l},{t},96,64,{w},{h}"),
        ("width,height,class,xmin,ymin,xmax,ymax", "96,64,{n},{l},{t},{r},{b}"),
    ],
)
def test_a_box_has_its_own_size_and_not_the_image_s(header, row, tmp_path):
    assert read(box_table(tmp_path, f"filename,{header}", row)) == BOXES


def test_boxes_without_a_header_may_start_with_an_empty_image(tmp_path):
    rows = [
        f"images/p{index}.jpg,{','.join(map(str, corners))},{name}"
        for index in range(1, 6)
        for name, corners in objects(index)
    ]
    put(images(tmp_path) / "annotations.csv", "\n".join(["images/p0.jpg,,,,,", *rows]))
    assert read(tmp_path) == {f"p{n}": ("train", objects(n) if n else []) for n in range(6)}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"crème,val": "crème,unused"}, "line 7 has the split 'unused'"),
        ({"blue,val": "blue,", "split": "stage"}, "line 6 has the split ''"),
        ({"p2.jpg,": 'p2.jpg,"'}, "line 4, is not valid CSV"),
        ({"p0.jpg": '"p0.jpg'}, "line 2, is not valid CSV"),
        ({"p5.jpg,": 'p5.jpg,"'}, "line 7, is not valid CSV"),
        ({"p1.jpg,": 'p1.jpg,"', "p3.jpg,crème": 'p3.jpg,crème"'}, "line 3, is not valid CSV"),
    ],
)
def test_a_bad_row_is_refused_with_its_line(changes, message, tmp_path):
    class_table(tmp_path)
    for old, new in changes.items():
        resave(tmp_path, lambda text, old=old, new=new: text.replace(old, new))
    with pytest.raises(InputError, match=message):
        read(tmp_path)


def test_a_split_column_whose_first_rows_are_all_train(tmp_path):
    rows = [f"p{index % 4}.jpg,blue,train" for index in range(300)]
    put(images(tmp_path) / "labels.csv", "\n".join(["image,label,use", *rows, "p5.jpg,red,test"]))
    assert read(tmp_path)["p5"] == ("test", ["red"])


@pytest.mark.parametrize("place", ["labels.csv", "tables/val.csv"])
def test_a_table_given_as_the_source(place, tmp_path):
    text = (class_table(tmp_path) / "labels.csv").read_bytes()
    put(tmp_path / "labels.csv", text.replace(b"blue", b"other"))
    assert read(put(tmp_path / place, text)) == CLASSES


def class_folders(root):
    for index in range(6):
        put(root / f"{KINDS[index % 2]}/p{index}.jpg", DOT)
    return root


@pytest.mark.parametrize("layout", [class_folders, class_table, ultralytics])
@pytest.mark.parametrize(
    "content",
    [
        b"epoch,loss\n0,1.5\n1,0.9\n",
        'name;town\n"René;Besançon\n'.encode("cp1252"),
        "file,photographer,date\np0.jpg,René,May\np1.jpg,Zoë,June\n".encode("cp1252"),
        b"file,bytes\np0.jpg,713\np1.jpg,702\n",
        bytes(range(256)) * 1000,
        b"",
    ],
    ids=["numbers", "damaged", "credits", "sizes", "binary", "empty"],
)
def test_an_unrelated_table_changes_nothing(layout, content, tmp_path):
    expected = read(layout(tmp_path))
    put(tmp_path / "extra.csv", content)
    assert read(tmp_path) == expected
    assert len(expected) == 6


def test_numbered_batches_are_no_classes_beside_a_table(tmp_path):
    rows = [f"p{index},{KINDS[index % 2]},{index + 30}" for index in range(6)]
    put(tmp_path / "metadata.csv", "\n".join(["image_id,dx,age", *rows]))
    for index in range(6):
        put(tmp_path / f"part_{index // 3}/p{index}.jpg", DOT)
    with pytest.raises(InputError, match="--format=csv for"):
        read(tmp_path)
    with pytest.raises(InputError, match=r"could be in dx, age. Choose one with --label_column"):
        read(tmp_path, format="csv")
    assert read(tmp_path, label_column="dx") == {x: ("train", y[1]) for x, y in CLASSES.items()}


@pytest.mark.parametrize(
    ("file", "path"), [("data.yaml", "set"), ("config/data.yaml", "../set"), ("a.yml", "/far/set")]
)
def test_yolo_s_path(file, path, tmp_path):
    for old, new in (("train", "first"), ("val", "second")):
        (darknet(tmp_path / "set") / f"{old}.txt").rename(tmp_path / f"set/{new}.txt")
    (tmp_path / "set/train.txt").unlink()
    put(tmp_path / "notes/todo.md", "more")
    put(tmp_path / file, f"path: {path}\ntrain: first.txt\nval: second.txt\n")
    assert read(tmp_path) == BOXES


def test_yolo_s_number_of_classes(tmp_path):
    put(ultralytics(tmp_path) / "data.yaml", "nc: 4\n")
    source = sources.read(tmp_path, readings.Choices(), print)
    assert (len([*source.examples]), source.class_names[1:]) == (6, ["0", "1", "2", "3"])
    put(tmp_path / "classes.txt", "blue\nred\n")
    with pytest.raises(InputError, match="says that there are 4 classes, but 2 are named"):
        read(tmp_path)


def test_yolo_s_folder_of_backgrounds(tmp_path):
    resave(ultralytics(tmp_path), lambda x: x.replace("images/train", "[images/train, images/no]"))
    put(tmp_path / "images/no/empty.jpg", DOT)
    assert read(tmp_path) == {**BOXES, "empty": ("train", [])}


@pytest.mark.parametrize("name", ["classes.txt", "labels/classes.txt", "obj.names"])
def test_a_class_may_start_with_a_hash(name, tmp_path):
    (darknet(tmp_path) / "classes.txt").unlink()
    put(tmp_path / name, "#\n#2 bolt\nwasher\n")
    assert [name for name, _ in read(tmp_path)["p0"][1]] == ["#", "#2 bolt"]


@pytest.mark.parametrize("visibility", ["", " 2"])
def test_lines_that_may_have_keypoints_need_a_choice(visibility, tmp_path):
    for path in darknet(tmp_path).glob("labels/*"):
        rows = [line.split() for line in path.read_text().splitlines()]
        lines = [" ".join(row) + f" {row[1]} {row[2]}{visibility}" * 2 for row in rows]
        put(path, "\n".join(lines))
    with pytest.raises(InputError, match=r"(?s)--task=detection for.*--task=instance_seg"):
        read(tmp_path)
    assert read(tmp_path, task="detection") == BOXES


def test_small_polygons_are_not_taken_for_keypoints(tmp_path):
    expected = {}
    for index, path in enumerate(sorted(darknet(tmp_path).glob("labels/*"))):
        found = [("blue", (x, 24 + 6 * index, x + 4, 27 + 6 * index)) for x in (30, 50, 70, 90)]
        put(path, datasets.yolo_text(found, as_polygons=True))
        expected[path.stem] = (split_of(index), found)
    assert read(tmp_path) == read(tmp_path, task="detection") == expected


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("classes.txt", "ground\n#1\nred\n"),
        ("masks/labels.txt", "ground\n#1\nred\n"),
        ("masks/_classes.csv", "Pixel Value, Class\n0, ground\n1, #1\n2, red\n"),
        ("class_dict.csv", 'name;colour\nground;"0,255,7"\n#1;1, 254, 7\n"red";2,253,7\n'),
        ("class_dict.csv", "name,r,g,b\nground,0,255,7\n#1,1,254,7\nred,2,253,7\n"),
    ],
)
def test_names_in_a_file_beside_the_masks(name, text, tmp_path):
    for index in range(6):
        put(tmp_path / f"masks/p{index}.png", scene(index)[1])
    put(images(tmp_path) / name, text)
    source = sources.read(tmp_path, readings.Choices(), print)
    assert source.class_names == ["ground", "#1", "red"]
    np.testing.assert_array_equal(source.read_mask(tmp_path / "masks/p0.png"), scene(0)[1])


def test_two_classes_of_12_bit_photos_are_not_taken_for_images_and_masks(tmp_path):
    datasets.marks(tmp_path / "source")
    assert prepared.names(prepared.prepare(tmp_path / "source")) == ["clean", "marked"]
