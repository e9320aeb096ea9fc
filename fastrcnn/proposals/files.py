"""Proposals from a file: our .npz, the paper's two .mat layouts, and Detectron's and Detectron2's .pkl."""

import threading
import zipfile
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastrcnn.errors import UserError
from fastrcnn.proposals.pickles import load_data_pickle
from fastrcnn.structures import Annotations, Boxes
from fastrcnn.system.storage import atomic_write
from fastrcnn.system.subsets import evenly_spaced

Reader = Callable[[Annotations], Boxes]

PER_IMAGE_SUFFIX = "_boxes.mat"
INCLUSIVE_TO_HALF_OPEN = np.array([0, 0, 1, 1], np.float32)
XYXY, XYWH = 0, 1  # Detectron2's BoxMode
IMAGES_CHECKED = 200  # at opening, spread over the set
OVERHANG = 1.05  # a box may pass its image's side by this factor, and a pixel, and still count as fitting


def open_proposals(path: Path, images: Sequence[Annotations]) -> Reader:
    """A thread-safe function from any of `images` to its proposals: best first, clipped, and none of them empty."""
    if not path.exists():
        raise UserError(f"The proposal file {path} does not exist. Check proposals.train_file and proposals.val_file.")
    with _blaming(path):
        read = _opener(path)(path, images)
        _check_fit(path, read, evenly_spaced(images, IMAGES_CHECKED))

    def proposals(image: Annotations) -> Boxes:
        with _blaming(path):
            boxes = read(image).clip(0, np.array([image.width, image.height] * 2, np.float32))
        return boxes[_has_area(boxes)]

    return proposals


def write_npz(path: Path, named_boxes: Iterable[tuple[str, Boxes]]) -> None:
    """Write one array at a time. `np.savez` needs them all in memory, and can't take the name `file`."""
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, boxes in named_boxes:
            with archive.open(f"{name}.npy", "w") as member:
                np.lib.format.write_array(member, boxes, allow_pickle=False)


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # zipfile, pickle and scipy each raise many kinds on a damaged file
        raise UserError(f"Cannot read proposals from {path}: {error}. Export the file again.") from error


def _opener(path: Path) -> Callable[[Path, Sequence[Annotations]], Reader]:
    if path.is_dir() or (path.name.endswith(PER_IMAGE_SUFFIX) and _load_mat(path).dtype != object):
        return _open_per_image_mats
    openers = {".npz": _open_npz, ".mat": _open_split_mat, ".pkl": _open_pickle}
    if path.suffix.lower() not in openers:
        raise UserError(f"{path} is not a proposal file. Give a .npz, .mat or .pkl file, or a folder of *_boxes.mat.")
    return openers[path.suffix.lower()]


def _open_npz(path: Path, images: Sequence[Annotations]) -> Reader:
    archive, lock = zipfile.ZipFile(path), threading.Lock()
    keys = _match(path, images, {name.removesuffix(".npy") for name in archive.namelist()}, _stem)

    def read(image: Annotations) -> Boxes:
        with lock, archive.open(f"{keys[image.path]}.npy") as member:
            return _as_boxes(np.lib.format.read_array(member, allow_pickle=False), image)

    return read


def _open_per_image_mats(path: Path, images: Sequence[Annotations]) -> Reader:
    found = path.glob(f"*{PER_IMAGE_SUFFIX}") if path.is_dir() else [path]
    files = {file.name.removesuffix(PER_IMAGE_SUFFIX): file for file in found}
    keys = _match(path, images, files, _stem)

    def read(image: Annotations) -> Boxes:
        file = files[keys[image.path]]
        with _blaming(file):
            return _as_boxes(_load_mat(file), image) + INCLUSIVE_TO_HALF_OPEN

    return read


def _open_split_mat(path: Path, images: Sequence[Annotations]) -> Reader:
    cells = _load_mat(path).ravel()
    if cells.dtype != object:
        raise UserError(f"{path} holds one matrix, not a cell array. Name one image's file <stem>{PER_IMAGE_SUFFIX}.")
    if len(cells) != len(images):
        raise UserError(
            f"{path} has proposals for {len(cells)} images, but the data set has {len(images)}. "
            "This format goes by position, so use the split file that it was made for."
        )
    by_path = {image.path: cell for image, cell in zip(images, cells, strict=True)}
    return lambda image: _as_boxes(by_path[image.path], image)[:, [1, 0, 3, 2]] - 1 + INCLUSIVE_TO_HALF_OPEN


def _load_mat(path: Path) -> np.ndarray:
    try:
        from scipy.io import loadmat
    except ImportError as error:
        raise UserError(f"Reading {path} needs scipy: pip install scipy") from error
    try:
        return loadmat(path, variable_names=["boxes"])["boxes"]
    except NotImplementedError as error:
        raise UserError(f"{path} is a MATLAB 7.3 file. Save it again with save(..., '-v7').") from error
    except KeyError as error:
        raise UserError(f"{path} has no variable named boxes. Save the proposals under that name.") from error


def _open_pickle(path: Path, images: Sequence[Annotations]) -> Reader:
    content = load_data_pickle(path)
    if not isinstance(content, dict) or "boxes" not in content or not {"ids", "indexes"} & content.keys():
        raise UserError(f"{path} is not a Detectron proposal file, which is a dictionary with boxes and ids.")
    ids = content["ids" if "ids" in content else "indexes"]
    scores: Any = content.get("objectness_logits", content.get("scores", [None for _ in ids]))
    entries = {str(key): entry for key, *entry in zip(ids, content["boxes"], scores, strict=True)}
    keys, convert = _match(path, images, entries, _id_or_stem), _pickle_convention(content)

    def read(image: Annotations) -> Boxes:
        boxes, box_scores = entries[keys[image.path]]
        return convert(_as_boxes(boxes, image, box_scores))

    return read


def _pickle_convention(content: dict[str, Any]) -> Callable[[Boxes], Boxes]:
    if "objectness_logits" not in content and "bbox_mode" not in content:
        return lambda boxes: boxes + INCLUSIVE_TO_HALF_OPEN
    mode = content.get("bbox_mode", XYXY)
    if mode not in (XYXY, XYWH):
        raise ValueError(f"bbox_mode is {mode}, and only XYXY_ABS and XYWH_ABS are supported")
    return lambda boxes: np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]) if mode == XYWH else boxes


def _stem(image: Annotations) -> list[str]:
    return [image.path.stem]


def _id_or_stem(image: Annotations) -> list[str]:
    """The stem goes first, because ids may have been renumbered. VOC's `000012` may have been saved as a number."""
    return [image.path.stem, str(image.image_id), str(image.image_id).lstrip("0") or "0"]


def _match(
    path: Path, images: Sequence[Annotations], keys: Collection[str], names: Callable[[Annotations], list[str]]
) -> dict[Path, str]:
    """Each image's key. One way of naming must cover all the images: a mix would pair them with others' boxes."""
    namings = [dict(zip((i.path for i in images), way, strict=True)) for way in zip(*map(names, images), strict=True)]
    naming = max(namings, key=lambda naming: len({key for key in naming.values() if key in keys}), default={})
    if missing := [image_path for image_path, key in naming.items() if key not in keys]:
        raise UserError(
            f"{path} has no proposals for {len(missing)} of {len(naming)} images, such as {missing[0]}. "
            "Use the file made for this data set, or make one with `fastrcnn propose`."
        )
    if shared := [key for key, count in Counter(naming.values()).items() if count > 1]:
        raise UserError(f"Several images are named {shared[0]}, so {path} cannot tell them apart. Rename them.")
    return naming


def _as_boxes(matrix: ArrayLike, image: Annotations, scores: ArrayLike | None = None) -> Boxes:
    """(N, 4) float32 rows, sorted stably by `scores` or by a fifth column if there is either."""
    rows = np.asarray(matrix, np.float32)
    if rows.size == 0:
        return np.empty((0, 4), np.float32)
    if rows.ndim != 2 or rows.shape[1] not in (4, 5):
        raise ValueError(f"the array for {image.path.name} has shape {rows.shape}, not one row a box: (N, 4)")
    if scores is None and rows.shape[1] == 4:
        return rows
    ranking = rows[:, 4] if scores is None else np.asarray(scores, float).reshape(len(rows))
    return rows[np.argsort(-ranking, kind="stable"), :4]


def _has_area(boxes: Boxes) -> np.ndarray:
    return (boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])


def _check_fit(path: Path, read: Reader, images: Sequence[Annotations]) -> None:
    """Refuse a file in another convention, which clipping would turn into quietly useless boxes."""
    samples = [(read(image), np.array([image.width, image.height]) * OVERHANG + 1) for image in images]
    total = sum(len(boxes) for boxes, _ in samples)
    outside = sum((boxes[:, 2:] > size).any(axis=1).sum() for boxes, size in samples)
    outside_if_swapped = sum((boxes[:, 2:] > size[::-1]).any(axis=1).sum() for boxes, size in samples)
    if sum((boxes[:, 2:] < boxes[:, :2]).any(axis=1).sum() for boxes, _ in samples) > total / 4:
        cause = "many have reversed corners, as x, y, width, height would. Save them as corners"
    elif outside > total / 50 and outside_if_swapped < outside / 10:
        cause = "x and y look transposed. Swap those columns"
    elif outside > total / 10:
        cause = "many lie outside them. Use boxes made for these images, at this size and in this order"
    elif total and all(boxes.max(initial=0) <= 2 and size.max() > 8 for boxes, size in samples):
        cause = "they look like fractions of the image's sides. Save them in pixels"
    else:
        return
    raise UserError(f"The boxes in {path} don't fit their images: {cause}.")
