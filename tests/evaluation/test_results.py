import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from fastrcnn.errors import UserError
from fastrcnn.evaluation.metrics import compute_metrics
from fastrcnn.evaluation.results import read_results, write_results
from fastrcnn.structures import LabelledSet
from tests.evaluation.scenes import CLASSES, annotated, detected, random_scene

FORMATS = ["coco_results.json", "voc_results"]
BOX = [10, 20, 50, 80]
ONE_CAT = LabelledSet(("cat",), [annotated([BOX], [1], "000114")], {7: "cat"})
COCO_ROW = {"image_id": "000114", "category_id": 7, "bbox": [10, 20, 40, 60], "score": 0.5}


def read_coco(tmp_path, text, labelled=ONE_CAT):
    (tmp_path / "results.json").write_text(text, encoding="utf-8")
    return read_results(tmp_path / "results.json", labelled)


def read_voc(tmp_path, text, name="comp4_det_test_cat.txt", labelled=ONE_CAT):
    (tmp_path / name).write_bytes(text.encode())
    return read_results(tmp_path, labelled)


@pytest.mark.parametrize("name", FORMATS)
def test_what_was_written_reads_back_and_scores_the_same(tmp_path, name):
    labelled, detections = random_scene(0, difficult=0.1)
    images = [replace(each, image_id=f"my  photo {each.image_id}", label_orientation=6) for each in labelled.images]
    labelled = replace(labelled, images=images, categories={90: "cat", 0: "light"})
    detections = [replace(found, boxes=found.boxes * np.float32(1.0137)) for found in detections]
    write_results(tmp_path, labelled, detections)
    again = read_results(tmp_path / name, labelled)
    assert compute_metrics(labelled, again) == compute_metrics(labelled, detections)
    for written, read in zip(detections, again, strict=True):
        assert sorted(read.boxes.tolist()) == sorted(written.boxes.tolist())


def test_files_are_in_the_official_formats(tmp_path):
    write_results(tmp_path, ONE_CAT, [detected([BOX], [0.5], [1], ONE_CAT.classes)])
    assert json.loads((tmp_path / "coco_results.json").read_text()) == [COCO_ROW | {"category_name": "cat"}]
    assert (tmp_path / "voc_results/comp4_det_test_cat.txt").read_text() == "000114 0.5 11.0 21.0 50.0 80.0\n"


def test_any_class_name_makes_one_file_in_the_folder(tmp_path):
    classes = ("a/b", "a%2Fb", "../up", "猫 cat", "v1.2", "K", "k", "猫" * 90, "/" * 90, "x" * 300, "x" * 301)
    labelled = LabelledSet(classes, [annotated([], [])])
    found = detected([BOX] * 11, np.linspace(1, 0, 11), range(1, 12), classes)
    written = write_results(tmp_path, labelled, [found])
    assert set(written) == {tmp_path / "coco_results.json", *(tmp_path / "voc_results").iterdir()}
    assert len({path.name.casefold() for path in written}) == 1 + 11
    for name in FORMATS:
        assert read_results(tmp_path / name, labelled)[0].names == list(classes)


@pytest.mark.parametrize("orientation", [1, 5, 6, 7, 8])
def test_boxes_are_written_in_the_frame_of_the_labels(tmp_path, orientation):
    stored = Image.new("L", (300, 200))
    stored.paste(255, BOX)
    stored.getexif()[ExifTags.Base.Orientation] = orientation
    upright = ImageOps.exif_transpose(stored)
    image = replace(ONE_CAT.images[0], width=upright.width, height=upright.height, label_orientation=orientation)
    write_results(tmp_path, replace(ONE_CAT, images=[image]), [detected([upright.getbbox()], [0.5], [1])])
    assert json.loads((tmp_path / "coco_results.json").read_text())[0]["bbox"] == COCO_ROW["bbox"]


@pytest.mark.parametrize("name", FORMATS)
def test_a_class_that_the_labels_lack_is_said_and_shifts_no_other(tmp_path, name, capsys):
    trained_on = LabelledSet(("ant", "cat"), ONE_CAT.images)
    write_results(tmp_path, trained_on, [detected([BOX, BOX], [1, 0.5], [1, 2], trained_on.classes)])
    (found,) = read_results(tmp_path / name, replace(ONE_CAT, categories={}))
    assert (found.names, found.scores.tolist()) == (["cat"], [0.5])
    assert "ant" in capsys.readouterr().out.split("no such class")[1]


@pytest.mark.parametrize(("scores", "ap"), [((0.5, 0.5), 1), ((0.5, 0.5 + 1e-12), 0.5)])
def test_the_order_of_the_file_settles_only_exact_ties(tmp_path, scores, ap):
    labelled = LabelledSet(("cat",), [annotated([], [], "a"), annotated([BOX], [1], "b")])
    found = read_voc(tmp_path, "b {} 11 21 50 80\na {} 11 21 50 80\n".format(*scores), labelled=labelled)
    assert compute_metrics(labelled, found)["voc_map"] == ap


@pytest.mark.parametrize("text", ["\ufeff000114 0.5 11 21 50 80\r\n\r\n", " 114\t5e-1\t11\t21\t50.0\t80 "])
def test_voc_files_as_people_save_them(tmp_path, text):
    (found,) = read_voc(tmp_path, text, "comp3_det_my_split_Cat.txt")
    assert (found.boxes.tolist(), found.scores.tolist()) == ([BOX], [0.5])


@pytest.mark.parametrize("change", [{"image_id": 114}, {"image_id": 114.0}, {"category_id": "7"}, {"score": "0.5"}])
def test_coco_files_as_other_tools_write_them(tmp_path, change):
    (found,) = read_coco(tmp_path, "\ufeff" + json.dumps([COCO_ROW | change]))
    assert (found.boxes.tolist(), found.scores.tolist()) == ([BOX], [0.5])


def test_accents_match_however_they_are_encoded(tmp_path):
    labelled = LabelledSet(("b\u00e9b\u00e9",), [annotated([], [], "cafe\u0301")])
    (found,) = read_voc(tmp_path, "caf\u00e9 0.5 11 21 50 80", "comp4_det_test_be\u0301be\u0301.txt", labelled)
    assert found.names == list(labelled.classes)


def test_empty_files_hold_no_detections(tmp_path):
    assert len(read_coco(tmp_path, "[]")[0]) == len(read_voc(tmp_path, "")[0]) == 0


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([COCO_ROW, COCO_ROW | {"image_id": 5}], "detection 2: the labels have no images with the id 5"),
        ([COCO_ROW | {"category_id": 1}], "no category_id 1. Use their ids: 7 for cat"),
        ([COCO_ROW | {"bbox": [1, 2, 3]}], "expected 4 numbers"),
        ([COCO_ROW | {"bbox": [1, 2, -3, 4]}] * 4, "4 of 4 boxes have a negative width"),
        ([COCO_ROW | {"score": float("nan")}], "not finite"),
        ([COCO_ROW | {"score": None}], "detection 1"),
        ([{"image_id": "000114", "category_id": 7}], "has no 'bbox'"),
        ({"images": []}, "not a list of detections"),
        ([{"image": "000114.png", "label": "cat", "box": BOX}], "detection 1: it has no 'score'"),
    ],
)
def test_a_bad_coco_file_is_explained(tmp_path, content, message):
    with pytest.raises(UserError, match=f"results.json.*{message}"):
        read_coco(tmp_path, json.dumps(content))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("comp4_det_test_cat.txt", "\n000114 0.5 11 21 50", "cat.txt, line 2: expected 5 numbers"),
        ("comp4_det_test_cat.txt", "000114 0,5 11 21 50 80", "cat.txt, line 1: .*0,5"),
        ("comp4_det_test_cat.txt", "000115 0.5 11 21 50 80", "no images with the id '000115'"),
        ("comp4_det_test_kat.txt", "", "kat.txt names no class of the labels. Rename it for one of: cat"),
        ("cat.txt", "", "holds no comp4_det"),
    ],
)
def test_a_bad_voc_folder_is_explained(tmp_path, name, text, message):
    with pytest.raises(UserError, match=message):
        read_voc(tmp_path, text, name)


def test_two_splits_in_one_folder_are_refused(tmp_path):
    (tmp_path / "comp4_det_val_cat.txt").touch()
    with pytest.raises(UserError, match="mixes"):
        read_voc(tmp_path, "")


def test_an_id_that_two_images_share_is_refused(tmp_path):
    with pytest.raises(UserError, match="2 images with the id"):
        read_voc(tmp_path, "000114 0.5 11 21 50 80", labelled=LabelledSet(CLASSES, ONE_CAT.images * 2))


def test_a_few_inverted_boxes_are_false_detections(tmp_path, capsys):
    found = read_voc(tmp_path, "114 0.9 50 21 11 80\n114 0.8 50 80 11 21\n114 0.5 11 21 50 80")
    metrics = compute_metrics(ONE_CAT, found)
    assert (metrics["voc_map"], metrics["coco_ap"]) == pytest.approx((1 / 3, 1 / 3))
    assert "2 of 3 boxes" in capsys.readouterr().out


def test_a_whole_coco_file_is_read_by_its_own_names(tmp_path):
    labelled = LabelledSet(("cat", "dog"), [annotated([], [], 1), annotated([], [], 2)], {1: "cat", 2: "dog"})
    content = {
        "images": [{"id": 1, "file_name": "2.png"}],
        "categories": [{"id": 1, "name": "dog"}],
        "annotations": [COCO_ROW | {"image_id": 1, "category_id": 1}],
    }
    assert [found.names for found in read_coco(tmp_path, json.dumps(content), labelled)] == [[], ["dog"]]


def read_predicted(tmp_path, files, labelled_files):
    images = [replace(annotated([], [], index), path=Path(file)) for index, file in enumerate(labelled_files)]
    rows = [{"image": file, "label": "cat", "score": index, "box": BOX} for index, file in enumerate(files)]
    return [found.scores.tolist() for found in read_coco(tmp_path, json.dumps(rows), LabelledSet(("cat",), images))]


def test_the_rows_of_predict_find_their_images_by_path(tmp_path, capsys):
    files = ["C:\\val\\cam2\\1.jpg", "/d/val/cam1/1.jpg", "/d/train/cam1/1.jpg", "a.b.png", "unlabelled.jpg"]
    assert read_predicted(tmp_path, files, ["val/cam1/1.jpg", "val/cam2/1.jpg", "a.b", "none.jpg"]) == [
        [1],
        [0],
        [3],
        [],
    ]
    assert "no such image: /d/train/cam1/1.jpg, unlabelled.jpg" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("files", "labelled_files", "message"),
    [
        (["a.jpg"], ["b.jpg"], "None of the images"),
        (["1.jpg"], ["a/1.jpg", "b/1.jpg"], "any of several"),
        (["a/1.jpg", "b/1.jpg"], ["1.jpg"], "could both be"),
    ],
)
def test_rows_of_predict_that_fit_no_image_or_several_are_refused(tmp_path, files, labelled_files, message):
    with pytest.raises(UserError, match=message):
        read_predicted(tmp_path, files, labelled_files)


def test_upright_rows_of_predict_are_turned_to_labels_on_the_stored_pixels(tmp_path):
    stored = Image.new("L", (300, 200))
    stored.paste(255, BOX)
    stored.getexif()[ExifTags.Base.Orientation] = 6
    stored.save(tmp_path / "000114.png", exif=stored.getexif())
    box = ImageOps.exif_transpose(stored).getbbox()
    row = {"image": str(tmp_path / "000114.png"), "label": "cat", "score": 1, "box": box}
    assert read_coco(tmp_path, json.dumps([row]))[0].boxes.tolist() == [BOX]


@pytest.mark.parametrize(
    ("classes", "written", "expected"),
    [(("K", "k"), "k", ["k"]), (("K", "k"), "kK", ["k", "K"]), (("K",), "kK", ["K"]), (("K",), "k", ["K"])],
)
def test_classes_that_differ_only_in_case_are_kept_apart(tmp_path, classes, written, expected):
    rows = [COCO_ROW | {"category_name": name, "score": 0.9 - index / 10} for index, name in enumerate(written)]
    assert read_coco(tmp_path, json.dumps(rows), LabelledSet(classes, ONE_CAT.images))[0].names == expected
