"""What every source of proposals offers. `proposals/build.py` lists the sources."""

from collections.abc import Sequence
from typing import Protocol

from PIL import Image

from fastrcnn.structures import Annotations, Boxes


class ProposalSource(Protocol):
    """Boxes are in the full-size image's pixels, best first. Any thread may ask for them.

    A source that reads the feature maps answers None, and the network's `proposal_head` is asked after encoding.
    """

    def prepare(self, images: Sequence[Annotations]) -> None:
        """Do slow work for these images ahead, on all cores."""
        return

    def of_file(self, image: Annotations) -> Boxes | None:
        """For an image of a labelled set."""

    def of_pixels(self, image: Image.Image) -> Boxes | None:
        """For a new image."""
