import pytest
import torch
from hypothesis import given, strategies
from torch.testing import assert_close
from torchvision.ops import masks_to_boxes

from fastrcnn.data.resizing import Resizing
from fastrcnn.data.transforms import Transform, antialiased_resize, portable_resize
from tests.ops.boxes import random_boxes, seeds


@given(seeds, strategies.integers(-50, 90), strategies.integers(32, 900), strategies.booleans())
def test_inverting_undoes_crop_scale_and_flip(seed, left, width, mirrored):
    torch.manual_seed(seed)
    boxes, transform = random_boxes(10), Transform((left, 7, 300, 200), (width, 96), mirrored)
    assert_close(transform.invert_boxes(transform.apply_to_boxes(boxes)), boxes, atol=1e-3, rtol=0)


@pytest.mark.parametrize("resize", [antialiased_resize, portable_resize])
@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize(("crop", "size"), [((0, 0, 60, 40), (60, 40)), ((4, 2, 44, 32), (80, 90))])
def test_a_box_stays_on_its_pixels(crop, size, mirrored, resize):
    pixels, transform = torch.zeros(40, 60, 3, dtype=torch.uint8), Transform(crop, size, mirrored)
    pixels[5:20, 10:25] = 255
    inclusive = masks_to_boxes(transform.apply_to_pixels(pixels, resize)[0, :1] > 100)
    assert_close(transform.apply_to_boxes(torch.tensor([[10.0, 5, 25, 20]])), inclusive + torch.tensor([0, 0, 1, 1]))


@pytest.mark.parametrize(("full", "resized"), [((500, 375), (800, 600)), ((2000, 500), (1000, 250))])
def test_resizing_follows_the_paper(full, resized):
    assert Resizing(600, 1000).size(*full) == resized
