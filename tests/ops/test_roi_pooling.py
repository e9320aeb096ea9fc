from functools import partial

import pytest
import torch
import torchvision
from hypothesis import given, strategies
from torch.testing import assert_close

from fastrcnn.ops.roi_pooling import roi_align, roi_pool
from tests.ops.boxes import random_boxes, seeds

REFERENCES = {
    roi_pool: torchvision.ops.roi_pool,
    roi_align: partial(torchvision.ops.roi_align, sampling_ratio=2, aligned=True),
}
each_op = pytest.mark.parametrize("op", REFERENCES)


def reference(op, feature_map, boxes, size):
    return REFERENCES[op](feature_map.float(), [boxes], size).permute(0, 2, 3, 1)


@each_op
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@given(seed=seeds, size=strategies.integers(1, 7), height=strategies.integers(1, 12), on_halves=strategies.booleans())
def test_kernels_match_torchvision_forward_and_backward(op, dtype, seed, size, height, on_halves):
    torch.manual_seed(seed)
    values = torch.randn(1, 5, height, 11).to(dtype)
    boxes = random_boxes(12, -8, 16, sides=(0, 14))  # many lie partly or wholly outside the map
    if on_halves:  # ties, in the rounding and in the maximum
        values = values.relu().contiguous(memory_format=torch.channels_last)
        if op is roi_pool or size in (1, 2, 4):  # at other sizes, a sample on the map's edge may round to either side
            boxes = (boxes * 2).round() / 2
    ours, theirs = values.clone().requires_grad_(), values.clone().requires_grad_()
    pooled, expected = op(ours, boxes, size).float(), reference(op, theirs, boxes, size)
    assert_close(pooled, expected, atol=0 if op is roi_pool else 1e-4, rtol=0)
    weights = torch.randn(expected.shape).to(dtype).float()
    pooled.backward(weights)
    expected.backward(weights)
    assert_close(ours.grad, theirs.grad, atol=1e-4, rtol=1e-4 if dtype == torch.float32 else 1e-2)


@each_op
def test_no_rois_give_no_rows_and_no_gradient(op):
    feature_map = torch.randn(1, 3, 5, 5, requires_grad=True)
    pooled = op(feature_map, torch.zeros(0, 4), 7)
    pooled.sum().backward()
    assert pooled.shape == (0, 7, 7, 3)
    assert not feature_map.grad.any()


@each_op
def test_rois_shared_among_threads_keep_their_order(op, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    torch.manual_seed(0)
    feature_map, boxes = torch.randn(1, 2, 20, 20), random_boxes(2001, 0, 15, sides=(1, 8))
    assert_close(op(feature_map, boxes, 2), reference(op, feature_map, boxes, 2), atol=1e-4, rtol=0)
