"""The size at which the network sees an image."""

from typing import NamedTuple

SHORTEST_SIDE = 32  # so that a sliver of an image still gives a feature map


class Framing(NamedTuple):
    """How one image is shown to the network. Sizes are width, height."""

    full_size: tuple[int, int]
    size: tuple[int, int]
    mirrored: bool = False


def frame(
    full_size: tuple[int, int], short_side: float, long_side_limit: int, multiple: int = 1, mirrored: bool = False
) -> Framing:
    zoom = min(short_side / min(full_size), long_side_limit / max(full_size))
    width, height = (round(max(side * zoom, SHORTEST_SIDE) / multiple) * multiple for side in full_size)
    return Framing(full_size, (width, height), mirrored)
