"""Which class a VOC results file is for: its name is `comp4_det_<split>_<class>.txt`."""

import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote, unquote

from fastrcnn.data.names import fold, match_classes
from fastrcnn.errors import UserError

UNSAFE_IN_FILE_NAMES = re.compile(r'[%/\\:*?"<>|\x00-\x1f]')
LONGEST_SPELLING = 200  # bytes; file systems allow 255 for the whole name


def file_spellings(classes: Sequence[str]) -> dict[str, str]:
    """Each class as a part of a file name. They differ even on a file system that ignores case."""
    spellings, taken = {}, set()
    for name in classes:
        quoted = _quoted(name)
        fits = len(quoted.encode()) <= LONGEST_SPELLING and fold(name) not in taken
        spellings[name] = quoted if fits else _shortened(name)
        taken.add(fold(name))
    return spellings


def files_by_label(folder: Path, classes: Sequence[str]) -> tuple[dict[int, Path], list[str]]:
    """The file of each label that has one, and the names of the files for other classes."""
    paths = sorted(folder.glob("comp*_det_*.txt"))
    if not paths:
        raise UserError(f"{folder} holds no comp4_det_<split>_<class>.txt files. Give the folder that does.")
    stems = {path: _class_in_full(path.stem, classes) for path in paths}
    # Splits and classes may both hold underscores, so the split is the one that explains most files.
    endings = {fold(name) for name in classes}
    prefixes = Counter(
        stem[: underscore.end()]
        for stem in stems.values()
        for underscore in re.finditer("_", stem)
        if fold(stem[underscore.end() :]) in endings
    )
    prefix = max(prefixes, key=lambda each: (prefixes[each], -len(each)), default="")
    if strays := [path.name for path, stem in stems.items() if not stem.startswith(prefix)]:
        raise UserError(f"{folder} mixes {prefix}*.txt with {strays[0]}. Keep each set of results in its own folder.")
    names = {path: stem.removeprefix(prefix) for path, stem in stems.items()}
    labels = match_classes(names.values(), classes, distinct=True)
    files = {labels[name]: path for path, name in names.items() if labels[name]}
    return files, [path.name for path, name in names.items() if not labels[name]]


def _class_in_full(stem: str, classes: Sequence[str]) -> str:
    for name in classes if "~" in stem else ():
        if stem.endswith(f"_{_shortened(name)}"):
            return stem.removesuffix(_shortened(name)) + name
    return unquote(stem)


def _quoted(name: str) -> str:
    return UNSAFE_IN_FILE_NAMES.sub(lambda unsafe: quote(unsafe[0], safe=""), name)


def _shortened(name: str) -> str:
    return f"{_quoted(name[:40])}~{hashlib.sha256(name.encode()).hexdigest()[:8]}"
