import numpy as np
import pytest
from PIL import Image

from fastrcnn.data.images import load_image
from tests.data.writers import BOX, CAT, fatal, kinds, objects, picture, read, voc_object, voc_xml, write

CLEAN = voc_xml(voc_object())
PART = "<part><name>head</name><difficult>1</difficult><bndbox><xmin>1</xmin><xmax>2</xmax></bndbox></part>"


@pytest.fixture
def read_xml(tmp_path):
    picture(tmp_path / "a.jpg")
    return lambda content, **options: read(write(tmp_path / "a.xml", content).parent, **options)


SAME = {
    "byte-order mark": "\ufeff" + CLEAN,
    "utf-16": CLEAN.encode("utf-16"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "blank first line": '\n<?xml version="1.0"?>' + CLEAN,
    "doctype": "<!DOCTYPE annotation>" + CLEAN,
    "namespace": CLEAN.replace("<annotation>", '<annotation xmlns="urn:voc">'),
    "padding": voc_xml(voc_object("\n cat ", (" 11 ", "\n21\n", "50.0", "6e1"))),
    "no size": voc_xml(voc_object(), size=None),
    "zero size": voc_xml(voc_object(), size=(0, 0)),
    "blank size": voc_xml(voc_object(), size=("", "Unspecified")),
    "stale names": voc_xml(voc_object(), head=r"<filename>old.png</filename><path>C:\x\old.png</path>"),
    "filename of the labels": voc_xml(voc_object(), head="<filename>a.xml</filename>"),
    "empty object": voc_xml("<object/>", voc_object()),
    "part first": voc_xml(voc_object(before=PART)),
    "attribute first": voc_xml(voc_object(before="<attribute><name>colour</name></attribute>")),
}


@pytest.mark.parametrize("case", SAME)
def test_ordinary_files_read_as_the_clean_one(read_xml, case):
    labelled = read_xml(SAME[case])
    (image,) = labelled.images
    assert (objects(labelled), labelled.problems) == (CAT, [])
    assert (image.image_id, image.width, image.height, image.ignored.tolist()) == ("a", 100, 80, [False])


@pytest.mark.parametrize(("encoding", "name"), [("ISO-8859-1", "café"), ("GBK", "猫"), ("Shift_JIS", "ねこ")])
def test_declared_encodings(read_xml, encoding, name):
    text = f'<?xml version="1.0" encoding="{encoding}"?>' + voc_xml(voc_object(name))
    assert objects(read_xml(text.encode(encoding))) == [(name, BOX)]


@pytest.mark.parametrize(("word", "value"), [("1", True), ("True", True), ("yes", True), ("false", False), ("", False)])
def test_difficult_as_a_word(read_xml, word, value):
    (image,) = read_xml(voc_xml(voc_object(before=f"<difficult>{word}</difficult>"))).images
    assert image.difficult.tolist() == image.ignored.tolist() == [value]


@pytest.mark.parametrize(
    ("corners", "box", "problem"),
    [
        ((0, 0, 45.7, 60), [0, 0, np.float32(45.7), 60], None),
        ((5, 5, 5, 5), [4, 4, 5, 5], None),
        ((-9, 21, 150, 60), [0, 20, 100, 60], "box clipped to the image"),
        ((11, 21, 10, 60), None, "box of zero size dropped"),
        ((111, 21, 150, 60), None, "box outside the image dropped"),
        ((50, 60, 11, 21), None, "box with reversed corners dropped"),
    ],
)
def test_boxes_are_mended_and_said(read_xml, corners, box, problem):
    labelled = read_xml(voc_xml(voc_object(), voc_object(corners=corners)))
    assert objects(labelled) == CAT + ([("cat", box)] if box else [])
    assert kinds(labelled) == ([problem] if problem else [])
    assert not fatal(labelled)


def test_scoring_needs_no_image_and_clips_nothing(tmp_path):
    write(tmp_path / "a.xml", voc_xml(voc_object(corners=(0, 0, 150, 60))))
    assert objects(read(tmp_path, need_images=False)) == [("cat", [-1, -1, 150, 60])]


REFUSED = {
    "xywh": voc_xml(*[voc_object(corners=(50, 60, 20, 10))] * 3, voc_object()),
    "not as fractions": voc_xml(voc_object(corners=(0.1, 0.2, 0.5, 0.6))),
    "200×160": voc_xml(voc_object(), size=(200, 160)),
    "80×100": voc_xml(voc_object(), size=(80, 100)),
    "'45,7'": voc_xml(voc_object(corners=(1, 1, "45,7", 9))),
    "'nan'": voc_xml(voc_object(corners=(1, 1, "nan", 9))),
    "<name> is missing": voc_xml(voc_object("")),
    "<bndbox> is missing": voc_xml(f"<object><name>cat</name>{PART}</object>"),
    "'maybe'": voc_xml(voc_object(before="<difficult>maybe</difficult>")),
    "well-formed": CLEAN[:-9],
    "UTF-8": voc_xml(voc_object("café")).encode("latin-1"),
    "entities": '<!DOCTYPE a [<!ENTITY a "x"><!ENTITY b "&a;&a;">]>' + voc_xml(voc_object("&b;")),
    "depth": voc_xml("<a>" * 20_000 + "</a>" * 20_000),
    "8 MiB": CLEAN + " " * (8 << 20),
}


@pytest.mark.parametrize("words", REFUSED)
def test_broken_files_stop_training_and_are_named(read_xml, words):
    message = fatal(read_xml(REFUSED[words]))
    assert "a.xml" in message and words in message


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_boxes_drawn_on_stored_pixels_follow_the_pixels(tmp_path, orientation, suffix):
    image, exif = Image.new("RGB", (100, 80)), Image.Exif()
    image.paste("white", (10, 5, 30, 60))
    exif[0x0112] = orientation
    image.save(tmp_path / f"a.{suffix}", exif=exif)
    write(tmp_path / "a.xml", voc_xml(voc_object(corners=(11, 6, 30, 60))))
    (read_back,) = read(tmp_path).images
    assert read_back.boxes.tolist() == [list(load_image(read_back.path).getbbox())]
    assert (read_back.width, read_back.height, read_back.label_orientation) == (80, 100, orientation)


@pytest.mark.parametrize(("orientation", "size", "said"), [(6, (80, 100), 0), (6, None, 1), (3, (100, 80), 1)])
def test_upright_boxes_stay_and_doubt_is_said(tmp_path, orientation, size, said):
    picture(tmp_path / "a.jpg", orientation=orientation)
    write(tmp_path / "a.xml", voc_xml(voc_object(), size=size))
    labelled = read(tmp_path)
    assert (objects(labelled), len(labelled.problems), labelled.images[0].label_orientation) == (CAT, said, 1)


@pytest.fixture
def devkit(tmp_path):
    for stem in "b", "a 1":
        picture(tmp_path / f"JPEGImages/{stem}.jpg")
        write(tmp_path / f"Annotations/{stem}.xml", CLEAN)
    return tmp_path


@pytest.mark.parametrize(
    "text", ["b\na 1", "\ufeffb\r\n\r\n a 1 \r\n", "b -1\na 1  0\n", "b.jpg\nJPEGImages/a 1.jpg", "b\na 1\nb"]
)
def test_split_files_keep_their_ids_and_order(devkit, text):
    labelled = read(write(devkit / "ImageSets/Main/x.txt", text))
    assert [image.image_id for image in labelled.images] == ["b", "a 1"]
    assert objects(labelled) == CAT * 2


def test_every_fault_is_collected(devkit):
    write(devkit / "JPEGImages/b.jpg", "")
    (devkit / "JPEGImages/a 1.jpg").unlink()
    message = fatal(read(write(devkit / "ImageSets/Main/x.txt", "b\na 1\nc"), "val"))
    assert all(words in message for words in ("b.jpg", "empty", "data.val.images", "c.xml"))


def test_a_stale_filename_never_borrows_another_files_image(read_xml, tmp_path):
    write(tmp_path / "b.xml", voc_xml(voc_object(), head="<filename>a.jpg</filename>"))
    assert "b.xml" in fatal(read_xml(CLEAN))


def test_filename_finds_an_image_of_another_name(tmp_path):
    path = picture(tmp_path / "photo.jpg")
    write(tmp_path / "1.xml", voc_xml(voc_object(), head="<filename>photo.jpg</filename>"))
    assert read(tmp_path).images[0].path == path


def test_empty_labels_are_background_and_unlabelled_images_are_said(read_xml, tmp_path):
    picture(tmp_path / "b.jpg")
    picture(tmp_path / "c.jpg")
    write(tmp_path / "b.xml", voc_xml())
    labelled = read_xml(CLEAN)
    assert [image.boxes.shape for image in labelled.images] == [(1, 4), (0, 4)]
    assert kinds(labelled) == ["image without a label file"]


@pytest.mark.parametrize(("value", "box"), [("90.0", [42, 4, 54, 60]), ("left", [20, 26, 76, 38])])
def test_cvats_rotation(read_xml, value, box):
    attributes = f"<attributes><attribute><name>rotation</name><value>{value}</value></attribute></attributes>"
    assert objects(read_xml(voc_xml(voc_object(corners=(21, 27, 76, 38), before=attributes)))) == [("cat", box)]


def test_two_images_with_one_stem(read_xml, tmp_path):
    path = picture(tmp_path / "a.png")
    assert "Several images" in fatal(read_xml(CLEAN))
    assert read_xml(voc_xml(voc_object(), head="<filename>a.png</filename>")).images[0].path == path
