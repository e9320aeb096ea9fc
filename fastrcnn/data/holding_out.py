"""Keeping validation images apart from those that train."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePath

from fastrcnn.data.near_copies import fingerprints, near_copies_of, near_copy_groups
from fastrcnn.errors import UserError
from fastrcnn.structures import Annotations, LabelledSet, Problem, digests_of

OVERSHOOT = 1.25  # how far a group may take the held part past its wanted size

Group = list[Annotations]


def hold_out(labelled: LabelledSet, fraction: float, seed: int) -> tuple[LabelledSet, LabelledSet]:
    """The rest, and the held part. Pixels decide, so near-copies stay on one side whatever their names."""
    groups = _groups(labelled.images)
    if len(groups) < 2:
        raise UserError("Holding images out needs at least two different ones. Add images, or set data.val.")
    groups.sort(key=lambda group: hashlib.sha256(f"{seed} {min(digests_of(group))}".encode()).digest())
    held = digests_of(_choose(groups, max(1, round(fraction * len(labelled.images)))))
    return _part(labelled, digests_of(labelled.images) - held), _part(labelled, held)


def hold_out_again(labelled: LabelledSet, digests: Collection[str]) -> tuple[LabelledSet, LabelledSet]:
    """The rest, and the images with these `digests`. Near-copies of those are in neither part."""
    held = digests_of(labelled.images).intersection(digests)
    if not held:
        raise UserError("None of the images that the checkpoint held out is in data.train any more. Set data.val.")
    rest = digests_of(labelled.images) - held
    leaking = rest & {digest for group in map(digests_of, _groups(labelled.images)) if group & held for digest in group}
    if len(leaking) > len(rest) / 2:  # the split cut through a scene, so only the closest copies can be spared
        originals = fingerprints(_part(labelled, held).images)
        leaking = set(near_copies_of(originals, _part(labelled, leaking).images))
    if len(leaking) > len(rest) / 2:  # the split itself leaks, which `seen_in_training` says
        leaking = set()
    train, message = _part(labelled, rest - leaking), "It is a near-copy of a held-out image, so it does not train."
    left_out = [image.path for image in labelled.images if image.digest in leaking]
    notes = [Problem("near-copy of a held-out image left out", str(path), message) for path in left_out]
    return replace(train, problems=train.problems + notes), _part(labelled, held)


def seen_in_training(scored: LabelledSet, trained_on: Mapping[str, bytes]) -> list[Problem]:
    """A problem for each scored image that is among the `fingerprints` in `trained_on`, or is a near-copy of one."""
    near_copies = near_copies_of(trained_on, [image for image in scored.images if image.digest not in trained_on])
    problems = []
    for image in scored.images:
        if image.digest in trained_on:
            kind, cause = "same image in train and val", "This scored image is also a training image"
        elif image.digest in near_copies:
            kind, cause = "scored image is a near-copy of a training image", "A training image shows the same objects"
        else:
            continue
        problems.append(Problem(kind, str(image.path), f"{cause}. It still counts, so the scores are too high."))
    return problems


def _groups(images: Sequence[Annotations]) -> list[Group]:
    groups = defaultdict(list)
    for image, number in zip(images, near_copy_groups(images).tolist(), strict=True):
        groups[number].append(image)
    return list(groups.values())


def _choose(groups: Sequence[Group], wanted: int) -> list[Annotations]:
    """Whole groups, in their order, of about `wanted` images in all. Training keeps half of each class's images."""
    images = [image for group in groups for image in group]
    spare = Counter({label: count // 2 for label, count in _class_counts(images).items()})
    held: list[Annotations] = []
    left = []
    for group in groups:
        has_room = len(held) < wanted and len(held) + len(group) <= min(OVERSHOOT * wanted, len(images) - 1)
        if has_room and _class_counts(group) <= spare:
            held += group
            spare -= _class_counts(group)
        else:
            left.append(group)
    if len(held) >= wanted / 2:
        return held
    # Only large groups are left, or those that hold most of a class. One is better than next to nothing to score.
    in_training = _class_counts([image for group in left for image in group])

    def harm(group: Group) -> tuple[int, int]:
        lost_classes = sum(count == in_training[label] for label, count in _class_counts(group).items())
        return lost_classes, len(group)

    extra = min(left, key=harm)
    is_affordable = harm(extra)[0] == 0 and len(held) + len(extra) <= len(images) / 2
    return held + extra if is_affordable or not held else held


def _class_counts(images: Sequence[Annotations]) -> Counter[int]:
    """The number of images that each class can be learned from."""
    return Counter(label for image in images for label in set(image.labels[~image.ignored].tolist()))


def _part(labelled: LabelledSet, digests: Collection[str]) -> LabelledSet:
    """Those images, with the problems of the set, except the ones that name only other images."""
    images = [image for image in labelled.images if image.digest in digests]
    own = {image.path.stem for image in images}
    others = {image.path.stem for image in labelled.images} - own
    problems = [each for each in labelled.problems if _stems_in(each) & own or not _stems_in(each) & others]
    return replace(labelled, images=images, problems=problems)


def _stems_in(problem: Problem) -> set[str]:
    """A problem's file may be an image's or its labels'. Where one file labels many, its message names the image."""
    named = PurePath(re.split(r"(?: \(\d+×\d+\))?: ", problem.message)[0].replace("\\", "/"))
    return {PurePath(problem.file).stem, named.stem, named.name}
