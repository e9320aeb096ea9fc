"""One stage of the detector: two fully connected layers, then class scores and boxes side by side."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from fastrcnn.modeling.backbones.fast_layers import Float32Linear
from fastrcnn.ops.blockwise_linear import BlockwiseLinear
from fastrcnn.ops.box_coder import BoxCoder, clip


@dataclass(frozen=True)
class HeadKinds:
    """What `refit` and `compress` change about every stage. Checkpoints record it."""

    classifier: Literal["softmax", "svm"] = "softmax"  # an SVM's calibration is folded into its weights
    regressor: Literal["none", "learned", "ridge"] = "learned"  # ridge reads the pooled features, not fc7
    ranks: tuple[int, int] | None = None  # of fc6 and fc7, after truncated SVD


class Stage(nn.Module):
    def __init__(
        self,
        features: int,
        classes: int,
        width: int = 1024,
        dropout: float = 0.0,
        ious: tuple[float, ...] = (0.5,),
        coder: BoxCoder | None = None,
        kinds: HeadKinds = HeadKinds(),
    ) -> None:
        """One classifier for each of `ious`, which is where its foreground begins. `classes` leaves out background."""
        super().__init__()
        self.ious, self.kinds = ious, kinds
        self.coder = coder or BoxCoder(classes + 1)
        ranks = kinds.ranks or (None, None)
        self.fc6, self.fc7 = _fully_connected(features, width, ranks[0]), _fully_connected(width, width, ranks[1])
        self.dropout = nn.Dropout(dropout)
        self.classifier = _output_layer(width, len(ious) * (classes + 1), std=0.01)
        self.regressor = _output_layer(features if kinds.regressor == "ridge" else width, self.coder.std.numel(), 0.001)

    def hidden(self, pooled: Tensor) -> Tensor:
        """fc7's output."""
        return self.dropout(self.fc7(self.dropout(self.fc6(pooled).relu_())).relu_())

    def forward(self, pooled: Tensor) -> tuple[Tensor, Tensor]:
        """Logits (R, classifiers, K + 1) and deltas (R, K + 1, 4), or (R, 1, 4) when class-agnostic."""
        hidden = self.hidden(pooled)
        deltas = self.regressor(pooled if self.kinds.regressor == "ridge" else hidden)
        return self.classifier(hidden).unflatten(1, (len(self.ious), -1)), deltas.unflatten(1, (-1, 4))

    def scores(self, logits: Tensor) -> Tensor:
        """(R, K + 1) in [0, 1]."""
        if self.kinds.classifier == "softmax":
            return logits.softmax(dim=2).mean(dim=1)
        scores = logits[:, :, 1:].sigmoid().mean(dim=1)
        return torch.cat([1 - scores.amax(dim=1, keepdim=True), scores], dim=1)

    def boxes(self, rois: Tensor, deltas: Tensor, labels: Tensor, image_size: Tensor) -> Tensor:
        """(R, M, 4): each RoI moved as each of its M `labels` would have it, within the image."""
        slots = self.coder.box_classes_of(labels)
        if self.kinds.regressor == "none":
            return clip(rois, image_size)[:, None].expand(-1, slots.shape[1], -1)
        chosen = deltas.gather(1, slots[:, :, None].expand(-1, -1, 4))
        return clip(self.coder.decode(rois[:, None], chosen, slots, image_size[..., None, :]), image_size[..., None, :])

    def refine(self, rois: Tensor, scores: Tensor, deltas: Tensor, image_size: Tensor) -> Tensor:
        """(R, 4): each RoI moved as its likeliest class would have it."""
        return self.boxes(rois, deltas, scores[:, 1:].argmax(dim=1, keepdim=True) + 1, image_size)[:, 0]


def _fully_connected(inputs: int, outputs: int, rank: int | None) -> nn.Module:
    if rank:
        return nn.Sequential(nn.Linear(inputs, rank, bias=False), nn.Linear(rank, outputs))
    return BlockwiseLinear(inputs, outputs)


def _output_layer(inputs: int, outputs: int, std: float) -> nn.Linear:
    layer = Float32Linear(inputs, outputs)
    nn.init.normal_(layer.weight, std=std)
    nn.init.zeros_(layer.bias)
    return layer
