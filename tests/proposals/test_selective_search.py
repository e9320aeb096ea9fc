from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image, ImageDraw

from fastrcnn.proposals.selective_search.ranking import nms
from fastrcnn.proposals.selective_search.search import selective_search


def overlaps(a, b):
    a, b = np.asarray(a, float)[:, None], np.asarray(b, float)[None]
    shared = (np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])).clip(0).prod(-1)
    return shared / ((a[..., 2:] - a[..., :2]).prod(-1) + (b[..., 2:] - b[..., :2]).prod(-1) - shared)


def scene(size, cell, side, seed=0):
    """Two-coloured discs, one in each cell of a grid, on a noisy ground."""
    rng = np.random.default_rng(seed)
    image = Image.fromarray(rng.integers(200, 230, (size[1], size[0], 3), np.uint8))
    draw, boxes = ImageDraw.Draw(image), []
    for left, top in np.ndindex(size[0] // cell, size[1] // cell):
        x, y = np.array([left, top]) * cell + rng.integers(1, cell - side, 2)
        for start in (0, 180):
            draw.pieslice((x, y, x + side - 1, y + side - 1), start, start + 180, tuple(rng.integers(0, 140, 3)))
        boxes.append((x, y, x + side, y + side))
    return image, boxes


@pytest.mark.parametrize("mode", ["fast", "quality"])
def test_finds_objects_in_the_full_images_pixels(mode):
    image, objects = scene((1200, 900), cell=300, side=150)
    assert overlaps(objects, selective_search(image, mode, limit=200)).max(axis=1).min() > 0.75


def test_a_larger_working_side_finds_small_crowded_objects():
    image, objects = scene((1200, 600), cell=50, side=14)
    found = [selective_search(image), selective_search(image, working_side=1200, min_side=6)]
    default, enlarged = ((overlaps(objects, boxes).max(axis=1) > 0.7).mean() for boxes in found)
    assert default < 0.5 and enlarged > 0.9


@pytest.mark.parametrize("size", [(1, 1), (1, 9), (9, 1), (2, 2), (20, 4000), (4000, 1), (333, 77)])
@pytest.mark.parametrize("colours", [1, 256])
def test_any_image_gives_valid_distinct_boxes(size, colours):
    pixels = np.random.default_rng(0).integers(0, colours, (size[1], size[0], 3), np.uint8)
    boxes = selective_search(Image.fromarray(pixels))
    assert boxes.dtype == np.float32 and 1 <= len(boxes) == len(np.unique(boxes, axis=0))
    assert (boxes[:, :2] >= 0).all() and (boxes[:, 2:] > boxes[:, :2]).all() and (boxes[:, 2:] <= size).all()


def test_a_strip_keeps_its_objects():
    image = Image.new("RGB", (20, 4000), "white")
    image.paste("red", (4, 1000, 16, 1300))
    assert overlaps([(4, 1000, 16, 1300)], selective_search(image)).max() > 0.7


def test_limit_keeps_the_best_and_min_side_drops_the_small():
    image, _ = scene((300, 200), cell=40, side=20)
    boxes, large = selective_search(image), selective_search(image, min_side=30)
    np.testing.assert_array_equal(selective_search(image, limit=25), boxes[:25])
    assert (boxes[:, 2:] - boxes[:, :2]).min() < 29.99 < (large[:, 2:] - large[:, :2]).min()


def test_threads_give_the_same_boxes():
    images = [scene((200, 150), cell=50, side=30, seed=seed)[0] for seed in range(6)]
    with ThreadPoolExecutor(3) as pool:
        for image, boxes in zip(images, pool.map(selective_search, images), strict=True):
            np.testing.assert_array_equal(boxes, selective_search(image.copy()))


def test_nms_is_greedy_suppression():
    corners = np.random.default_rng(0).uniform(0, 20, (300, 4)).astype(np.float32)
    boxes = corners + np.float32([0, 0, 25, 25])
    table, expected = overlaps(boxes, boxes), []
    for index in range(len(boxes)):
        if (table[index, expected] <= 0.7).all():
            expected.append(index)
    assert nms(boxes, 1000, 0.7).tolist() == expected
