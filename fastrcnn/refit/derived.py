"""Files made from a checkpoint."""

from dataclasses import replace
from pathlib import Path

import torch

from fastrcnn.checkpoint import Checkpoint, load_checkpoint
from fastrcnn.config.loading import Overrides
from fastrcnn.system.console import say
from fastrcnn.system.outputs import check_output, destination


def load_source(checkpoint: str | Path, out: str | Path, command: str, overrides: Overrides = ()) -> Checkpoint:
    """The checkpoint that `command` will make `out` from. A bad `out` is refused now, before the work."""
    check_output(Path(out), command, lambda path: _was_made_by(command, path), [Path(checkpoint)])
    source = load_checkpoint(checkpoint, overrides)
    return replace(source, training=None, validation=None)  # neither would hold for changed weights


def save_derived(checkpoint: Checkpoint, out: str | Path) -> None:
    checkpoint.save(destination(Path(out)))
    say(f"Wrote {out}")


def _was_made_by(command: str, path: Path) -> bool:
    content = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    if content["format_version"] > 1:
        return content["made_by"] == command
    # Format 1 doesn't say, but only `train` stores either of these, and only `compress` sets ranks.
    if content["training"] or content["validation"]:
        return False
    heads = content["heads"]
    if command == "compress":
        return bool(heads["ranks"])
    return not heads["ranks"] or heads["classifier"] == "svm" or heads["regressor"] == "ridge"
