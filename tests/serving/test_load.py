"""`official_revnet.load`."""

import dataclasses
from concurrent import futures

import numpy as np
import pytest
from PIL import ExifTags, Image
from support import datasets

import official_revnet
from official_revnet.errors import InputError
from official_revnet.images.size_limit import SizeLimit
from official_revnet.serving import model, opening


def test_every_form_of_an_image_gives_the_same_in_a_batch_as_alone(photo_export, tmp_path):
    loaded = official_revnet.load(photo_export)
    image, exif = datasets.scene(0)[0], Image.Exif()
    image.save(tmp_path / "a.png")
    exif[ExifTags.Base.Orientation] = 6
    image.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned.png", exif=exif)
    forms = [image, np.asarray(image), np.asarray(image.convert("RGBA")), f"{tmp_path}/a.png"]
    forms += [np.asarray(image) / 255, tmp_path / "turned.png", Image.open(tmp_path / "turned.png")]
    green = datasets.noisy(datasets.COLOURS["green"], (50, 90), 0)

    *same, other = loaded.predict([*forms * 6, green])

    (alone,) = loaded.predict(np.asarray(image))
    assert (len(same), other[0].name, loaded.class_names) == (42, "green", [*datasets.COLOURS])
    for found in same:
        assert [x.score for x in found] == pytest.approx([x.score for x in alone], abs=1e-5)
    with pytest.raises(InputError, match="image 1: is int64 of shape"):
        loaded.predict([image, np.int64(image)])
    with pytest.raises(InputError, match="image 0: has values outside 0 to 1"):
        loaded.predict(np.float32(image))
    with pytest.raises(InputError, match=r"gone.png: cannot be read"):
        loaded.predict(tmp_path / "gone.png")


def test_embeddings_of_a_run_and_its_export_agree_and_tell_classes_apart(photo_run, photo_export):
    images = [datasets.noisy(x, (80, 70), n) for x in datasets.COLOURS.values() for n in (50, 51)]
    first, second = (official_revnet.load(each).embed(images) for each in (photo_run, photo_export))
    assert first.shape == (6, 16)
    np.testing.assert_allclose(first, second, atol=1e-5)
    distances = np.linalg.norm(first[:, None] - first, axis=-1)
    assert distances.argsort()[:, 1].tolist() == [1, 0, 3, 2, 5, 4]


def test_boxes_are_in_the_pixels_of_an_image_that_was_scaled_down(retinanet_run):
    predictor = opening.open_model(str(retinanet_run), print)
    interface = dataclasses.replace(predictor.interface, size_limit=SizeLimit(64, 96))
    loaded = model.Model(dataclasses.replace(predictor, interface=interface))
    image = datasets.scene(1)[0]
    small, large, again = loaded.predict([image, image.resize((960, 640)), image], threshold=0.3)
    assert len(small) == len(again) >= 2
    for name in ("blue", "red"):
        boxes = [next(x.box for x in found if x.name == name) for found in (small, large)]
        np.testing.assert_allclose(np.multiply(boxes[0], 10), boxes[1], atol=15)
    assert loaded.embed([image, image.crop((0, 0, 30, 64))]).shape == (2, 16)


@pytest.mark.parametrize("name", ["a.tflite", "a.onnx"])
def test_threads_that_share_a_model_get_their_own_answers(name, photo_run, exported):
    loaded = official_revnet.load(exported(photo_run, name))
    images = [datasets.noisy(x, (80, 70), n) for n in range(4) for x in datasets.COLOURS.values()]

    def scores(image):
        return {each.name: each.score for each in loaded.predict(image)[0]}

    with futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(scores, images * 20)) == list(map(scores, images)) * 20


@pytest.mark.parametrize(
    ("shape", "in_a_list"),
    [((3, 64, 96), False), ((3, 64, 96), True), ((4, 64, 96), True), ((2, 3, 64, 96), False)],
)
def test_channels_first_are_refused(shape, in_a_list, photo_export):
    array, loaded = np.zeros(shape, np.uint8), official_revnet.load(photo_export)
    for method in (loaded.predict, loaded.embed):
        with pytest.raises(InputError, match=r"channels first.*np.moveaxis"):
            method([array] if in_a_list else array)


def test_a_stack_of_grey_images_is_several(photo_export):
    loaded, stack = official_revnet.load(photo_export), np.zeros((5, 64, 96), np.uint8)
    assert [len(loaded.predict(each)) for each in (stack, stack[:1], list(stack[:3]))] == [5, 1, 3]


@pytest.mark.parametrize("run", ["photo_run", "digits_run"])
def test_a_large_photo_does_not_alias_though_the_training_images_were_small(run, request):
    """Resizing without smoothing would pick the same colour of every tenth pair of columns."""
    loaded = official_revnet.load(request.getfixturevalue(run))
    stripes = np.zeros([640, 640, 3], np.uint8)
    stripes[:, np.isin(np.arange(640) % 10, (9, 0, 4, 5))] = 250
    smooth, aliased = (np.full_like(stripes, grey) for grey in (100, 250))

    features, expected, wrong = loaded.embed([stripes, smooth, aliased])

    assert np.linalg.norm(features - expected) < 0.05 * np.linalg.norm(wrong - expected)
