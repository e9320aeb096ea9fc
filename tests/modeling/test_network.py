import math

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close
from torchvision.ops import nms

from fastrcnn.modeling.encoded_image import EncodedImage, Extent
from fastrcnn.modeling.network import CascadeOptions
from fastrcnn.modeling.poolers import Pooler
from fastrcnn.modeling.postprocess import select_detections
from fastrcnn.modeling.variants.warped_crops import warp
from tests.ops.boxes import random_boxes
from tests.untrained import tiny_network

EXTENT = Extent(torch.full((4,), 1024.0), torch.ones(4))


def levels_chosen(model, strides, sides):
    """Each map is filled with its own number."""
    maps = [torch.full((1, 1, 64, 64), float(level)) for level in range(len(strides))]
    image = EncodedImage(maps, strides, EXTENT)
    return model.pooler(image, torch.tensor([[0.0, 0, side, side] for side in sides]))[:, 0].tolist()


def test_the_pyramid_level_is_the_fpn_papers():
    sides = torch.tensor([900, 10, 111, 113, 449, 223, 225, 447])
    expected = (4 + torch.log2(sides / 224)).floor().clamp(2, 5) - 2
    assert levels_chosen(tiny_network(neck="fpn", stride=32), [4, 8, 16, 32], sides) == expected.tolist()


def test_spatial_pyramid_pooling_is_adaptive_max_pooling():
    feature_map = torch.randn(1, 4, 20, 20)
    image = EncodedImage([feature_map], [1], EXTENT)
    pooled = tiny_network(pooler={"kind": "pyramid"}).pooler(image, torch.tensor([[2.0, 3, 14, 11]]))
    grids = [functional.adaptive_max_pool2d(feature_map[..., 3:12, 2:15], grid) for grid in (1, 2, 3, 6)]
    assert torch.equal(pooled, torch.cat([grid.permute(0, 2, 3, 1).flatten(1) for grid in grids], dim=1))


@pytest.mark.parametrize("settings", [{}, {"pooler": {"context": 0.2}}, {"neck": "fpn", "neck_width": 8}])
@torch.no_grad()
def test_rois_that_round_alike_share_one_pass_exactly(settings):
    model, passed = tiny_network(**settings), []
    model.pooler.rois_per_pass = 16
    image, rois = model.encode_pixels(torch.rand(3, 64, 64) * 255), random_boxes(300, -4, 8, sides=(20, 28))
    (pooled,) = model.map_pooled(lambda chunk: passed.append(len(chunk)) or (chunk,), image, rois)
    assert torch.equal(pooled, model.pooler(image, rois))
    assert sum(passed) < len(rois) and max(passed) <= 16


@pytest.mark.parametrize("kind", ["max", "align", "pyramid", "warp"])
@torch.no_grad()
def test_no_rois_and_all_rois_pruned_give_no_rows(kind):
    model = tiny_network(pooler={"kind": kind, "warp_side": 32}, stages=[{"iou": 0.5}, {"iou": 0.6}])
    image = model.encode_pixels(torch.zeros(3, 64, 64))
    for rois in (torch.zeros(0, 4), random_boxes(3)):
        scores, boxes = model(image, rois, CascadeOptions(prune_below=1))
        assert (scores.shape, boxes.shape) == ((0, 4), (0, 4, 4))


def test_images_of_one_size_encode_together_as_they_do_apart():
    model, pixels = tiny_network(), torch.rand(2, 3, 48, 64) * 255
    together = model.encode([model.backbone.frozen_maps(one[None]) for one in pixels], [EXTENT] * 2)
    assert_close([image.maps for image in together], [model.encode_pixels(one).maps for one in pixels])


@pytest.mark.parametrize("settings", [{}, {"neck": "fpn", "neck_width": 8}])
@pytest.mark.parametrize(
    ("other_size", "may_pad", "batches"),
    [((288, 352), True, [2]), ((288, 352), False, [1, 1]), ((448, 128), True, [1, 1])],
)
@torch.no_grad()
def test_a_little_padding_joins_unequal_images_and_changes_only_their_far_edges(settings, other_size, may_pad, batches):
    model, photos = tiny_network(**settings), [torch.rand(3, *size) * 255 for size in ((320, 320), other_size)]
    apart, seen = [model.encode_pixels(photo).maps for photo in photos], []
    model.backbone.register_forward_pre_hook(lambda _, inputs: seen.append(len(inputs[0][0])))
    together = model.encode([model.backbone.frozen_maps(photo[None]) for photo in photos], [EXTENT] * 2, may_pad)
    assert seen == batches
    for image, expected in zip(together, apart, strict=True):
        assert [own.shape for own in image.maps] == [own.shape for own in expected]
        assert_close([own[..., :8, :8] for own in image.maps], [own[..., :8, :8] for own in expected])


def test_a_warp_is_a_resized_crop_with_the_mean_colour_outside():
    image = torch.randn(1, 3, 40, 50)
    crops = warp(image, torch.tensor([[10.0, 4, 42, 20], [-4, 0, 4, 8]]), 8)
    assert_close(crops[:1], functional.interpolate(image[..., 4:20, 10:42], (8, 8), mode="bilinear"), atol=1e-4, rtol=0)
    assert_close(crops[1], functional.pad(image[0, :, :8, :4], (4, 0)), atol=1e-4, rtol=0)


def test_soft_nms_lowers_scores_by_overlap_within_a_class_and_reorders():
    boxes = torch.tensor([[0.0, 0, 100, 100], [0, 0, 100, 50], [0, 200, 10, 210]])[:, None].expand(-1, 3, -1)
    scores = torch.tensor([[0, 0.9, 0], [0, 0.8, 0.7], [0, 0.6, 0]])
    _, softened, labels = select_detections(scores, boxes, nms_iou=0.7, soft_sigma=0.5)
    assert labels.tolist() == [1, 2, 1, 1]
    assert softened.tolist() == pytest.approx([0.9, 0.7, 0.6, 0.8 * math.exp(-(0.5**2) / 0.5)])
    assert len(select_detections(scores, boxes, 0.5, nms_iou=0.7, soft_sigma=0.5)[0]) == 3


@pytest.mark.parametrize("limit", [1, 5, 1000])
@pytest.mark.parametrize("spread", [3, 100], ids=["crowded", "scattered"])
def test_selection_is_plain_per_class_nms(limit, spread):
    torch.manual_seed(limit)
    scores, boxes = torch.rand(200, 4), random_boxes(800, 0, spread, sides=(20, 40)).view(200, 4, 4)
    expected = []
    for label in (1, 2, 3):
        own_boxes, own = boxes[scores[:, label] >= 0.2, label], scores[scores[:, label] >= 0.2, label]
        expected += [(own_boxes[row].tolist(), own[row].item(), label) for row in nms(own_boxes, own, 0.3)]
    found = zip(*(part.tolist() for part in select_detections(scores, boxes, 0.2, 0.3, limit)), strict=True)
    assert list(found) == sorted(expected, key=lambda detection: -detection[1])[:limit]


@pytest.mark.parametrize("kind", ["max", "align"])
def test_the_exported_way_of_pooling_a_pyramid_is_the_cpus(kind, monkeypatch):
    model, rois = (
        tiny_network(neck="fpn", neck_width=8, pooler={"kind": kind}),
        random_boxes(50, 0, 60, sides=(10, 250)),
    )
    maps = [torch.randn(1, 8, side, side, requires_grad=True) for side in (64, 32)]
    image, results = EncodedImage(maps, [4, 8], EXTENT), []
    for _ in range(2):
        pooled = model.pooler(image, rois)
        results.append([pooled, *torch.autograd.grad(pooled.square().sum(), maps)])
        monkeypatch.setattr(Pooler, "_pool_by_rows", Pooler._pool_by_masks)
        monkeypatch.setattr("fastrcnn.ops.roi_pooling._kernels_apply", lambda _: False)
    assert all(gradient.any() for gradient in results[0][1:])
    assert_close(*results, atol=1e-3, rtol=1e-3)


def test_voting_is_the_weighted_mean_of_the_overlapping_boxes_of_the_class():
    rois = torch.tensor([[0.0, 0, 100, 100], [0, 0, 100, 80], [0, 0, 100, 40], [0, 0, 90, 100]])
    scores = torch.tensor([[0, 0.9, 0], [0, 0.6, 0], [0, 0.8, 0], [0, 0, 0.7]])
    boxes, kept_scores, _ = select_detections(scores, rois[:, None].expand(-1, 3, -1), voting_iou=0.5)
    own, other = (1 - 0.5) * 0.9**2, (0.8 - 0.5) * 0.6**2
    assert_close(boxes, torch.tensor([[0, 0, 100, (100 * own + 80 * other) / (own + other)], [0, 0, 90, 100]]))
    assert kept_scores.tolist() == pytest.approx([0.9, 0.7])


@pytest.mark.parametrize("options", [{}, {"soft_sigma": 0.3}, {"voting_iou": 0.6}])
@pytest.mark.parametrize(("count", "score", "kept"), [(192, 0.9, 192), (3000, 0.9, 3000), (192, 0.06, 100)])
def test_without_a_limit_only_weak_detections_are_capped(count, score, kept, options):
    corners = 10.0 * torch.stack([torch.arange(count) % 60, torch.arange(count) // 60], dim=1)
    boxes = torch.cat([corners, corners + 8], dim=1)[:, None].expand(-1, 2, -1)
    assert len(select_detections(torch.full((count, 2), score), boxes, **options)[0]) == kept


def test_boxes_are_regressed_from_the_cells_that_pooling_read():
    from_cells, from_roi = (tiny_network(box={"origin": origin}) for origin in ("cells", "roi"))
    rois = torch.tensor([[9.0, 15, 33, 41], [7, 17, 31, 39]])  # both read columns 1 to 4 and rows 2 to 5, of 8 px
    for model, expected in ((from_cells, torch.tensor([[4.0, 12, 36, 44]] * 2)), (from_roi, rois)):
        model.stages[0].regressor.weight.data.zero_()
        assert_close(model(model.encode_pixels(torch.zeros(3, 64, 64)), rois).boxes[:, 1], expected)
