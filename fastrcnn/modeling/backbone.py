"""The shared convolutions, split into a frozen part, whose output can be cached, and a part that trains."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Backbone(nn.Module):
    """Images in, feature maps out. `frozen`, `trained` and `neck` each turn a list of maps into another.

    `channels` are those of the maps that RoIs are pooled from, and `strides` those of all the neck's maps.
    """

    def __init__(
        self,
        frozen: Sequence[nn.Module],
        trained: Sequence[nn.Module],
        neck: nn.Module,
        channels: int,
        strides: Sequence[int],
        mean: Sequence[float] = IMAGENET_MEAN,
        std: Sequence[float] = IMAGENET_STD,
        size_multiple: int = 1,
    ) -> None:
        super().__init__()
        self.normalise = Normalise(mean, std)
        self.frozen = nn.Sequential(*frozen).requires_grad_(False)
        self.trained = nn.Sequential(*trained)
        self.neck = neck
        self.channels, self.strides, self.size_multiple = channels, list(strides), size_multiple
        self.level_channels = [channels] * len(strides)  # of the last maps, which a proposal head reads
        self.frozen_stride = 1  # of the coarsest map that `frozen_maps` gives
        self.to(memory_format=torch.channels_last)
        self.eval()

    @classmethod
    def from_module(cls, module: nn.Module, channels: int, stride: int) -> Self:
        """Wrap any module that turns (B, 3, H, W) into (B, channels, H / stride, W / stride)."""
        return cls([], [Block(module)], nn.Identity(), channels, [stride])

    def train(self, mode: bool = True) -> Self:
        # A few images are too few for the pretrained layers' batch statistics, so those use their stored ones.
        super().train(False)
        self.neck.train(mode)
        return self

    def frozen_maps(self, pixels: Tensor) -> list[Tensor]:
        """The part of encoding that training never changes. `pixels` is (B, 3, H, W) RGB in 0..255."""
        return self.frozen([self.normalise(pixels)])

    def forward(self, frozen_maps: list[Tensor]) -> list[Tensor]:
        return self.neck(self.trained(frozen_maps))


class Normalise(nn.Module):
    scale: Tensor
    shift: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.mean, self.std = list(mean), list(std)
        self.register_buffer("scale", 1 / (255 * torch.tensor(std)))
        self.register_buffer("shift", -torch.tensor(mean) / torch.tensor(std))

    def forward(self, pixels: Tensor) -> Tensor:
        if torch.compiler.is_compiling():
            return pixels * self.scale[:, None, None] + self.shift[:, None, None]
        # Whole rows of RGB triples vectorise; a loop over three channels does not.
        batch, _, height, width = pixels.shape
        rows = pixels.permute(0, 2, 3, 1).reshape(batch, height, width * 3).float()
        rows = torch.addcmul(self.shift.repeat(width), rows, self.scale.repeat(width))
        return rows.view(batch, height, width, 3).permute(0, 3, 1, 2)


class Block(nn.Module):
    """Runs `layers` on the last map. Their result replaces it, unless a pyramid needs that map too."""

    def __init__(self, layers: nn.Module, keep_input: bool = False) -> None:
        super().__init__()
        self.layers, self.keep_input = layers, keep_input

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        result = self.layers(maps[-1])
        return (maps if self.keep_input else []) + (result if isinstance(result, list) else [result])
