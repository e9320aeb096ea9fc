"""Measures `audit`: plants one fault in each of 30 images of data.train, and counts those among its first 45 suspects.

The folds train on the first planting. The others reuse their detections, so they cost only a ranking each.
"""

import argparse
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle, islice
from statistics import mean
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from fastrcnn.audit.audit import cross_validate
from fastrcnn.audit.faults import Kind
from fastrcnn.audit.suspects import Suspect, find_suspects
from fastrcnn.config.loading import load_training_config
from fastrcnn.data.problems import stop_on_fatal
from fastrcnn.data.splits import read_training_set
from fastrcnn.ops.boxes import clip, iou, sizes
from fastrcnn.structures import Annotations, Boxes, Detections, LabelledSet
from fastrcnn.system.devices import choose_runtime
from fastrcnn.system.process import keep_freed_memory

FAULTS, FIRST = 30, 45
ROOM = (0.15, 0.35)  # that a loose box gains at each side, as a share of its size
STILL_FITS = 0.6  # IoU; a box that the image's edges hold in so much is not loose
SAME_BOX = 0.5  # IoU


class Planted(NamedTuple):
    kind: Kind
    image: Annotations
    box: Boxes  # (4,)


def plant(labelled: LabelledSet, seed: int) -> tuple[LabelledSet, list[Planted]]:
    """In random objects of random images. It shares no code with the faults that the audit plants for itself."""
    rng, classes, images = np.random.default_rng(seed), len(labelled.classes), list(labelled.images)
    kinds = [Kind.MISSING, Kind.LOOSE, Kind.WRONG_CLASS] if classes > 1 else [Kind.MISSING, Kind.LOOSE]
    pending, faults = list(islice(cycle(kinds), FAULTS)), []
    for index in rng.permutation(len(images)):
        if pending and (fault := _plant_one(images[index], pending[-1], classes, rng)):
            images[index] = fault.image
            faults.append(fault)
            pending.pop()
    if pending:
        raise SystemExit(f"The set has too few images for {FAULTS} faults.")
    return replace(labelled, images=images), faults


def found_early(faults: Sequence[Planted], suspects: Sequence[Suspect]) -> Counter[str]:
    """By the kind that was planted."""
    found: Counter[str] = Counter()
    for fault in faults:
        boxes = np.array([each.box for each in suspects[:FIRST] if each.image is fault.image]).reshape(-1, 4)
        found[fault.kind] += bool((iou(boxes, fault.box) >= SAME_BOX).any())
    return found


def report(clean: LabelledSet, detections: Sequence[Detections], seeds: range) -> None:
    plantings = (plant(clean, seed) for seed in seeds)
    counts = [found_early(faults, find_suspects(labelled, detections)) for labelled, faults in plantings]
    totals = [found.total() for found in counts]
    print(f"Of {FAULTS} faults, among the first {FIRST} suspects: {', '.join(map(str, totals))}")
    by_kind = ", ".join(f"{kind} {mean(found[kind] for found in counts):.1f}" for kind in sorted(counts[0]))
    print(f"Mean {mean(totals):.1f}: {by_kind}")


def _plant_one(image: Annotations, kind: Kind, classes: int, rng: Generator) -> Planted | None:
    if image.ignored.all():
        return None
    index = rng.choice(np.flatnonzero(~image.ignored))
    box, boxes, labels = image.boxes[index], image.boxes.copy(), image.labels.copy()
    if kind == Kind.MISSING:
        fields = ("boxes", "labels", "difficult", "crowd", "areas")
        kept = np.arange(len(boxes)) != index
        return Planted(kind, replace(image, **{name: getattr(image, name)[kept] for name in fields}), box)
    if kind == Kind.WRONG_CLASS:
        labels[index] = rng.choice(np.setdiff1d(np.arange(1, classes + 1), labels[index]))
        return Planted(kind, replace(image, labels=labels), box)
    room = rng.uniform(*ROOM, 4) * np.tile(sizes(box), 2) * [-1, -1, 1, 1]
    boxes[index] = clip(box + room, np.array([image.width, image.height] * 2))
    return None if iou(boxes[index], box) > STILL_FITS else Planted(kind, replace(image, boxes=boxes), boxes[index])


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m tools.planted_faults", description=__doc__)
    parser.add_argument("config")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--plantings", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=1000)
    options = parser.parse_args(arguments)
    config = load_training_config(options.config, options.overrides)
    clean = read_training_set(config)
    stop_on_fatal(clean.problems)
    seeds = range(options.first_seed, options.first_seed + options.plantings)
    runtime = choose_runtime(config.device, config.precision)
    report(clean, cross_validate(config, plant(clean, seeds[0])[0], None, runtime)[1], seeds)


if __name__ == "__main__":
    keep_freed_memory()
    main()
