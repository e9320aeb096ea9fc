import json
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from pycocotools import mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from fastrcnn.evaluation.metrics import compute_metrics, precision_recall_curves
from fastrcnn.structures import LabelledSet, Problem
from tests.evaluation.scenes import CLASSES, annotated, detected, random_scene, truth_as_detections

STATS = "ap ap50 ap75 ap_small ap_medium ap_large ar1 ar10 ar100 ar_small ar_medium ar_large"


def xywh(box):
    x1, y1, x2, y2 = box.tolist()
    return [x1, y1, x2 - x1, y2 - y1]


def stock_coco(labelled, detections):
    objects = [
        {"image_id": image.image_id, "category_id": int(label), "bbox": xywh(box), "area": area, "iscrowd": int(crowd)}
        | {"ignore": int(ignore)}
        for image in labelled.images
        for box, label, area, crowd, ignore in zip(
            image.boxes, image.labels, image.areas, image.crowd, image.difficult, strict=True
        )
    ]
    rows = [
        {"image_id": image.image_id, "category_id": int(label), "bbox": xywh(box), "score": float(score)}
        for image, found in zip(labelled.images, detections, strict=True)
        for box, label, score in zip(found.boxes, found.labels, found.scores, strict=True)
    ]
    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": image.image_id} for image in labelled.images],
        "categories": [{"id": label + 1} for label in range(len(labelled.classes))],
        "annotations": [each | {"id": number} for number, each in enumerate(objects, 1)],
    }
    truth.createIndex()
    evaluator = COCOeval(truth, truth.loadRes(rows), "bbox")
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()
    return evaluator


def plain_voc(labelled, detections, label):
    """The protocol, one detection at a time and in exact fractions."""
    rows = [
        (score, image, box)
        for image, found in zip(labelled.images, detections, strict=True)
        for box, score in zip(found.boxes[found.labels == label], found.scores[found.labels == label], strict=True)
    ]
    total = sum(int((~image.ignored[image.labels == label]).sum()) for image in labelled.images)
    taken, points = set(), []
    for _, image, box in sorted(rows, key=lambda row: -row[0]):
        own = np.flatnonzero(image.labels == label)
        overlaps = [mask.iou([xywh(box)], [xywh(image.boxes[index])], [0])[0, 0] for index in own]
        if overlaps and max(overlaps) >= 0.5:
            if image.ignored[own[np.argmax(overlaps)]]:
                continue
            taken.add((image.image_id, np.argmax(overlaps)))
        points.append((Fraction(len(taken), total), len(taken) / (len(points) + 1)))

    def best(recall):
        return max((precision for reached, precision in points if reached >= recall), default=0)

    eleven_point = np.mean([best(Fraction(tenth, 10)) for tenth in range(11)])
    return eleven_point, np.mean([best(Fraction(found + 1, total)) for found in range(total)])


@pytest.mark.parametrize(("seed", "images", "clutter"), [(0, 25, 12), (1, 25, 12), (2, 40, 3), (3, 6, 900)])
def test_coco_metrics_equal_stock_pycocotools(seed, images, clutter):
    scene = random_scene(seed, images, clutter=clutter)
    metrics, stock = compute_metrics(*scene), stock_coco(*scene)
    expected = [None if value < 0 else value for value in stock.stats]
    assert [metrics[f"coco_{key}"] for key in STATS.split()] == pytest.approx(expected, abs=1e-11)
    assert metrics["per_class"]["cat"]["coco_ap90"] == pytest.approx(stock.eval["precision"][8, :, 0, 0, 2].mean())


@pytest.mark.parametrize("seed", range(3))
def test_voc_metrics_equal_the_plain_protocol(seed):
    scene = random_scene(seed, difficult=0.2)
    metrics = compute_metrics(*scene)
    expected = np.array([plain_voc(*scene, label) for label in (1, 2, 3)])
    per_class = [[metrics["per_class"][name][key] for key in ("voc07_ap", "voc_ap")] for name in CLASSES[:3]]
    np.testing.assert_allclose(per_class, expected)
    np.testing.assert_allclose([metrics["voc07_map"], metrics["voc_map"]], expected.mean(axis=0))


def row_of_boxes(count):
    return [[2 * index, 0, 2 * index + 2, 2] for index in range(count)]


def test_a_recall_of_exactly_three_tenths_counts():
    labelled = LabelledSet(CLASSES, [annotated(row_of_boxes(10), [1] * 10)])
    metrics = compute_metrics(labelled, [detected(row_of_boxes(3), [0.9] * 3, [1] * 3)])
    assert metrics["voc07_map"] == pytest.approx(4 / 11)


@pytest.mark.parametrize("ids", [(0, 1), ("b", "a 1"), (12345678901, "x"), (7, 7)])
@pytest.mark.parametrize(("objects", "cap"), [(1, 100), (100, 100), (150, 300)])
def test_truth_scores_exactly_one(ids, objects, cap):
    images = [annotated(row_of_boxes(objects), [1] * objects, ids[0]), annotated(row_of_boxes(1), [2], ids[1])]
    labelled = LabelledSet(CLASSES, images)
    metrics = compute_metrics(labelled, truth_as_detections(labelled))
    assert {metrics[key] for key in ("voc07_map", "voc_map", "coco_ap", "coco_ap90", "coco_ar100")} == {1.0}
    assert metrics["coco_max_detections"] == cap


def test_no_detections_score_zero_in_silence(capsys):
    labelled, detections = random_scene(0)
    metrics = compute_metrics(labelled, [found.above(2) for found in detections])
    assert metrics["voc07_map"] == metrics["voc_map"] == metrics["coco_ap"] == metrics["coco_ar100"] == 0
    assert capsys.readouterr().out == ""


def test_metrics_without_objects_are_none():
    metrics = compute_metrics(LabelledSet(CLASSES, [annotated([], [])]), [detected([[0, 0, 5, 5]], [0.5], [1])])
    assert metrics["voc_map"] is metrics["coco_ap"] is metrics["per_class"]["cat"]["coco_ap50"] is None
    assert json.loads(json.dumps(metrics, allow_nan=False)) == metrics


def test_a_difficult_object_is_ignored_but_is_no_crowd():
    image = annotated([[0, 0, 100, 100], [200, 0, 250, 50]], [1, 1], difficult=[0])
    found = detected([[0, 0, 100, 100], [10, 10, 20, 20], [200, 0, 250, 50]], [0.9, 0.8, 0.7], [1, 1, 1])
    as_crowd = replace(image, difficult=image.crowd, crowd=image.difficult)
    assert compute_metrics(LabelledSet(CLASSES, [image]), [found])["coco_ap"] == 0.5
    assert compute_metrics(LabelledSet(CLASSES, [as_crowd]), [found])["coco_ap"] == 1.0


def test_curves_follow_the_scores():
    labelled = LabelledSet(CLASSES, [annotated(row_of_boxes(2), [1, 1])])
    first, second = row_of_boxes(2)
    curves = precision_recall_curves(labelled, [detected([first, first, second], [1, 0.5, 0.25], [1, 1, 1])])
    assert list(curves) == ["cat"]
    assert curves["cat"].scores.tolist() == [1, 0.5, 0.25]
    assert curves["cat"].precision.tolist() == [1, 1 / 2, 2 / 3]
    assert curves["cat"].recall.tolist() == [0.5, 0.5, 1]


def test_the_ignore_of_a_coco_file_counts_only_in_voc_ap():
    labelled, detections = random_scene(0, difficult=0.3)
    from_coco = replace(labelled, images=[replace(image, from_coco=True) for image in labelled.images])
    metrics, as_voc = compute_metrics(from_coco, detections), compute_metrics(labelled, detections)
    assert metrics["coco_ap"] == pytest.approx(stock_coco(from_coco, detections).stats[0], abs=1e-11)
    assert metrics["coco_ap"] != as_voc["coco_ap"] and metrics["voc_map"] == as_voc["voc_map"]


def test_halving_a_crowded_image_changes_nothing(monkeypatch):
    scene = random_scene(4, images=8, difficult=0.2)
    whole = compute_metrics(*scene)
    monkeypatch.setattr("fastrcnn.evaluation.overlap.PAIRS_AT_ONCE", 2)
    assert compute_metrics(*scene) == whole


def test_the_problems_of_the_scored_set_are_kept_with_their_counts():
    labelled, detections = random_scene(0)
    problems = [Problem("object dropped", f"{name}.xml", "'kat' is unknown.") for name in "ab"]
    assert compute_metrics(labelled, detections)["notes"] == []
    notes = compute_metrics(replace(labelled, problems=problems), detections)["notes"]
    assert notes == ["2 × object dropped, such as a.xml: 'kat' is unknown."]
