"""The pictures that TensorBoard shows."""

import numpy as np
from PIL import Image
from torch import Tensor

from fastrcnn.ops.matching import match
from fastrcnn.reporting.drawing import draw_boxes, draw_detections, load_reduced
from fastrcnn.structures import Annotations, Detections
from fastrcnn.training.examples import Example

SIDE = 640
SHOWN_SCORE = 0.5
SHOWN_ROIS = 10  # of foreground and of background: more would hide the image


def validation_picture(image: Annotations, detections: Detections) -> Image.Image:
    return draw_detections(load_reduced(image, SIDE), detections.above(SHOWN_SCORE), image, SIDE)


def minibatch_picture(example: Example, rois: Tensor, classes: tuple[str, ...], foreground_iou: float) -> Image.Image:
    """Sampled RoIs on the whole image: foreground in its class's colour, background dashed."""
    view, crop = example.sample
    image = load_reduced(view.image, SIDE)
    labels = match(rois, example.truth).labels(foreground_iou).numpy()
    shown = np.concatenate([np.flatnonzero(mask)[:SHOWN_ROIS] for mask in (labels == 0, labels > 0)])
    boxes = view.transform.invert_boxes(crop.invert_boxes(rois) if crop else rois).numpy()[shown]
    captions = [classes[label - 1] if label else "" for label in labels[shown]]
    return draw_boxes(image, boxes * (image.width / view.image.width), captions, labels[shown], longest_side=SIDE)
