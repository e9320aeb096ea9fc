"""Class names: which spellings are one class, and the number that each class gets."""

from collections import Counter
from collections.abc import Sequence

from fastrcnn.data.formats.raw import RawImage, RawObject, RawSet
from fastrcnn.data.names import fold, tidy
from fastrcnn.errors import UserError


class ClassList:
    """The classes given, or else those of the labels in an order that does not depend on their format."""

    def __init__(self, sets: Sequence[RawSet], given: Sequence[str] | None) -> None:
        self.counts = Counter(item.name for labels in sets for image in labels.images for item in image.objects)
        spellings = {*self.counts, *(name for labels in sets for name in labels.declared)}
        commonest_last = sorted(spellings, key=lambda name: (self.counts[name], tidy(name)))
        found = {fold(name): tidy(name) for name in commonest_last}
        self.names = tuple(found[key] for key in sorted(found)) if given is None else tuple(given)
        numbers: dict[str, int] = {}
        for number, name in enumerate(self.names, 1):
            if numbers.setdefault(fold(name), number) != number:
                raise UserError(f"The list of classes has '{name}' twice (case and padding don't count). Remove one.")
        self._labels = {name: numbers.get(fold(name), 0) for name in spellings}
        self.twins = {name: found[fold(name)] for name in self.counts if tidy(name) != found[fold(name)]}

    def label(self, name: str) -> int:
        """1 to K, or 0 for a class that is not on the list."""
        return self._labels[name]

    def keep_known(self, image: RawImage, labels: RawSet) -> list[RawObject]:
        for item in image.objects:
            if not self._labels[item.name]:
                message = f"{image.name}: '{item.name}' is not among the classes."
                labels.note("object of another class dropped", image.label_file, message)
        return [item for item in image.objects if self._labels[item.name]]

    def categories(self, sets: Sequence[RawSet]) -> dict[int, str]:
        """The class of each of the files' own ids; none if joined files give one id to two classes."""
        names: dict[int, str] = {}
        for labels in sets:
            for name, category_id in labels.declared.items():
                if category_id is not None and self._labels[name]:
                    usual = self.names[self._labels[name] - 1]
                    if names.setdefault(category_id, usual) != usual:
                        return {}
        return names
