import os
import shutil
import sqlite3
from contextlib import closing

import pytest

from fastrcnn.data import image_metadata as survey
from fastrcnn.data.formats.raw import Source
from fastrcnn.data.problems import stop_on_fatal, summarise_problems
from fastrcnn.data.sets import read_set
from fastrcnn.errors import UserError
from fastrcnn.structures import Problem
from tests.data.writers import BOX, CAT, coco_json, fatal, kinds, objects, picture, read, voc_object, voc_xml, write


def folder_of(folder, stems="a", names=("cat",)):
    for stem in stems:
        picture(folder / f"{stem}.png")
        write(folder / f"{stem}.xml", voc_xml(*map(voc_object, names)))
    return folder


def ids(labelled):
    return [image.image_id for image in labelled.images]


def test_twin_spellings_are_one_class_and_names_stay_text(tmp_path):
    names = ("Car", "car", " Car ", "cafe\u0301", "caf\u00e9", "&lt;b&gt;a/b", "Zebra crossing")
    labelled = read(folder_of(tmp_path, names=names))
    assert labelled.classes == ("<b>a/b", "café", "Car", "Zebra crossing")
    assert labelled.images[0].labels.tolist() == [3, 3, 3, 2, 2, 1, 4]
    assert kinds(labelled) == ["class spelt in two ways"]


def test_listed_classes(tmp_path):
    folder_of(tmp_path, names=("Cat", "dog", "dog"))
    labelled = read(tmp_path, classes=["bird", "cat"])
    assert (objects(labelled), kinds(labelled)) == (
        CAT,
        ["object of another class dropped"] * 2 + ["class spelt in two ways"],
    )
    assert not fatal(labelled)
    assert "(Cat, dog)" in fatal(read(tmp_path, classes=["bird"]))
    with pytest.raises(UserError, match="twice"):
        read(tmp_path, classes=["cat", " cat"])


def test_a_set_without_objects_cannot_be_trained_on(tmp_path):
    assert "No image has a usable box" in fatal(read(folder_of(tmp_path, names=())))


def test_joined_sets_share_classes_and_keep_ids_unique(tmp_path):
    picture(tmp_path / "a.jpg")
    sources = [
        folder_of(tmp_path / "x", names=["dog"]),
        folder_of(tmp_path / "y"),
        write(tmp_path / "z.json", coco_json()),
    ]
    labelled = read_set([Source(path) for path in sources], "train")
    assert (ids(labelled), objects(labelled)) == (["a", "2-a", 1], [("dog", BOX), *CAT, *CAT])


def test_unusable_sources(tmp_path):
    for path, options, words in [
        (tmp_path / "absent", {}, "does not exist"),
        (picture(tmp_path / "x/a.jpg").parent, {}, "no labels"),
        (write(picture(tmp_path / "labelme/a.jpg").with_suffix(".json"), "{}").parent, {}, "no labels"),
        (write(tmp_path / "a.csv", "x"), {}, "no labels"),
        (write(tmp_path / "cvat/annotations.xml", "<annotations><image/></annotations>"), {}, "has no name"),
        (write(tmp_path / "other/a.xml", "<svg/>"), {}, "not VOC's"),
        (shutil.make_archive(tmp_path / "export", "zip", tmp_path / "x"), {}, "is a ZIP archive"),
        (folder_of(tmp_path / "y"), {"images": tmp_path / "absent"}, "data.train.images"),
        (tmp_path / "y", {"split": "test"}, "data.train.split"),
    ]:
        with pytest.raises(UserError, match=words):
            read(path, **options)


def test_reports():
    mild = [Problem("clipped", "z.xml", "Past the border.")]
    problems = mild + [Problem("broken", f"{number}.xml", "Mend it.", fatal=True) for number in range(8)]
    stop_on_fatal(mild)
    with pytest.raises(UserError, match=r"(?s)^8 problems.*4\.xml: Mend it.*3 more"):
        stop_on_fatal(problems)
    assert summarise_problems(problems) == [
        "clipped: z.xml: Past the border.",
        "8 × broken, such as 0.xml: Mend it.",
    ]


@pytest.fixture
def inspected(tmp_path, monkeypatch):
    """The images that were opened, under a cache of the test's own."""
    monkeypatch.setenv("FASTRCNN_CACHE", str(tmp_path / "cache"))
    opened, inspect = [], survey.inspect_image
    monkeypatch.setattr(survey, "inspect_image", lambda path: opened.append(path.name) or inspect(path))
    return opened


def test_an_image_is_opened_again_only_when_it_changes(tmp_path, inspected):
    folder = folder_of(tmp_path / "set")
    digest = read(folder).images[0].digest
    assert (read(folder).images[0].digest, inspected) == (digest, ["a.png"])
    status = (folder / "a.png").stat()
    picture(tmp_path / "other.png").replace(folder / "a.png")
    os.utime(folder / "a.png", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert read(folder).images[0].digest != digest


def test_a_damaged_cache_is_rebuilt(tmp_path, inspected):
    folder = folder_of(tmp_path / "set")
    read(folder)
    write(next((tmp_path / "cache").iterdir()), "damaged" * 500)
    assert objects(read(folder)) == objects(read(folder)) == CAT
    assert len(inspected) == 2


def test_a_cache_in_use_or_out_of_reach_stops_nothing(tmp_path, inspected, monkeypatch):
    folder = folder_of(tmp_path / "set")
    read(folder)
    with closing(sqlite3.connect(next((tmp_path / "cache").iterdir()))) as other_run:
        other_run.execute("DELETE FROM images")
        assert (objects(read(folder)), len(inspected)) == (CAT, 1)
    monkeypatch.setenv("FASTRCNN_CACHE", str(write(tmp_path / "a file", "")))
    assert objects(read(folder)) == CAT
