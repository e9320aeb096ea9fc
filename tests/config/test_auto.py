from pathlib import Path

import numpy as np

from fastrcnn.config.auto import resolve_auto
from fastrcnn.config.loading import as_plain_data, flatten, load_config
from fastrcnn.evaluation.recall import best_overlaps
from fastrcnn.proposals.dense import dense_boxes
from fastrcnn.structures import Annotations, LabelledSet
from fastrcnn.training.reach import resized_object_sides


def squares(side, per_image, images=10, zoom=1):
    corners = np.random.default_rng(0).uniform(0, 600 - side, (per_image, 2))
    boxes = (np.hstack([corners, corners + side]) * zoom).astype(np.float32)
    ones = np.ones(per_image, np.int64)
    image = Annotations(0, Path("a.jpg"), 800 * zoom, 600 * zoom, boxes, ones, ones == 0, ones == 0, ones * side**2.0)
    return LabelledSet(("square",), [image] * images)


def test_small_crowded_objects_get_more_of_everything():
    crowded = squares(24, 200)
    small, large = (resolve_auto(load_config("best"), labelled) for labelled in (crowded, squares(200, 2)))
    assert small.images.short_sides > large.images.short_sides
    assert small.proposals.working_side > large.proposals.working_side
    assert small.sampling.rois_per_image > large.sampling.rois_per_image
    assert small.test.max_detections >= 200
    assert resized_object_sides(small, crowded).min() > 30
    boxes = dense_boxes(800, 600, small.proposals.dense_count, tuple(small.proposals.dense_shapes))
    assert (best_overlaps(crowded.images[0], boxes) >= 0.5).mean() > 0.9
    assert [key for key, value in flatten(as_plain_data(small)).items() if value == "auto"] == ["device", "precision"]


def test_settings_follow_the_objects_share_of_the_image_not_its_pixels():
    assert resolve_auto(load_config("best"), squares(40, 5)) == resolve_auto(
        load_config("best"), squares(40, 5, zoom=4)
    )


def test_a_larger_set_trains_longer_on_smaller_images():
    few, many = (resolve_auto(load_config("best"), squares(24, 5, images)) for images in (10, 3000))
    assert many.train.steps > few.train.steps
    assert many.images.short_sides < few.images.short_sides
