import json

import pytest

from fastrcnn.errors import UserError
from fastrcnn.reporting.score import score
from tests.data.writers import YOLO_BOX, picture, write

BOXES = [{"image_id": 12345678901, "category_id": 90, "bbox": [x, 10.5, 20.25, 30]} for x in (0, 50.1)]


@pytest.fixture
def labels(tmp_path):
    """A COCO file whose images don't exist."""
    content = {
        "images": [{"id": 12345678901, "file_name": "absent.jpg", "width": 100, "height": 100}],
        "categories": [{"id": 90, "name": "cat"}],
        "annotations": [box | {"id": 0} for box in BOXES],
    }
    (tmp_path / "labels.json").write_text(json.dumps(content))
    return tmp_path / "labels.json"


@pytest.mark.parametrize(("found", "ap"), [(0, 0), (1, 0.5), (2, 1)])
def test_score_needs_no_images_and_prints_the_table(tmp_path, labels, capsys, found, ap):
    (tmp_path / "results.json").write_text(json.dumps([box | {"score": 0.9} for box in BOXES[:found]]))
    metrics = score(labels, tmp_path / "results.json")
    assert metrics["voc_map"] == metrics["coco_ar100"] == ap
    assert f"{ap:.3f}" in capsys.readouterr().out


def test_what_the_reader_noticed_is_said(tmp_path, labels, capsys):
    labels.write_text(json.dumps(json.loads(labels.read_text()) | {"annotations": []}))
    (tmp_path / "results.json").write_text("[]")
    assert score(labels, tmp_path / "results.json")["coco_ap"] is None
    assert "no objects" in capsys.readouterr().out


def test_missing_detections_are_named(tmp_path, labels):
    with pytest.raises(UserError, match=r"absent\.json does not exist"):
        score(labels, tmp_path / "absent.json")


def test_a_class_spelt_in_two_ways_keeps_both_its_ids(tmp_path, labels):
    boxes = [BOXES[0], BOXES[1] | {"category_id": 3}]
    twins = {"categories": [{"id": 90, "name": "a  cat"}, {"id": 3, "name": "A cat"}], "annotations": boxes}
    labels.write_text(json.dumps(json.loads(labels.read_text()) | twins))
    (tmp_path / "results.json").write_text(json.dumps([box | {"score": 0.9} for box in boxes]))
    assert score(labels, tmp_path / "results.json")["coco_ap"] == 1


def test_an_area_of_zero_is_unknown_and_not_small(tmp_path, labels):
    box = BOXES[0] | {"bbox": [0, 0, 50, 50]}
    labels.write_text(json.dumps(json.loads(labels.read_text()) | {"annotations": [box | {"area": 0}]}))
    (tmp_path / "results.json").write_text(json.dumps([box | {"score": 0.9}]))
    metrics = score(labels, tmp_path / "results.json")
    assert (metrics["coco_ap_small"], metrics["coco_ap_medium"]) == (None, 1)


def test_yolo_classes_are_numbered_in_their_own_order(tmp_path):
    picture(tmp_path / "images/a.jpg")
    write(tmp_path / "labels/a.txt", f"0 {YOLO_BOX}")
    write(tmp_path / "data.yaml", "val: images\nnames: [dog, cat]")
    write(tmp_path / "r.json", json.dumps([{"image_id": "a", "category_id": 1, "bbox": [10, 20, 40, 40], "score": 1}]))
    assert score(tmp_path / "data.yaml", tmp_path / "r.json")["per_class"]["dog"]["coco_ap"] == 1
