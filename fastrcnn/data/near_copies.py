"""Which images show the same picture: augmented copies, the shots of a burst, the frames of a clip."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastrcnn.data.alignment import DETAIL, LAYOUT, SIDE, align, band_pass
from fastrcnn.data.lookalikes import find_lookalikes
from fastrcnn.data.thumbnails import Thumbnails, decode_thumbnails, encoded_thumbnail
from fastrcnn.structures import Annotations
from fastrcnn.system.console import progress
from fastrcnn.system.storage import cache_folder, write_json
from fastrcnn.system.threads import map_ahead

CACHE = "near-copies-1"  # a change to how images are grouped needs a new number

SAME_LAYOUT = 0.6  # these are correlations
SAME_SCENE = 0.65
SAME_OBJECTS = 0.8
SAME_PLAIN_OBJECTS = 0.95
PLAIN_SHARE = 0.4  # an image is plain if less of it than this has any detail
SAME_TINT = 0.02

FIXED_CAMERA_SHARE = 1 / 3  # of a set; a scene seen more often is no burst, and only its objects can tell copies
LARGEST_SHARE = 0.8  # a larger group would leave no split, so it is cut into pieces
PIECE_SHARE = 0.1
COPIES = 4  # of one photo, which a piece always has room for


class Link(NamedTuple):
    """Two images of one scene."""

    first: int
    second: int
    scene: float  # how alike they are
    objects: float  # how alike they are where the first has objects


def fingerprints(images: Sequence[Annotations]) -> dict[str, bytes]:
    """For each image's digest, a thumbnail by which near-copies of it can be known without the file."""
    distinct = {image.digest: image for image in images if image.digest}
    thumbnails = progress(map_ahead(encoded_thumbnail, distinct.values()), "Making thumbnails", len(distinct))
    return dict(zip(distinct, thumbnails, strict=True))


def near_copy_groups(images: Sequence[Annotations]) -> NDArray[np.int64]:
    """(images,) each one's group, numbered from 0, whatever their names and order.

    Images that differ always give at least two groups: where nearly all look alike, the closest stay together.
    """
    by_digest = {image.digest: image for image in images}
    distinct = [by_digest[digest] for digest in sorted(by_digest)]
    if len(distinct) < 2:
        return np.zeros(len(images), np.int64)
    group_of = dict(zip(sorted(by_digest), _cached_groups(distinct), strict=True))
    return np.array([group_of[image.digest] for image in images], np.int64)


def near_copies_of(known: Mapping[str, bytes], images: Sequence[Annotations]) -> dict[str, str]:
    """From the digest of each image that repeats the scene and the objects of a fingerprint, to that one's digest."""
    originals = [digest for digest in sorted(known) if known[digest]]
    distinct = {image.digest: image for image in images if image.digest}
    if not originals or not distinct:
        return {}
    asked = list(distinct.values())
    own = decode_thumbnails(list(fingerprints(asked).values()))
    links = _links(asked, own, decode_thumbnails([known[digest] for digest in originals]))
    closest_last = sorted(links, key=lambda link: link.objects)
    return {asked[link.first].digest: originals[link.second] for link in closest_last if link.objects >= SAME_OBJECTS}


def _cached_groups(images: Sequence[Annotations]) -> list[int]:
    """Every command reads the same split again, and finding it takes minutes on a large set."""
    key = hashlib.sha256(b"".join(image.digest.encode() + image.boxes.tobytes() for image in images)).hexdigest()
    path = cache_folder() / CACHE / f"{key[:32]}.json"
    with suppress(OSError, ValueError):
        return json.loads(path.read_bytes())
    thumbnails = decode_thumbnails(list(fingerprints(images).values()))
    groups = _groups(list(_links(images, thumbnails, thumbnails)), len(images)).tolist()
    with suppress(OSError):
        write_json(path, groups, indent=None)
    return groups


def _links(images: Sequence[Annotations], own: Thumbnails, among: Thumbnails) -> Iterator[Link]:
    masks = np.array([_object_mask(image) for image in images])
    lookalikes = find_lookalikes(own.greys, masks, among.greys)
    for index, others, warps in progress(lookalikes, "Finding near-copies", len(images)):
        grey, objects = own.greys[index], masks[index]
        if not len(others):
            continue
        rough = align(grey, objects, among.greys[others], warps, LAYOUT)
        promising = rough.scene >= SAME_LAYOUT
        if not promising.any():
            continue
        others = others[promising]
        fit = align(grey, objects, among.greys[others], rough.warps[promising], DETAIL)
        same, on_objects = fit.scene >= SAME_SCENE, fit.objects
        if np.mean(np.abs(band_pass(grey, DETAIL)) > 0.3) < PLAIN_SHARE:
            # Any two blobs on a plain ground can be made to fit, so colour and place must agree too.
            same &= np.abs(among.tints[others] - own.tints[index]).max(axis=1) <= SAME_TINT
            same &= _displacement(fit.warps) < 0.15
            in_place = (_displacement(fit.warps) < 0.05) & (on_objects >= SAME_PLAIN_OBJECTS)
            on_objects = on_objects * in_place
        for match in np.flatnonzero(same):
            yield Link(index, int(others[match]), float(fit.scene[match]), float(on_objects[match]))


def _object_mask(image: Annotations) -> NDArray[np.bool_]:
    mask = np.zeros((SIDE, SIDE), np.bool_)
    for x1, y1, x2, y2 in (image.boxes * SIDE / ([image.width, image.height] * 2)).astype(int).tolist():
        mask[y1 : y2 + 1, x1 : x2 + 1] = True
    return mask


def _displacement(warps: NDArray[np.float32]) -> NDArray[np.float32]:
    """How far each warp moves the centre or changes sizes, in half-widths of an image. A turn does neither."""
    zooms = np.sqrt(np.abs(np.linalg.det(warps)))
    return np.maximum(np.abs(warps[:, :2, 2]).max(axis=1), np.abs(zooms - 1))


def _groups(links: Sequence[Link], count: int) -> NDArray[np.int64]:
    """Linked images are one group, except in a scene that fills much of the set, which is cut into pieces."""
    scenes = _Partition(count, links)
    bursts = _Partition(count, (link for link in links if link.objects >= SAME_OBJECTS))

    def is_binding(link: Link) -> bool:
        is_rare_scene = scenes.size(link.first) <= FIXED_CAMERA_SHARE * count
        return is_rare_scene or (link.objects >= SAME_OBJECTS and bursts.size(link.first) <= LARGEST_SHARE * count)

    groups = _Partition(count, filter(is_binding, links))
    piece = max(PIECE_SHARE * count, COPIES)
    for link in sorted(links, key=lambda link: -link.objects - link.scene):
        smaller, larger = sorted((groups.size(link.first), groups.size(link.second)))
        # A stray would leak, so a full piece still takes a few, and a whole clip takes any.
        takes_stray = smaller < COPIES and (smaller + larger <= 2 * piece or larger > 2 * piece)
        if (smaller + larger <= piece or takes_stray) and smaller + larger <= LARGEST_SHARE * count:
            groups.join(link)
    return np.unique(groups.group_of, return_inverse=True)[1]


class _Partition:
    """Images in groups, which links join."""

    def __init__(self, count: int, links: Iterable[Link]) -> None:
        self.group_of = list(range(count))
        self._members = [[image] for image in range(count)]
        for link in links:
            self.join(link)

    def size(self, image: int) -> int:
        return len(self._members[self.group_of[image]])

    def join(self, link: Link) -> None:
        smaller, larger = (self.group_of[image] for image in sorted((link.first, link.second), key=self.size))
        if smaller != larger:
            for image in self._members[smaller]:
                self.group_of[image] = larger
            self._members[larger] += self._members[smaller]
