"""Hands images their proposals, by the method that the config names."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from fastrcnn.config.schema import Config, ProposalsConfig, settled
from fastrcnn.data.formats.raw import Role
from fastrcnn.data.images import load_image
from fastrcnn.data.splits import Splits, read_sources
from fastrcnn.errors import UserError
from fastrcnn.evaluation.recall import best_overlaps, proposal_recall
from fastrcnn.proposals.cache import ProposalCache
from fastrcnn.proposals.dense import GRID_SHAPES, dense_boxes
from fastrcnn.proposals.files import open_proposals
from fastrcnn.proposals.selective_search.search import selective_search
from fastrcnn.structures import Annotations, Boxes, LabelledSet
from fastrcnn.system.console import progress
from fastrcnn.system.subsets import evenly_spaced
from fastrcnn.system.threads import map_ahead

RECALL_IMAGES = 500


class Proposals:
    """Called with an image's annotations, it gives that image's boxes. Any thread may call it."""

    def __init__(self, config: ProposalsConfig) -> None:
        self.config = config
        self._search = config.model_dump(include={"mode", "limit", "working_side", "min_side"})
        self._cache = ProposalCache(self._search)
        self._imported: dict[Path, Callable[[Annotations], Boxes]] = {}

    def __call__(self, image: Annotations) -> Boxes:
        if self.config.method == "file":
            return self._imported[image.path](image)[: self.config.limit]
        return self._join((image.width, image.height), lambda: self._cached_search(image))

    def of_pixels(self, image: Image.Image) -> Boxes:
        """For a new image. No file has boxes for it, so there selective search stands in."""
        return self._join(image.size, lambda: selective_search(image, **self._search))

    def prepare(self, images: Sequence[Annotations]) -> None:
        """Fill the cache, on all cores."""
        if self.config.method in ("selective_search", "both"):
            missing = [image for image in images if image.digest not in self._cache]
            for _ in progress(map_ahead(self._cached_search, missing), "Proposals", len(missing)):
                pass

    def attach_files(self, config: Config, role: Role, labelled: LabelledSet) -> None:
        """Open the proposal files for all of `data.train` or `data.val`."""
        if self.config.method != "file":
            return
        files, sources = getattr(self.config, f"{role}_file") or [], getattr(config.data, role)
        if len(files) not in (1, len(sources)):
            raise UserError(
                f"proposals.{role}_file needs one file for all of data.{role}, or one for each of its sets."
            )
        parts = [labelled] if len(files) == 1 else [read_sources([one], role, labelled.classes) for one in sources]
        for file, part in zip(files, parts, strict=True):
            self._imported |= dict.fromkeys((image.path for image in part.images), open_proposals(file, part.images))

    def recall(self, labelled: LabelledSet) -> dict[str, Any]:
        sample = evenly_spaced(labelled.images, RECALL_IMAGES)
        overlaps = progress(map_ahead(lambda image: best_overlaps(image, self(image)), sample), "Recall", len(sample))
        return {"images": len(sample)} | proposal_recall(replace(labelled, images=sample), list(overlaps))

    def _cached_search(self, image: Annotations) -> Boxes:
        return self._cache.get(image.digest, lambda: selective_search(load_image(image.path), **self._search))

    def _join(self, size: tuple[int, int], search: Callable[[], Boxes]) -> Boxes:
        parts = [] if self.config.method == "dense" else [search()]
        if self.config.method in ("dense", "both"):
            shapes = tuple(settled(self.config.dense_shapes)) if self.config.dense_shapes else GRID_SHAPES
            parts.append(dense_boxes(*size, settled(self.config.dense_count), shapes))
        return np.concatenate(parts)


def proposals_for(config: Config, splits: Splits) -> Proposals:
    proposals = Proposals(config.proposals)
    proposals.attach_files(config, "train", splits.whole_train)
    if config.data.val:
        proposals.attach_files(config, "val", splits.val)
    return proposals
