import pytest

from fastrcnn.data.names import match_classes
from tests.data.writers import YOLO_BOX, coco_json, fatal, kinds, objects, picture, read, voc_object, voc_xml, write


def names(labelled):
    return [name for name, _ in objects(labelled)]


@pytest.fixture
def read_voc(tmp_path):
    picture(tmp_path / "a.jpg")
    return lambda spelt, **options: read(write(tmp_path / "a.xml", voc_xml(*map(voc_object, spelt))), **options)


def test_twins_under_two_ids_stay_apart(tmp_path):
    picture(tmp_path / "a.jpg")
    categories = [{"id": 7, "name": "k"}, {"id": 3, "name": "K"}]
    coco = write(tmp_path / "labels.json", coco_json(categories=categories, annotation={"category_id": 7}))
    write(tmp_path / "a.txt", f"0 {YOLO_BOX}")
    for path in coco, write(tmp_path / "data.yaml", "train: .\nnames: [k, K]"):
        labelled = read(path)
        assert (labelled.classes, names(labelled), labelled.problems) == (("K", "k"), ["k"], [])
    assert read(coco, "val", classes=["k", "K"]).categories == {7: "k", 3: "K"}
    assert names(read(coco, classes=["K"])) == ["K"]


@pytest.mark.parametrize("spelt", ["kkK", "k" * 15 + "KKK"])
def test_a_rare_twin_joins_the_common_one(read_voc, spelt):
    labelled = read_voc(spelt)
    assert (labelled.classes, names(labelled)) == (("k",), ["k"] * len(spelt))
    assert kinds(labelled) == ["class spelt in two ways"]


@pytest.mark.parametrize("spelt", ["kK", "k" * 10 + "K" * 4])
def test_two_common_twins_stop_training_until_the_classes_are_listed(read_voc, spelt):
    assert "data.classes" in fatal(read_voc(spelt))
    apart, joined = read_voc(spelt, classes=["K", "k"]), read_voc(spelt, classes=["K"])
    assert (names(apart), names(joined)) == (list(spelt), list(spelt.upper()))
    scored = read_voc(spelt, role="val")
    assert names(scored) == list(spelt)
    assert not fatal(apart) + fatal(joined) + fatal(scored)


def test_matching_names_onto_a_list():
    labels = match_classes([" CAT ", "k", "K", "CAR", "dog"], ["cat", "K", "k", "Car", "car"])
    assert labels == {" CAT ": 1, "k": 3, "K": 2, "CAR": 0, "dog": 0}
    assert match_classes(["K", "k", "Q"], ["K", "q"], distinct=True) == {"K": 1, "k": 0, "Q": 2}
