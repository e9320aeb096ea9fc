import pytest

from tests.data.writers import BOX, CAT, fatal, kinds, objects, picture, read, write


@pytest.fixture
def read_shapes(tmp_path):
    picture(tmp_path / "images/a.jpg")

    def run(shapes, meta=""):
        image = f'<image id="0" name="a.jpg" width="100" height="80">{shapes}</image>'
        return read(write(tmp_path / "annotations.xml", f"<annotations>{meta}{image}</annotations>"))

    return run


@pytest.mark.parametrize(
    ("shape", "box"),
    [
        ('box xtl="10" ytl="20" xbr="50" ybr="60"', BOX),
        ('box xtl="20" ytl="26" xbr="76" ybr="38" rotation="90.00"', [42, 4, 54, 60]),
        ('box xtl="40" ytl="30" xbr="60" ybr="50" rotation="45"', [35.858, 25.858, 64.142, 54.142]),
        ('polygon points="10,20;50.0,30;30,60"', BOX),
        ('ellipse cx="30" cy="40" rx="20" ry="10" rotation="90"', [20, 20, 40, 60]),
        ('mask rle="0, 1600" left="10" top="20" width="40" height="40"', BOX),
    ],
)
def test_shapes_give_their_boxes(read_shapes, shape, box):
    labelled = read_shapes(f'<{shape} label="cat"/><tag label="sunny"/>')
    assert (objects(labelled), labelled.problems) == ([("cat", pytest.approx(box, abs=1e-3))], [])


def test_other_shapes_are_counted_and_broken_ones_named(read_shapes):
    labelled = read_shapes('<points label="cat" points="1,2"/><box label="cat" xtl="x"/>')
    assert kinds(labelled) == ["shape without a box dropped", "unreadable object"]
    assert "'xtl' is 'x'" in fatal(labelled)


def test_the_listed_labels_are_the_classes(read_shapes):
    listed = [("K", "rectangle"), ("k", "any"), ("sunny", "tag")]
    labels = "".join(f"<label><name>{name}</name><type>{kind}</type></label>" for name, kind in listed)
    labelled = read_shapes(
        '<polygon label="k" points="10,20;50,60"/>', f"<meta><job><labels>{labels}</labels></job></meta>"
    )
    assert (labelled.classes, objects(labelled)) == (("K", "k"), [("k", BOX)])


def test_tracks_label_their_frames(tmp_path):
    for frame in range(3):
        picture(tmp_path / f"images/frame_00000{frame}.PNG")
    boxes = "".join(f'<box frame="{n}" outside="{n - 1}" xtl="10" ytl="20" xbr="50" ybr="60"/>' for n in (1, 2))
    write(tmp_path / "annotations.xml", f'<annotations><track id="0" label="cat">{boxes}</track></annotations>')
    labelled = read(tmp_path)
    assert ([len(image.boxes) for image in labelled.images], objects(labelled)) == ([0, 1, 0], CAT)
