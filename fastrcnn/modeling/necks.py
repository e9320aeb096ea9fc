"""What trains between the pretrained layers and the RoI extractor. Each turns a list of maps into another."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import FeaturePyramidNetwork

CHANNEL_DROPOUT = 0.1  # of a transformer's many channels, which a few hundred photos would otherwise overfit
MANY_CHANNELS = 384


class Projection(nn.Module):
    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(channels, width)

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        return [self.linear(maps[-1].permute(0, 2, 3, 1)).permute(0, 3, 1, 2)]


class Pyramid(nn.Module):
    def __init__(self, channels: list[int], width: int) -> None:
        super().__init__()
        self.fpn = FeaturePyramidNetwork(channels, width)

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        return list(self.fpn({str(level): feature_map for level, feature_map in enumerate(maps)}).values())


class FusionNeck(nn.Module):
    """Takes maps of strides 4 to 32. Gives a thin map for the RoIs, then three levels for the proposal head."""

    strides = (8, 8, 16, 32)

    def __init__(self, channels: Sequence[int], strides: Sequence[int], width: int) -> None:
        super().__init__()
        fine = width // 2
        self.pooled_width, self.level_widths = width // 4, (fine, width, width)
        self.is_fine = [stride <= 8 for stride in strides]
        self.laterals = nn.ModuleList(
            _lateral(own, stride, *((fine, 8) if stride <= 8 else (width, 16)))
            for own, stride in zip(channels, strides, strict=True)
        )
        self.down = _convolution(width, width, stride=2)
        self.up = _lateral(width, 16, fine, 8)
        self.mix8, self.mix16, self.mix32 = (_convolution(own, own) for own in self.level_widths)
        self.thin = _lateral(fine, 8, self.pooled_width, 8)

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        fine: list[Tensor] = []
        coarse: list[Tensor] = []
        for feature_map, lateral, is_fine in zip(maps, self.laterals, self.is_fine, strict=True):
            (fine if is_fine else coarse).append(lateral(feature_map))
        level16 = sum(coarse[1:], start=coarse[0])
        level16 = level16 + self.mix16(level16)
        level32 = self.down(level16)
        level32 = level32 + self.mix32(level32)
        level16 = level16 + functional.interpolate(level32, scale_factor=2)
        level8 = sum(fine, start=self.up(level16))
        level8 = level8 + self.mix8(level8)
        return [self.thin(level8), level8, level16, level32]


class _ChannelDropout(nn.Module):
    """torch's own is several times slower on channels-last maps."""

    def forward(self, feature_map: Tensor) -> Tensor:
        if not self.training:
            return feature_map
        return feature_map * functional.dropout(torch.ones_like(feature_map[:, :, :1, :1]), CHANNEL_DROPOUT)


def _lateral(channels: int, stride: int, width: int, new_stride: int) -> nn.Module:
    """A linear change of width and stride."""
    merged, split = max(1, new_stride // stride), max(1, stride // new_stride)
    layers: list[nn.Module] = [_ChannelDropout()] if channels >= MANY_CHANNELS else []
    layers += [nn.Conv2d(channels, width * split**2, merged, merged, bias=False), _norm(width * split**2)]
    return nn.Sequential(*layers, nn.PixelShuffle(split)) if split > 1 else nn.Sequential(*layers)


def _convolution(channels: int, width: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(channels, width, 3, stride, 1, bias=False), _norm(width), nn.ReLU(inplace=True))


def _norm(width: int) -> nn.Module:
    return nn.BatchNorm2d(width, momentum=0.05)
