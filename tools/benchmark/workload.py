"""The real photos that both sides work on. Reading them loads neither numba nor our engine into the peer's process."""

import pickle
import shutil
from collections import Counter
from dataclasses import dataclass, replace
from itertools import cycle, islice
from pathlib import Path

import numpy as np

from fastrcnn.structures import Annotations, Boxes, LabelledSet
from fastrcnn.system.storage import write_json
from fastrcnn.system.subsets import evenly_spaced
from fastrcnn.system.threads import map_ahead
from tools.benchmark.measurement import Measurement

ALIKE_PHOTOS = 24
VIDEO_SIZE = 1280, 720
POOLED_MAP, POOLED_ROIS = (1, 512, 38, 50), 2000


@dataclass(frozen=True)
class Photos:
    labelled: LabelledSet
    alike: list[Annotations]  # of the set's commonest size: in VOC 500×375, which a short side of 600 makes 800×600
    proposals: dict[str, Boxes]  # of those, by digest

    def spread(self, count: int) -> LabelledSet:
        return replace(self.labelled, images=evenly_spaced(self.labelled.images, count))

    def first_alike(self, count: int) -> list[Annotations]:
        return list(islice(cycle(self.alike), count))

    def rois_in_cells(self) -> Boxes:
        boxes = np.concatenate(list(self.proposals.values()))[:POOLED_ROIS]
        return boxes * np.float32(POOLED_MAP[3] / self.alike[0].width)


def lay_out(labels: Path, file: Path, device: str) -> Measurement:
    """Write the `Photos`, and say what the hardware is."""
    import torch

    from fastrcnn.config.schema import Config, SourceConfig
    from fastrcnn.data.problems import stop_on_fatal
    from fastrcnn.data.splits import read_sources
    from fastrcnn.proposals.build import build_source
    from fastrcnn.system.devices import choose_runtime

    runtime, labelled = choose_runtime(device), read_sources([SourceConfig(path=labels.absolute())], "train")
    stop_on_fatal(labelled.problems)
    usable = [image for image in labelled.images if not image.ignored.all()]
    size = Counter((image.width, image.height) for image in usable).most_common(1)[0][0]
    alike = [image for image in usable if (image.width, image.height) == size][:ALIKE_PHOTOS]
    boxes = map_ahead(build_source(Config()).of_file, alike)
    proposals = {image.digest: own for image, own in zip(alike, boxes, strict=True)}
    file.write_bytes(pickle.dumps(Photos(labelled, alike, proposals)))
    hardware = {"CPU kernels": torch.backends.cpu.get_cpu_capability()}
    if runtime.device.type == "cuda":
        hardware["GPU"] = torch.cuda.get_device_name(runtime.device)
    precision = str(runtime.dtype).removeprefix("torch.")
    return Measurement(figures=hardware | {"auto precision": precision, "timed photos": "{}×{}".format(*size)})


def read_photos(file: Path) -> Photos:
    return pickle.loads(file.read_bytes())


def copy_some(file: Path, count: int, folder: Path) -> None:
    """A small set of its own: photos, and `labels.json` beside them."""
    labelled = read_photos(file).spread(count)
    folder.mkdir(parents=True)
    images, objects = [], []
    for number, image in enumerate(labelled.images):
        images.append((f"{number}{image.path.suffix}", image.width, image.height))
        shutil.copyfile(image.path, folder / images[-1][0])
        objects += [(number, *each) for each in zip(image.labels.tolist(), image.boxes.tolist(), strict=True)]
    write_coco(folder / "labels.json", labelled.classes, images, objects)


def write_video(file: Path, frames: int, path: Path) -> None:
    """A 720p pan across one photo."""
    import av
    from PIL import Image

    width, height = VIDEO_SIZE
    wide = Image.open(read_photos(file).alike[0].path).convert("RGB").resize((width + frames, height))
    with av.open(path, "w") as video:
        stream = video.add_stream("mpeg4", 30)
        stream.width, stream.height = width, height
        for left in range(frames):
            video.mux(stream.encode(av.VideoFrame.from_image(wide.crop((left, 0, left + width, height)))))
        video.mux(stream.encode())


def write_coco(
    path: Path, classes: tuple[str, ...], images: list[tuple[str, int, int]], objects: list[tuple[int, int, list]]
) -> None:
    """An image is its file name, width and height; an object is its image's position, its label and its corners."""
    content = {
        "info": {},
        "categories": [{"id": label, "name": name} for label, name in enumerate(classes, 1)],
        "images": [
            {"id": number, "file_name": name, "width": width, "height": height}
            for number, (name, width, height) in enumerate(images)
        ],
        "annotations": [
            {"id": number, "image_id": image, "category_id": label, "bbox": [x1, y1, x2 - x1, y2 - y1]}
            | {"area": (x2 - x1) * (y2 - y1), "iscrowd": 0}
            for number, (image, label, (x1, y1, x2, y2)) in enumerate(objects, 1)
        ],
    }
    write_json(path, content, indent=None)
