"""The evaluation report: one HTML file that says how good a detector is, why it fails and what to change."""

import base64
import io
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from numpy.typing import NDArray

from fastrcnn.evaluation.errors import Cause, Diagnosis, Mistakes, best_f1, diagnose
from fastrcnn.evaluation.recall import proposal_recall
from fastrcnn.evaluation.voc import Curve
from fastrcnn.reporting import tables
from fastrcnn.reporting.drawing import draw_detections, load_reduced
from fastrcnn.structures import Detections, LabelledSet
from fastrcnn.system.storage import write_text
from fastrcnn.system.threads import map_ahead

PICTURE_SIDE = 720
COMMON_MIXUPS = 8


class Advice(NamedTuple):
    title: str
    colour: str
    meaning: str
    remedy: str  # settings are between backticks


ADVICE = {
    Cause.WRONG_CLASS: Advice(
        "Wrong class",
        "#8e5bd0",
        "A good box on an object of another class.",
        "Check the labels of the classes mixed up below. Raise `train.steps`, or try a stronger `model.backbone`.",
    ),
    Cause.POOR_BOX: Advice(
        "Poor box",
        "#f0a030",
        "The right class, at an IoU from 0.1 to 0.5.",
        "Add a stage to `model.stages`, as `cascade` does. If the objects are small, raise `images.short_sides`.",
    ),
    Cause.DUPLICATE: Advice(
        "Duplicate", "#2fb3a0", "A second box on an object already found.", "Lower `test.nms_iou`."
    ),
    Cause.BACKGROUND: Advice(
        "Background",
        "#8a94a6",
        "A box where no such object is labelled.",
        "Look for unlabelled objects in the worst images. Raise `train.steps`, or add images without objects.",
    ),
    Cause.MISSED: Advice(
        "Missed by the network",
        "#3b82e0",
        "A proposal covered the object, but no detection did.",
        "Lower `test.score_threshold`, raise `train.steps` or try a stronger `model.backbone`. "
        "If objects overlap one another, raise `test.nms_iou`.",
    ),
    Cause.NO_PROPOSAL: Advice(
        "Missed by the proposals",
        "#e0504a",
        "No proposal reached IoU 0.5 with the object, and no detection did.",
        "Set `proposals.mode=quality` and raise `proposals.limit`. "
        "If the objects are small, raise `proposals.working_side` and lower `proposals.min_side`.",
    ),
}


def write_report(
    path: Path,
    labelled: LabelledSet,
    detections: Sequence[Detections],
    metrics: dict[str, Any],
    overlaps: Sequence[NDArray[np.floating]],
    title: str,
) -> None:
    """`metrics` is from `compute_metrics`, and `overlaps` holds each image's `best_overlaps`."""
    diagnosis = diagnose(labelled, detections, overlaps)
    page = (
        _templates()
        .get_template("report.html.jinja")
        .render(
            title=title,
            image_count=len(labelled.images),
            metrics=metrics,
            recall=proposal_recall(labelled, overlaps),
            best=diagnosis.best,
            losses=_losses(list(diagnosis.lost_ap.values())),
            classes=_classes(diagnosis),
            confusion=_confusion(labelled.classes, diagnosis.confusion),
            worst=list(map_ahead(_picture, diagnosis.worst)),
        )
    )
    write_text(path, page)


def _templates() -> Environment:
    loader = PackageLoader("fastrcnn.reporting")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters |= {"figure": tables.figure, "threshold": _threshold_text}
    environment.globals["tables"] = tables
    return environment


def _threshold_text(threshold: float) -> str:
    """Rounded down, so that typing it in keeps the detection that set it."""
    return tables.figure(np.floor(threshold * 1000) / 1000)


def _losses(lost_ap: Sequence[NDArray[np.float64]]) -> list[dict[str, Any]]:
    """Each cause's advice, with the AP that it costs as a mean over the given classes."""
    if not lost_ap:
        return []
    return [ADVICE[cause]._asdict() | {"ap": ap} for cause, ap in zip(Cause, np.mean(lost_ap, axis=0), strict=True)]


def _classes(diagnosis: Diagnosis) -> list[dict[str, Any]]:
    """The classes that have objects, weakest first."""
    classes = [
        {
            "name": name,
            "outline": _outline(curve),
            "best": best_f1(curve),
            "losses": _losses([diagnosis.lost_ap[name]]),
        }
        for name, curve in diagnosis.curves.items()
    ]
    return sorted(classes, key=lambda each: diagnosis.curves[each["name"]].area_ap)


def _outline(curve: Curve) -> str:
    """An SVG path around the area that is the AP, in a square of side 100, with at most 200 steps."""
    steps = np.unique(np.round(curve.recall * 200), return_index=True)[1]
    corners = zip(100 * (1 - curve.envelope[steps]), 100 * curve.recall[steps], strict=True)
    return "M0 100" + "".join(f"V{y:.1f}H{x:.1f}" for y, x in corners) + "V100Z"


def _confusion(classes: Sequence[str], counts: NDArray[np.int64]) -> dict[str, Any]:
    """The matrix without its empty classes and with "none" last, and the commonest mix-ups of two classes."""
    used = [label for label in range(1, len(counts)) if counts[label].any() or counts[:, label].any()]
    cells = counts[np.ix_([*used, 0], [*used, 0])]
    names = [classes[label - 1] for label in used]
    mixups = [(int(cells[i, j]), names[i], names[j]) for i, j in np.argwhere(cells[:-1, :-1]) if i != j]
    return {"names": names, "rows": cells.tolist(), "mixups": sorted(mixups, reverse=True)[:COMMON_MIXUPS]}


def _picture(mistakes: Mistakes) -> dict[str, Any]:
    """Only the mistakes are drawn: among all the right boxes of a crowded image they can't be seen."""
    truth, jpeg = replace(mistakes.image, difficult=~mistakes.missed), io.BytesIO()
    drawn = draw_detections(load_reduced(truth, PICTURE_SIDE), mistakes.false, truth, PICTURE_SIDE)
    drawn.save(jpeg, "JPEG", quality=85, subsampling=0)
    return {
        "name": truth.path.name,
        "jpeg": base64.b64encode(jpeg.getvalue()).decode(),
        "false": len(mistakes.false),
        "missed": mistakes.missed.sum(),
    }
