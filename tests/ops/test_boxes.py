import math

import pytest
import torch
import torchvision
from hypothesis import given, strategies
from torch.testing import assert_close

from fastrcnn.modeling.build import TARGETS
from fastrcnn.modeling.encoded_image import Extent
from fastrcnn.ops import box_losses
from fastrcnn.ops.box_coder import BoxCoder
from fastrcnn.training.order import image_at
from tests.ops.boxes import random_boxes, seeds

EXTENT = Extent(torch.tensor([200.0, 100, 200, 100]), torch.full((4,), 2.0))


def stage_with(kind, stds=(1.0,) * 4):
    stage_type, coder_type = TARGETS[kind]
    return stage_type(1, 2, 1, coder=coder_type(3, stds))


@given(seeds, strategies.sampled_from(["deltas", "absolute", "normalised"]))
def test_decoding_undoes_encoding(seed, kind):
    torch.manual_seed(seed)
    stage, rois, boxes, labels = stage_with(kind), random_boxes(20), random_boxes(20), torch.randint(3, (20,))
    stage.coder.mean.normal_()
    stage.coder.std.uniform_(0.05, 2)
    deltas = stage.encode(EXTENT, rois, boxes, labels)[:, None].expand(-1, 3, -1)
    assert_close(stage.decode(EXTENT, rois, deltas, labels[:, None])[:, 0], boxes, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("deltas", [0.75, -0.125, math.log(2), math.log(0.75)]),
        ("absolute", [2.5, 0, 12.5, -5]),  # in the pixels of the full-size image
        ("normalised", [0.025, 0, 0.125, -0.1]),
    ],
)
def test_targets_worked_out_on_paper(kind, expected):
    roi, box = torch.tensor([[10.0, 10, 30, 50]]), torch.tensor([[15.0, 10, 55, 40]])
    targets = stage_with(kind, (0.5,) * 4).encode(EXTENT, roi, box, torch.tensor([1]))
    assert_close(targets[0], 2 * torch.tensor(expected, dtype=torch.float32))


def test_a_wild_prediction_decodes_to_a_finite_box():
    assert BoxCoder(1).decode(random_boxes(1), torch.full((1, 4), 1e4), torch.tensor([0])).isfinite().all()


def test_measured_statistics_follow_a_common_class_and_stay_sane_for_a_class_with_one_box():
    torch.manual_seed(0)
    targets, labels = torch.randn(5001, 4) * 0.3 + 0.1, torch.tensor([1] * 5000 + [2])
    coder = BoxCoder(4)
    coder.measure(targets, labels)
    assert_close(coder.mean[1], targets[:-1].mean(0), atol=1e-3, rtol=0)
    assert_close(coder.std[1], targets[:-1].std(0), atol=1e-3, rtol=0)
    assert_close(coder.std[2:], torch.full((2, 4), 0.3), atol=0.1, rtol=0)


@given(seeds)
def test_losses_match_their_references(seed):
    torch.manual_seed(seed)
    boxes = random_boxes(30, sides=(20, 60))
    near, far = boxes + torch.randn(30, 4), random_boxes(30)
    gap = (near - boxes).abs()
    assert_close(box_losses.smooth_l1(near, boxes), torch.where(gap < 1, gap**2 / 2, gap - 0.5).sum(1))
    assert_close(box_losses.l2(near, boxes), gap.norm(dim=1) ** 2 / 2)
    assert_close(box_losses.log_iou(near, boxes), -torchvision.ops.box_iou(near, boxes).diag().log())
    assert_close(box_losses.giou(far, boxes), torchvision.ops.generalized_box_iou_loss(far, boxes))


@pytest.mark.parametrize("loss", [box_losses.log_iou, box_losses.giou])
def test_disjoint_and_collapsed_boxes_have_finite_gradients(loss):
    boxes = torch.tensor([[50.0, 50, 60, 60], [5, 5, 5, 5], [9, 9, 2, 2]], requires_grad=True)
    total = loss(boxes, torch.tensor([[0.0, 0, 10, 10]] * 3)).sum()
    total.backward()
    assert total.isfinite() and boxes.grad.isfinite().all()


def test_two_epochs_show_each_image_both_ways():
    shown = [image_at(position, 7, seed=3) for position in range(14)]
    assert sorted(shown) == [(index, mirrored) for index in range(7) for mirrored in (False, True)]


def test_in_a_large_set_each_image_stays_on_the_rank_that_cached_it():
    by_rank = [{image_at(position, 203, 3, batch_size=4)[0] for position in range(rank, 1000, 2)} for rank in (0, 1)]
    assert sorted([*by_rank[0], *by_rank[1]]) == list(range(203))
