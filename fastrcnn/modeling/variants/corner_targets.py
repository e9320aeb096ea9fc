"""The box targets that came before R-CNN's deltas: how far each corner has to move."""

from torch import Tensor

from fastrcnn.modeling.encoded_image import Extent
from fastrcnn.modeling.stage import Stage
from fastrcnn.ops.box_coder import BoxCoder


class CornerCoder(BoxCoder):
    def raw_targets(self, rois: Tensor, boxes: Tensor) -> Tensor:
        return boxes - rois

    def moved(self, rois: Tensor, raw_targets: Tensor) -> Tensor:
        return rois + raw_targets


class AbsoluteStage(Stage):
    """Corners move in the pixels of the full-size image."""

    def box_units(self, extent: Extent) -> Tensor:
        return extent.zoom


class NormalisedStage(Stage):
    """Corners move in fractions of the image."""

    def box_units(self, extent: Extent) -> Tensor:
        return extent.size
