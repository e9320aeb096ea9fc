"""Detections in the two official results formats, whose boxes are in the frame that the labels were drawn in."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fastrcnn.data.orientation import as_labelled, upright
from fastrcnn.errors import UserError
from fastrcnn.evaluation.result_rows import category_ids, read_json_rows, read_voc_rows
from fastrcnn.evaluation.voc import FiledDetections
from fastrcnn.evaluation.voc_files import file_spellings
from fastrcnn.structures import Detections, LabelledSet
from fastrcnn.system.console import say
from fastrcnn.system.storage import write_json, write_text


def write_results(folder: Path, labelled: LabelledSet, detections: Sequence[Detections]) -> list[Path]:
    """Write `coco_results.json` and `voc_results/`, and return the files. Unrounded, they give the same metrics."""
    ids = category_ids(labelled)
    coco_rows = []
    voc_lines: dict[str, list[str]] = {name: [] for name in labelled.classes}
    for image_id, name, score, (x1, y1, x2, y2) in _each_detection(labelled, detections):
        # The name is there for labels that don't number their classes, or that lack one of the detector's.
        category = {"category_id": ids[name], "category_name": name}
        coco_rows.append({"image_id": image_id, **category, "bbox": [x1, y1, x2 - x1, y2 - y1], "score": score})
        voc_lines[name].append(f"{image_id} {score} {x1 + 1} {y1 + 1} {x2} {y2}\n")
    paths = [folder / "coco_results.json"]
    write_json(paths[0], coco_rows, indent=None)
    for name, spelling in file_spellings(labelled.classes).items():
        paths.append(folder / "voc_results" / f"comp4_det_test_{spelling}.txt")
        write_text(paths[-1], "".join(voc_lines[name]))
    return paths


def read_results(path: Path, labelled: LabelledSet) -> list[Detections]:
    """Each image's detections, from a JSON file or a folder of VOC results files."""
    if not path.exists():
        raise UserError(f"{path} does not exist. Give a JSON file of detections, or a folder of VOC results files.")
    rows = read_voc_rows(path, labelled) if path.is_dir() else read_json_rows(path, labelled)
    table: NDArray = np.fromiter(rows, np.dtype((np.float64, 7)))
    images, labels, scores, boxes = table[:, 0], table[:, 1].astype(np.int64), table[:, 2], table[:, 3:]
    _check_inverted(path, boxes)
    order = np.lexsort((-scores, images))
    groups = np.split(order, np.searchsorted(images[order], np.arange(1, len(labelled.images))))
    return [
        FiledDetections(upright(boxes[own], image).astype(np.float32), scores[own], labels[own], labelled.classes, own)
        for image, own in zip(labelled.images, groups, strict=True)
    ]


def _check_inverted(path: Path, boxes: NDArray[np.float64]) -> None:
    """A detector may invert a few boxes, which overlap nothing. Many mean that the file has another convention."""
    inverted = np.count_nonzero((boxes[:, 2:] < boxes[:, :2]).any(axis=1))
    found = f"{path}: {inverted:,} of {len(boxes):,} boxes have a negative width or height."
    if inverted > max(3, 0.1 * len(boxes)):
        raise UserError(f"{found} Are sizes and corners mixed up? VOC results hold corners, and COCO's x, y, w, h.")
    if inverted:
        say(f"{found} They count as false detections.")


def _each_detection(
    labelled: LabelledSet, detections: Sequence[Detections]
) -> Iterator[tuple[int | str, str, float, list[float]]]:
    for image, found in zip(labelled.images, detections, strict=True):
        boxes = as_labelled(found.boxes.astype(np.float64), image)
        for name, score, box in zip(found.names, found.scores.tolist(), boxes.tolist(), strict=True):
            yield image.image_id, name, score, box
