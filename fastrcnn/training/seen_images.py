"""Notes, on a set that is about to be scored, whatever makes its scores too good or too bad to be true."""

from contextlib import suppress
from dataclasses import replace

from fastrcnn.checkpoint import Checkpoint
from fastrcnn.config.schema import Config
from fastrcnn.data.holding_out import seen_in_training
from fastrcnn.data.near_copies import fingerprints
from fastrcnn.data.splits import read_sources, unscored_classes
from fastrcnn.data.thumbnails import cached_thumbnail
from fastrcnn.errors import UserError
from fastrcnn.structures import LabelledSet, Problem
from fastrcnn.training.reach import over_the_cap


def with_caveats(scored: LabelledSet, config: Config, trained_on: dict[str, bytes]) -> LabelledSet:
    """Its problems reach `metrics.json` and the report."""
    caveats = seen_in_training(scored, trained_on) + over_the_cap(config, scored.images) + unscored_classes(scored)
    if not trained_on or not all(trained_on.values()):
        message = "The model's training images are not all at hand, so copies of them may be among those scored."
        caveats.append(Problem("training images not compared", "data.train", message))
    return replace(scored, problems=scored.problems + caveats)


def training_fingerprints(checkpoint: Checkpoint) -> dict[str, bytes]:
    """A checkpoint holds only digests, so that sharing it shares no pictures. The rest is looked for here."""
    known = {digest: cached_thumbnail(digest) or b"" for digest in checkpoint.trained_on}
    if known and all(known.values()):
        return known
    with suppress(UserError):
        images = read_sources(checkpoint.config.data.train or [], "train", checkpoint.classes).images
        trained = set(known) or {image.digest for image in images} - set(checkpoint.held_out)  # format 1 lists none
        known |= fingerprints([image for image in images if image.digest in trained])
    return known
