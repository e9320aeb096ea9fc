from enum import StrEnum

from fastrcnn.commands.arguments import (
    CheckpointPath,
    NewCheckpoint,
    Settings,
)


class Solver(StrEnum):
    svm = "svm"
    ridge = "ridge"
    box = "box"


def refit(solver: Solver, checkpoint: CheckpointPath, out: NewCheckpoint, overrides: Settings = None) -> None:
    """Fit SVMs, ridge regressors or the box layer on the frozen network."""
    from fastrcnn.refit.refit import refit

    refit(solver.value, checkpoint, out, overrides or ())
