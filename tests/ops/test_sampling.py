import numpy as np
import pytest
import torch
from hypothesis import given
from torchvision.ops import box_iou

from fastrcnn.ops.matching import IGNORED, Truth, match
from fastrcnn.ops.sampling import RoiSampler
from tests.ops.boxes import random_boxes, seeds

ONE_OBJECT = Truth(torch.tensor([[0.0, 0, 100, 100]]), torch.tensor([3]))
NO_OBJECTS = Truth(torch.zeros(0, 4), torch.zeros(0, dtype=torch.int64))


def with_ious(*ious):
    return torch.tensor([[0, 0, 100, 100 * iou] for iou in ious]).reshape(-1, 4).float()


def sampled_kinds(sampler, foreground, near, far):
    ious = [*np.linspace(0.55, 0.9, foreground), *np.linspace(0.15, 0.45, near), *np.linspace(0.01, 0.09, far)]
    rois = sampler(with_ious(*ious), ONE_OBJECT, np.random.default_rng(0))
    assert len(rois.unique(dim=0)) == len(rois)
    return np.histogram(box_iou(rois, ONE_OBJECT.boxes), [0, 0.1, 0.5, 1])[0].tolist()[::-1]


@pytest.mark.parametrize(
    ("offered", "taken"),
    [((99, 99, 99), [16, 48, 0]), ((3, 99, 99), [4, 60, 0]), ((99, 5, 99), [16, 5, 0]), ((0, 0, 0), [1, 0, 0])],
    ids=["plenty", "background fills in", "the batch shrinks", "ground truth joins"],
)
def test_the_papers_quotas(offered, taken):
    assert sampled_kinds(RoiSampler(), *offered) == taken


@pytest.mark.parametrize(
    ("offered", "taken"), [((99, 99, 99), [16, 36, 12]), ((99, 5, 99), [16, 5, 43]), ((99, 99, 2), [16, 46, 2])]
)
def test_near_and_far_background_fill_in_for_one_another(offered, taken):
    assert sampled_kinds(RoiSampler(far_background_fraction=0.25), *offered) == taken


def test_foreground_begins_at_the_threshold_itself():
    assert match(with_ious(0.5, 0.49), ONE_OBJECT).labels(0.5).tolist() == [3, 0]


def test_an_image_without_objects_gives_background():
    rois = RoiSampler()(random_boxes(100), NO_OBJECTS, np.random.default_rng(0))
    assert match(rois, NO_OBJECTS).labels(0.5).tolist() == [0] * 64
    assert RoiSampler()(torch.zeros(0, 4), NO_OBJECTS, np.random.default_rng(0)).shape == (0, 4)


def test_an_object_inside_a_crowd_is_still_foreground():
    truth = ONE_OBJECT._replace(ignored_regions=torch.tensor([[0.0, 0, 500, 500]]))
    rois = torch.tensor([[0.0, 0, 100, 90], [200, 200, 210, 210], [490, 490, 600, 600]])
    assert match(rois, truth).labels(0.5).tolist() == [3, IGNORED, 0]


@given(seeds)
def test_ignored_objects_are_never_background(seed):
    torch.manual_seed(seed)
    truth = Truth(random_boxes(2), torch.tensor([1, 2]), random_boxes(3, sides=(20, 60)))
    regions = truth.ignored_regions
    inside = torch.cat([regions[:, :2] + 2, regions[:, :2] + 6], dim=1)
    proposals = torch.cat([regions, regions + 1, inside, random_boxes(30)])
    rois = RoiSampler(background_iou=0)(proposals, truth, np.random.default_rng(seed))
    background = rois[box_iou(rois, truth.boxes).amax(1) < 0.5]
    assert box_iou(background, torch.cat([regions, inside])).max() < 0.5


def test_matching_a_crowd_in_parts_is_matching_it_whole(monkeypatch):
    monkeypatch.setattr("fastrcnn.ops.matching.PAIRS_AT_ONCE", 1000)
    rois, truth = random_boxes(77), Truth(random_boxes(300), torch.arange(1, 301))
    torch.testing.assert_close(match(rois, truth).ious, box_iou(rois, truth.boxes).amax(dim=1))
