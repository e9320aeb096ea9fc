"""How a result gets its image back to be drawn, without holding it at full size."""

import io
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image

from fastrcnn.data.images import load_pages
from fastrcnn.inference.frames import Frame
from fastrcnn.reporting.drawing import draw_result
from fastrcnn.structures import Detections

PREVIEW_SIDE = 1000


def painter_for(frame: Frame) -> Callable[[Detections], Image.Image]:
    """An image file is read again. A frame of a video or from memory can't be, so a small JPEG of it is kept."""
    if frame.path is not None and frame.time is None:
        return partial(_draw_on_file, frame.path.absolute())
    factor, jpeg = math.ceil(max(frame.image.size) / PREVIEW_SIDE), io.BytesIO()
    frame.image.reduce(factor).save(jpeg, "JPEG")
    return partial(_draw_on_preview, jpeg, factor)


def _draw_on_file(path: Path, detections: Detections) -> Image.Image:
    page = next(islice(load_pages(path), detections.frame, None))
    return draw_result(page, detections)


def _draw_on_preview(jpeg: io.BytesIO, factor: int, detections: Detections) -> Image.Image:
    return draw_result(Image.open(jpeg), replace(detections, boxes=detections.boxes / np.float32(factor)))
