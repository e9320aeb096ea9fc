import pytest

from fastrcnn.errors import UserError
from tests.data.writers import BOX, CAT, YOLO_BOX, fatal, kinds, objects, picture, read, write


@pytest.fixture
def read_yolo(tmp_path):
    picture(tmp_path / "images/train/a.jpg")

    def run(rows=f"0 {YOLO_BOX}", settings="names: [cat]", **options):
        write(tmp_path / "labels/train/a.txt", rows)
        return read(write(tmp_path / "data.yaml", f"train: images/train\n{settings}"), **options)

    return run


@pytest.mark.parametrize(
    "rows",
    [
        f"\ufeff0 {YOLO_BOX}\r\n\r\n",
        f"0 {YOLO_BOX}".encode("utf-16"),
        "0.0\t3e-1  .5 0.4 0.5 ",
        f"0 {YOLO_BOX} 0.97",
        "0 0.1 0.25 0.5 0.3 0.3 0.75",
        "0 0.1 0.25 0.5 0.25 0.5 0.75 0.1 0.75 0.01",
    ],
)
def test_boxes_polygons_and_scores(read_yolo, rows):
    labelled = read_yolo(rows)
    assert (objects(labelled), labelled.problems) == (CAT, [])


def test_keypoints_are_not_taken_for_a_polygon(read_yolo):
    assert objects(read_yolo(f"0 {YOLO_BOX} 0.9 0.9 2 0.1 0.1 2", "names: [cat]\nkpt_shape: [2, 3]")) == CAT


@pytest.mark.parametrize("names", ["[no, 007]", "{1: 007, 0: no}"])
def test_names_as_list_or_map_stay_as_typed(read_yolo, names):
    labelled = read_yolo(settings=f"names: {names}")
    assert (labelled.classes, objects(labelled)) == (("007", "no"), [("no", BOX)])


def test_backgrounds_and_strays(read_yolo, tmp_path):
    for stem in "empty", "missing":
        picture(tmp_path / f"images/train/{stem}.jpg")
    write(tmp_path / "labels/train/empty.txt", "")
    for stray in "labels/train.cache", "labels/train/classes.txt", "labels/train/._a.txt", "images/train/._a.jpg":
        write(tmp_path / stray, b"\0\5\xff")
    labelled = read_yolo()
    assert {image.image_id: len(image.boxes) for image in labelled.images} == {"a": 1, "empty": 0, "missing": 0}
    assert kinds(labelled) == ["no label file"]


def test_labels_without_an_image_are_said(read_yolo, tmp_path):
    write(tmp_path / "labels/train/b.txt", f"0 {YOLO_BOX}")
    assert kinds(read_yolo()) == ["label file without an image"]


def test_fractions_are_of_the_upright_image(read_yolo, tmp_path):
    picture(tmp_path / "images/train/a.jpg", (80, 100), orientation=6)
    assert objects(read_yolo(need_images=False)) == CAT


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ("0 30 40 40 40", "not a fraction"),
        (f"0 {YOLO_BOX} 0.9 0.9 2 0.1 0.1 2", "not a fraction"),
        (f"1 {YOLO_BOX}", "class 1 is not among"),
        (f"-1 {YOLO_BOX}", "whole number"),
        ("0 0,3 0,5 0,4 0,5", "'0,3'"),
        ("0 0.3 0.5", "class x y width height"),
    ],
)
def test_bad_rows_are_named_by_line(read_yolo, row, words):
    message = fatal(read_yolo(f"0 {YOLO_BOX}\n{row}"))
    assert "a.txt Line 2" in message and words in message


@pytest.mark.parametrize(
    ("settings", "role", "words"),
    [
        ("", "train", "does not name its classes"),
        ("nc: 2\nnames: [cat]", "train", "nc is 2"),
        ("names: [cat]", "val", "no single 'val' split"),
        ("names: [cat]\nval: ../valid/images", "val", "valid/images' is not at"),
    ],
)
def test_unusable_descriptions(read_yolo, settings, role, words):
    with pytest.raises(UserError, match=f"data.yaml.*{words}"):
        read_yolo(settings=settings, role=role)


def test_a_split_by_name_and_a_list_of_folders(read_yolo, tmp_path):
    picture(tmp_path / "images/night/a.jpg")
    labelled = read_yolo(settings="names: [cat]\ntest: [images/train, images/night]", split="test")
    assert [image.image_id for image in labelled.images] == ["night/a.jpg", "train/a.jpg"]


def test_classes_without_names_are_numbers(tmp_path):
    picture(tmp_path / "set/images/a.jpg")
    write(tmp_path / "set/labels/a.txt", f"3 {YOLO_BOX}")
    labelled = read(tmp_path / "set/images")
    assert (objects(labelled), kinds(labelled)) == ([("3", BOX)], ["classes without names"])
