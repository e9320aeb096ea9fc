"""The labelled sets that a config names."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from fastrcnn.config.paths import GENERATED_SHAPES
from fastrcnn.config.schema import Config, SourceConfig
from fastrcnn.data.formats.raw import Role, Source
from fastrcnn.data.holding_out import hold_out, hold_out_again, seen_in_training
from fastrcnn.data.near_copies import fingerprints
from fastrcnn.data.sets import read_set
from fastrcnn.data.shapes import generate_shapes
from fastrcnn.errors import UserError
from fastrcnn.structures import Annotations, LabelledSet, Problem, digests_of
from fastrcnn.system.console import counted
from fastrcnn.system.storage import cache_folder


@dataclass(frozen=True)
class Splits:
    whole_train: LabelledSet  # all of `data.train`, in its own order
    train: LabelledSet
    held_out: LabelledSet | None  # the rest of `data.train`
    val: LabelledSet  # `data.val`, or else `held_out`
    problems: list[Problem]


def read_sources(sources: Sequence[SourceConfig], role: Role, classes: Sequence[str] | None = None) -> LabelledSet:
    return read_set(
        [
            Source(generate_shapes(cache_folder() / "shapes-1"))
            if str(source.path) == GENERATED_SHAPES
            else Source(source.path, source.images, source.format, source.split)
            for source in sources
        ],
        role,
        classes,
    )


def read_splits(config: Config, classes: Sequence[str] | None = None, held_digests: Collection[str] = ()) -> Splits:
    """A checkpoint's `held_digests` pick the images that it held out, even if the set has since grown."""
    whole = read_training_set(config, classes)
    val = read_sources(config.data.val, "val", whole.classes) if config.data.val else None
    problems = whole.problems + (val.problems if val else [])
    if any(problem.fatal for problem in problems):
        return Splits(whole, whole, None, val or replace(whole, images=[]), problems)
    train, held_out = whole, None
    # When fine-tuning they stay out even beside data.val, for a later round without it.
    keeps_out = config.train.init_from and not digests_of(whole.images).isdisjoint(held_digests)
    if val is None or config.train.patience or keeps_out:
        if held_digests:
            train, held_out = hold_out_again(whole, held_digests)
        else:
            train, held_out = hold_out(whole, config.data.held_out_fraction, config.seed)
        known = set(problems)
        problems += [problem for problem in train.problems if problem not in known]
        if not any(len(image.boxes) for image in train.images):
            raise UserError("Every image with an object was held out of data.train. Add images, or set data.val.")
    val = val or held_out
    assert val
    problems += seen_in_training(val, fingerprints(train.images)) + unscored_classes(val)
    return Splits(whole, train, held_out, val, problems)


def read_training_set(config: Config, classes: Sequence[str] | None = None) -> LabelledSet:
    """All of `data.train`. When fine-tuning, an image in several of its sets has the first one's labels."""
    whole = read_sources(config.data.train or [], "train", classes or config.data.classes)
    return _without_old_labels(whole) if config.train.init_from else whole


def _without_old_labels(labelled: LabelledSet) -> LabelledSet:
    first: dict[str, Annotations] = {}
    for image in labelled.images:
        first.setdefault(image.digest, image)
    return replace(labelled, images=list(first.values()))


def unscored_classes(scored: LabelledSet) -> list[Problem]:
    present = {label for image in scored.images for label in image.labels[~image.ignored].tolist()}
    return [
        Problem("class with no objects to score", name, "No validation image shows it, so the means leave it out.")
        for label, name in enumerate(scored.classes, 1)
        if label not in present
    ]


def describe(labelled: LabelledSet) -> str:
    boxes = sum(len(image.boxes) for image in labelled.images)
    return f"{counted(len(labelled.images), 'image')}, {counted(boxes, 'box')}"
