"""Class names: which spellings are one class, and the number that each class gets."""

import unicodedata
from collections import Counter
from collections.abc import Sequence

from fastrcnn.data.finder import fold
from fastrcnn.data.labels import RawImage, RawObject, RawSet
from fastrcnn.errors import UserError


class ClassList:
    """The classes given, or else those of the labels in an order that does not depend on their format."""

    def __init__(self, sets: Sequence[RawSet], given: Sequence[str] | None) -> None:
        self.counts = Counter(item.name for labels in sets for image in labels.images for item in image.objects)
        spellings = {*self.counts, *(name for labels in sets for name in labels.declared)}
        commonest_last = sorted(spellings, key=lambda name: (self.counts[name], _tidy(name)))
        found = {_identity(name): _tidy(name) for name in commonest_last}
        self.names = tuple(found[key] for key in sorted(found)) if given is None else tuple(given)
        numbers: dict[str, int] = {}
        for number, name in enumerate(self.names, 1):
            if numbers.setdefault(_identity(name), number) != number:
                raise UserError(f"The list of classes has '{name}' twice (case and padding don't count). Remove one.")
        self._labels = {name: numbers.get(_identity(name), 0) for name in spellings}
        self.twins = {name: found[_identity(name)] for name in self.counts if _tidy(name) != found[_identity(name)]}

    def label(self, name: str) -> int:
        """1 to K, or 0 for a class that is not on the list."""
        return self._labels[name]

    def keep_known(self, image: RawImage, labels: RawSet) -> list[RawObject]:
        for item in image.objects:
            if not self._labels[item.name]:
                message = f"{image.name}: '{item.name}' is not among the classes."
                labels.note("object of another class dropped", image.label_file, message)
        return [item for item in image.objects if self._labels[item.name]]

    def category_ids(self, sets: Sequence[RawSet]) -> dict[str, int]:
        """The files' own ids; none if joined files give one id to two classes."""
        ids: dict[str, int] = {}
        for labels in sets:
            for name, category_id in labels.declared.items():
                if category_id is not None and self._labels[name]:
                    ids.setdefault(self.names[self._labels[name] - 1], category_id)
        return ids if len(set(ids.values())) == len(ids) else {}


def _tidy(name: str) -> str:
    """Without control characters and lone surrogates, which JSON can spell but terminals and files cannot take."""
    text = "".join(" " if unicodedata.category(letter) in ("Cc", "Cs") else letter for letter in name)
    return unicodedata.normalize("NFC", " ".join(text.split()))


def _identity(name: str) -> str:
    return fold(_tidy(name))
