"""Scenes that are too large to hold give what they would give if they were held."""

import json
import shutil

import numpy as np
import pytest
import tifffile
from PIL import Image
from support import commands, datasets, jobs, prepared, scenes, tiny
from support.scenes import put_tiff
from support.tiled_runs import STORE, TILE

import official_revnet
from official_revnet.errors import InputError
from official_revnet.images import drawing, image_sources
from official_revnet.labels import examples
from tasks import run_onnx

CHUNKS = {"tiles": {"tile": (48, 48)}, "strips": {"rowsperstrip": 5}}


def put_scene(path, index=50, zoom=1, chunks="tiles"):
    values = datasets.in_12_bits(datasets.crowd(index)[0]).repeat(zoom, 0).repeat(zoom, 1)
    return put_tiff(path, values, compression="zlib", extratags=scenes.GEO_TAGS, **CHUNKS[chunks])


def labelled_scenes(root, count, zoom=1, chunks="tiles"):
    for index in range(count):
        put_scene(root / f"images/{index}.tif", 50 + index, zoom, chunks)
        mask = np.asarray(datasets.crowd(50 + index)[1]).repeat(zoom, 0).repeat(zoom, 1)
        put_tiff(root / f"masks/{index}.tif", mask, compression="zlib", **CHUNKS[chunks])
    return root


def downsampling(run, folder):
    """Returns a copy of the run that takes images at twice the resolution."""
    description = shutil.copytree(run, folder) / "revnet.json"
    fields = json.loads(description.read_text())
    description.write_text(json.dumps(fields | {"pixels": fields["pixels"] | {"downsample": 2}}))
    return folder


def records(out):
    return sorted(
        (x.name, x.image.tobytes(), x.regions[:, :].tobytes()) for x in prepared.written(out)
    )


@pytest.mark.parametrize(("chunks", "zoom"), [("tiles", 1), ("strips", 2)])
def test_prepare_writes_the_same_from_windows(chunks, zoom, tmp_path):
    held = records(prepared.prepare(labelled_scenes(tmp_path / "small", 2), "held", tile_size=TILE))
    source = labelled_scenes(tmp_path / "source", 2, zoom, chunks)
    with scenes.counting_as_large(100 * 100, 100):
        out = prepared.prepare(source, tile_size=TILE, downsample=zoom)
        assert len([*(out / "large").iterdir()]) == 2
        assert records(out) == held


def test_one_scene_is_enough_and_every_route_scores_its_strip(tmp_path, all_are_large):
    source = labelled_scenes(tmp_path / "source", 1)
    data = official_revnet.prepare(source, tmp_path / "first", tile_size=TILE).rename(
        tmp_path / "data"
    )
    (strip,), (image, labels, _) = prepared.written(data, "val"), datasets.crowd(50)
    np.testing.assert_allclose(strip.image, np.int32(image)[:, 230:], atol=1)
    assert np.array_equal(strip.regions[:, :], np.asarray(labels)[:, 230:])
    assert (data / "large").is_dir()

    changes = tiny.SHORT_SEGMENTER | STORE
    jobs.train(data, changes | tiny.steps(3), model_dir=(run := tmp_path / "run"))
    for images in (data, source):
        scores = official_revnet.evaluate(run, images, output_dir=tmp_path)
        assert scores["mean_iou"] == pytest.approx(commands.metrics(run)["mean_iou"], abs=1e-4)
        assert sum(each["count"] for each in scores["classes"]) == 192 * 58
    shutil.rmtree(data / "large")
    with pytest.raises(InputError, match="a part of the prepared data"):
        official_revnet.evaluate(run, data, output_dir=tmp_path)
    with pytest.raises(InputError, match="a part of the prepared data"):
        jobs.train(data, changes, model_dir=tmp_path / "again")


def test_no_pixel_or_object_of_the_strip_is_trained_on(tmp_path):
    """Red tells a pixel's column. There are fewer objects in a piece than the limit."""
    columns = np.tile(np.arange(250, dtype=np.uint8), (100, 1))
    datasets.put(
        tmp_path / "source/images/a.png",
        Image.fromarray(np.dstack([columns, columns, 0 * columns])),
    )
    objects = [("dot", (x, 40, x + 6, 46)) for x in range(2, 250, 10)]
    datasets.put(tmp_path / "source/a.xml", datasets.voc_xml(objects, (250, 100)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(examples, "MAX_OBJECTS", 10)
        out = prepared.prepare(tmp_path / "source", tile_size=TILE)
        for tile_size, message in (
            (None, "10 objects in one image"),
            (128, "10 objects in one piece"),
        ):
            datasets.put(tmp_path / "source/val/b.png", datasets.noisy(9, (250, 100), 0))
            datasets.put(tmp_path / "source/val/b.xml", datasets.voc_xml(objects[:1], (250, 100)))
            with pytest.raises(InputError, match=message):
                prepared.prepare(tmp_path / "source", "refused", tile_size=tile_size)
    (strip,) = prepared.written(out, "val")
    assert [round(x.box[0]) for x in strip.objects] == [2, 12, 22, 32, 42]
    assert np.asarray(strip.image)[0, :, 0].tolist() == [*range(200, 250)]
    assert max(np.asarray(x.image)[..., 0].max() for x in prepared.written(out, "train")) == 199


def test_a_class_map_is_a_tiled_tiff_that_lies_where_its_scene_does(
    tiled_deeplab, tmp_path, revnet
):
    (found,) = official_revnet.load(tiled_deeplab.run).predict(put_scene(tmp_path / "small.tif"))
    expected, run = found[0].regions, downsampling(tiled_deeplab.run, tmp_path / "run")
    path = put_scene(tmp_path / "a.tif", zoom=2, chunks="strips")
    damaged = bytearray(put_scene(tmp_path / "b.tif", zoom=2).read_bytes())
    damaged[-50:] = bytes(50)
    (tmp_path / "b.tif").write_bytes(damaged)

    with scenes.counting_as_large(100 * 100, 100):
        done = revnet("predict", run, tmp_path / "b.tif", path, "--json")
        (large,) = official_revnet.load(run).predict(path)

    (result,) = json.loads(done.out)
    assert "b.tif: cannot be read" in done.err
    assert [x["score"] for x in result["predictions"]] == pytest.approx(
        [x.score for x in found], abs=1e-6
    )
    with tifffile.TiffFile(result["class_map"]) as file:
        assert file.pages.first.is_tiled
        assert np.array_equal(file.asarray(), expected)
        place = file.geotiff_metadata
    assert (place["ModelPixelScale"], place["ModelTiepoint"][3]) == ([20, 20, 0], 500_000)
    assert place["ProjectedCSTypeGeoKey"] == 32633
    assert np.array_equal(
        large[0].regions[20:99, 30:77], expected.repeat(2, 0).repeat(2, 1)[20:99, 30:77]
    )
    assert np.array_equal(large[0].mask[::2, ::2], found[0].mask)


def test_a_downsampling_detector_gives_boxes_in_the_files_pixels(
    tiled_retinanet, exported, tmp_path
):
    network, facts = run_onnx.open_onnx(str(exported(tiled_retinanet.run, "a.onnx")))
    small = run_onnx.predict(network, facts, str(put_scene(tmp_path / "small.tif")), 0.4)
    facts["pixels"]["downsample"], path = 2, put_scene(tmp_path / "a.tif", zoom=2)
    model = official_revnet.load(downsampling(tiled_retinanet.run, tmp_path / "run"))
    with scenes.counting_as_large(100 * 100, 100):
        by_file, by_array = model.predict(
            [path, tifffile.imread(path).astype(np.float32)], threshold=0.4
        )

    expected = sorted((2 * each.corners).tolist() for each in small)
    by_script = [each.corners.tolist() for each in run_onnx.predict(network, facts, str(path), 0.4)]
    assert len(expected) > 10
    for boxes in ([x.box for x in by_file], [x.box for x in by_array], by_script):
        np.testing.assert_allclose(sorted(boxes), expected, atol=0.1)


def test_the_preview_and_the_mistakes_are_crops_that_show_something(
    tiled_deeplab, tmp_path, monkeypatch
):
    shown, draw = [], drawing.draw

    def spy(image, marks, side):
        shown.append((image.size, marks[0].regions[:, :]))
        return draw(image, marks, side)

    monkeypatch.setattr(drawing, "draw", spy)
    for index in range(14):
        mask = np.zeros([300, 900], np.uint8)
        mask[100:120, 600:620] = 1 + index % 2
        datasets.put(
            tmp_path / f"source/images/{index}.png", datasets.noisy((120,) * 3, (900, 300), index)
        )
        datasets.put(tmp_path / f"source/masks/{index}.png", Image.fromarray(mask))
    prepared.prepare(tmp_path / "source", tile_size=256)
    assert [labels[labels < 255].any() for _, labels in shown] == [True] * 12
    assert {int(labels[labels < 255].max()) for _, labels in shown} == {1, 2}

    shown.clear()
    for path in (tmp_path / "source").glob("*/*.png"):
        if path.stem != "0":
            path.unlink()
    official_revnet.evaluate(tiled_deeplab.run, tmp_path / "source", output_dir=tmp_path)
    assert {size for size, _ in shown} == {(256, 256)}
    assert any(labels.sum() == 400 for _, labels in shown[::2])


def test_no_caption_covers_a_small_object():
    boxes = [(100, 100, 110, 110), (300, 100, 310, 110), (305, 88, 315, 98)]
    blank = image_sources.Decoded(Image.new("RGB", (512, 512)))
    for some in (boxes[:2], boxes):
        picture = np.asarray(drawing.draw(blank, [drawing.Mark(1, "platelet", x) for x in some]))
        assert not any(picture[y + 2 : b - 1, x + 2 : r - 1].any() for x, y, r, b in some)
        assert picture[88:99, 100:140].any() == (len(some) == 2)
