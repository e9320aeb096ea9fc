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
        f"0 {YOLO_BOX} 12",
        f"0 {YOLO_BOX} 0.97 12",
        f"0 {YOLO_BOX} 0.97 1",
        "0 0.1 0.25 0.5 0.3 0.3 0.75 0.97 12",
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


def test_repeated_rows_count_once(read_yolo):
    labelled = read_yolo(f"0 {YOLO_BOX}\n1 {YOLO_BOX}\n0.0 0.30 0.50 0.40 0.50", "names: [cat, dog]")
    assert (objects(labelled), kinds(labelled)) == ([*CAT, ("dog", BOX)], ["repeated row dropped"])


def test_the_set_tells_track_one_from_a_point_on_the_border(read_yolo):
    triangle = "0 0.3 0.5 0.4 0.5 0.9 1"
    assert objects(read_yolo(f"{triangle}\n0 0.1 0.25 0.5 0.3 0.3 0.75")) == [("cat", [30, 40, 90, 80]), *CAT]
    polygon = "0 0.1 0.25 0.5 0.3 0.3 0.75 0.9 1"
    assert objects(read_yolo(polygon)) == [("cat", [10, 20, 90, 80])]
    assert objects(read_yolo(f"{polygon}\n0 0.1 0.25 0.5 0.4 0.3 0.75 0.9 2")) == CAT * 2


@pytest.mark.parametrize("settings", ["nc: 2", "nc: '2.0'\nnames:\nval:"])
def test_a_count_in_place_of_names(read_yolo, tmp_path, settings):
    for labelled in read_yolo(f"1 {YOLO_BOX}", settings), read(tmp_path):
        assert (labelled.classes, objects(labelled)) == (("class_0", "class_1"), [("class_1", BOX)])


def test_corners_for_centres_stop(read_yolo):
    assert "look like corners" in fatal(read_yolo("0 0.1 0.1 0.5 0.6\n0 0.2 0.1 0.9 0.6\n0 0.5 0.5 0.7 0.6"))


def names_by_folder(labelled):
    return {
        image.path.parent.name: [labelled.classes[label - 1] for label in image.labels] for image in labelled.images
    }


@pytest.mark.parametrize(("labels", "images"), [("labels", "images"), ("boxes", "photos"), ("out/obj_data", "photos")])
def test_the_same_name_in_several_folders(tmp_path, labels, images):
    for folder in "cam1", "cam2", "empty":
        picture(tmp_path / images / folder / "1.jpg")
    for number, folder in enumerate(["cam1", "cam2"]):
        write(tmp_path / labels / folder / "1.txt", f"{number} {YOLO_BOX}")
    write(tmp_path / "classes.txt", "red\nblue")
    labelled = read(tmp_path / labels.partition("/")[0], images=tmp_path / images)
    assert names_by_folder(labelled) == {"cam1": ["red"], "cam2": ["blue"], "empty": []}
    assert not fatal(labelled)


def test_labels_never_go_to_another_cameras_image(tmp_path):
    for name in "cam1/2", "cam2/1":
        picture(tmp_path / f"photos/{name}.jpg")
    for name in "cam1/1", "cam1/2":
        write(tmp_path / f"labels/{name}.txt", f"0 {YOLO_BOX}")
    assert names_by_folder(read(tmp_path / "labels", images=tmp_path / "photos")) == {"cam1": ["0"], "cam2": []}


def test_flat_labels_find_nested_images_only_if_that_is_clear(tmp_path):
    picture(tmp_path / "photos/cam1/1.jpg")
    write(tmp_path / "labels/1.txt", f"0 {YOLO_BOX}")
    assert objects(read(tmp_path / "labels", images=tmp_path / "photos")) == [("0", BOX)]
    picture(tmp_path / "photos/cam2/1.jpg")
    assert "1.txt It could be the labels of" in fatal(read(tmp_path / "labels", images=tmp_path / "photos"))


def test_two_images_with_one_stem(read_yolo, tmp_path):
    picture(tmp_path / "images/train/a.png")
    assert all(name in fatal(read_yolo()) for name in ("a.txt", "a.jpg", "a.png"))


def test_each_folder_may_number_its_classes_its_own_way(tmp_path):
    for day, names in ("monday", "red\nblue"), ("tuesday", "blue\nred"):
        picture(tmp_path / day / "price_labels.jpg")
        write(tmp_path / day / "price_labels.txt", f"0 {YOLO_BOX}")
        write(tmp_path / day / "classes.txt", names)
    assert names_by_folder(read(tmp_path)) == {"monday": ["red"], "tuesday": ["blue"]}
    (tmp_path / "tuesday/classes.txt").unlink()
    assert "tuesday It has no classes.txt" in fatal(read(tmp_path))


EXPORTS_WITHOUT_IMAGES = {
    "YOLO 1.1": {"obj.data": "train = data/train.txt\nnames = data/obj.names", "obj.names": "cat"}
    | {"train.txt": "data/obj_train_data/a.jpg", "obj_train_data/a.txt": f"0 {YOLO_BOX}"},
    "Ultralytics with a list": {"data.yaml": "train: train.txt\nnames: [cat]"}
    | {"train.txt": "data/images/train/a.jpg", "labels/train/a.txt": f"0 {YOLO_BOX}"},
    "Ultralytics": {"data.yaml": "train: images/train\nnames: [cat]", "labels/train/a.txt": f"0 {YOLO_BOX}"},
}


@pytest.mark.parametrize("photos", [["a.jpg"], ["train/a.jpg", "val/a.jpg"]])
@pytest.mark.parametrize("export", EXPORTS_WITHOUT_IMAGES)
def test_an_export_whose_images_are_elsewhere(tmp_path, export, photos):
    for name, text in EXPORTS_WITHOUT_IMAGES[export].items():
        write(tmp_path / "export" / name, text)
    paths = [picture(tmp_path / "photos" / name) for name in photos]
    images = paths[0].parent if export == "YOLO 1.1" else tmp_path / "photos"
    labelled = read(tmp_path / "export", images=images)
    assert (objects(labelled), [image.path for image in labelled.images], labelled.problems) == (CAT, paths[:1], [])


def test_unlabelled_photos_beside_the_set_are_no_background(tmp_path):
    for name in "images/a.jpg", "images/empty.jpg", "new/b.jpg":
        picture(tmp_path / name)
    write(tmp_path / "labels/a.txt", f"0 {YOLO_BOX}")
    labelled = read(tmp_path)
    assert [image.image_id for image in labelled.images] == ["a", "empty"]
    assert "image without a label file" in kinds(labelled)
