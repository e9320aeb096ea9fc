"""Which labelled image a row of a results file is about."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import takewhile
from pathlib import Path, PurePosixPath

from fastrcnn.data.names import id_text
from fastrcnn.errors import UserError
from fastrcnn.structures import Annotations


class ImagesById:
    """Tools that need numbers write the id 000114 as 114."""

    def __init__(self, images: Sequence[Annotations]) -> None:
        self.by_id: dict[str, list[int]] = {}
        self.by_number: dict[str, list[int]] = {}
        for index, image in enumerate(images):
            self.by_id.setdefault(id_text(image.image_id), []).append(index)
            if str(image.image_id).isdecimal():
                self.by_number.setdefault(str(int(image.image_id)), []).append(index)

    def find(self, image_id: object) -> int:
        text = id_text(image_id)
        indices = self.by_id.get(text) or self.by_number.get(text, [])
        if len(indices) != 1:
            raise ValueError(
                f"the labels have {len(indices) or 'no'} images with the id {image_id!r} (their first is "
                f"{next(iter(self.by_id))!r}). Give the labels of the split that was detected on"
            )
        return indices[0]


def images_by_path(paths: Iterable[str], images: Sequence[Annotations]) -> dict[str, int]:
    """The index of each path's image, where it has one. Files of one name are told apart by their folders."""
    namesakes = defaultdict(list)
    for index, image in enumerate(images):
        path = _portable(image.path)
        for name in {path.name, path.stem}:  # a VOC split file gives no suffix
            namesakes[name].append(index)
    claims = defaultdict(list)
    for text in paths:
        path = _portable(text)
        if indices := namesakes.get(path.name) or namesakes.get(path.stem):
            likeness = {index: _shared_folders(path, _portable(images[index].path)) for index in indices}
            claims[_likeliest(likeness, f"{text} could be any of several labelled images")].append(text)
    found = {}
    for index, texts in claims.items():
        own = _portable(images[index].path)
        closeness = {text: _shared_folders(_portable(text), own) for text in texts}
        found[_likeliest(closeness, f"{texts[0]} and {texts[-1]} could both be the labelled {own}")] = index
    return found


def _likeliest[Key](likeness: dict[Key, int], doubt: str) -> Key:
    most = max(likeness.values())
    best, *tied = (key for key, value in likeness.items() if value == most)
    if tied:
        raise UserError(f"{doubt}. Run `predict` on the labelled images alone, in the folders that the labels name.")
    return best


def _portable(path: Path | str) -> PurePosixPath:
    return PurePosixPath(id_text(path).replace("\\", "/"))


def _shared_folders(first: PurePosixPath, second: PurePosixPath) -> int:
    """How many folders the two have in common, counting up from the file."""
    folders = zip(reversed(first.parent.parts), reversed(second.parent.parts), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], folders)))
