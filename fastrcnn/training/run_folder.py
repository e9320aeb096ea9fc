"""The folder of a run: which one it is, who may write in it, and its log."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from logging.handlers import MemoryHandler
from pathlib import Path

from filelock import FileLock, Timeout

from fastrcnn.config.loading import as_plain_data, changed_keys, flatten, load_config
from fastrcnn.config.schema import Config
from fastrcnn.errors import Stopped, UserError
from fastrcnn.system.console import transcript

RUN_FILES = ("last.pt", "best.pt", "metrics.json")


def choose_folder(config: Config, name: str, resume: bool) -> Path:
    """Without `output_dir`, the first free of runs/NAME, runs/NAME-2, ...; or the one to resume among those taken."""
    if config.output_dir:
        return config.output_dir
    *taken, free = _numbered(Path("runs", name).absolute())
    if not (resume and taken):
        return free
    return taken[0] if len(taken) == 1 else _latest_alike(taken, config)


def _latest_alike(folders: list[Path], config: Config) -> Path:
    """The last run with these settings, or else the last that differs only in its length."""
    given = {key for key, value in flatten(as_plain_data(config)).items() if value != "auto" and key != "output_dir"}
    started = [folder for folder in reversed(folders) if (folder / "config.yaml").exists()]
    for compared in (given, given - {"train.steps"}):
        for folder in started:
            if compared.isdisjoint(changed_keys(load_config(folder / "config.yaml"), config)):
                return folder
    raise UserError(f"None of {folders[0]} to {folders[-1].name} has these settings. Pick one: output_dir=FOLDER")


def report_folder(checkpoint: Path) -> Path:
    """A new folder beside the checkpoint, or in the working folder where that one is read-only."""
    parent = checkpoint.parent if os.access(checkpoint.parent, os.W_OK) else Path()
    return _numbered(parent / f"eval-{checkpoint.stem}")[-1]


def _numbered(first: Path) -> list[Path]:
    """`first`, `first-2` and so on, up to one that doesn't exist."""
    folders = [first]
    while folders[-1].exists():
        folders.append(first.with_name(f"{first.name}-{len(folders) + 1}"))
    return folders


def refuse_overwriting(folder: Path, resume: bool) -> None:
    if folder.exists() and not folder.is_dir():
        raise UserError(f"output_dir {folder} is a file. Choose a folder.")
    if not resume and any((folder / name).exists() for name in RUN_FILES):
        raise UserError(f"{folder} already holds a run. Add --resume to go on with it, or choose another output_dir.")
    if (folder / "config.yaml").exists() and not any((folder / name).exists() for name in ("train.log", "last.pt")):
        raise UserError(f"The run would overwrite {folder / 'config.yaml'}. Choose another output_dir.")


@contextmanager
def run_log() -> Iterator[MemoryHandler]:
    """Hold what is said until there is a folder to write it in."""
    log = MemoryHandler(capacity=1)
    transcript.addHandler(log)
    try:
        yield log
    finally:
        transcript.removeHandler(log)
        log.close()


@contextmanager
def claimed(folder: Path, resume: bool, log: MemoryHandler) -> Iterator[None]:
    """Lock out other runs, and copy what is said to the log."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise UserError(f"Another run is writing to {folder}. Wait for it, or choose another output_dir.") from None
    with lock:
        refuse_overwriting(folder, resume)  # another run may have ended here while this one read its data
        for leftover in folder.glob(".*.partial"):  # from a kill during a save
            leftover.unlink()
        handler = logging.FileHandler(folder / "train.log", encoding="utf-8")
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
        log.setTarget(handler)
        try:
            yield
        except (UserError, Stopped) as error:
            transcript.info(error)
            raise
        finally:
            handler.close()
