"""The peer: the Fast R-CNN that a user would assemble from timm and torchvision."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import timm
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional
from torchvision import ops
from torchvision.models.detection._utils import BalancedPositiveNegativeSampler, BoxCoder
from torchvision.models.detection.roi_heads import fastrcnn_loss
from torchvision.transforms import functional as transforms

from fastrcnn.config.schema import Config
from fastrcnn.structures import Annotations, Boxes
from tools.benchmark.bench import MAX_DETECTIONS

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
CODER = BoxCoder((10.0, 10.0, 5.0, 5.0))


class PeerNetwork(nn.Module):
    """A VGG or ResNet to stride 16, with its first two stages and all its batch norms frozen."""

    def __init__(self, backbone: str, weights: str, classes: int, dropout: float) -> None:
        super().__init__()
        file = None if weights in ("pretrained", "random") else weights
        source: Any = timm.create_model(backbone, pretrained=weights == "pretrained", checkpoint_path=file)
        if is_vgg := backbone.startswith("vgg"):
            pools = [index for index, layer in enumerate(source.features) if isinstance(layer, nn.MaxPool2d)]
            self.body, frozen, channels, width = source.features[: pools[-1]], pools[1], 512, 4096
        else:
            self.body, frozen = nn.Sequential(*list(source.children())[:7]), 5
            channels, width = source.feature_info[3]["num_chs"], 1024
        for layer in [*self.body[:frozen], *(one for one in self.body.modules() if isinstance(one, nn.BatchNorm2d))]:
            layer.requires_grad_(False)
        self.body.eval()
        sizes = {"fc6": (channels * 49, width), "fc7": (width, width)}
        sizes |= {"classifier": (width, classes + 1), "regressor": (width, 4 * (classes + 1))}
        layers = {name: nn.Linear(*size) for name, size in sizes.items()}
        self.head: Any = nn.ModuleDict(layers)
        self.dropout = nn.Dropout(dropout)
        for name, std in (("classifier", 0.01), ("regressor", 0.001)):
            nn.init.normal_(layers[name].weight, std=std)
            nn.init.zeros_(layers[name].bias)
        if is_vgg:
            for linear, conv in ((layers["fc6"], source.pre_logits.fc1), (layers["fc7"], source.pre_logits.fc2)):
                linear.weight.data, linear.bias.data = conv.weight.data.flatten(1), conv.bias.data

    def forward(self, images: Tensor, rois: list[Tensor]) -> tuple[Tensor, Tensor]:
        features = self.body(images)
        with torch.autocast(images.device.type, enabled=False):  # torchvision's CPU kernel has no bf16
            pooled = ops.roi_pool(features.float(), rois, (7, 7), 1 / 16).flatten(1)
        hidden = self.dropout(self.head.fc7(self.dropout(self.head.fc6(pooled).relu())).relu())
        return self.head.classifier(hidden).float(), self.head.regressor(hidden).float()


class Peer:
    """`tuning` names a dtype: the tuned peer autocasts to it, and keeps its convolutions channels-last."""

    def __init__(self, config: Config, classes: int, tuning: str | None = None) -> None:
        torch.manual_seed(config.seed)
        self.config, self.device = config, torch.device(config.device)
        self.dtype = getattr(torch, tuning or "float32")
        self.layout = torch.channels_last if tuning else torch.contiguous_format
        model, train = config.model, config.train
        self.network = PeerNetwork(model.backbone, model.weights, classes, model.dropout).to(self.device)
        self.network.body.to(memory_format=self.layout)
        self.weights = [weight for weight in self.network.parameters() if weight.requires_grad]
        self.optimizer = torch.optim.SGD(self.weights, train.lr, train.momentum, weight_decay=train.weight_decay)
        self.scaler = torch.GradScaler(self.device.type, enabled=self.dtype == torch.float16)

    def train_on(self, batch: Sequence[tuple[Annotations, Boxes]]) -> Tensor:
        images, rois, labels, targets = map(list, zip(*(self._example(*each) for each in batch), strict=True))
        self.optimizer.zero_grad()
        class_loss, box_loss = fastrcnn_loss(*self._run(images, rois), labels, targets)
        self.scaler.scale(loss := class_loss + box_loss).backward()
        if self.config.train.clip_norm:
            self.scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self.weights, self.config.train.clip_norm)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        return loss.detach()

    @torch.no_grad()
    def detect(self, path: Path, proposals: Boxes, threshold: float = 0.05) -> list[Tensor]:
        """Boxes, scores and labels, best first."""
        self.network.eval()
        image, zoom = self._load(path)
        rois = (torch.from_numpy(proposals) * zoom).to(self.device)
        logits, deltas = self._run([image], [rois])
        scores = logits.softmax(dim=1)[:, 1:]
        boxes = ops.clip_boxes_to_image(CODER.decode(deltas, [rois])[:, 1:], image.shape[1:])
        rows, labels = torch.nonzero(scores >= threshold, as_tuple=True)
        boxes, scores = boxes[rows, labels], scores[rows, labels]
        kept = ops.batched_nms(boxes, scores, labels, self.config.test.nms_iou)[:MAX_DETECTIONS]
        return [boxes[kept].cpu() / zoom, scores[kept].cpu(), labels[kept].cpu() + 1]

    def _run(self, images: list[Tensor], rois: list[Tensor]) -> tuple[Tensor, Tensor]:
        height, width = (max(image.shape[axis] for image in images) for axis in (1, 2))
        padded = [functional.pad(image, (0, width - image.shape[2], 0, height - image.shape[1])) for image in images]
        with torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32):
            return self.network(torch.stack(padded).contiguous(memory_format=self.layout), rois)

    def _load(self, path: Path) -> tuple[Tensor, Tensor]:
        """The normalised pixels, and what takes a box to their size."""
        image, settings = Image.open(path).convert("RGB"), self.config.images
        zoom = min(settings.tested_short_sides[0] / min(image.size), settings.long_side_limit / max(image.size))
        resized = image.resize((round(image.width * zoom), round(image.height * zoom)), Image.Resampling.BILINEAR)
        pixels = transforms.normalize(transforms.pil_to_tensor(resized).to(self.device) / 255, MEAN, STD)
        return pixels, torch.tensor(resized.size * 2) / torch.tensor(image.size * 2)

    def _example(self, annotations: Annotations, proposals: Boxes) -> tuple[Tensor, ...]:
        image, zoom = self._load(annotations.path)
        truth = torch.from_numpy(annotations.boxes) * zoom
        rois = torch.cat([torch.from_numpy(proposals) * zoom, truth])
        if torch.rand(()) < 0.5:
            image, width = image.flip(2), image.shape[2]
            for boxes in (rois, truth):
                boxes[:, [0, 2]] = width - boxes[:, [2, 0]]
        ious, nearest = ops.box_iou(rois, truth).max(dim=1)
        labels = torch.from_numpy(annotations.labels)[nearest] * (ious >= 0.5)
        sampling = self.config.sampling
        sampler = BalancedPositiveNegativeSampler(sampling.rois_per_image, sampling.foreground_fraction)
        (foreground,), (background,) = sampler([labels])
        chosen = (foreground | background).bool()
        targets = CODER.encode_single(truth[nearest[chosen]], rois[chosen])
        return image, *(tensor.to(self.device) for tensor in (rois[chosen], labels[chosen], targets))
