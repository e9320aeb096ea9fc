from fastrcnn.data.shapes import generate_shapes
from tests.data.writers import read


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_shapes_are_an_ordinary_clean_set(tmp_path):
    labelled = read(generate_shapes(tmp_path / "shapes", count=12, side=96))
    assert (labelled.classes, labelled.problems) == (("circle", "square", "star", "triangle"), [])
    assert len(labelled.images) == 12
    assert all(1 <= len(image.boxes) <= 5 and image.width == 96 for image in labelled.images)


def test_shapes_follow_the_seed_and_are_made_once(tmp_path):
    first = contents(generate_shapes(tmp_path / "a", count=2))
    assert contents(generate_shapes(tmp_path / "b", count=2)) == first
    assert contents(generate_shapes(tmp_path / "c", count=2, seed=1)) != first
    assert contents(generate_shapes(tmp_path / "a", count=2, seed=1)) == first
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b", "c"]
