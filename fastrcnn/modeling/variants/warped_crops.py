"""R-CNN: the convolutions run on a warped crop of every RoI, and no map is shared."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from fastrcnn.modeling.backbone import Backbone
from fastrcnn.modeling.encoded_image import EncodedImage
from fastrcnn.modeling.poolers import RoiExtractor, grow


class WarpedCrops(RoiExtractor):
    """It reads the normalised pixels that `pixels_only` gives."""

    rois_per_pass = 64

    def __init__(self, backbone: Backbone, side: int, grid: int, context: float) -> None:
        super().__init__(bins=grid * grid)
        self.backbone, self.grid, self.context = backbone, grid, context
        self.side = side - side % backbone.size_multiple

    def forward(self, image: EncodedImage, rois: Tensor) -> Tensor:
        crops = warp(image.maps[0], grow(rois, self.context), self.side)
        feature_map = self.backbone(self.backbone.frozen([crops]))[-1]
        return functional.adaptive_max_pool2d(feature_map, self.grid).permute(0, 2, 3, 1).flatten(1)


def pixels_only(backbone: Backbone) -> Backbone:
    """All that R-CNN's RoIs share of `backbone`: its normalisation."""
    mean, std = backbone.normalise.mean, backbone.normalise.std
    return Backbone([], [], nn.Identity(), 3, [1], mean, std, backbone.size_multiple)


def warp(normalised: Tensor, boxes: Tensor, side: int) -> Tensor:
    """(R, 3, side, side) bilinear crops. Outside the image they are zero, which is the mean colour."""
    normalised = normalised.float()  # after `expand`, autocast would copy the image for every box
    steps = (torch.arange(side, device=boxes.device) + 0.5) / side
    xs = torch.lerp(boxes[:, 0:1], boxes[:, 2:3], steps) / normalised.shape[3]
    ys = torch.lerp(boxes[:, 1:2], boxes[:, 3:4], steps) / normalised.shape[2]
    grid = torch.stack(torch.broadcast_tensors(xs[:, None, :], ys[:, :, None]), dim=3) * 2 - 1
    if torch.compiler.is_compiling():  # in ONNX, `expand` would copy the image for every box
        strip = functional.grid_sample(normalised, grid.flatten(0, 1)[None], align_corners=False)
        return strip[0].unflatten(1, (boxes.shape[0], side)).transpose(0, 1)
    crops = functional.grid_sample(normalised.expand(boxes.shape[0], -1, -1, -1), grid, align_corners=False)
    return crops.contiguous(memory_format=torch.channels_last)
