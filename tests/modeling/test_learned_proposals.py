import pytest
import torch
from numpy.random import default_rng
from torch.testing import assert_close
from torchvision.ops import box_iou

from fastrcnn.modeling.encoded_image import EncodedImage, Extent
from fastrcnn.modeling.proposal_head import FEWEST, ProposalHead
from fastrcnn.modeling.proposal_loss import assign, proposal_losses
from fastrcnn.ops.matching import Truth
from tests.ops.boxes import random_boxes

STRIDES = [8, 16]


def head_and_image(side=128):
    torch.manual_seed(0)
    maps = [torch.randn(1, 4, side // stride, side // stride) for stride in STRIDES]
    return ProposalHead([4, 4]), EncodedImage(maps, STRIDES, Extent(torch.full((4,), float(side)), torch.ones(4)))


def predicted(side=128):
    """Its logits are leaves, whose gradients can be read."""
    head, image = head_and_image(side)
    prediction = head([image])
    logits, side_logits = (own.detach().requires_grad_() for own in prediction[:2])
    return prediction._replace(logits=logits, side_logits=side_logits)


def total_loss(prediction, boxes, ignored=None):
    truth = Truth(boxes, torch.ones(len(boxes), dtype=torch.int64), ignored)
    return sum(proposal_losses([prediction], [[truth]], lambda own: own).values())


@pytest.mark.parametrize(
    "box", [[15, 15, 17, 17], [0, 0, 1, 1], [126, 126, 128, 128], [63, 5, 65, 120], [0, 0, 128, 128]]
)
def test_even_the_smallest_object_gets_a_cell_at_its_place(box):
    prediction, box = predicted(), torch.tensor(box).float()
    assigned = assign(prediction, [box[None]])
    xy = prediction.points[assigned.cells[assigned.weights > 0], :2]
    assert len(xy) > 0 and (xy >= box[:2] - 4).all() and (xy <= box[2:] + 4).all()


def test_a_cell_serves_one_object_and_aims_at_its_iou():
    prediction, objects = predicted(), random_boxes(12, 20, 60, sides=(10, 50))
    assigned = assign(prediction, [objects])
    owners, places = (assigned.weights > 0).nonzero().T
    cells = assigned.cells[owners, places]
    assert sorted(cells.tolist()) == assigned.objectness.nonzero()[:, 0].tolist()
    assert_close(assigned.objectness[cells], box_iou(prediction.boxes(cells), objects[owners]).diag())


def test_three_thousand_objects_each_get_a_cell():
    corners = 4 + 24.0 * torch.stack([torch.arange(3000) % 55, torch.arange(3000) // 55], dim=1)
    assigned = assign(predicted(1344), [torch.cat([corners, corners + 18], dim=1)])
    assert (assigned.weights > 0).any(dim=1).all()


def test_without_objects_every_cell_is_pushed_down_unless_it_is_ignored():
    prediction = predicted()
    total_loss(prediction, torch.zeros(0, 4), ignored=torch.tensor([[0.0, 0, 64, 128]])).backward()
    is_ignored = prediction.points[:, 0] < 64
    assert not prediction.logits.grad[is_ignored].any() and (prediction.logits.grad[~is_ignored] > 0).all()
    assert not prediction.side_logits.grad.any()


def test_an_object_inside_an_ignored_region_still_counts():
    prediction = predicted()
    total_loss(prediction, torch.tensor([[40.0, 40, 70, 70]]), torch.tensor([[0.0, 0, 128, 128]])).backward()
    assert prediction.logits.grad.min() < 0


def test_the_loss_is_least_where_the_surest_cells_box_the_objects():
    prediction, objects = predicted(), torch.tensor([[10.0, 13, 43, 50], [70, 61, 121, 90]])
    optimizer = torch.optim.Adam(prediction[:2], lr=0.2)
    for _ in range(150):
        optimizer.zero_grad()
        total_loss(prediction, objects).backward()
        optimizer.step()
    ious = box_iou(prediction.boxes((prediction.logits > 0).nonzero()[:, 0]), objects)
    assert ious.amax(dim=0).min() > 0.95 and ious.amax(dim=1).min() > 0.9


def test_images_give_the_same_loss_and_rois_together_as_apart():
    head, image = head_and_image()
    images = [image._replace(maps=[30 * torch.randn_like(own) for own in image.maps]) for _ in range(3)]
    objects = [random_boxes(5, 20, 60, sides=(10, 50)), torch.zeros(0, 4), torch.tensor([[70.0, 61, 121, 90]])]
    ignored = [None, torch.tensor([[0.0, 0, 64, 128]]), None]
    truths = [Truth(boxes, torch.ones(len(boxes)), regions) for boxes, regions in zip(objects, ignored, strict=True)]
    together, apart = head(images), [head([own]) for own in images]
    assert_close(
        proposal_losses([together], [truths], torch.clone),
        proposal_losses(apart, [[truth] for truth in truths], torch.clone),
    )
    assert_close(
        together.draw(9, torch.clone, [default_rng(seed) for seed in range(3)]),
        torch.cat([own.draw(9, torch.clone, [default_rng(seed)]) for seed, own in enumerate(apart)]),
    )


@torch.no_grad()
def test_the_number_of_proposals_follows_the_content():
    head, image = head_and_image(512)
    head.outputs[0].weight[0] = torch.tensor([1.0, 0, 0, 0])  # so the first channel says where objects are
    for count in (0, 256):
        image.maps[0][0, 0] = -10
        image.maps[0][0, 0, 2 : count // 4 : 4, 2::4] = 10
        _, objectness = head.propose(image)
        assert (objectness > 0.5).sum() == count and 0 < len(objectness) <= max(count, FEWEST)
