import tracemalloc

import numpy as np
import pytest

from fastrcnn.evaluation.errors import Cause, diagnose
from fastrcnn.evaluation.metrics import compute_metrics
from fastrcnn.evaluation.recall import best_overlaps
from fastrcnn.evaluation.threshold import OperatingPoint, best_f1, best_f1_threshold
from fastrcnn.evaluation.voc import Curve
from fastrcnn.structures import LabelledSet
from tests.evaluation.scenes import CLASSES, annotated, detected, random_scene

FIRST, SECOND, OTHER_CLASS = [0, 0, 50, 50], [100, 0, 150, 50], [200, 0, 250, 50]
LABELLED = LabelledSet(CLASSES, [annotated([FIRST, SECOND, OTHER_CLASS], [1, 1, 2])])


def only(cause, ap):
    return pytest.approx([ap if each == cause else 0 for each in Cause])


@pytest.mark.parametrize(
    ("box", "cause"),
    [
        (FIRST, Cause.DUPLICATE),
        (OTHER_CLASS, Cause.WRONG_CLASS),
        ([100, 0, 115, 50], Cause.POOR_BOX),
        ([0, 100, 50, 150], Cause.BACKGROUND),
    ],
)
def test_a_false_detection_costs_the_objects_ranked_below_it(box, cause):
    found = detected([FIRST, box, SECOND], [0.9, 0.8, 0.7], [1, 1, 1])
    assert diagnose(LABELLED, [found], [np.ones(3)]).lost_ap["cat"] == only(cause, (1 - 2 / 3) / 2)


@pytest.mark.parametrize(
    ("box", "label", "score", "proposal_overlap", "cause"),
    [
        (SECOND, 2, 0.9, 0.8, Cause.WRONG_CLASS),
        ([100, 0, 115, 50], 1, 0.9, 0.8, Cause.POOR_BOX),
        (SECOND, 2, 0.01, 0.5, Cause.MISSED),
        ([100, 0, 115, 50], 1, 0.9, 0.4, Cause.NO_PROPOSAL),
    ],
)
def test_an_unfound_object_loses_its_share_to_one_cause(box, label, score, proposal_overlap, cause):
    found = detected([FIRST, box], [0.9, score], [1, label])
    overlaps = np.array([0.3, proposal_overlap, 1])  # regression rescued the first object
    assert diagnose(LABELLED, [found], [overlaps]).lost_ap["cat"] == only(cause, 1 / 2)


@pytest.mark.parametrize("seed", range(3))
def test_losses_and_counts_add_up(seed):
    labelled, detections = random_scene(seed, difficult=0.2)
    diagnosis = diagnose(labelled, detections, [np.linspace(0, 1, len(image.labels)) for image in labelled.images])
    per_class = compute_metrics(labelled, detections)["per_class"]
    kept = {name: 1 - lost.sum() for name, lost in diagnosis.lost_ap.items()}
    assert kept == pytest.approx({name: per_class[name]["voc_ap"] for name in CLASSES[:3]})
    confusion, true = diagnosis.confusion, diagnosis.confusion.trace()
    assert confusion[1:].sum(axis=1).tolist() == [per_class[name]["objects"] for name in CLASSES]
    assert true / confusion[:, 1:].sum() == pytest.approx(diagnosis.best.precision)


def test_the_worst_images_come_first_with_only_their_mistakes():
    labelled = LabelledSet(CLASSES, [annotated([FIRST, SECOND], [1, 1], name) for name in ("good", "poor", "worst")])
    boxes = [FIRST, SECOND], [FIRST], [OTHER_CLASS, SECOND]
    detections = [detected(each, [0.9] * len(each), [1] * len(each)) for each in boxes]
    worst = diagnose(labelled, detections, [np.ones(2)] * 3).mistakes
    assert [(each.image.image_id, each.false.boxes.tolist(), each.missed.tolist()) for each in worst] == [
        ("worst", [OTHER_CLASS], [True, False]),
        ("poor", [], [False, True]),
    ]


def test_an_object_is_confused_once():
    found = detected([OTHER_CLASS, OTHER_CLASS, FIRST], [0.9, 0.8, 0.7], [1, 1, 1])
    confusion = diagnose(LABELLED, [found], [np.ones(3)]).confusion
    assert confusion[:3, :3].tolist() == [[0, 1, 0], [1, 1, 0], [0, 1, 0]]


def test_the_best_threshold_does_not_part_equal_scores():
    curve = Curve.of(np.array([0.9, 0.5, 0.5, 0.5, 0.5]), np.array([True, True, False, False, False]), objects=2)
    assert best_f1(curve) == OperatingPoint(threshold=0.7, precision=1, recall=0.5, f1=2 / 3)


@pytest.mark.parametrize(
    ("boxes", "scores", "threshold"),
    [
        ([FIRST, SECOND, FIRST], [1, 0.75, 0.25], 0.5),
        ([FIRST, SECOND], [1, 0.75], 0.375),
        ([FIRST, FIRST, FIRST, SECOND, FIRST], [1, 0.9, 0.8, 0.75, 0.25], 0.5),  # as good as 0.95, and safer
        ([OTHER_CLASS], [1], None),
        ([], [], None),
    ],
)
def test_the_best_threshold_lies_midway_between_scores(boxes, scores, threshold):
    labelled = LabelledSet(CLASSES, [annotated([FIRST, SECOND], [1, 1])])
    assert best_f1_threshold(labelled, [detected(boxes, scores, [1] * len(boxes))]) == threshold


def test_memory_follows_the_objects_of_a_crowded_image():
    corners = 12 * np.indices((60, 50)).reshape(2, -1).T
    boxes = np.hstack([corners, corners + 10])
    labelled = LabelledSet(CLASSES, [annotated(boxes, [1] * 3000)])
    found = detected(np.vstack([boxes, boxes + 1]), np.linspace(1, 0, 6000), [1] * 6000)
    tracemalloc.start()
    overlaps = best_overlaps(labelled.images[0], found.boxes[3000:])
    metrics, diagnosis = compute_metrics(labelled, [found]), diagnose(labelled, [found], [overlaps])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (metrics["coco_ap"], diagnosis.best.f1) == (1, 1)
    assert overlaps == pytest.approx(np.full(3000, 81 / 119))
    assert peak < 3000 * 6000  # under a byte for each pair
