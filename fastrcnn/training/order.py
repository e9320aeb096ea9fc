"""The order of the training data: a function of the seed and the position alone, which makes resuming exact."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

FEWEST_IN_A_LANE = 20  # lanes of unequal length would otherwise show some images much more often than others


def image_at(position: int, count: int, seed: int, batch_size: int = 1) -> tuple[int, bool]:
    """Which of `count` images comes at `position`, and whether it is its turn to be mirrored.

    Each place in a batch draws from its own lane of the images, so an image always meets the rank that cached it.
    """
    lanes = batch_size if count >= FEWEST_IN_A_LANE * batch_size else 1
    turn, lane = divmod(position, lanes)
    members = _permutation(count, (seed,))[lane::lanes]
    epoch, offset = divmod(turn, len(members))
    index = int(members[_permutation(len(members), (seed, epoch, lane, 2))[offset]])
    return index, (index + epoch) % 2 == 1  # every two epochs show each image both ways


@lru_cache(maxsize=256)
def _permutation(count: int, seed: tuple[int, ...]) -> NDArray[np.int64]:
    return np.random.default_rng(seed).permutation(count)
