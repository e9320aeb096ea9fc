"""What a resumed run may change. Every change to its config is applied or refused."""

from pathlib import Path

from fastrcnn.checkpoint import ALWAYS_AUTO, Checkpoint
from fastrcnn.config.loading import (
    RECIPES_VERSION,
    Overrides,
    as_plain_data,
    changed_keys,
    flatten,
    override,
    users_own_keys,
)
from fastrcnn.config.schema import Config, resolved
from fastrcnn.errors import UserError
from fastrcnn.system.console import say

FIXED = ("train.optimizer", "train.init_from", "train.transfer", "data.held_out_fraction")


def resumed_settings(last: Checkpoint, settings: Config, config: str | Path, overrides: Overrides) -> Config:
    """`settings` were loaded from `config` and `overrides`.

    A run begun by another version keeps its own recipe, since the bundled one may have changed since. A fine-tuning
    run keeps what it took from its source, which may have changed or gone.
    """
    if last.recipes == RECIPES_VERSION and not last.config.train.init_from:
        return settings
    given, own = flatten(as_plain_data(settings)), users_own_keys(config, overrides) | {"device", "precision"}
    changes = {key: value for key, value in given.items() if key in own and (value != "auto" or key in ALWAYS_AUTO)}
    if last.recipes != RECIPES_VERSION:
        say("This run was begun by an earlier version, so it keeps its own settings, except those that you gave.")
    sources, stored = settings.data.train or [], last.config.data.train or []
    if last.config.train.init_from and sources == stored[: len(sources)]:  # the rest were joined
        changes.pop("data.train", None)
    return override(last.config, changes)


def check_resumable(last: Checkpoint, path: Path, config: Config, classes: tuple[str, ...]) -> None:
    changed = changed_keys(last.config, config)
    fixed = [key for key in changed if key.startswith("model.") or key in FIXED]
    if last.description.proposal_head != config.proposals.learned:
        fixed.append("proposals.method")
    if not last.held_out:  # it has trained on every image, so none can be held out now
        fixed += ["data.val"] if not config.data.val else ["train.patience"] if config.train.patience else []
    if fixed or classes != last.classes:
        what = f"`{fixed[0]}` differs" if fixed else "the classes differ"
        raise UserError(f"Can't resume {path}: {what}. Undo that, or start a new run with train.init_from={path}.")
    if last.training is None:
        raise UserError(f"{path} has no training state to resume. Start a new run with train.init_from={path}.")
    if last.step > resolved(config.train.steps):
        raise UserError(f"{path} is at step {last.step}, past train.steps={config.train.steps}. Raise that.")
    say(f"Resuming from step {last.step}" + (f", with new {', '.join(changed)}." if changed else "."))
