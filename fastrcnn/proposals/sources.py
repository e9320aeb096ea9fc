"""The sources of proposals."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from fastrcnn.data.images import load_image
from fastrcnn.proposals.cache import ProposalCache
from fastrcnn.proposals.dense import Shapes, dense_boxes
from fastrcnn.proposals.selective_search.search import selective_search
from fastrcnn.proposals.source import ProposalSource
from fastrcnn.structures import Annotations, Boxes
from fastrcnn.system.console import progress
from fastrcnn.system.threads import map_ahead


class SelectiveSearch(ProposalSource):
    def __init__(self, **settings: Any) -> None:
        self._settings, self._cache = settings, ProposalCache(settings)

    def prepare(self, images: Sequence[Annotations]) -> None:
        missing = [image for image in images if image.digest not in self._cache]
        for _ in progress(map_ahead(self.of_file, missing), "Proposals", len(missing)):
            pass

    def of_file(self, image: Annotations) -> Boxes:
        return self._cache.get(image.digest, lambda: self.of_pixels(load_image(image.path)))

    def of_pixels(self, image: Image.Image) -> Boxes:
        return selective_search(image, **self._settings)


@dataclass(frozen=True)
class DenseBoxes(ProposalSource):
    count: int
    shapes: Shapes

    def of_file(self, image: Annotations) -> Boxes:
        return dense_boxes(image.width, image.height, self.count, self.shapes)

    def of_pixels(self, image: Image.Image) -> Boxes:
        return dense_boxes(image.width, image.height, self.count, self.shapes)


@dataclass(frozen=True)
class SearchAndDense(ProposalSource):
    search: SelectiveSearch
    dense: DenseBoxes

    def prepare(self, images: Sequence[Annotations]) -> None:
        self.search.prepare(images)

    def of_file(self, image: Annotations) -> Boxes:
        return np.concatenate([self.search.of_file(image), self.dense.of_file(image)])

    def of_pixels(self, image: Image.Image) -> Boxes:
        return np.concatenate([self.search.of_pixels(image), self.dense.of_pixels(image)])


@dataclass(frozen=True)
class ImportedBoxes(ProposalSource):
    readers: Mapping[Path, Callable[[Annotations], Boxes]]  # by image
    limit: int
    search: SelectiveSearch  # stands in on new images, which no file has boxes for

    def of_file(self, image: Annotations) -> Boxes:
        return self.readers[image.path](image)[: self.limit]

    def of_pixels(self, image: Image.Image) -> Boxes:
        return self.search.of_pixels(image)


class LearnedBoxes(ProposalSource):
    """They come from `modeling/proposal_head.py`."""

    def of_file(self, image: Annotations) -> None:
        return None

    def of_pixels(self, image: Image.Image) -> None:
        return None
