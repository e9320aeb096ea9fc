"""Fast R-CNN as an ordinary `nn.Module`, with your own backbone and training loop. It finds a bright square."""

import numpy as np
import torch
from torch import Tensor, nn

from fastrcnn.modeling.backbone import Backbone
from fastrcnn.modeling.loss import DetectionLoss
from fastrcnn.modeling.network import FastRCNN
from fastrcnn.modeling.poolers import Pooler
from fastrcnn.modeling.postprocess import select_detections
from fastrcnn.modeling.stage import Stage
from fastrcnn.ops.matching import Truth
from fastrcnn.ops.sampling import RoiSampler
from fastrcnn.proposals.dense import dense_boxes

SIDE, CHANNELS = 64, 16


def build_model() -> FastRCNN:
    layers = nn.Sequential(nn.Conv2d(3, CHANNELS, 3, 2, 1), nn.ReLU(), nn.Conv2d(CHANNELS, CHANNELS, 3, 2, 1))
    backbone, pooler = Backbone.from_module(layers, CHANNELS, stride=4), Pooler(context=0.5)
    return FastRCNN(backbone, pooler, [Stage(pooler.bins * CHANNELS, classes=1, width=64)])


def example(rng: np.random.Generator) -> tuple[Tensor, Truth]:
    """(3, H, W) RGB pixels in 0..255, and their objects. Class 0 is background."""
    (x, y), side = rng.integers(0, SIDE // 2, 2), rng.integers(16, SIDE // 2)
    pixels = torch.rand(3, SIDE, SIDE) * 100
    pixels[:, y : y + side, x : x + side] += 150
    return pixels, Truth(torch.tensor([[x, y, x + side, y + side]]).float(), torch.tensor([1]))


def main(steps: int = 200) -> tuple[Tensor, Tensor]:
    """Train, then return the best box in a new image and the true one."""
    torch.manual_seed(0)
    rng, model = np.random.default_rng(0), build_model()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    sample, loss = RoiSampler(background_iou=0), DetectionLoss()
    proposals = torch.tensor(dense_boxes(SIDE, SIDE, 500, shapes=((0.3, 0.3), (0.45, 0.45))))

    for _ in range(steps):
        pixels, truth = example(rng)
        optimizer.zero_grad()
        loss(model, [model.encode_pixels(pixels)], [sample(proposals, truth, rng)], [truth]).total.backward()
        optimizer.step()

    pixels, truth = example(rng)
    with torch.no_grad():
        boxes, _scores, _labels = select_detections(*model.eval()(model.encode_pixels(pixels), proposals))
    return boxes[0], truth.boxes[0]


if __name__ == "__main__":
    print("Found {} for {}".format(*main()))
