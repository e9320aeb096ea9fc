"""What a run with `train.init_from` takes from its source's run, so that training again doesn't make it worse."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fastrcnn.checkpoint import Checkpoint, read_checkpoint
from fastrcnn.config.loading import as_plain_data, flatten, override
from fastrcnn.config.schema import Config, SourceConfig
from fastrcnn.data.formats.raw import Role
from fastrcnn.data.holding_out import hold_out
from fastrcnn.data.names import match_classes
from fastrcnn.data.near_copies import near_copies_of, near_copy_groups
from fastrcnn.data.splits import Splits, read_sources, read_splits, read_training_set
from fastrcnn.errors import UserError
from fastrcnn.structures import Annotations, LabelledSet, digests_of
from fastrcnn.system.console import say
from fastrcnn.training.seen_images import training_fingerprints

LR_SCALES = (0.1, 0.5)  # for a few new images, and for mostly new ones or a new class
TOO_FEW_HELD_OUT = 1 / 3  # of `data.held_out_fraction`; the set has then outgrown what its source held out
NETWORK_SECTIONS = ("model", "proposals", "images", "test")


@dataclass(frozen=True)
class Plan:
    config: Config
    held_out: Collection[str] = ()  # digests
    notes: list[str] = field(default_factory=list)


def plan_fine_tuning(config: Config, own_keys: set[str]) -> Plan:
    """The settings among `own_keys` stay as the user gave them, except that `data.train` may grow."""
    if not config.train.init_from:
        return Plan(config)
    assert config.data.train
    source = read_checkpoint(config.train.init_from)
    given = read_sources(config.data.train, "train", config.data.classes)
    added = _classes_new_to(source, given.classes)
    is_transfer = config.train.transfer or 0 < len(added) == len(given.classes)
    config = override(config, _network_settings(config, source, own_keys, is_transfer))
    if is_transfer:
        note = "This is a transfer to another task, so the earlier run gives its weights, but not its data or classes."
        return Plan(override(config, {"train.transfer": True}), notes=[note])

    classes = config.data.classes or [*source.classes, *added]
    earlier, images, notes = _earlier_sources(config, source, given, classes)
    if earlier and added:
        notes.append(
            f"Note: the earlier images now count as having no {', '.join(added)}. If they show any, label those too: "
            "`fastrcnn audit` on this run's config.yaml lists them."
        )
    sources = [*(config.data.train or []), *earlier]
    changes: dict[str, Any] = {"data.classes": classes, "data.train": _as_plain(sources)}

    held_out = set(source.held_out)
    if not config.data.val and (val := _read_if_there(source.config.data.val or [], "val", classes)):
        held_out |= digests_of(val.images)
        relabelled = digests_of(val.images) & digests_of(images)
        # It can't score a class that it lacks. If all of it has new labels, it is held out with those.
        if not added and relabelled != digests_of(val.images):
            changes["data.val"] = _as_plain(source.config.data.val or [])
            notes.append("Validating on the earlier run's data.val.")
            if relabelled:
                notes.append(
                    f"Note: {len(relabelled):,} of your images are in it, so they don't train, and are scored by its "
                    "labels. If you corrected those, correct them there too."
                )

    if "train.lr" not in own_keys:
        scale = LR_SCALES[1] if added else _lr_scale(source, images)
        changes["train.lr"] = float(f"{config.train.lr * scale:.2g}")
        notes.append(f"train.lr is {changes['train.lr']:g} instead of {config.train.lr:g}, to keep what was learned.")
    return Plan(override(config, changes), held_out & digests_of(images), notes)


def read_planned_splits(plan: Plan) -> Splits:
    """What the source held out stays held out, and only images that it never saw may join them."""
    config, held_out = plan.config, set(plan.held_out)
    for note in plan.notes:
        say(note)
    if not config.train.init_from or (config.data.val and not config.train.patience):
        return read_splits(config, held_digests=held_out)
    source = read_checkpoint(config.train.init_from)
    whole = read_training_set(config)
    is_outgrown = len(held_out) <= TOO_FEW_HELD_OUT * config.data.held_out_fraction * len(whole.images)
    if not any(problem.fatal for problem in whole.problems) and (is_outgrown or _classes_new_to(source, whole.classes)):
        unseen = replace(whole, images=_unseen(whole.images, source, held_out))
        if len(set(near_copy_groups(unseen.images))) >= 2:
            held_out |= digests_of(hold_out(unseen, config.data.held_out_fraction, config.seed)[1].images)
        elif not held_out and not config.train.transfer:
            raise UserError(
                f"{config.train.init_from} has trained on nearly all of data.train, so none of it can be held out. "
                "Add new images, or set data.val and leave train.patience unset."
            )
    return read_splits(config, held_digests=held_out)


def without_fine_tuning(config: Config) -> Config:
    """A fine-tuning run's config, for a start from the backbone: with the learning rate of the first round."""
    lr, path, visited = config.train.lr, config.train.init_from, set()
    while path and path.is_file() and path not in visited:
        visited.add(path)
        earlier = read_checkpoint(path).config.train
        if earlier.optimizer == config.train.optimizer:
            lr = max(lr, earlier.lr)
        path = earlier.init_from
    return override(config, {"train.init_from": None, "train.lr": lr})


def _network_settings(config: Config, source: Checkpoint, own_keys: set[str], is_transfer: bool) -> dict[str, Any]:
    """The source's values of the settings that its weights were trained for."""
    sections = set(NETWORK_SECTIONS)
    methods = {config.proposals.method, source.config.proposals.method}
    if "file" in methods:  # each data set has its own files
        sections.remove("proposals")
    elif len(methods) > 1:
        sections.add("sampling")
    given, inherited = flatten(as_plain_data(config)), {}
    for key, value in flatten(as_plain_data(source.config)).items():
        section, is_auto = key.partition(".")[0], given[key] == "auto"
        if section not in sections or key == "images.flip" or (key in own_keys and not is_auto):
            continue
        if not (is_transfer and is_auto and section != "model"):  # another task's objects have other sizes
            inherited[key] = value
    return inherited


def _earlier_sources(
    config: Config, source: Checkpoint, given: LabelledSet, classes: Sequence[str]
) -> tuple[list[SourceConfig], list[Annotations], list[str]]:
    """The source's training sets that have images to add, all the images with those, and what to say of them."""
    joined, images, notes = [], list(given.images), []
    for earlier in source.config.data.train or []:
        if earlier in (config.data.train or []):
            continue
        labelled, known = _read_if_there([earlier], "train", classes), digests_of(images)
        if labelled is None or config.proposals.method == "file":
            reason = "it can't be read any more" if labelled is None else "proposals.train_file doesn't cover it"
            notes.append(f"Note: the earlier run trained on {earlier.path}, but {reason}. Some of it may be forgotten.")
        elif extra := [image for image in labelled.images if image.digest not in known]:
            joined.append(earlier)
            images += extra
            replaced = len(labelled.images) - len(extra)
            notes.append(
                f"Joining {len(extra):,} images of {earlier.path}, the earlier run's data"
                + (f"; {replaced:,} more have newer labels" if replaced else "")
                + ". For another task, set train.transfer=true."
            )
    return joined, images, notes


def _read_if_there(sources: Sequence[SourceConfig], role: Role, classes: Sequence[str]) -> LabelledSet | None:
    try:
        labelled = read_sources(sources, role, classes)
    except UserError:
        return None
    return None if any(problem.fatal for problem in labelled.problems) else labelled


def _lr_scale(source: Checkpoint, images: Sequence[Annotations]) -> float:
    known = {*training_fingerprints(source), *source.held_out}
    new = digests_of(images) - known
    return float(np.clip((len(new) / max(1, len(new) + len(known))) ** 2, *LR_SCALES))


def _unseen(images: Sequence[Annotations], source: Checkpoint, held_out: set[str]) -> list[Annotations]:
    """Those that are neither among the source's images nor near-copies of them."""
    trained_on = training_fingerprints(source)
    others = [image for image in images if image.digest not in trained_on]
    seen = {*trained_on, *near_copies_of(trained_on, others), *held_out}
    grouped = list(zip(images, near_copy_groups(images).tolist(), strict=True))
    seen_groups = {group for image, group in grouped if image.digest in seen}
    return [image for image, group in grouped if group not in seen_groups]


def _classes_new_to(source: Checkpoint, classes: Sequence[str]) -> list[str]:
    old_labels = match_classes(classes, source.classes, distinct=True)
    return [name for name in classes if not old_labels[name]]


def _as_plain(sources: Sequence[SourceConfig]) -> list[dict[str, Any]]:
    return [source.model_dump(mode="json") for source in sources]
