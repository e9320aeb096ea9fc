import json

import pytest

from tests.data.writers import BOX, CAT, fatal, kinds, objects, picture, read, write


def labelme(*shapes, name="a.jpg", width=100):
    shapes = [{"label": "cat", **shape} for shape in shapes]
    return json.dumps({"shapes": shapes, "imagePath": name, "imageWidth": width, "imageHeight": 80})


@pytest.fixture
def read_json(tmp_path):
    picture(tmp_path / "a.jpg")
    return lambda content: read(write(tmp_path / "a.json", content).parent)


RECTANGLE = {"shape_type": "rectangle", "points": [[50, 20], [10, 60]]}


@pytest.mark.parametrize(
    "shapes",
    [
        [RECTANGLE],
        [{"points": [[10, 20], [50, 30], [30, 60]]}],
        [{"shape_type": "circle", "points": [[30, 40], [42, 56]]}],
        [{"group_id": 0, "points": [[x, y], [x + 5, y], [x, y + 5]]} for x, y in [(10, 20), (45, 55)]],
    ],
)
def test_shapes_give_their_boxes(read_json, shapes):
    labelled = read_json(labelme(*shapes))
    assert (objects(labelled), labelled.problems) == (CAT, [])


def test_faults_are_said(read_json):
    point = {"shape_type": "point", "points": [[1, 2]]}
    assert kinds(read_json(labelme(RECTANGLE, point))) == ["shape without a box dropped"]
    assert "Shape 2: 'points'" in fatal(read_json(labelme(RECTANGLE, {"points": [1, 2]})))
    assert "200×80" in fatal(read_json(labelme(RECTANGLE, width=200)))


def test_the_same_name_in_several_folders(tmp_path):
    for folder in "cam1", "cam2":
        picture(tmp_path / "photos" / folder / "a.jpg")
        write(tmp_path / "drawn" / folder / "a.json", labelme(RECTANGLE | {"label": folder}))
    labelled = read(tmp_path / "drawn", images=tmp_path / "photos")
    assert objects(labelled) == [(image.path.parent.name, BOX) for image in labelled.images]
    assert (len(labelled.images), labelled.problems) == (2, [])
