"""Checkpoints that are made from another."""

from pathlib import Path

from fastrcnn.checkpoint import Checkpoint, read_checkpoint
from fastrcnn.config.loading import Overrides
from fastrcnn.modeling.network import FastRCNN
from fastrcnn.system.console import say
from fastrcnn.system.outputs import check_output, destination


def load_source(checkpoint: str | Path, out: str | Path, command: str, overrides: Overrides = ()) -> Checkpoint:
    """The checkpoint that `command` will make `out` from. A bad `out` is refused now, before the work."""
    check_output(Path(out), command, lambda path: read_checkpoint(path).made_by == command, [Path(checkpoint)])
    source = read_checkpoint(checkpoint).configured(overrides)
    return source.changed(made_by=command, training=None, validation=None)  # neither would hold for changed weights


def save_derived(source: Checkpoint, network: FastRCNN, out: str | Path) -> None:
    source.with_weights_of(network).save(destination(Path(out)))
    say(f"Wrote {out}")
