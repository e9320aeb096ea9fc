import math

import numpy as np
import pytest
import torch
import torchvision
from hypothesis import given, strategies
from PIL import Image
from torch.testing import assert_close

from fastrcnn.data.framing import frame
from fastrcnn.data.transforms import framed_boxes, framed_pixels
from fastrcnn.ops import box_losses
from fastrcnn.ops.box_coder import BoxCoder
from fastrcnn.training.order import image_at
from tests.ops.boxes import random_boxes, seeds

SIZE = torch.tensor([200.0, 100, 200, 100])


@given(seeds, strategies.sampled_from(["deltas", "absolute", "normalised"]))
def test_decoding_undoes_encoding(seed, kind):
    torch.manual_seed(seed)
    coder, rois, boxes, slots = BoxCoder(3, kind=kind), random_boxes(20), random_boxes(20), torch.randint(3, (20,))
    coder.mean.normal_()
    coder.std.uniform_(0.05, 2)
    assert_close(coder.decode(rois, coder.encode(rois, boxes, slots, SIZE), slots, SIZE), boxes, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("deltas", [0.75, -0.125, math.log(2), math.log(0.75)]),
        ("absolute", [5, 0, 25, -10]),
        ("normalised", [0.025, 0, 0.125, -0.1]),
    ],
)
def test_targets_worked_out_on_paper(kind, expected):
    roi, box = torch.tensor([[10.0, 10, 30, 50]]), torch.tensor([[15.0, 10, 55, 40]])
    targets = BoxCoder(1, (0.5,) * 4, kind).encode(roi, box, torch.tensor([0]), SIZE)
    assert_close(targets[0], 2 * torch.tensor(expected, dtype=torch.float32))


def test_a_wild_prediction_decodes_to_a_finite_box():
    assert BoxCoder(1).decode(random_boxes(1), torch.full((1, 4), 1e4), torch.tensor([0]), SIZE).isfinite().all()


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
    assert_close(box_losses.iou(near, boxes), -torchvision.ops.box_iou(near, boxes).diag().log())
    assert_close(box_losses.giou(far, boxes), torchvision.ops.generalized_box_iou_loss(far, boxes))


@pytest.mark.parametrize("loss", [box_losses.iou, box_losses.giou])
def test_disjoint_and_collapsed_boxes_have_finite_gradients(loss):
    boxes = torch.tensor([[50.0, 50, 60, 60], [5, 5, 5, 5], [9, 9, 2, 2]], requires_grad=True)
    total = loss(boxes, torch.tensor([[0.0, 0, 10, 10]] * 3)).sum()
    total.backward()
    assert total.isfinite() and boxes.grad.isfinite().all()


@given(seeds, strategies.integers(160, 4000))
def test_two_flips_change_nothing(seed, width):
    torch.manual_seed(seed)
    boxes, framing = random_boxes(10), frame((width, 200), 64, 96, mirrored=True)
    assert_close(framed_boxes(framed_boxes(boxes.numpy(), framing).numpy(), framing), boxes, atol=1e-3, rtol=0)


def test_a_flipped_box_stays_on_its_pixels():
    pixels = np.zeros((40, 60, 3), np.uint8)
    pixels[5:20, 10:25] = 255
    framing = frame((60, 40), 40, 100, mirrored=True)
    mask = framed_pixels(Image.fromarray(pixels), framing)[0, :1] > 0
    inclusive = torchvision.ops.masks_to_boxes(mask)
    assert_close(framed_boxes([[10, 5, 25, 20]], framing), inclusive + torch.tensor([0, 0, 1, 1]))


@pytest.mark.parametrize(("full", "resized"), [((500, 375), (800, 600)), ((2000, 500), (1000, 250))])
def test_resizing_follows_the_paper(full, resized):
    assert frame(full, 600, 1000).size == resized


def test_two_epochs_show_each_image_both_ways():
    shown = [image_at(position, 7, seed=3) for position in range(14)]
    assert sorted(shown) == [(index, mirrored) for index in range(7) for mirrored in (False, True)]
