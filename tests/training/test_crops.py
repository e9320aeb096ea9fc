from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch.testing import assert_close
from torchvision.ops import masks_to_boxes

from fastrcnn.data.resizing import Resizing
from fastrcnn.data.transforms import Transform
from fastrcnn.ops.matching import Truth
from fastrcnn.structures import Annotations
from fastrcnn.training.crops import cropped_truth, plan_views
from fastrcnn.training.views import View, truth_of
from tests.data.writers import voc_object, voc_xml, write
from tests.tiny import trainer_and_batches


def photo(boxes, size=(8000, 6000)):
    ones = np.ones(len(boxes), np.int64)
    return Annotations(
        0, Path("a.jpg"), *size, np.float32(boxes).reshape(-1, 4), ones, ones == 0, ones == 0, ones * 1.0
    )


def objects_in(view):
    whole = Transform.whole(view.transform.size, view.transform.size)
    return cropped_truth(truth_of(view.image, view.transform, False), view, whole)


@pytest.mark.parametrize("tiled", [False, True])
def test_boxes_stay_on_their_objects_under_crops_flips_and_scale_jitter(tmp_path, monkeypatch, tiled):
    monkeypatch.setattr("fastrcnn.training.crops.LARGEST_WHOLE_VIEW", 1 if tiled else np.inf)
    image = Image.new("RGB", (300, 200))
    image.paste("white", (40, 90, 100, 130))
    image.save(tmp_path / "a.png")
    write(tmp_path / "a.xml", voc_xml(voc_object(corners=(41, 91, 100, 130)), size=image.size))
    images = {"short_sides": 128, "long_side_limit": 999, "crop": 64, "scale_jitter": 0.4, "flip": True}
    # With nothing frozen, the maps that crops are cut from are the normalised pixels.
    settings = {"data.train": tmp_path, "data.val": tmp_path, "proposals.method": "learned", "model.frozen_stages": 0}
    trainer, batches = trainer_and_batches(settings | {"images": images})
    seen = set()
    for example in map(batches.example, range(80)):
        (pixels,) = trainer.encoder.frozen_maps(example.sample, example.pixels)
        assert pixels.shape == (1, 3, 64, 64)
        if len(example.truth.boxes):
            bright = masks_to_boxes(pixels[0, :1] > 0.3) + torch.tensor([0, 0, 1, 1])
            assert_close(example.truth.boxes, bright, atol=1.3, rtol=0)
            seen.add((example.sample.crop.mirrored, bool(example.sample.crop.zoom()[0] > 1)))
    assert len(seen) == 4


def test_a_blank_crop_is_one_colour_and_has_no_objects(tiny_data, monkeypatch):
    monkeypatch.setattr("fastrcnn.training.crops.BLANK", 1)
    settings = {"images.crop": 64, "proposals.method": "learned", "model.frozen_stages": 0}
    trainer, batches = trainer_and_batches(tiny_data | settings)
    batch = next(batches.between(0, 1))
    for example in batch:
        (pixels,) = trainer.encoder.frozen_maps(example.sample, example.pixels)
        assert_close(pixels, pixels[..., :1, :1].expand(1, 3, 64, 64))
        assert len(example.truth.boxes) == 0
    assert trainer.train_on(batch).total.isfinite()


def test_a_cut_object_is_clipped_and_a_sliver_is_ignored():
    boxes = torch.tensor([[90.0, 110, 130, 130], [60, 140, 102, 160], [0, 0, 20, 20]])
    view = View(photo([]), Transform.whole((400, 400), (400, 400)))
    crop = Transform((100, 100, 200, 200), (200, 200))
    truth = cropped_truth(Truth(boxes, torch.tensor([1, 2, 3]), torch.zeros(0, 4)), view, crop)
    assert [part.tolist() for part in truth] == [[[0, 20, 60, 60]], [1], [[0, 80, 4, 120]]]


def test_tiles_cover_every_object_and_only_sample_the_empty_ground():
    corners = np.random.default_rng(0).uniform(0, 5980, (30, 2))
    image = photo(np.hstack([corners, corners + 20]))
    views = plan_views([image], [Resizing(5376, 12_288, 32)], 384, seed=0)
    crops, points = np.array([view.transform.crop for view in views]), corners[:, None] + 10
    holds = ((crops[:, :2] <= points) & (points < crops[:, 2:])).all(axis=2)
    assert (holds.sum(axis=1) == 1).all() and not holds.any(axis=0).all()
    assert sum(len(objects_in(view).boxes) for view in views) >= 30
    assert (crops[:, 2:] - crops[:, :2]).prod(axis=1).sum() < 0.4 * 8000 * 6000
    assert len(plan_views([photo([])], [Resizing(5376, 12_288, 32)], 384, seed=0)) > 0


def test_each_object_trains_at_a_scale_that_suits_it():
    image = photo([[10, 10, 26, 26], [100, 100, 1100, 1000]], size=(1600, 1200))
    coarse, fine = plan_views([image], [Resizing(300, 9999), Resizing(1200, 9999)], 384, seed=0)
    assert objects_in(coarse).boxes.tolist() == [[25, 25, 275, 250]]
    assert objects_in(fine).boxes.tolist() == [[10, 10, 26, 26]]
