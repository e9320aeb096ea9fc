"""Keeping validation images apart from those that train."""

import hashlib
from collections import Counter
from dataclasses import replace

from fastrcnn.errors import UserError
from fastrcnn.structures import LabelledSet, Problem


def hold_out(labelled: LabelledSet, fraction: float, seed: int) -> tuple[LabelledSet, LabelledSet]:
    """The rest, which keeps the problems, and the held part. Content decides, so copies stay on one side."""
    keys = [image.digest or str(image.image_id) for image in labelled.images]
    copies = Counter(keys)
    if len(copies) < 2:
        raise UserError("Holding images out needs at least two different ones. Add images, or set data.val.")
    shuffled = sorted(copies, key=lambda key: hashlib.sha256(f"{seed} {key}".encode()).digest())
    wanted = max(1, round(fraction * len(keys)))
    chosen = set()
    for key in shuffled[:-1]:
        if wanted > 0:
            chosen.add(key)
            wanted -= copies[key]
    rest = [image for image, key in zip(labelled.images, keys, strict=True) if key not in chosen]
    held = [image for image, key in zip(labelled.images, keys, strict=True) if key in chosen]
    return replace(labelled, images=rest), replace(labelled, images=held, problems=[])


def shared_images(train: LabelledSet, val: LabelledSet) -> list[Problem]:
    trained = {image.digest: image.path for image in train.images if image.digest}
    return [
        Problem(
            "same image in train and val",
            str(image.path),
            f"It is also the training image {trained[image.digest]}, so validation scores will be too high.",
        )
        for image in val.images
        if image.digest in trained
    ]
