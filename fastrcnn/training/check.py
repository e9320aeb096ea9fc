"""`fastrcnn check`: an audit of the data before training."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from fastrcnn.config.auto import resolve_auto
from fastrcnn.config.loading import Overrides, load_training_config, users_own_keys
from fastrcnn.config.schema import Config
from fastrcnn.data.problems import explain
from fastrcnn.data.splits import describe
from fastrcnn.proposals.build import source_for_splits
from fastrcnn.reporting.drawing import contact_sheet
from fastrcnn.reporting.sheet_file import check_sheet_path, save_sheet
from fastrcnn.reporting.tables import format_metric
from fastrcnn.structures import LabelledSet
from fastrcnn.system.console import counted, say, say_table
from fastrcnn.training.fine_tuning import plan_fine_tuning, read_planned_splits
from fastrcnn.training.reach import low_recall, measure_recall, resized_object_sides, too_small

PERCENTILES = (0, 10, 50, 90, 100)


def check(config: str | Path, overrides: Overrides = (), sheet: Path | None = None) -> dict[str, Any]:
    """Print the audit and return it. `sheet` gets a contact sheet of labelled training images."""
    settings = load_training_config(config, overrides)
    if sheet:
        check_sheet_path(sheet)
    plan = plan_fine_tuning(settings, users_own_keys(config, overrides))
    settings, splits = plan.config, read_planned_splits(plan)
    problems = list(splits.problems)
    audit: dict[str, Any] = {"train": _counts(splits.train), "val": _counts(splits.val)}
    say(f"Train: {describe(splits.train)}. Val: {describe(splits.val)}{'' if settings.data.val else ', held out'}.")
    names = splits.train.classes
    say_table(["class", "train", "val"], ([name, *(str(audit[s]["per_class"][name]) for s in audit)] for name in names))
    if not any(problem.fatal for problem in problems):
        settings = resolve_auto(settings, splits.train)
        problems += too_small(settings, splits.train)
        audit["train"]["resized_object_sides"] = _sizes(settings, splits.train)
        audit["train"]["proposal_recall"] = recall = measure_recall(source_for_splits(settings, splits), splits.train)
        _say_recall(recall)
        problems += low_recall(recall)
    if sheet and splits.train.images:
        save_sheet(contact_sheet(splits.train), sheet)
        say(f"\nContact sheet: {sheet}")
    stops = any(problem.fatal for problem in problems)
    say(f"\n{counted(len(problems), 'problem')}. Training would {'stop' if stops else 'go ahead'}.")
    for problem in sorted(problems, key=lambda problem: problem.fatal):
        say(f"{'Error' if problem.fatal else 'Note'}: {explain(problem)}")
    held_out = [str(image.path) for image in splits.held_out.images] if splits.held_out else []
    return audit | {"held_out": held_out, "problems": [asdict(problem) for problem in problems]}


def _counts(labelled: LabelledSet) -> dict[str, Any]:
    labels = np.concatenate([np.zeros(0, np.int64), *(image.labels for image in labelled.images)])
    per_class = np.bincount(labels, minlength=len(labelled.classes) + 1)[1:].tolist()
    return {
        "images": len(labelled.images),
        "boxes": len(labels),
        "ignored_boxes": sum(int(image.ignored.sum()) for image in labelled.images),
        "images_without_objects": sum(len(image.boxes) == 0 for image in labelled.images),
        "per_class": dict(zip(labelled.classes, per_class, strict=True)),
    }


def _sizes(config: Config, train: LabelledSet) -> dict[str, float]:
    sides = np.percentile(resized_object_sides(config, train), PERCENTILES).round(1).tolist()
    sizes = dict(zip(("smallest", "10%", "median", "90%", "largest"), sides, strict=True))
    say(f"\nObject sides in pixels after resizing: {', '.join(f'{name} {side:.0f}' for name, side in sizes.items())}.")
    return sizes


def _say_recall(recall: dict[str, Any] | None) -> None:
    if recall is None:
        say("\nProposals are learned, so each validation during training gives their recall.")
        return
    groups = [*recall["per_class"].items(), *((f"({size})", own) for size, own in recall["per_size"].items())]
    say(f"\nProposal recall on {recall['images']} training images:")
    say_table(
        ["", "objects", "IoU 0.5", "IoU 0.7"],
        (
            [name, str(own["objects"]), format_metric(own["recall50"]), format_metric(own["recall70"])]
            for name, own in [*groups, ("(all)", recall)]
        ),
    )
