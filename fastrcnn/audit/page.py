"""The audit's page: a crop of each suspect, with the label beside the suggestion."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from fastrcnn.audit.suspects import NamedBox, Suspect
from fastrcnn.data.images import load_image
from fastrcnn.evaluation.overlap import box_iou
from fastrcnn.system.storage import write_text
from fastrcnn.system.threads import map_ahead

SHOWN = 200
CROP_SIDE = 320
CONTEXT, LEAST_SIDE = 1.6, 96  # a crop's side: times the boxes' longer side, and in the image's pixels


def write_page(path: Path, suspects: Sequence[Suspect], summary: str) -> None:
    templates = Environment(loader=PackageLoader("fastrcnn.reporting"), autoescape=True, undefined=StrictUndefined)
    cards = list(map_ahead(_card, suspects[:SHOWN]))
    page = templates.get_template("suspects.html.jinja").render(cards=cards, count=len(suspects), summary=summary)
    write_text(path, page)


def _card(suspect: Suspect) -> dict[str, Any]:
    """The boxes are drawn by the browser, so one crop serves both sides."""
    image = suspect.image
    boxes = np.array([each.box for each in (suspect.label, suspect.suggestion) if each])
    low, high, size = boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0), np.array([image.width, image.height])
    sides = np.minimum(max(CONTEXT * (high - low).max(), LEAST_SIDE), size)
    corner = ((low + high - sides) / 2).clip(0, size - sides)
    window, zoom = np.concatenate([corner, corner + sides]), CROP_SIDE / sides.max()

    decoded = load_image(image.path, at_least=(round(image.width * zoom), round(image.height * zoom)))
    x1, y1, x2, y2 = (window / np.tile(size, 2)).clip(0, 1) * np.tile(decoded.size, 2)
    width, height = (max(1, round(side * zoom)) for side in sides)
    jpeg = io.BytesIO()
    decoded.resize((width, height), Image.Resampling.BICUBIC, (x1, y1, x2, y2)).save(jpeg, "JPEG", quality=85)

    def placed(box: Sequence[float]) -> list[float]:
        """x, y, width and height in the crop."""
        start, end = (np.reshape(box, (2, 2)) - corner) * zoom
        return np.concatenate([start, end - start]).round(1).tolist()

    def side(named: NamedBox | None) -> dict[str, Any] | None:
        return {"name": named.name, "box": placed(named.box)} if named else None

    in_view = image.boxes[box_iou(image.boxes, window[None])[:, 0] > 0].tolist()
    return {
        "suspect": suspect,
        "jpeg": base64.b64encode(jpeg.getvalue()).decode(),
        "size": (width, height),
        "label": side(suspect.label),
        "suggestion": side(suspect.suggestion),
        "others": [placed(box) for box in in_view if not (suspect.label and np.allclose(box, suspect.box, atol=0.01))],
    }
