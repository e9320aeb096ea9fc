"""The pictures that TensorBoard shows."""

import numpy as np
from PIL import Image, ImageOps

from fastrcnn.ops.matching import match
from fastrcnn.reporting.drawing import draw_boxes, draw_detections, load_reduced
from fastrcnn.structures import Annotations, Detections
from fastrcnn.training.examples import Example

SIDE = 640
SHOWN_SCORE = 0.5
SHOWN_ROIS = 10  # of foreground and of background: more would hide the image


def validation_picture(image: Annotations, detections: Detections) -> Image.Image:
    return draw_detections(load_reduced(image, SIDE), detections.above(SHOWN_SCORE), image, SIDE)


def minibatch_picture(example: Example, classes: tuple[str, ...], foreground_iou: float) -> Image.Image:
    """Sampled RoIs: foreground in its class's colour, background dashed."""
    image = load_reduced(example.annotations, SIDE)
    labels = match(example.rois, example.truth).labels(foreground_iou).cpu().numpy()
    shown = np.concatenate([np.flatnonzero(mask)[:SHOWN_ROIS] for mask in (labels == 0, labels > 0)])
    boxes = example.rois.cpu().numpy()[shown] * np.float32(image.width / example.annotations.width)
    captions = [classes[label - 1] if label else "" for label in labels[shown]]
    image = ImageOps.mirror(image) if example.framing.mirrored else image
    return draw_boxes(image, boxes, captions, labels[shown], longest_side=SIDE)
