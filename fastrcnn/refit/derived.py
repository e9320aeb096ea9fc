"""Files made from a checkpoint."""

from dataclasses import replace
from pathlib import Path

from fastrcnn.checkpoint import Checkpoint, load_checkpoint
from fastrcnn.config.loading import Overrides
from fastrcnn.errors import UserError
from fastrcnn.system.console import say


def load_source(checkpoint: str | Path, out: str | Path, overrides: Overrides = ()) -> Checkpoint:
    """The checkpoint that `out` will be made from. A bad `out` is refused now, before the work."""
    source = load_checkpoint(checkpoint, overrides)
    if Path(out).is_dir():
        raise UserError(f"--out {out} is a folder. Name the file to write.")
    if Path(out).exists() and Path(out).samefile(checkpoint):
        raise UserError(f"--out {out} is the checkpoint itself, which would be lost. Name another file.")
    return replace(source, training=None, validation=None)  # neither would hold for changed weights


def save_derived(checkpoint: Checkpoint, out: str | Path) -> None:
    checkpoint.save(Path(out))
    say(f"Wrote {out}")
