"""When two spellings of a name or an id are the same one."""

import unicodedata
from collections.abc import Iterable, Sequence


def tidy(name: str) -> str:
    """Without padding, or the control characters and lone surrogates that terminals and files cannot take."""
    if not name.isprintable():
        name = "".join(" " if unicodedata.category(letter) in ("Cc", "Cs") else letter for letter in name)
    return unicodedata.normalize("NFC", " ".join(name.split()))


def fold(name: str) -> str:
    """What is left of a name when padding, case and Unicode normal form don't count."""
    return tidy(name.casefold())


def match_classes(names: Iterable[str], classes: Sequence[str], *, distinct: bool = False) -> dict[str, int]:
    """The label of each name among `classes`, 1 to K, or 0 if it is none of them.

    A name takes the class that is spelt like it, or else the only one that differs from it just in case.
    `distinct` names, such as those of another class list, never share a class.
    """
    names = set(names)
    exact = {tidy(name): label for label, name in enumerate(classes, 1)}
    class_twins, name_twins = case_twins(classes), case_twins(names)
    labels = {}
    for name in names:
        candidates = class_twins.get(fold(name), [])
        is_clear = len(candidates) == 1 and not (distinct and len(name_twins[fold(name)]) > 1)
        labels[name] = exact.get(candidates[0] if is_clear else tidy(name), 0)
    return labels


def case_twins(names: Iterable[str]) -> dict[str, list[str]]:
    """The tidy spellings, grouped by what they fold to."""
    groups: dict[str, list[str]] = {}
    for name in sorted(set(map(tidy, names))):
        groups.setdefault(fold(name), []).append(name)
    return groups


def id_text(value: object) -> str:
    """One spelling for 7, 7.0 and "7", and for accents, which macOS parts from their letters."""
    value = int(value) if isinstance(value, float) and value.is_integer() else value
    return unicodedata.normalize("NFC", str(value).strip())
