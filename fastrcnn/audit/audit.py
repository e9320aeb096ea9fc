"""`fastrcnn audit`: from a config to a ranked list of likely mistakes in its labels."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from fastrcnn.audit.folds import out_of_fold_detections
from fastrcnn.audit.page import write_page
from fastrcnn.audit.suspects import find_suspects, found_share
from fastrcnn.config.auto import resolve_auto
from fastrcnn.config.loading import Overrides, load_training_config
from fastrcnn.config.schema import Config
from fastrcnn.data.problems import say_problems, stop_on_fatal
from fastrcnn.data.splits import describe, read_sources, read_training_set
from fastrcnn.errors import UserError
from fastrcnn.proposals.build import build_source
from fastrcnn.structures import Detections, LabelledSet
from fastrcnn.system.console import counted, say
from fastrcnn.system.devices import Runtime, choose_runtime
from fastrcnn.system.outputs import OutputFolder
from fastrcnn.system.storage import write_json
from fastrcnn.training.fine_tuning import without_fine_tuning
from fastrcnn.training.reach import low_recall, measure_recall, too_small

LIST, PAGE = "suspects.json", "suspects.html"
TOO_FEW_FOUND = 0.5


def audit(config: str | Path, overrides: Overrides, out: Path) -> None:
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise UserError("`fastrcnn audit` runs in one process. Start it without torchrun.")
    settings = load_training_config(config, overrides)
    folder = check_audit_folder(out)
    runtime = choose_runtime(settings.device, settings.precision)
    write_audit(folder, *cross_validate(settings, *_read_sets(settings), runtime))


def cross_validate(
    settings: Config, train: LabelledSet, val: LabelledSet | None, runtime: Runtime
) -> tuple[LabelledSet, list[Detections]]:
    """Both sets as one, and detections on each image from a network that never saw it."""
    labelled = replace(train, images=train.images + (val.images if val else []))
    if settings.train.init_from:
        say("The audit doesn't use train.init_from, since that checkpoint may have learned the mistakes.")
        settings = without_fine_tuning(settings)
    settings = resolve_auto(settings, train)
    say(f"Auditing {describe(labelled)}, on {runtime}.")
    say_problems(train.problems + (val.problems if val else []) + too_small(settings, train))
    source = build_source(settings, train, val)
    source.prepare(labelled.images)
    say_problems(low_recall(measure_recall(source, train)))
    with torch.random.fork_rng(devices=[]):
        return labelled, out_of_fold_detections(settings, labelled, source, runtime)


def check_audit_folder(path: Path) -> OutputFolder:
    return OutputFolder(path, "audit", (LIST, PAGE))


def write_audit(folder: OutputFolder, labelled: LabelledSet, detections: Sequence[Detections]) -> None:
    suspects, found = find_suspects(labelled, detections), found_share(labelled, detections)
    verdict = f"On images that it had not trained on, the detector found {found:.0%} of the labelled objects."
    if found < TOO_FEW_FOUND:
        verdict += " That is too few to trust this list. Label more images, or raise train.steps."
    with folder.adding() as new:
        write_json(new / LIST, [suspect.as_row() for suspect in suspects])
        write_page(new / PAGE, suspects, f"{describe(labelled)}. {verdict}")
    folder.remove_stale()
    counts = Counter(suspect.kind for suspect in suspects).most_common()
    say(verdict)
    by_kind = "".join(f", {count:,} × {kind}" for kind, count in counts)
    say(f"{counted(len(suspects), 'disagreement')} with the labels{by_kind}. The detector may be the one at fault.")
    say(f"The likeliest mistakes come first in {folder.path / PAGE} and {folder.path / LIST}")


def _read_sets(config: Config) -> tuple[LabelledSet, LabelledSet | None]:
    train = read_training_set(config)
    stop_on_fatal(train.problems)
    if not config.data.val:
        return train, None
    val, in_train = read_sources(config.data.val, "val", train.classes), {image.path for image in train.images}
    return train, replace(val, images=[image for image in val.images if image.path not in in_train])
