"""Stages whose outputs are constants, so that every figure can be worked out on paper."""

from math import log

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from fastrcnn.modeling.backbone import Backbone
from fastrcnn.modeling.loss import DetectionLoss
from fastrcnn.modeling.network import CascadeOptions, FastRCNN
from fastrcnn.modeling.poolers import Pooler
from fastrcnn.modeling.variants.corner_targets import AbsoluteStage, CornerCoder
from fastrcnn.ops.matching import Truth

OBJECT = Truth(torch.tensor([[0.0, 0, 100, 100]]), torch.tensor([1]))
NO_OBJECTS = Truth(torch.zeros(0, 4), torch.zeros(0, dtype=torch.int64))


def stage(scores=(0.5, 0.5), shifts=((0, 0, 0, 0),), ious=(0.5,)):
    """It always gives `scores`, and adds `shifts` to the corners: one row for each class, or one for all."""
    made = AbsoluteStage(3, len(scores) // len(ious) - 1, 4, ious=ious, coder=CornerCoder(len(shifts), (1.0,) * 4))
    for layer, bias in ((made.classifier, torch.tensor(scores).log()), (made.regressor, torch.tensor(shifts))):
        layer.weight.data.zero_()
        layer.bias.data.copy_(bias.flatten())
    return made


def detector(*stages):
    model = FastRCNN(Backbone.from_module(nn.AvgPool2d(10), 3, 10), Pooler(grids=(1,)), stages)
    return model, model.encode_pixels(torch.arange(200.0).expand(3, 200, 200))  # brighter to the right


def losses_of(stages, rois, truth=OBJECT, **options):
    model, image = detector(*stages)
    return DetectionLoss(**options)(model, [image], [torch.tensor(rois).float().reshape(-1, 4)], [truth])


@pytest.mark.parametrize(
    ("kind", "each"), [("smooth_l1", 0.125 + 17.5), ("l2", 0.125 + 162), ("iou", -log(99.5 * 82e-4))]
)
def test_the_loss_counts_the_true_classs_box_and_divides_by_all_rois(kind, each):
    head = stage((0.5, 0.2, 0.3), [(9, 9, 9, 9), (0.5, 0, 0, 2), (7, 7, 7, 7)])
    truth = OBJECT._replace(ignored_regions=torch.tensor([[150.0, 150, 200, 200]]))
    rois = [[0, 0, 100, 80], [0, 0, 100, 30], [0, 0, 20, 100], [160, 160, 190, 190]]  # the last is ignored
    losses = losses_of([head], rois, truth, box_loss=kind, box_weight=2)
    assert losses.total.item() == pytest.approx((-log(0.2) - 2 * log(0.5) + 2 * each) / 3)
    figures = [losses.figures[name].item() for name in ("foreground_share", "accuracy", "foreground_accuracy")]
    assert figures == pytest.approx([1 / 3, 2 / 3, 0])


@pytest.mark.parametrize("kind", ["smooth_l1", "l2", "iou", "giou"])
@pytest.mark.parametrize(("rois", "expected"), [([[0, 0, 50, 50]], 1.5 * log(2)), ([], 0)])
def test_a_batch_without_foreground_reaches_every_weight_with_a_finite_gradient(kind, rois, expected):
    stages = [stage(), stage()]
    total = losses_of(stages, rois, NO_OBJECTS, box_loss=kind).total
    total.backward()
    assert total.item() == pytest.approx(expected)
    assert all(weight.grad.isfinite().all() for weight in nn.ModuleList(stages).parameters())


def test_a_cascade_filters_and_relabels_the_refined_boxes():
    first, second = stage(shifts=[(0, 0, 0, -10)]), stage((0.75, 0.25), ious=(0.6,))
    # Began on target; stays foreground; falls under the higher IoU; collapses. The ground truth then joins.
    losses = losses_of([first, second], [[0, 0, 100, height] for height in (96, 80, 65, 8)])
    assert losses.ious[1].tolist() == pytest.approx([-1, 0.7, 0.55, -1, 1])
    first_loss = log(2) + (13.5 + 29.5 + 44.5) / 4
    second_loss = (-2 * log(0.25) - log(0.75) + 29.5) / 3
    assert losses.total.item() == pytest.approx(first_loss + second_loss / 2)
    losses.total.backward()
    assert first.regressor.bias.grad.tolist() == pytest.approx([0, 0, 0, -3 / 4])  # nothing from the second stage


def test_the_integral_loss_labels_for_each_classifier_and_averages_their_scores():
    head = stage((0.2, 0.8, 0.6, 0.4), ious=(0.5, 0.7))
    assert losses_of([head], [[0, 0, 100, 60]], box_weight=0).total.item() == pytest.approx(-log(0.8) - log(0.6))
    model, image = detector(head)
    assert_close(model(image, OBJECT.boxes)[0], torch.tensor([[0.4, 0.6]]))


@pytest.mark.parametrize(
    ("route", "score", "right"),
    [
        (CascadeOptions(), 0.5, 57),
        (CascadeOptions(0, 0), 0.2, 51),
        (CascadeOptions(0, 1), 0.3, 53),
        (CascadeOptions(2, 2), 0.9, 57),
        (CascadeOptions(0, 0, iterations=3), 0.2, 53),
        (CascadeOptions(0, 0, regress=False), 0.2, 50),
        (CascadeOptions(regress=False, iterations=2), 0.5, 50),
    ],
)
def test_routes_through_a_cascade(route, score, right):
    model, image = detector(*(stage((1 - p, p), [(0, 0, shift, 0)]) for p, shift in ((0.2, 1), (0.4, 2), (0.9, 4))))
    scores, boxes = model(image, torch.tensor([[10.0, 10, 50, 50]]), route)
    assert scores[0, 1].item() == pytest.approx(score)
    assert boxes[0, 1].tolist() == [10, 10, right, 50]


def test_every_head_scores_the_last_stages_features():
    model, image = detector(stage(shifts=[(0, 0, 100, 0)]), stage())
    seen = []
    model.stages[0].register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0][:1]))
    rois = torch.tensor([[0.0, 0, 50, 50], [0, 0, 150, 50]])
    model(image, rois[:1])
    assert torch.equal(torch.cat(seen), model.pooler(image, rois))


def test_each_class_has_its_own_box_within_the_image():
    model, image = detector(stage((0.2, 0.3, 0.5), [(0, 0, 0, 0), (-50, 0, 0, 0), (0, 0, 500, 0)]))
    assert model(image, torch.tensor([[10.0, 10, 50, 50]]))[1][0, 1:].tolist() == [[0, 10, 50, 50], [10, 10, 200, 50]]


def test_iou_scores_aim_at_the_refined_boxs_iou():
    head = stage((0.25, 0.75), [(0, 0, 0, 10)])
    total = losses_of([head], [[0, 0, 100, 70]], box_weight=0, iou_scores=True).total
    assert total.item() == pytest.approx(-0.8 * log(0.75) - 0.2 * log(0.25))
