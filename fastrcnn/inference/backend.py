"""What `Detector` needs from whatever runs the network."""

from typing import Protocol

from PIL import Image

from fastrcnn.structures import Boxes, Detections


class Backend(Protocol):
    """Images are upright RGB, and boxes are in their pixels."""

    classes: tuple[str, ...]
    threshold: float | None  # the score with the best F1 in validation, if the file keeps one
    lowest_score: float  # `test.score_threshold`
    searches: bool  # whether proposals come from the pixels before the network runs, so can be made ahead

    def propose(self, image: Image.Image) -> Boxes:
        """The proposals that `detect` would use. If the backend `searches`, any thread may call this."""

    def detect(self, image: Image.Image, proposals: Boxes | None, threshold: float) -> Detections:
        """The detections that score at least `threshold`. Without `proposals`, it makes its own."""
