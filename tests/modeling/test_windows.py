import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

from fastrcnn.modeling.backbone import Block
from fastrcnn.modeling.backbones import windows
from fastrcnn.modeling.backbones.timm_models import load_timm_model
from fastrcnn.modeling.backbones.timm_stages import timm_stages
from fastrcnn.modeling.backbones.windows import Windowed, in_bands
from tests.untrained import tiny_network


@torch.no_grad()
def test_windows_give_what_a_transformer_gives_on_each_part():
    torch.manual_seed(0)
    (block,) = timm_stages(load_timm_model("test_vit", "random").eval(), 16, "all").frozen
    images = torch.randn(2, 3, 64, 144)
    rows = [[block([part])[0] for part in row.split(48, dim=3)] for row in images.split(32, dim=2)]
    expected = torch.cat([torch.cat(row, dim=3) for row in rows], dim=2)
    (found,) = Windowed(block, window=3, patch=16, stride=16)([images])
    assert_close(found.float(), expected, atol=5e-3, rtol=2e-3)


@pytest.mark.parametrize(("patch", "stride"), [(16, 16), (14, 16), (14, 32)])
@pytest.mark.parametrize("cells", [(1, 1), (7, 11)])
def test_each_cell_lies_on_its_own_pixels(cells, patch, stride):
    values = torch.rand(1, 3, *cells, generator=torch.Generator().manual_seed(0))
    (found,) = Windowed(Block(nn.AvgPool2d(patch)), 3, patch, stride)(
        [functional.interpolate(values, scale_factor=stride)]
    )
    assert_close(found.float(), values, atol=0.02, rtol=0)


@torch.no_grad()
def test_bands_give_what_the_whole_image_does(monkeypatch):
    backbone = tiny_network(neck="fusion", neck_width=16, stride=16, detail_backbone="test_resnet").backbone
    pixels = 255 * torch.rand(1, 3, 1376, 64)
    whole = backbone(backbone.frozen_maps(pixels))
    monkeypatch.setattr(windows, "PIXELS_AT_ONCE", 1)
    assert_close(backbone(backbone.frozen_maps(pixels)), whole, atol=1e-3, rtol=1e-3)


def test_bands_do_not_grow_with_the_image(monkeypatch):
    monkeypatch.setattr(windows, "PIXELS_AT_ONCE", 1)

    def tallest_band(height):
        heights = []
        in_bands(lambda maps: heights.append(maps[0].shape[2]) or maps, [torch.zeros(1, 1, height, 8)], stride=1)
        return max(heights)

    assert tallest_band(20_480) == tallest_band(2048) < 2048
