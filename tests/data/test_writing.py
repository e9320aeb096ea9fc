"""Written sets, read by others' readers and by ours."""

import xml.etree.ElementTree as ET

import numpy as np
import pytest
import yaml
from PIL import Image
from pycocotools.coco import COCO
from torchvision.datasets import VOCDetection

from fastrcnn.data.formats.table import write_labels
from fastrcnn.data.images import load_image
from fastrcnn.errors import UserError
from fastrcnn.structures import Annotations
from tests.data.writers import HEIC, HEIC_BOX, bright_box, objects, read, write

CLASSES = ("no", "007", "K", "k", "<b>a/b & 猫</b>", "traffic light")


def record(path, size, box=None, label=1):
    boxes = np.array([box] if box else [], np.float32).reshape(-1, 4)
    flags = np.zeros(len(boxes), bool)
    return Annotations(0, path, *size, boxes, np.full(len(boxes), label), flags, flags, np.zeros(len(boxes)))


def photo(box):
    image = Image.new("RGB", (96, 64))
    if box:
        image.paste("white", box)
    return image


@pytest.fixture
def images(tmp_path):
    """Each shows one white box, or none."""
    records = []
    names = ["a/cam/1.jpg", "b/cam/1.jpg", "b/cam/1.png", "classes.bmp", f"{'é' * 125}.JPG", "my photo.jpg"]
    for label, name in enumerate(names, 1):
        path, box = write(tmp_path / "in" / name, ""), (8 * label, 0, 96, 8 * label)
        photo(box).save(path)
        records.append(record(path, (96, 64), box, label))
    exif = Image.Exif()
    exif[0x0112] = 6
    turned, stack, empty = (tmp_path / "in" / name for name in ("turned.jpg", "stack.tif", "empty.jpg"))
    photo((0, 0, 32, 16)).save(turned, exif=exif)
    photo(None).save(stack, save_all=True, append_images=[photo((8, 8, 16, 24))])
    photo(None).save(empty)
    return [
        *records,
        record(turned, (64, 96), (48, 0, 64, 32)),
        record(write(tmp_path / "in/phone.HEIC", HEIC), (64, 96), HEIC_BOX),
        record(stack, (96, 64)),
        record(stack, (96, 64), (8, 8, 16, 24)),
        record(empty, (96, 64)),
    ]


def parse_coco(folder):
    coco = COCO(folder / "annotations/instances_default.json")
    for image in coco.imgs.values():
        items = [(coco.cats[item["category_id"]]["name"], item["bbox"]) for item in coco.imgToAnns[image["id"]]]
        boxes = [(name, [x, y, x + width, y + height]) for name, (x, y, width, height) in items]
        yield folder / "images/default" / image["file_name"], (image["width"], image["height"]), boxes


def parse_voc(folder):
    for stem in (folder / "ImageSets/Main/default.txt").read_text("utf-8").splitlines():
        image = VOCDetection.parse_voc_xml(ET.parse(folder / f"Annotations/{stem}.xml").getroot())["annotation"]
        items = [(item["name"], map(int, item["bndbox"].values())) for item in image["object"]]
        boxes = [(name, [xmin - 1, ymin - 1, xmax, ymax]) for name, (xmin, ymin, xmax, ymax) in items]
        size = int(image["size"]["width"]), int(image["size"]["height"])
        yield folder / "JPEGImages" / image["filename"], size, boxes


def parse_yolo(folder):
    settings = yaml.safe_load((folder / "data.yaml").read_bytes())
    assert (folder / "train/classes.txt").read_text("utf-8").splitlines() == list(settings["names"].values())
    for path in (folder / settings["train"]).iterdir():
        with Image.open(path) as image:
            size = image.size
        boxes = []
        for row in (folder / f"train/labels/{path.stem}.txt").read_text().splitlines():
            label, x, y, width, height = map(float, row.split())
            corners = np.array([x - width / 2, y - height / 2, x + width / 2, y + height / 2]) * (size * 2)
            boxes.append((settings["names"][label], corners.round(3).tolist()))
        yield path, size, boxes


PARSERS = {"coco": parse_coco, "voc": parse_voc, "yolo": parse_yolo}


def expected(images):
    return sorted((CLASSES[image.labels[0] - 1], image.boxes[0].tolist()) for image in images if len(image.boxes))


@pytest.mark.parametrize("format", PARSERS)
def test_other_programs_see_the_boxes_on_the_objects(tmp_path, images, format):
    write_labels(tmp_path / "out", format, CLASSES, images)
    parsed = list(PARSERS[format](tmp_path / "out"))
    assert len(parsed) == len(images)
    assert sorted(item for *_, items in parsed for item in items) == expected(images)
    for path, size, items in parsed:
        with Image.open(path, formats=["JPEG", "PNG"]) as image:
            assert (image.size, image.getexif().get(0x0112, 1)) == (size, 1)
            assert bright_box(image) == (tuple(items[0][1]) if items else None)


@pytest.mark.parametrize("format", PARSERS)
def test_the_folder_stands_alone_and_reads_back(tmp_path, images, format):
    before = {image.path: image.path.read_bytes() for image in images}
    files = write_labels(tmp_path / "out", format, CLASSES, images)
    assert sorted(files) == sorted(path for path in (tmp_path / "out").rglob("*") if path.is_file())
    assert all(path.read_bytes() == content for path, content in before.items())
    copy = next(path for path in files if path.name == "my photo.jpg")
    assert copy.read_bytes() == before[tmp_path / "in/my photo.jpg"] and not copy.samefile(tmp_path / "in/my photo.jpg")
    (tmp_path / "in").rename(tmp_path / "gone")
    labelled = read((tmp_path / "out").rename(tmp_path / "moved"))
    assert (sorted(objects(labelled)), len(labelled.images), labelled.problems) == (expected(images), len(images), [])
    for image in labelled.images:
        assert bright_box(load_image(image.path)) == (tuple(image.boxes[0]) if len(image.boxes) else None)


def test_a_format_that_is_only_read(tmp_path):
    with pytest.raises(UserError, match="voc, coco, yolo"):
        write_labels(tmp_path, "cvat", CLASSES, [])
