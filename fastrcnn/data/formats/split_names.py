"""Which of an export's splits is for training, and which for validation."""

import re
from collections.abc import Mapping
from pathlib import Path

from fastrcnn.data.formats.raw import Role
from fastrcnn.errors import UserError

_NAMES = {"train": ("train", "training", "trainval"), "val": ("val", "valid", "validation", "test")}  # best first


def is_split_name(name: str) -> bool:
    return any(name.lower().rstrip("0123456789") in names for names in _NAMES.values())


def pick_split[Part](parts: Mapping[str, Part], role: Role, split: str | None, where: Path) -> Part:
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
        f"Choose one with data.{role}.split=NAME" + (", or leave data.val out." if role == "val" else ".")
    )
