"""The folder of a run: which one it is, who may write in it, and its log."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from fastrcnn.config.loading import as_plain_data, as_yaml, changed_keys, flatten, load_config
from fastrcnn.config.schema import Config
from fastrcnn.errors import Stopped, UserError
from fastrcnn.system import distributed
from fastrcnn.system.console import transcript
from fastrcnn.system.storage import write_text

RESULTS = ("last.pt", "best.pt", "metrics.json")


@contextmanager
def claimed_run_folder(config: Config, name: str, resume: bool) -> Iterator[Path]:
    """The run's folder, locked against other runs, with all that is said copied to its log. Every rank enters.

    Without `output_dir` it is the first free of runs/NAME, runs/NAME-2, ..., or the one of these to resume.
    """
    with ExitStack() as stack:
        yield distributed.on_first_rank(lambda: stack.enter_context(_claimed(config, name, resume)))


def report_folder(checkpoint: Path) -> Path:
    """A new folder beside the checkpoint, or in the working folder where that one is read-only."""
    parent = checkpoint.parent if os.access(checkpoint.parent, os.W_OK) else Path()
    return next(folder for folder in _numbered(parent / f"eval-{checkpoint.stem}") if not folder.exists())


@contextmanager
def _claimed(config: Config, name: str, resume: bool) -> Iterator[Path]:
    first = Path("runs", name).absolute()
    folder = config.output_dir or (_run_to_resume(first, config) if resume else None)
    if folder and folder.exists() and not folder.is_dir():
        raise UserError(f"output_dir {folder} is a file. Choose a folder.")
    new_folders = [path for path in (folder or first).parents if not path.exists()]
    if not (folder and folder.exists()):
        folder = folder or _make_numbered(first)
        new_folders.insert(0, folder)
    folder.mkdir(parents=True, exist_ok=True)
    new_files = [folder / name for name in ("config.yaml", "train.log", ".lock") if not (folder / name).exists()]
    try:
        lock = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise UserError(f"Another run is writing to {folder}. Wait for it, or choose another output_dir.") from None
    with lock:
        try:
            _refuse_overwriting(folder, resume)
            for leftover in folder.glob(".*.partial"):  # from a kill during a save
                leftover.unlink()
            with _logging_to(folder / "train.log"):
                if not (folder / "config.yaml").exists():  # by which --resume finds it, however early it is killed
                    write_text(folder / "config.yaml", as_yaml(config))
                yield folder
        except Exception:
            if not any((folder / name).exists() for name in RESULTS) and not any(folder.glob("*tfevents*")):
                lock.lock.release()  # Windows can't remove an open file
                _remove(new_files, new_folders)
            raise


def _remove(files: list[Path], folders: list[Path]) -> None:
    for file in files:
        file.unlink(missing_ok=True)
    with suppress(OSError):  # another run is in there
        for folder in folders:
            folder.rmdir()


def _numbered(first: Path) -> Iterator[Path]:
    yield first
    yield from (first.with_name(f"{first.name}-{number}") for number in count(2))


def _make_numbered(first: Path) -> Path:
    """Only one of two processes can make a folder."""
    first.parent.mkdir(parents=True, exist_ok=True)
    for folder in _numbered(first):
        with suppress(FileExistsError):
            folder.mkdir()
            break
    return folder


def _run_to_resume(first: Path, config: Config) -> Path | None:
    """The only run, or the last with these settings, or else the last that differs only in its length."""
    numbered = {1: first}
    for folder in first.parent.glob("*-*"):
        name, _, number = folder.name.rpartition("-")
        if name == first.name and number.isdecimal():
            numbered[int(number)] = folder
    folders = [numbered[number] for number in sorted(numbered, reverse=True) if numbered[number].is_dir()]
    started = [folder for folder in folders if (folder / "config.yaml").exists()]
    if len(started) <= 1:
        return next(iter(started or folders), None)
    given = {key for key, value in flatten(as_plain_data(config)).items() if value != "auto" and key != "output_dir"}
    changes = {
        folder: given.intersection(changed_keys(load_config(folder / "config.yaml"), config)) for folder in started
    }
    for allowed in (set(), {"train.steps"}):
        for folder in started:
            if changes[folder] <= allowed:
                return folder
    raise UserError(f"None of {first} to {started[0].name} has these settings. Pick one: output_dir=FOLDER")


def _refuse_overwriting(folder: Path, resume: bool) -> None:
    if not resume and any((folder / name).exists() for name in RESULTS):
        raise UserError(f"{folder} already holds a run. Add --resume to go on with it, or choose another output_dir.")
    if (folder / "config.yaml").exists() and not any((folder / name).exists() for name in ("train.log", "last.pt")):
        raise UserError(f"The run would overwrite {folder / 'config.yaml'}. Choose another output_dir.")


class _RunLog(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """A full disk is reported once, by the next checkpoint."""


@contextmanager
def _logging_to(path: Path) -> Iterator[None]:
    handler = _RunLog(path, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    transcript.addHandler(handler)
    try:
        yield
    except (UserError, Stopped) as error:
        transcript.info(error)
        raise
    finally:
        transcript.removeHandler(handler)
        with suppress(OSError):
            handler.close()
