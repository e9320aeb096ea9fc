"""The folder of a run: which one it is, who may write in it, and its log."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from fastrcnn.checkpoint import read_checkpoint
from fastrcnn.config.loading import (
    Overrides,
    as_plain_data,
    as_yaml,
    changed_keys,
    flatten,
    load_config,
    override,
    users_own_keys,
)
from fastrcnn.config.schema import Config
from fastrcnn.errors import Stopped, UserError
from fastrcnn.system import distributed
from fastrcnn.system.console import transcript
from fastrcnn.system.storage import write_text

RESULTS = ("last.pt", "best.pt", "metrics.json")


@contextmanager
def claimed_run_folder(settings: Config, config: str | Path, overrides: Overrides, resume: bool) -> Iterator[Path]:
    """The run's folder, locked against other runs, with all that is said copied to its log. Every rank enters.

    `settings` were loaded from `config` and `overrides`. Without `output_dir` the folder is the first free of
    runs/NAME, runs/NAME-2, ..., or the one of these to resume.
    """

    def claim() -> Path:
        first, folder = Path("runs", Path(config).stem).absolute(), settings.output_dir
        if resume and not folder:
            folder = _run_to_resume(first, settings, users_own_keys(config, overrides))
        elif resume and _is_config_of_a_run(Path(config)) and folder == load_config(config).output_dir:
            folder = Path(config).absolute().parent  # it may have been moved or copied from there
        folder = stack.enter_context(_locked(folder, first))
        _refuse_overwriting(folder, resume)
        for leftover in folder.glob(".*.partial"):  # from a kill during a save
            leftover.unlink()
        stack.enter_context(_logging_to(folder / "train.log"))
        if not (folder / "config.yaml").exists():  # so that --resume finds the run, however early it is killed
            write_text(folder / "config.yaml", as_yaml(override(settings, {"output_dir": folder})))
        return folder

    with ExitStack() as stack:
        yield distributed.on_first_rank(claim)


def report_folder(checkpoint: Path) -> Path:
    """A new folder beside the checkpoint, or in the working folder where that one is read-only."""
    parent = checkpoint.parent if os.access(checkpoint.parent, os.W_OK) else Path()
    return next(folder for folder in _numbered(parent / f"eval-{checkpoint.stem}") if not folder.exists())


@contextmanager
def _locked(folder: Path | None, first: Path) -> Iterator[Path]:
    """`folder`, or else a new one numbered after `first`. A run that fails before it trains leaves nothing there."""
    if folder and folder.exists() and not folder.is_dir():
        raise UserError(f"output_dir {folder} is a file. Choose a folder.")
    new_folders = [path for path in (folder or first).parents if not path.exists()]
    if not (folder and folder.exists()):
        folder = folder or _make_numbered(first)
        new_folders.insert(0, folder)
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock")
    new_files = [folder / name for name in ("config.yaml", "train.log", ".lock") if not (folder / name).exists()]
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise UserError(f"Another run is writing to {folder}. Wait for it, or choose another output_dir.") from None
    try:
        yield folder
    except Exception:
        if not _has_results(folder) and not any(folder.glob("*tfevents*")):
            lock.release()  # Windows can't remove an open file
            _remove(new_files, new_folders)
        raise
    finally:
        lock.release()


def _is_config_of_a_run(path: Path) -> bool:
    return path.name == "config.yaml" and path.with_name("last.pt").exists()


def _has_results(folder: Path) -> bool:
    return any((folder / name).exists() for name in RESULTS)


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


def _run_to_resume(first: Path, config: Config, own_keys: set[str]) -> Path | None:
    """The only run, or else the latest of those that are most like `config`."""
    folders = _existing(first)
    started = [folder for folder in folders if (folder / "config.yaml").exists()]
    if len(started) <= 1:
        return next(iter(started or folders), None)
    stored: dict[Path, Config] = {}
    for folder in started:
        with suppress(UserError):  # one that was edited must not hide the others
            stored[folder] = override(load_config(folder / "config.yaml"), {"output_dir": config.output_dir})
    given = {key for key, value in flatten(as_plain_data(config)).items() if value != "auto"}
    changes = {folder: given.intersection(changed_keys(old, config)) for folder, old in stored.items()}
    for allowed in (set(), {"train.steps"}):
        if alike := [folder for folder in stored if changes[folder] <= allowed]:
            # They may differ in what is `auto` here, as a short trial does. Then one that is unfinished is meant.
            others = [folder for folder in alike if stored[folder] != stored[alike[0]]]
            return next((folder for folder in (alike[0], *others) if not (folder / "metrics.json").exists()), alike[0])
    # Another version has other defaults. Then the user's own settings must point to runs of one kind.
    for compared in (own_keys, own_keys - {"train.steps"}):
        alike = [folder for folder in stored if changes[folder].isdisjoint(compared)]
        if alike and all(stored[folder] == stored[alike[0]] for folder in alike):
            return alike[0]
    lines = [f"  {folder} differs in {', '.join(sorted(keys)[:5])}" for folder, keys in changes.items()]
    raise UserError("\n".join(["No run has these settings. Pick the one to resume with output_dir=FOLDER.", *lines]))


def _existing(first: Path) -> list[Path]:
    """The numbered folders, latest first. Some may have been removed."""
    numbered = {1: first}
    for folder in first.parent.glob("*-*"):
        name, _, number = folder.name.rpartition("-")
        if name == first.name and number.isdecimal():
            numbered[int(number)] = folder
    return [folder for _, folder in sorted(numbered.items(), reverse=True) if folder.is_dir()]


def _refuse_overwriting(folder: Path, resume: bool) -> None:
    if not resume and _has_results(folder):
        raise UserError(
            f"{folder} already holds a run. Choose another output_dir, or go on with it: "
            "add --resume or, in Python, resume=True."
        )
    best = folder / "best.pt"
    if not (folder / "last.pt").exists() and best.exists() and read_checkpoint(best).step > 0:
        raise UserError(
            f"{folder} has no last.pt to resume from, and starting again would replace its best.pt. "
            f"Choose another output_dir, perhaps with train.init_from={best}."
        )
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
