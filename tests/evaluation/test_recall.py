import numpy as np
import pytest
from pycocotools import mask

from fastrcnn.evaluation.recall import best_overlaps, proposal_recall
from fastrcnn.structures import LabelledSet
from tests.evaluation.scenes import CLASSES, annotated, random_boxes


def test_best_overlaps_equal_pycocotools_over_many_proposals():
    rng = np.random.default_rng(0)
    objects, proposals = random_boxes(rng, 200), random_boxes(rng, 3000)
    sized = [np.hstack([each[:, :2], each[:, 2:] - each[:, :2]]).astype(float) for each in (objects, proposals)]
    best = best_overlaps(annotated(objects, [1] * 200), proposals.astype(np.float32))
    np.testing.assert_allclose(best, mask.iou(*sized, [0] * 3000).max(axis=1))


def test_no_proposals_and_no_objects():
    image, empty = annotated([[0, 0, 5, 5]], [1]), annotated([], [])
    assert best_overlaps(image, empty.boxes).tolist() == [0]
    assert best_overlaps(empty, image.boxes).tolist() == []


def test_recall_by_class_and_size_leaves_out_ignored_objects():
    image = annotated([[0, 0, 10, 10], [0, 0, 100, 100], [0, 0, 100, 100], [0, 0, 50, 50]], [1, 1, 2, 2], crowd=[3])
    recall = proposal_recall(LabelledSet(CLASSES, [image]), [np.array([0.2, 0.5, 0.8, 0.0])])
    assert [recall["recall50"], recall["recall70"], recall["mean_best_overlap"]] == pytest.approx([2 / 3, 1 / 3, 0.5])
    assert [each["recall50"] for each in recall["per_class"].values()] == [0.5, 1, None, None]
    assert [each["recall70"] for each in recall["per_size"].values()] == [0, None, 0.5]
