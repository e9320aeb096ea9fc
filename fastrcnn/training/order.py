"""The order of the training data: a function of the seed and the position alone, which makes resuming exact."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray


def image_at(position: int, count: int, seed: int) -> tuple[int, bool]:
    """Which of `count` images comes at `position`, and whether it is its turn to be mirrored."""
    epoch, offset = divmod(position, count)
    index = int(_permutation(count, seed, epoch)[offset])
    return index, (index + epoch) % 2 == 1  # every two epochs show each image both ways


@lru_cache(maxsize=4)
def _permutation(count: int, seed: int, epoch: int) -> NDArray[np.int64]:
    return np.random.default_rng([seed, epoch]).permutation(count)
