"""RoI features from two of `FusionNeck`'s maps: a thin, fine grid shows where the object ends, and a wide, coarse one
what it is. With many classes, the thin one alone is too narrow to tell them apart.
"""

import torch
from torch import Tensor

from fastrcnn.modeling.encoded_image import EncodedImage
from fastrcnn.modeling.poolers import RoiExtractor
from fastrcnn.ops.roi_pooling import roi_align

COARSE_LEVEL = 2  # the map of stride 16


class TwoLevelPooler(RoiExtractor):
    """The features of `fine`, followed by those of a `grid` on the coarse map."""

    def __init__(self, fine: RoiExtractor, grid: int) -> None:
        super().__init__(fine.bins)
        self.fine, self.grid = fine, grid

    def forward(self, image: EncodedImage, rois: Tensor) -> Tensor:
        coarse = roi_align(image.maps[COARSE_LEVEL], rois / image.strides[COARSE_LEVEL], self.grid)
        return torch.cat([self.fine(image, rois), coarse.flatten(1)], dim=1)

    def origins(self, image: EncodedImage, rois: Tensor) -> Tensor:
        return self.fine.origins(image, rois)
