"""Tiles' boxes and class scores merge into what the whole image shows."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from official_revnet.scoring.coco_scores import CocoScores
from official_revnet.shapes import patches
from official_revnet.shapes.objects import Detection, Detections, Object, Scene
from official_revnet.tiling import box_merging, map_blending
from official_revnet.tiling.grid import Grid

seeded = settings(derandomize=True, deadline=None, max_examples=150)
sizes = st.tuples(st.integers(20, 700), st.integers(20, 700))
tiles = st.tuples(st.integers(64, 200), st.integers(64, 200))


def seen_in(window, objects, least_side=0):
    """An ideal detector: each object's visible part, unless that is a cut sliver."""
    x, y, right, bottom = window
    found = []
    for each in objects:
        box = np.clip(each.box, [x, y] * 2, [right, bottom] * 2)
        if tuple(box) == each.box or min(box[2:] - box[:2]) > least_side:
            mask = each.mask and each.mask.moved(-x, -y, (right - x, bottom - y))
            found.append(each._replace(box=tuple(box - [x, y] * 2), mask=mask))
    return Detections(found, 100, True)


def merge(grid, by_tile):
    merger = box_merging.BoxMerger(grid)
    for each in by_tile:
        merger.add(each)
    return merger.result()


def merged(objects, grid, least_side=0):
    return merge(grid, (seen_in(each, objects, least_side) for each in grid.windows)).found


def assert_same(found, objects):
    rows = [sorted((x.label, *np.round(x.box, 6)) for x in side) for side in (found, objects)]
    assert rows[0] == rows[1]


def paving(size, random):
    """Boxes of every size and shape that touch on all sides, and cover the image."""
    waiting, done = [[0.0, 0.0, *size]], []
    while waiting:
        box = waiting.pop()
        axis = int(box[3] - box[1] > box[2] - box[0])
        if box[axis + 2] - box[axis] < 24 or random.uniform() < 0.15:
            done.append(Detection(1, 0.9, tuple(box)))
        else:
            first, second = list(box), list(box)
            cut = random.uniform(box[axis] + 6, box[axis + 2] - 6)
            first[axis + 2] = second[axis] = cut
            waiting += [first, second]
    return done


@seeded
@given(sizes, tiles, st.integers(0, 2**32))
def test_touching_objects_of_any_size_come_back_once_with_their_own_boxes(size, tile, seed):
    objects = paving(size, np.random.default_rng(seed))
    assert_same(merged(objects, Grid(size, tile)), objects)


@seeded
@given(sizes, tiles, st.integers(0, 2**32), st.sampled_from([0, 8]))
def test_overlapping_objects_do_too_even_if_slivers_go_unseen(size, tile, seed, least_side):
    random = np.random.default_rng(seed)
    sides = np.minimum(random.uniform(10, 0.9 * min(tile), (20, 2)), size)
    corners = random.uniform(0, 1, (20, 2)) * (size - sides)
    rows = np.minimum(np.hstack([corners, corners + sides]), size * 2).tolist()
    objects = [Detection(int(random.integers(1, 3)), random.uniform(), tuple(x)) for x in rows]
    assert_same(merged(objects, Grid(size, tile), least_side), objects)


def test_a_cut_part_that_matches_nothing_is_dropped_where_another_tile_saw_it_whole():
    grid = Grid((175, 100), (100, 100))
    cut, inside = Detection(1, 0.9, (90, 10, 100, 40)), Detection(1, 0.8, (80, 60, 90, 70))
    by_tile = [Detections([cut, inside], 9, False), Detections([], 9, False)]
    assert merge(grid, by_tile) == ([inside], 18, False)


def test_a_faint_wild_box_does_not_stretch_a_sure_one():
    sure, wild = Detection(1, 0.9, (40, 10, 97, 60)), Detection(1, 0.1, (0, 10, 80, 70))
    by_tile = [Detections([sure], 9, False), Detections([wild], 9, False)]
    assert merge(Grid((175, 100), (100, 100)), by_tile).found == [sure]


def test_a_cut_box_joins_its_sure_match_before_a_faint_one_that_fits_better():
    cut = Detection(1, 0.9, (60, 10, 100, 60))
    sure, faint = Detection(1, 0.8, (0, 12, 50, 62)), Detection(1, 0.1, (0, 10, 95, 60))
    by_tile = [Detections([cut], 9, False), Detections([sure, faint], 9, False)]
    assert merge(Grid((175, 100), (100, 100)), by_tile).found[0].box == (
        60,
        10,
        125,
        62,
    )


def test_a_mask_larger_than_a_tile_is_joined():
    rows, columns = np.indices([300, 400])
    disc = np.hypot(rows - 150, columns - 190) < 120
    whole = Detection(1, 0.9, (71, 31, 310, 270), patches.trimmed(disc))
    (found,) = merged([whole], Grid((400, 300), (100, 100)))
    assert np.array_equal(found.mask.to_whole(), disc)


def test_many_masks_in_a_huge_image_are_merged_and_scored_in_a_tenth_of_one_whole_mask():
    size, pixels = (12_000, 12_000), np.ones([20, 20], bool)
    corners = [(590 * (n % 20), 590 * (n // 20)) for n in range(400)]
    objects = [
        Detection(1, 0.9, (x, y, x + 20, y + 20), patches.Patch(pixels, x, y, size))
        for x, y in corners
    ]
    grid, places = Grid(size, (2048, 2048)), np.array(corners)
    by_tile = []
    for window in grid.windows:
        near = ((places + 20 > window[:2]) & (places < window[2:])).all(1)
        by_tile.append(seen_in(window, [objects[x] for x in np.flatnonzero(near)]))
    scores = CocoScores()
    tracemalloc.start()
    try:
        found = merge(grid, by_tile)
        scores.add_scene(
            Scene([Object(1, x.box, 400, False, x.mask) for x in objects], grid.size), found
        )
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    overall = scores.summarize().overall
    assert len(found.found) == 400
    assert (overall["AP"], overall["mask_AP"]) == pytest.approx((1, 1))
    assert peak < np.prod(size) / 10


@seeded
@given(sizes, tiles)
def test_a_class_map_is_the_whole_images_when_its_tiles_agree(size, tile):
    grid = Grid(size, tile)
    logits = np.random.default_rng(0).normal(size=[*np.maximum(size, tile)[::-1], 3]).round(2)
    logits += [0, 0.003, 0.006]  # No two classes tie.
    class_map = map_blending.MapBlender(grid, 3)
    for left, top, right, bottom in grid.windows:
        class_map.add(logits[top:bottom, left:right])
    assert np.array_equal(class_map.result(), logits[: size[1], : size[0]].argmax(-1))


def test_a_tiles_wrong_rim_leaves_no_seam():
    grid = Grid((250, 250), (100, 100))
    class_map = map_blending.MapBlender(grid, 2)
    for _ in grid.windows:
        logits = np.tile([2.0, 0], [100, 100, 1])
        logits[4:-4, 4:-4] = [0, 1]
        class_map.add(logits)
    assert class_map.result()[4:-4, 4:-4].all()
