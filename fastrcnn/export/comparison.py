"""Checks in onnxruntime that a graph gives what its checkpoint does."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from onnx import ModelProto
from PIL import Image

from fastrcnn.data.images import load_image
from fastrcnn.data.transforms import as_pixels
from fastrcnn.errors import UserError
from fastrcnn.inference.onnx_backend import open_session
from fastrcnn.inference.pipeline import Pipeline
from fastrcnn.modeling.network import CascadeOptions, FastRCNN
from fastrcnn.structures import Annotations, Detections

BEST_COMPARED = 50
BOX_TOLERANCE, SCORE_TOLERANCE = 1.0, 0.01  # the first in pixels, for each thousand of the image's long side
LEAST_AGREEMENT = 0.8  # rounding can tip NMS between two near-equal boxes; a fault moves nearly all of them


def compare_stand_alone(graph: ModelProto, pipeline: Pipeline, images: Sequence[Annotations]) -> None:
    """With no threshold, so that there are boxes to compare even where there are no objects."""
    session = open_session(graph.SerializeToString())
    for image in _samples(images):
        expected = pipeline(as_pixels(image), None, 0.0).as_detections(())
        inputs = {"image": np.asarray(image), "threshold": np.zeros((), np.float32)}
        boxes, scores, labels = session.run(None, inputs)
        found = Detections(boxes, scores, labels, ())
        tolerance = BOX_TOLERANCE * max(1, max(image.size) / 1000)
        if min(_agreement(found, expected, tolerance), _agreement(expected, found, tolerance)) < LEAST_AGREEMENT:
            raise _difference(*image.size)


@torch.no_grad()
def compare_network(graph: ModelProto, model: FastRCNN, options: CascadeOptions) -> None:
    session = open_session(graph.SerializeToString())
    rng, multiple = np.random.default_rng(0), model.backbone.size_multiple
    for sides, count in [((200, 130), 20), ((100, 260), 7)]:
        width, height = (side - side % multiple for side in sides)
        image = as_pixels(_blotches(width, height)).permute(2, 0, 1).float()
        corners = np.sort(rng.uniform(0, (width, height), (count, 2, 2)), axis=1)
        rois = corners.reshape(count, 4).astype(np.float32)
        scores, boxes = session.run(None, {"image": image[None].numpy(), "rois": rois})
        expected = model(model.encode_pixels(image), torch.from_numpy(rois), options)
        same_scores = np.abs(scores - expected.scores.numpy()).max(axis=1) <= SCORE_TOLERANCE
        same_boxes = np.abs(boxes - expected.boxes.numpy()).max(axis=(1, 2)) <= BOX_TOLERANCE
        if (same_scores & same_boxes).mean() < LEAST_AGREEMENT:
            raise _difference(width, height)


def _samples(images: Sequence[Annotations]) -> Iterator[Image.Image]:
    """Of several sizes and shapes, though a set's photos may all have one."""
    if not images:
        yield from (_blotches(1300, 900), _blotches(210, 330))
        return
    yield load_image(images[0].path)
    last = load_image(images[-1].path)
    yield last.crop((0, 0, max(1, last.width // 2), max(1, last.height * 3 // 4)))


def _blotches(width: int, height: int) -> Image.Image:
    colours = np.random.default_rng(0).integers(0, 256, (13, 17, 3), dtype=np.uint8)
    return Image.fromarray(colours).resize((width, height), Image.Resampling.BICUBIC)


def _agreement(found: Detections, others: Detections, tolerance: float) -> float:
    """The share of the best `found` that are among the `others`."""
    best = found[:BEST_COMPARED]
    same = best.labels[:, None] == others.labels
    same &= np.abs(best.scores[:, None] - others.scores) <= SCORE_TOLERANCE
    same &= np.abs(best.boxes[:, None] - others.boxes).max(axis=2) <= tolerance
    return float(same.any(axis=1).mean()) if len(best) else 1.0


def _difference(width: int, height: int) -> UserError:
    return UserError(
        f"On an image of {width}×{height}, the graph's boxes differ from the checkpoint's, so nothing was written. "
        "Upgrade torch, onnxscript and onnxruntime, or try another model.backbone."
    )
