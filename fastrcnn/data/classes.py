"""Class names: which spellings are one class, and the number that each class gets."""

from collections import Counter
from collections.abc import Sequence

from fastrcnn.data.formats.raw import RawImage, RawObject, RawSet, Role
from fastrcnn.data.names import case_twins, fold, match_classes, tidy
from fastrcnn.errors import UserError
from fastrcnn.structures import Problem


class ClassList:
    """The classes given, or else those of the labels in an order that does not depend on their format."""

    def __init__(self, sets: Sequence[RawSet], given: Sequence[str] | None, role: Role) -> None:
        self.counts: Counter[str] = Counter()
        self.problems: list[Problem] = []
        self._files: dict[str, str] = {}  # a label file that has each spelling
        for image in (image for labels in sets for image in labels.images):
            for item in image.objects:
                self.counts[tidy(item.name)] += 1
                self._files.setdefault(item.name, image.label_file)
        spellings = {*self._files, *(name for labels in sets for name in labels.declared)}
        slips: dict[str, str] = {}
        if given is None:
            slips = self._find_slips(spellings, sets, role)
            given = sorted(set(map(tidy, spellings)) - set(slips), key=lambda name: (fold(name), name))
        elif repeated := [name for name, count in Counter(map(tidy, given)).items() if count > 1]:
            raise UserError(f"The list of classes has '{repeated[0]}' twice (padding doesn't count). Remove one.")
        self.names = tuple(given)
        meant = {name: slips.get(tidy(name), name) for name in spellings}
        labels_of_meant = match_classes(meant.values(), self.names)
        self._labels = {name: labels_of_meant[meant[name]] for name in spellings}
        self._note_other_spellings()

    def label(self, name: str) -> int:
        """1 to K, or 0 for a class that is not on the list."""
        return self._labels[name]

    def has_known_objects(self) -> bool:
        return any(map(self.label, self._files))

    def keep_known(self, image: RawImage, labels: RawSet) -> list[RawObject]:
        for item in image.objects:
            if not self._labels[item.name]:
                message = f"{image.name}: '{item.name}' is not among the classes, so the object is dropped."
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

    def _find_slips(self, spellings: set[str], sets: Sequence[RawSet], role: Role) -> dict[str, str]:
        """The spellings that are no class of their own, each with the one that was meant."""
        lists = [names for labels in sets for names in labels.class_lists]
        apart = {name for names in lists for twins in case_twins(names).values() if len(twins) > 1 for name in twins}
        slips = {}
        for twins in case_twins(spellings).values():
            usual = max([name for name in twins if name in apart] or twins, key=lambda name: self.counts[name])
            for name in twins:
                if name == usual or name in apart:
                    continue
                if _is_rare(self.counts[name], self.counts[usual]):
                    slips[name] = usual
                else:
                    self._report_common_twins(name, usual, role)
        return slips

    def _report_common_twins(self, name: str, usual: str, role: Role) -> None:
        """Labels that are only scored have no `data.classes`, and keep them apart as the official evaluators do."""
        file = next(file for spelling, file in self._files.items() if tidy(spelling) == name)
        message = f"'{usual}' ({self.counts[usual]:,} objects) and '{name}' ({self.counts[name]:,}) differ only in case"
        if role == "train":
            message += ". List all your classes in data.classes: with both to keep them apart, or one to join them."
        else:
            message += ", and are scored as two classes."
        self.problems.append(Problem("classes that differ only in case", file, message, fatal=role == "train"))

    def _note_other_spellings(self) -> None:
        for name, file in self._files.items():
            label = self._labels[name]
            if label and tidy(name) != tidy(usual := self.names[label - 1]):
                message = f"'{name}' differs from the class '{usual}' only in case, and is read as that."
                self.problems.append(Problem("class spelt in two ways", file, message))


def _is_rare(count: int, usual_count: int) -> bool:
    """Up to a fifth as common; or once or twice, and up to half as common."""
    return count * (2 if count <= 2 else 5) <= usual_count
