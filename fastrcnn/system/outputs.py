"""The guard that every output goes through: a command replaces only its own earlier output.

A file is known by its content, and a folder's files by a manifest in it, so both may be moved or copied.
"""

import hashlib
import json
import os
import shutil
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from fastrcnn.errors import UserError
from fastrcnn.system.storage import is_stream, write_text

RUN_FILES = ("last.pt", "best.pt", "metrics.json", "config.yaml", "train.log")
Recogniser = Callable[[Path], bool]  # whether a file is the command's own; it may raise on files of other kinds


def check_output(path: Path, command: str, is_own: Recogniser, inputs: Sequence[Path] = ()) -> Path:
    """Call this before the work. It returns where to write, which for a link is its target."""
    if is_stream(path):
        return path
    if path.is_dir():
        raise UserError(f"{path} is a folder. Name the file to write.")
    target = destination(path)
    _refuse_run_file(path)
    _refuse_run_file(target)
    _refuse_inputs([path], inputs)
    if path.exists() and not (_is_empty_file(path) or _recognised(path, is_own)):
        raise UserError(f"{path} exists, and `fastrcnn {command}` didn't write it. Name another file, or remove it.")
    _refuse_unwritable(target.parent)
    return target


def destination(path: Path) -> Path:
    return Path(os.path.realpath(path)) if path.is_symlink() and not is_stream(path) else path


def json_keys(path: Path) -> set[str]:
    """For recognisers of JSON objects."""
    return set(json.loads(path.read_bytes()).keys())


def refuse_overlap(path: Path, other: Path) -> None:
    """For two outputs of one command."""
    first, second = Path(os.path.realpath(path)), Path(os.path.realpath(other))
    if not is_stream(path) and (first.is_relative_to(second) or second.is_relative_to(first)):
        raise UserError(f"The outputs {path} and {other} would overwrite each other. Give each its own path.")


def manifest_name(command: str) -> str:
    return f".fastrcnn-{command}.jsonl"


class OutputFolder:
    """A folder that a command writes in, perhaps among other people's files. Making one checks it and writes nothing.

    `patterns` are globs for all that the command may write; a subfolder stands for everything in it.
    `is_own` recognises earlier output that has no manifest.
    """

    def __init__(
        self,
        path: Path,
        command: str,
        patterns: Sequence[str],
        inputs: Sequence[Path] = (),
        is_own: Recogniser = lambda path: False,
    ) -> None:
        self.path, self._command = path, command
        self._manifest = path / manifest_name(command)
        self._staging_prefix = f".fastrcnn-{command}-"
        self._written: dict[str, str] = {}
        self._has_begun = False
        self._recording = threading.Lock()  # several threads may be adding
        _refuse_unwritable(path)
        for pattern in patterns:
            _refuse_run_file(path / pattern)
        recorded = self._read_manifest()
        tops = {file for pattern in patterns for file in path.glob(pattern)}
        tops |= {path / name.split("/")[0] for name in recorded}
        files = sorted(file for top in tops for file in _files_at(top))
        _refuse_inputs(files, inputs)
        self._earlier = {file.relative_to(path).as_posix(): _digest(file) for file in files}
        for name, digest in self._earlier.items():
            if digest in recorded.get(name, ()) or (
                name in patterns and name not in recorded and _is_empty_file(path / name)
            ):
                continue
            if name in recorded:
                raise UserError(f"{path / name} was edited, and would be lost. Name another folder, or move it away.")
            if recorded or not _recognised(path / name, is_own):
                raise self._foreign(path / name)

    @contextmanager
    def adding(self) -> Iterator[Path]:
        """An empty folder to write in. Unless the block fails, its files then move to their places in this one."""
        self.path.mkdir(parents=True, exist_ok=True)
        with self._recording:
            if not self._has_begun:
                write_text(self._manifest, _manifest_lines(self._earlier))
                self._has_begun = True
        with TemporaryDirectory(prefix=self._staging_prefix, dir=self.path) as temporary:
            staging = Path(temporary)
            yield staging
            added = {file.relative_to(staging).as_posix(): _digest(file) for file in _files_at(staging)}
            # First, so that a kill leaves no file unrecorded.
            with self._recording, self._manifest.open("a") as manifest:
                manifest.write(_manifest_lines(added))
            for name, digest in added.items():
                if os.path.lexists(self.path / name) and not self._is_unchanged(name):
                    raise self._foreign(self.path / name)
                (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                (staging / name).replace(self.path / name)
                self._written[name] = digest

    def remove_stale(self) -> None:
        """Call this last. It removes the earlier output that was not written again."""
        for name in self._earlier.keys() - self._written.keys():
            if os.path.lexists(self.path / name) and self._is_unchanged(name):
                (self.path / name).unlink()
                for parent in Path(name).parents[:-1]:
                    if not any((self.path / parent).iterdir()):
                        (self.path / parent).rmdir()
        for leftover in self.path.glob(f"{self._staging_prefix}*"):  # from a kill
            shutil.rmtree(leftover, ignore_errors=True)
        write_text(self._manifest, _manifest_lines(self._written))

    def _is_unchanged(self, name: str) -> bool:
        return _digest(self.path / name) in (self._written.get(name), self._earlier.get(name))

    def _read_manifest(self) -> dict[str, set[str]]:
        """Each file's digests: after a kill it may be the old one or the new."""
        recorded: dict[str, set[str]] = {}
        for line in self._manifest.read_bytes().splitlines() if self._manifest.exists() else ():
            try:
                name, digest = json.loads(line)
            except ValueError:  # cut short by a kill
                continue
            if name.split("/")[0] not in ("", ".", ".."):
                recorded.setdefault(name, set()).add(digest)
        return recorded

    def _foreign(self, file: Path) -> UserError:
        return UserError(
            f"{file} exists, and `fastrcnn {self._command}` didn't write it. Name another folder, or move it away."
        )


def _manifest_lines(digests: dict[str, str]) -> str:
    return "".join(json.dumps(entry) + "\n" for entry in digests.items())


def _files_at(path: Path) -> Iterator[Path]:
    """Links are not followed, and what a file manager leaves in a folder is passed over."""
    if path.is_dir() and not path.is_symlink():
        for child in path.iterdir():
            if child.name not in (".DS_Store", "Thumbs.db"):
                yield from _files_at(child)
    elif os.path.lexists(path):
        yield path


def _digest(path: Path) -> str:
    if path.is_symlink():
        return f"link to {path.readlink()}"
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def _is_empty_file(path: Path) -> bool:
    return path.is_file() and path.stat().st_size == 0


def _recognised(path: Path, is_own: Recogniser) -> bool:
    try:
        return is_own(path)
    except Exception:  # a file of another kind fails in many ways
        return False


def _refuse_run_file(path: Path) -> None:
    """Also one that the run has yet to write."""
    if path.name.lower() not in RUN_FILES:
        return
    signs = sum((path.parent / name).exists() for name in ("config.yaml", "train.log", "last.pt", ".lock"))
    if signs >= 2:
        raise UserError(f"{path} belongs to the training run in that folder. Choose another place for the output.")


def _refuse_inputs(outputs: Sequence[Path], inputs: Sequence[Path]) -> None:
    existing = {_identity(path): path for path in outputs if path.exists()}
    for path in inputs if existing else ():
        if path.exists() and (output := existing.get(_identity(path))):
            raise UserError(f"{output} is also an input, which would be lost. Choose another place for the output.")


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def _refuse_unwritable(folder: Path) -> None:
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise UserError(f"{nearest} is not a folder, so nothing can be written in it. Choose another place.")
    if not os.access(nearest, os.W_OK):
        raise UserError(f"{nearest} is read-only. Choose another place for the output.")
