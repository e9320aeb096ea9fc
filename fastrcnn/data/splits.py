"""Choosing training and validation images, and keeping them apart."""

import hashlib
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from fastrcnn.data.labels import Role
from fastrcnn.errors import UserError
from fastrcnn.structures import LabelledSet, Problem

Part = TypeVar("Part")

_NAMES = {"train": ("train", "training", "trainval"), "val": ("val", "valid", "validation", "test")}  # best first


def is_split_name(name: str) -> bool:
    return any(name.lower().rstrip("0123456789") in names for names in _NAMES.values())


def pick_split(parts: Mapping[str, Part], role: Role, split: str | None, where: Path) -> Part:
    """The part called `split`, or else the one whose name suits the role, such as `instances_val2017` for val."""
    words = {
        name: {name.lower(), *re.findall(r"[a-z]+\d*", name.lower()), *re.findall("[a-z]+", name.lower())}
        for name in parts
    }
    synonyms = _NAMES["val"][:3]
    wanted = _NAMES[role] if split is None else (split.lower(), *(synonyms if split.lower() in synonyms else ()))
    for word in wanted:
        matches = [name for name in parts if name.lower() == word] or [name for name in parts if word in words[name]]
        if len(matches) == 1:
            return parts[matches[0]]
        if matches:
            break
    if split is None and len(parts) == 1 and not any(map(is_split_name, *words.values())):
        return next(iter(parts.values()))
    raise UserError(
        f"{where} has no single '{split or role}' split; it has: {', '.join(list(parts)[:10]) or 'none'}. "
        f"Choose one with data.{role}={{path: PATH, split: NAME}}"
        + (", or leave data.val out." if role == "val" else ".")
    )


def hold_out(labelled: LabelledSet, fraction: float, seed: int) -> tuple[LabelledSet, LabelledSet]:
    """The rest, which keeps the problems, and the held part. Content decides, so copies stay on one side."""
    keys = [image.digest or str(image.image_id) for image in labelled.images]
    copies = Counter(keys)
    if len(copies) < 2:
        raise UserError("Holding images out needs at least two different ones. Add images, or set data.val.")
    shuffled = sorted(copies, key=lambda key: hashlib.sha256(f"{seed} {key}".encode()).digest())
    wanted = max(1, round(fraction * len(keys)))
    chosen = set()
    for key in shuffled[:-1]:
        if wanted > 0:
            chosen.add(key)
            wanted -= copies[key]
    rest = [image for image, key in zip(labelled.images, keys, strict=True) if key not in chosen]
    held = [image for image, key in zip(labelled.images, keys, strict=True) if key in chosen]
    return replace(labelled, images=rest), replace(labelled, images=held, problems=[])


def shared_images(train: LabelledSet, val: LabelledSet) -> list[Problem]:
    trained = {image.digest: image.path for image in train.images if image.digest}
    return [
        Problem(
            "same image in train and val",
            str(image.path),
            f"It is also the training image {trained[image.digest]}, so validation scores will be too high.",
        )
        for image in val.images
        if image.digest in trained
    ]
