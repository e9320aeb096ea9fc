"""Small label files written as text, independently of the readers."""

import base64
import json
import zlib

import numpy as np
from PIL import Image

from fastrcnn.data.formats.raw import Source
from fastrcnn.data.sets import read_set


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def picture(path, size=(100, 80), orientation=None, **options):
    """Noise that depends on the file's stem alone."""
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng(zlib.crc32(path.stem.encode())).integers(0, 256, (size[1], size[0], 3), np.uint8)
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][0x0112] = orientation
    Image.fromarray(pixels).save(path, **options)
    return path


def voc_object(name="cat", corners=(11, 21, 50, 60), before=""):
    box = "".join(
        f"<{tag}>{value}</{tag}>" for tag, value in zip(("xmin", "ymin", "xmax", "ymax"), corners, strict=True)
    )
    return f"<object>{before}<name>{name}</name><bndbox>{box}</bndbox></object>\n"


def voc_xml(*objects, size=(100, 80), head=""):
    declared = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>" if size else ""
    return f"<annotation>\n{head}{declared}\n{''.join(objects)}</annotation>\n"


def coco_json(file_name="a.jpg", annotation=(), **sections):
    content = {
        "images": [{"id": 1, "file_name": file_name, "width": 100, "height": 80}],
        "categories": [{"id": 1, "name": "cat"}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [10, 20, 40, 40], **dict(annotation)}],
    }
    return json.dumps(content | sections)


# The one object that the defaults above describe, in a 100×80 image.
BOX = [10, 20, 50, 60]
YOLO_BOX = "0.3 0.5 0.4 0.5"
CAT = [("cat", BOX)]


# Black, 96×64 as stored with white at 0, 0, 32, 16, and turned as by EXIF 6. The HEIF plug-in has no encoder.
HEIC = base64.b64decode(
    "AAAAHGZ0eXBoZWljAAAAAG1pZjFoZWljbWlhZgAAAaFtZXRhAAAAAAAAACFoZGxyAAAAAAAAAABwaWN0AAAAAAAAAAAAAAAAAAAAADRpbG9jAAAA"
    "AERAAAIAAQAAAAABxQABAAAAAAAAAEYAAgAAAAACCwABAAAAAAAAACQAAAA4aWluZgAAAAAAAgAAABVpbmZlAgAAAAABAABodmMxAAAAABVpbmZl"
    "AgAAAQACAABFeGlmAAAAAA5waXRtAAAAAAABAAAA4GlwcnAAAADAaXBjbwAAAHhodmNDAQNwAAAAkAAAAAAAHvAA/P34+AAADwNgAAEAGEABDAH/"
    "/wNwAAADAJAAAAMAAAMAHroCQGEAAQArQgEBA3AAAAMAkAAAAwAAAwAeoDCBBZbqSSmubgIaDAgAAAMAyAAAAwAIQGIAAQAHRAHBcrAiQAAAABNj"
    "b2xybmNseAABAA0ABoAAAAAUaXNwZQAAAAAAAABgAAAAQAAAABBwaXhpAAAAAAMICAgAAAAJaXJvdAMAAAAYaXBtYQAAAAAAAAABAAEFgQIDBIUA"
    "AAAaaXJlZgAAAAAAAAAOY2RzYwACAAEAAQAAAHJtZGF0AAAAQigBrxOAVCEDmHu//mg0mxHv//ef+Y5ggPEKklWhY3IxX22GztNNi5MGBmxes2+u"
    "udleSuJmJ//td6jdqBLI4aQdMAAAAAZFeGlmAABNTQAqAAAACAABARIAAwAAAAEABgAAAAAAAA=="
)
HEIC_BOX = (48, 0, 64, 32)


def bright_box(image):
    return image.convert("L").point(lambda value: 255 * (value > 127)).getbbox()


def read(path, role="train", classes=None, need_images=True, **source):
    return read_set([Source(path, **source)], role, classes, need_images=need_images)


def objects(labelled):
    return [
        (labelled.classes[label - 1], box.tolist())
        for image in labelled.images
        for label, box in zip(image.labels, image.boxes, strict=True)
    ]


def kinds(labelled):
    return [problem.kind for problem in labelled.problems]


def fatal(labelled):
    return "\n".join(f"{problem.file} {problem.message}" for problem in labelled.problems if problem.fatal)
