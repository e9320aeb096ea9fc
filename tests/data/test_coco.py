import pytest

from fastrcnn.errors import UserError
from tests.data.writers import BOX, CAT, coco_json, fatal, kinds, objects, picture, read, write


@pytest.fixture
def read_json(tmp_path):
    picture(tmp_path / "a.jpg")
    return lambda content, **options: read(write(tmp_path / "labels.json", content), **options)


SAME = {
    "byte-order mark": "\ufeff" + coco_json(),
    "utf-16": coco_json().encode("utf-16"),
    "numbers as text": coco_json(annotation={"image_id": "1", "category_id": 1.0, "bbox": ["10", "20", "40", "40"]}),
    "nulls": coco_json(annotation={"id": 0, "area": None, "iscrowd": None}),
    "no size": coco_json(images=[{"id": 1, "file_name": "a.jpg", "width": None}]),
    "outline only": coco_json(annotation={"bbox": [], "segmentation": [[10, 20, 50, 30, 30, 60]]}),
    "control character": coco_json(categories=[{"id": 1, "name": "cat\0"}]),
    "backslashes": coco_json(r"C:\Users\me\a.jpg"),
    "other case": coco_json("A.JPG"),
}


@pytest.mark.parametrize("case", SAME)
def test_ordinary_files_read_as_the_clean_one(read_json, case):
    labelled = read_json(SAME[case])
    (image,) = labelled.images
    assert (objects(labelled), labelled.problems, labelled.categories) == (CAT, [], {1: "cat"})
    assert (image.image_id, image.areas.tolist(), image.crowd.tolist()) == (1, [1600], [False])


def test_classes_match_by_name_and_keep_their_own_ids(read_json):
    categories = [{"id": 90, "name": "ant"}, {"id": 0, "name": "Cat"}, {"id": 7, "name": "bee"}]
    content = coco_json(categories=categories, annotation={"category_id": 0})
    assert read_json(content).classes == ("ant", "bee", "Cat")
    labelled = read_json(content, classes=["cat", "ant", "dog"])
    assert (labelled.images[0].labels.tolist(), labelled.categories) == ([1], {0: "cat", 90: "ant"})


@pytest.mark.parametrize("parent", ["pets", "cat"])
def test_roboflows_parent_is_no_class(read_json, parent):
    categories = [{"id": 0, "name": parent, "supercategory": "none"}, {"id": 1, "name": "cat", "supercategory": parent}]
    labelled = read_json(coco_json(categories=[*categories, {"id": 2, "name": "dog", "supercategory": "dog"}]))
    assert (labelled.classes, labelled.categories) == (("cat", "dog"), {1: "cat", 2: "dog"})


@pytest.mark.parametrize("image_id", [0, "007", "frame a", 20180000001])
def test_image_ids_are_kept_and_annotation_ids_may_repeat(read_json, image_id):
    annotations = [{"id": 0, "image_id": image_id, "category_id": 1, "bbox": [10, 20, 40, 40]}] * 2
    labelled = read_json(coco_json(images=[{"id": image_id, "file_name": "a.jpg"}], annotations=annotations))
    assert (labelled.images[0].image_id, objects(labelled)) == (image_id, CAT * 2)


@pytest.mark.parametrize("key", ["iscrowd", "ignore"])
def test_crowds_and_own_areas(read_json, key):
    (image,) = read_json(coco_json(annotation={key: 1, "area": 12.5, "segmentation": {"counts": "x"}})).images
    assert (image.crowd.tolist(), image.difficult.tolist(), image.areas.tolist()) == (
        [key == "iscrowd"],
        [key == "ignore"],
        [12.5],
    )
    assert (image.ignored.tolist(), image.coco_ignored.tolist()) == ([True], [key == "iscrowd"])


def test_scoring_needs_no_image_and_clips_nothing(read_json):
    labelled = read_json(coco_json("absent.jpg", {"bbox": [-5, 20, 400, 0]}), need_images=False)
    assert (objects(labelled), labelled.problems) == ([("cat", [-5, 20, 395, 20])], [])


def test_a_missing_image_says_where_it_looked_and_the_key_mends_it(read_json, tmp_path):
    picture(tmp_path / "elsewhere/b.jpg")
    message = fatal(read_json(coco_json("b.jpg")))
    assert f"'b.jpg' is not in {tmp_path}" in message and "data.train.images" in message
    assert objects(read_json(coco_json("b.jpg"), images=tmp_path / "elsewhere")) == [("cat", BOX)]


def test_two_names_never_share_one_file_silently(read_json):
    images = [{"id": 1, "file_name": "left/a.jpg"}, {"id": 2, "file_name": "right/a.jpg"}]
    assert "both lead to" in fatal(read_json(coco_json(images=images)))


def test_objects_that_lead_nowhere_are_said(read_json):
    assert "object of an unlisted image dropped" in kinds(read_json(coco_json(annotation={"image_id": 5})))
    assert "category_id 5" in fatal(read_json(coco_json(annotation={"category_id": 5})))
    assert "'bbox'" in fatal(read_json(coco_json(annotation={"bbox": [1, 2, 3]})))


UNUSABLE = {
    "not valid JSON": coco_json()[:-1],
    "not COCO": "[]",
    "nests deeper": "[" * 200_000,
    "two 'images'": coco_json(images=[{"id": 1, "file_name": "a.jpg"}, {"id": 1, "file_name": "b.jpg"}]),
    "no 'name'": coco_json(categories=[{"id": 1}]),
}


@pytest.mark.parametrize("words", UNUSABLE)
def test_unusable_files_are_named(read_json, words):
    with pytest.raises(UserError, match=f"labels.json.*{words}"):
        read_json(UNUSABLE[words])


def test_an_oversized_file_is_refused_unread(tmp_path):
    with (tmp_path / "a.json").open("wb") as sparse:
        sparse.truncate((2 << 30) + 1)
    with pytest.raises(UserError, match="2,048 MiB"):
        read(tmp_path / "a.json")
    (tmp_path / "a.json").unlink()


def test_a_rotated_box_gives_the_upright_one_around_it(read_json):
    content = coco_json(annotation={"bbox": [20, 26, 56, 12], "attributes": {"rotation": 90.0}})
    assert objects(read_json(content)) == [("cat", [42, 4, 54, 60])]


def with_boxes(boxes, **fields):
    return coco_json(annotations=[{"image_id": 1, "category_id": 1, "bbox": box, **fields} for box in boxes])


@pytest.mark.parametrize("need_images", [True, False])
def test_corners_stop_with_a_hint(read_json, need_images):
    overhanging = with_boxes([[8, 8, 40, 40], [52, 24, 88, 56], [44, 10, 80, 44]])
    for content in overhanging, with_boxes([[8, 8, 40, 40]], area=32 * 32):
        assert "x, y, width, height" in fatal(read_json(content, need_images=need_images))
    assert not fatal(read_json(with_boxes([[8, 8, 40, 40], [52, 24, 88, 56], [70, 10, 60, 44]])))


def test_a_problems_line_says_what_is_wrong_and_what_was_done(read_json):
    clipped, dropped = read_json(with_boxes([[52, 24, 50, 32], [10, 10, 0, 20]])).problems
    assert clipped.message.endswith("past the border, so it is clipped.")
    assert dropped.message.endswith("zero size, so it is dropped.")


def test_an_image_whose_objects_are_split_between_two_entries_stops(read_json):
    images = [{"id": 1, "file_name": "a.jpg"}, {"id": 2, "file_name": "a.jpg"}]
    assert "Keep one, with all its objects" in fatal(read_json(coco_json(images=images)))
