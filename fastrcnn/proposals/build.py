"""Builds the source of proposals that a config names."""

from collections.abc import Callable
from pathlib import Path

from fastrcnn.config.schema import Config, ProposalsConfig, resolved
from fastrcnn.data.formats.raw import Role
from fastrcnn.data.splits import Splits, read_sources
from fastrcnn.errors import UserError
from fastrcnn.proposals.dense import GRID_SHAPES
from fastrcnn.proposals.files import open_proposals
from fastrcnn.proposals.source import ProposalSource
from fastrcnn.proposals.sources import DenseBoxes, ImportedBoxes, LearnedBoxes, SearchAndDense, SelectiveSearch
from fastrcnn.structures import Annotations, Boxes, LabelledSet

Readers = dict[Path, Callable[[Annotations], Boxes]]

SOURCES: dict[str, Callable[[ProposalsConfig, Readers], ProposalSource]] = {
    "selective_search": lambda config, _: _search(config),
    "dense": lambda config, _: _dense(config),
    "both": lambda config, _: SearchAndDense(_search(config), _dense(config)),
    "file": lambda config, readers: ImportedBoxes(readers, config.limit, _search(config)),
    "learned": lambda config, _: LearnedBoxes(),
}


def build_source(config: Config, train: LabelledSet | None = None, val: LabelledSet | None = None) -> ProposalSource:
    """`train` and `val` are all of `data.train` and `data.val`, where their proposals will be asked for."""
    readers: Readers = {}
    if config.proposals.train_file or config.proposals.val_file:
        readers |= _open_files(config, "train", train) if train else {}
        readers |= _open_files(config, "val", val) if val else {}
    return SOURCES[config.proposals.method](config.proposals, readers)


def source_for_splits(config: Config, splits: Splits) -> ProposalSource:
    return build_source(config, splits.whole_train, splits.val if config.data.val else None)


def _search(config: ProposalsConfig) -> SelectiveSearch:
    return SelectiveSearch(**config.model_dump(include={"mode", "limit", "working_side", "min_side"}))


def _dense(config: ProposalsConfig) -> DenseBoxes:
    shapes = tuple(resolved(config.dense_shapes)) if config.dense_shapes else GRID_SHAPES
    return DenseBoxes(resolved(config.dense_count), shapes)


def _open_files(config: Config, role: Role, labelled: LabelledSet) -> Readers:
    files, sources = getattr(config.proposals, f"{role}_file") or [], getattr(config.data, role)
    if len(files) not in (1, len(sources)):
        raise UserError(f"proposals.{role}_file needs one file for all of data.{role}, or one for each of its sets.")
    parts = [labelled] if len(files) == 1 else [read_sources([one], role, labelled.classes) for one in sources]
    readers: Readers = {}
    for file, part in zip(files, parts, strict=True):
        readers |= dict.fromkeys((image.path for image in part.images), open_proposals(file, part.images))
    return readers
