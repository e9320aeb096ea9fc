"""The evaluation report: one HTML file that says how good a detector is, why it fails and what to change."""

import base64
import io
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from numpy.typing import NDArray

from fastrcnn.evaluation.errors import Cause, Diagnosis, Mistakes, diagnose
from fastrcnn.evaluation.recall import proposal_recall
from fastrcnn.evaluation.threshold import best_f1
from fastrcnn.evaluation.voc import Curve
from fastrcnn.reporting import tables
from fastrcnn.reporting.drawing import draw_detections, load_reduced
from fastrcnn.structures import Detections, LabelledSet
from fastrcnn.system.storage import write_json, write_text
from fastrcnn.system.threads import map_ahead

PICTURE_SIDE = 720
PICTURES = 12
COMMON_MIXUPS = 8
MISTAKES_FILE = "mistakes.json"


class Advice(NamedTuple):
    title: str
    colour: str
    meaning: str
    remedy: str  # settings are between backticks


TIGHTER_BOXES = (
    "Raise `train.steps` or, for small objects, `images.short_sides`. If this isn't `best`, train that. "
    "`fastrcnn audit` finds labels that are loose themselves."
)
LOOSE_BOX = Advice(
    "Loose box",
    "#f3d04e",
    "Found at IoU 0.5, but not at all of COCO's stricter thresholds, up to 0.95.",
    f"Check that the labels are drawn tightly, and all alike. {TIGHTER_BOXES}",
)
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
        TIGHTER_BOXES,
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
        "Raise `train.steps` or try a stronger `model.backbone`. If objects overlap one another, raise `test.nms_iou`.",
    ),
    Cause.NO_PROPOSAL: Advice(
        "Missed by the proposals",
        "#e0504a",
        "No proposal reached IoU 0.5 with the object, and no detection did.",
        "With selective search, set `proposals.mode=quality` and raise `proposals.limit`, or train `best`. "
        "With learned proposals, raise `train.steps` or, for small objects, `images.short_sides`.",
    ),
}


def write_report(
    path: Path,
    labelled: LabelledSet,
    detections: Sequence[Detections],
    metrics: dict[str, Any],
    overlaps: Sequence[NDArray[np.floating]],
    title: str,
    data: str,
) -> None:
    """Write the page and, beside it, the list of all mistakes.

    `metrics` is from `compute_metrics`, `overlaps` holds each image's `best_overlaps`, and `data` names `labelled`.
    """
    diagnosis = diagnose(labelled, detections, overlaps)
    lost_ap = {name: _lost_coco_ap(lost, metrics["per_class"][name]) for name, lost in diagnosis.lost_ap.items()}
    template = _templates().get_template("report.html.jinja")
    page = template.render(
        title=title,
        data=data,
        image_count=len(labelled.images),
        metrics=metrics,
        recall=proposal_recall(labelled, overlaps),
        best=diagnosis.best,
        losses=_losses(list(lost_ap.values())),
        classes=_classes(labelled.classes, diagnosis, lost_ap),
        confusion=_confusion(labelled.classes, diagnosis.confusion),
        worst=list(map_ahead(_picture, diagnosis.mistakes[:PICTURES])),
        mistake_count=sum(map(len, diagnosis.mistakes)),
        mistakes_file=MISTAKES_FILE,
    )
    write_text(path, page)
    write_json(path.with_name(MISTAKES_FILE), [row for each in diagnosis.mistakes for row in _rows(each)])


def _templates() -> Environment:
    loader = PackageLoader("fastrcnn.reporting")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters |= {"metric": tables.format_metric, "threshold": _threshold_text}
    environment.globals["tables"] = tables
    return environment


def _threshold_text(threshold: float) -> str:
    """Rounded down, so that typing it in keeps every detection above it."""
    return tables.format_metric(np.floor(threshold * 1000) / 1000)


def _lost_coco_ap(lost_voc_ap: NDArray[np.float64], own: dict[str, Any]) -> NDArray[np.float64]:
    """What each cause, and then loose boxes, cost one class. They add up to 1 − its COCO AP."""
    # COCO's AP50 samples the curve that VOC's integrates, so the two differ a little.
    shares = lost_voc_ap / lost_voc_ap.sum() if lost_voc_ap.any() else np.equal(list(Cause), Cause.MISSED)
    return np.append(shares * (1 - own["coco_ap50"]), own["coco_ap50"] - own["coco_ap"])


def _losses(lost_ap: Sequence[NDArray[np.float64]]) -> list[dict[str, Any]]:
    """Each cause's advice, with the AP that it costs as a mean over the given classes."""
    if not lost_ap:
        return []
    advice = [*(ADVICE[cause] for cause in Cause), LOOSE_BOX]
    return [each._asdict() | {"ap": ap} for each, ap in zip(advice, np.mean(lost_ap, axis=0), strict=True)]


def _classes(names: Sequence[str], diagnosis: Diagnosis, lost_ap: dict[str, NDArray]) -> list[dict[str, Any]]:
    """The classes that have objects, weakest first."""
    classes = []
    for label, name in enumerate(names, 1):
        if name in lost_ap:
            true, detected = diagnosis.confusion[label, label], diagnosis.confusion[:, label].sum()
            classes.append(
                {
                    "name": name,
                    "outline": _outline(diagnosis.curves[name]),
                    "best": best_f1(diagnosis.curves[name]),
                    "precision": true / detected if detected else None,
                    "recall": true / diagnosis.confusion[label].sum(),
                    "losses": _losses([lost_ap[name]]),
                }
            )
    return sorted(classes, key=lambda each: -lost_ap[each["name"]].sum())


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


def _rows(mistakes: Mistakes) -> Iterator[dict[str, Any]]:
    image, false = mistakes.image, mistakes.false
    for cause, name, score, box in zip(mistakes.causes, false.names, false.scores, false.boxes, strict=True):
        kind = ADVICE[Cause(cause)].title.lower()
        yield {"image": str(image.path), "kind": kind, "label": name, "score": float(score), "box": box.tolist()}
    for label, box in zip(image.labels[mistakes.missed], image.boxes[mistakes.missed], strict=True):
        name = false.classes[label - 1]
        yield {"image": str(image.path), "kind": "missed", "label": name, "score": None, "box": box.tolist()}
