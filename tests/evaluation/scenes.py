"""Small labelled sets and detections for tests."""

from pathlib import Path

import numpy as np

from fastrcnn.evaluation.overlap import box_areas
from fastrcnn.structures import Annotations, Detections, LabelledSet

CLASSES = ("cat", "<b>a/b</b>", "traffic_light", "light")


def annotated(boxes, labels, image_id=1, difficult=(), crowd=()):
    """A 300×200 image; `difficult` and `crowd` list the objects that are."""
    boxes, index = np.array(boxes, np.float32).reshape(-1, 4), np.arange(len(labels))
    flags = np.isin(index, difficult), np.isin(index, crowd)
    labels = np.array(labels, np.int64)
    return Annotations(image_id, Path(f"{image_id}.png"), 300, 200, boxes, labels, *flags, box_areas(boxes))


def detected(boxes, scores, labels, classes=CLASSES):
    boxes = np.array(boxes, np.float32).reshape(-1, 4)
    return Detections(boxes, np.array(scores, np.float32), np.array(labels, np.int64), classes)


def random_boxes(rng, count):
    """On a coarse grid, so that equal overlaps, and those exactly on a threshold, are common."""
    corners = rng.integers(0, 8, (count, 2)) * 8
    return np.hstack([corners, corners + rng.integers(1, 17, (count, 2)) * 8])


def random_scene(seed, images=25, difficult=0.0, crowd=0.1, clutter=12):
    """Crowds, empty images, unsorted ids and tied scores. The last class has detections but no objects."""
    rng = np.random.default_rng(seed)
    truths, detections = [], []
    for image_id in rng.permutation(images).tolist():
        count = rng.integers(0, 9)
        flags = [np.flatnonzero(rng.random(count) < share) for share in (difficult, crowd)]
        truth = annotated(random_boxes(rng, count), rng.integers(1, 4, count), image_id, *flags)
        copies, stray = rng.integers(0, max(count, 1), 2 * count), rng.integers(0, clutter)
        near = truth.boxes[copies] + rng.integers(-2, 3, (len(copies), 4)) * 2
        labels = np.append(truth.labels[copies], rng.integers(1, 5, stray))
        scores = np.sort(rng.integers(1, 21, len(labels)) / 20)[::-1]
        order = np.argsort(rng.random(len(labels)) + (np.arange(len(labels)) >= len(copies)) / 2)
        truths.append(truth)
        detections.append(detected(np.vstack([near, random_boxes(rng, stray)])[order], scores, labels[order]))
    return LabelledSet(CLASSES, truths), detections


def truth_as_detections(labelled):
    return [detected(each.boxes, np.ones(len(each.labels)), each.labels, labelled.classes) for each in labelled.images]
