from pathlib import Path

import numpy as np
import pytest

from fastrcnn.checkpoint import ALWAYS_AUTO
from fastrcnn.config.auto import resolve_auto
from fastrcnn.config.loading import as_plain_data, flatten, load_config
from fastrcnn.evaluation.recall import best_overlaps
from fastrcnn.proposals.dense import dense_boxes
from fastrcnn.structures import Annotations, LabelledSet
from fastrcnn.training.reach import resized_object_sides
from tests.data.test_mirroring import signs


def squares(side, per_image, images=10, zoom=1):
    corners = np.random.default_rng(0).uniform(0, 600 - side, (per_image, 2))
    boxes = (np.hstack([corners, corners + side]) * zoom).astype(np.float32)
    ones = np.ones(per_image, np.int64)
    image = Annotations(0, Path("a.jpg"), 800 * zoom, 600 * zoom, boxes, ones, ones == 0, ones == 0, ones * side**2.0)
    return LabelledSet(("square",), [image] * images)


def test_small_crowded_objects_get_more_of_everything():
    searched = dict.fromkeys(("working_side", "min_side", "dense_shapes", "dense_count"), "auto")
    config = load_config("best", {"proposals": searched | {"method": "both"}, "images.crop": None})
    crowded = squares(24, 200)
    small, large = (resolve_auto(config, labelled) for labelled in (crowded, squares(200, 2)))
    assert small.images.short_sides > large.images.short_sides
    assert small.proposals.working_side > large.proposals.working_side
    assert small.sampling.rois_per_image > large.sampling.rois_per_image
    assert resized_object_sides(small, crowded).min() > 16
    boxes = dense_boxes(800, 600, small.proposals.dense_count, tuple(small.proposals.dense_shapes))
    assert (best_overlaps(crowded.images[0], boxes) >= 0.5).mean() > 0.9
    assert [key for key, value in flatten(as_plain_data(small)).items() if value == "auto"] == list(ALWAYS_AUTO)


def test_settings_follow_the_objects_share_of_the_image_not_its_pixels():
    config = load_config("best")
    assert resolve_auto(config, squares(40, 5)) == resolve_auto(config, squares(40, 5, zoom=4))


def test_a_larger_set_trains_longer_at_the_same_scale():
    few, many = (resolve_auto(load_config("best"), squares(24, 5, images)) for images in (10, 3000))
    assert many.train.steps > few.train.steps
    assert many.images.short_sides == few.images.short_sides


def test_tiny_objects_in_huge_photos_keep_their_pixels():
    labelled = squares(2, 30, zoom=10)  # 20 px in 48 megapixels
    assert resized_object_sides(resolve_auto(load_config("best"), labelled), labelled).min() > 14


def test_objects_larger_than_a_crop_get_a_coarser_scale():
    mixed = LabelledSet(("square",), squares(5, 20, zoom=4).images + squares(500, 4, zoom=4).images)
    images = resolve_auto(load_config("best"), mixed).images
    assert 500 / 600 * images.short_sides[0] < 1.6 * images.crop and 5 / 600 * images.short_sides[-1] > 14
    assert images.tested_short_sides == images.short_sides


@pytest.mark.parametrize(
    ("name", "flip"), [("custom", False), ("best", False), ("voc07_vgg16", True), ("coco_resnet50_fpn", True)]
)
def test_mirrored_arrows_are_flipped_only_by_the_papers_recipes(tmp_path, name, flip):
    assert resolve_auto(load_config(name), signs(tmp_path, ["left", "right"], 20)).images.flip is flip
