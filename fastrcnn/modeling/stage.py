"""One stage of the detector, its box head: two fully connected layers, then class scores and boxes side by side."""

import torch
from torch import Tensor, nn

from fastrcnn.modeling.encoded_image import Extent
from fastrcnn.modeling.layers import Float32Linear, Linear
from fastrcnn.ops.box_coder import BoxCoder
from fastrcnn.ops.boxes import clip


class Classifier(Float32Linear):
    def scores(self, logits: Tensor) -> Tensor:
        """From (R, classifiers, K + 1) to (R, K + 1) in [0, 1]."""
        return logits.softmax(dim=2).mean(dim=1)


class Regressor(Float32Linear):
    def deltas(self, pooled: Tensor, hidden: Tensor) -> Tensor:
        return self(hidden)


class Stage(nn.Module):
    """One classifier for each of `ious`, which is where its foreground begins. `classes` leaves out background.

    `refit` and `compress` swap its layers for those in `variants/`. Without a `regressor`, boxes stay as they come.
    """

    def __init__(
        self,
        features: int,
        classes: int,
        width: int = 1024,
        dropout: float = 0.0,
        ious: tuple[float, ...] = (0.5,),
        coder: BoxCoder | None = None,
    ) -> None:
        super().__init__()
        self.ious = ious
        self.coder = coder or BoxCoder(classes + 1)
        self.convolutions: nn.Module = nn.Identity()
        self.fc6: nn.Module = Linear(features, width)
        self.fc7: nn.Module = Linear(width, width)
        self.dropout = nn.Dropout(dropout)
        self.classifier = Classifier(width, len(ious) * (classes + 1), std=0.01)
        self.regressor: Regressor | None = Regressor(width, self.coder.std.numel(), std=0.001)

    def hidden(self, pooled: Tensor) -> Tensor:
        """fc7's output."""
        hidden = self.dropout(self.fc6(self.convolutions(pooled)).relu())
        return self.dropout(self.fc7(hidden).relu())

    def forward(self, pooled: Tensor) -> tuple[Tensor, Tensor]:
        """Logits (R, classifiers, K + 1) and deltas (R, K + 1, 4), or (R, 1, 4) when class-agnostic."""
        hidden = self.hidden(pooled)
        logits = self.classifier(hidden).unflatten(1, (len(self.ious), -1))
        if self.regressor is None:
            return logits, logits.new_zeros(logits.shape[0], *self.coder.std.shape)
        return logits, self.regressor.deltas(pooled, hidden).unflatten(1, (-1, 4))

    def box_units(self, extent: Extent) -> Tensor:
        """The lengths that count as 1 to the coder. R-CNN's deltas are the same in any."""
        return torch.ones_like(extent.size)

    def encode(self, extent: Extent, origins: Tensor, gt_boxes: Tensor, labels: Tensor) -> Tensor:
        """The deltas that move `origins` (R, 4) onto objects of the classes `labels` (R,)."""
        units = self.box_units(extent)
        return self.coder.encode(origins / units, gt_boxes / units, self.coder.box_classes_of(labels))

    def deltas_of(self, deltas: Tensor, labels: Tensor) -> Tensor:
        """(R, M, 4): those of each RoI's M `labels`."""
        return deltas.gather(1, self.coder.box_classes_of(labels)[:, :, None].expand(-1, -1, 4))

    def decode(self, extent: Extent, origins: Tensor, deltas: Tensor, labels: Tensor) -> Tensor:
        """(R, M, 4): each of `origins` moved as each of its M `labels` would have it."""
        if self.regressor is None:
            return origins[:, None].expand(-1, labels.shape[1], -1)
        units, box_classes = self.box_units(extent), self.coder.box_classes_of(labels)
        boxes = self.coder.decode((origins / units)[:, None], self.deltas_of(deltas, labels), box_classes)
        return boxes * units[..., None, :]

    def refine(self, extent: Extent, origins: Tensor, scores: Tensor, deltas: Tensor) -> Tensor:
        """(R, 4): each of `origins` moved as its likeliest class would have it, within the image."""
        likeliest = torch.argmax(scores[:, 1:], dim=1, keepdim=True) + 1
        return clip(self.decode(extent, origins, deltas, likeliest)[:, 0], extent.size)
