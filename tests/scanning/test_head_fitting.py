"""The head that one scan gives, on made features."""

import numpy as np
import pytest

from official_revnet.modeling.tiles.windows import Margins
from official_revnet.scanning import cutting, head_fitting


def images_with(truth, seed):
    """Each class of an image raises two channels, at one place among its 30 to 60."""
    random, images = np.random.default_rng(seed), []
    for own in truth:
        rows = random.exponential(1, [random.integers(30, 60), 24]).astype(np.float32)
        for label in own.nonzero()[0]:
            rows[random.integers(len(rows)), 2 * label : 2 * label + 2] += 12
        images.append(rows)
    return images


def logits_of(head, images):
    return np.array([np.sort(x @ head.kernel, 0)[-4:].mean(0) + head.bias for x in images])


@pytest.mark.parametrize("counts", [(20, 20), (50, 6), (10, 10, 0, 10)])
def test_it_finds_one_place_among_many_whatever_the_classes_sizes(counts):
    truth = np.repeat(np.eye(len(counts), dtype=bool), counts, 0)
    head = head_fitting.fit(images_with(truth, 0), truth, has_several=False)
    assert (logits_of(head, images_with(truth, 1)).argmax(1) == truth.argmax(1)).mean() > 0.95
    blind = head_fitting.fit(images_with(truth & False, 0), truth, has_several=False)
    assert head.error < 0.3 * blind.error


def test_several_labels_each_get_their_own_side_of_zero():
    truth = np.random.default_rng(0).random([60, 4]) < [0.3, 0.5, 0, 1]
    head = head_fitting.fit(images_with(truth, 0), truth, has_several=True)
    assert ((logits_of(head, images_with(truth, 1)) > 0) == truth).mean() > 0.95


def test_a_class_between_two_others_gets_its_images():
    labels = np.repeat(np.arange(3), 20)
    noise = np.random.default_rng(0).normal(0, 0.2, [60, 1, 8])
    images = [*np.float32(5 + labels[:, None, None] * np.tile([1, -1], 4) + noise)]
    head = head_fitting.fit(images, np.eye(3, dtype=bool)[labels], has_several=False)
    assert (logits_of(head, images).argmax(1) == labels).all()


@pytest.mark.parametrize("count", [1, 2])
def test_the_least_data_gives_finite_weights(count):
    truth = np.eye(2, dtype=bool)[:count]
    head = head_fitting.fit([np.zeros([1, 3], np.float32)] * count, truth, has_several=False)
    assert all(np.isfinite(each).all() for each in head)


def test_a_digest_keeps_the_best_places_of_all_windows():
    maps = np.random.default_rng(0).normal(size=[40, 30, 5]).astype(np.float32)
    digest = head_fitting.Digest("best", 5)
    for window in cutting.Cutter(Margins(2, 1, 1), 20).windows((60, 80)):
        own = maps[np.ix_(window.rows.places, window.columns.places)]
        digest.add(window, np.ones(own.shape[:2], bool), own)
    rows = maps.reshape(-1, 5)
    np.testing.assert_array_equal(digest.rows(), rows[np.unique(np.argsort(-rows, 0)[:4])])
