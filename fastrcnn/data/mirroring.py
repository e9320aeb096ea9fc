"""Whether mirroring turns one class into another, as it does left and right arrows, judged from the objects' pixels.

Shape letters: E examples, which are a few objects of each class.
"""

from collections import Counter
from math import comb
from statistics import fmean

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fastrcnn.data.images import load_image
from fastrcnn.structures import Annotations, LabelledSet
from fastrcnn.system.threads import map_ahead

SIDE = 32  # of a crop
CELLS = 8  # along each side
ORIENTATIONS = 8
EXAMPLES = 480  # at most, shared among the classes
PIXELS = 400e6  # decoded, so that large photos give fewer examples
FEWEST_PER_CLASS, MOST_PER_CLASS = 5, 40
SMALLEST_SIDE = 5  # pixels
CHANCE = 0.005  # that two classes which have nothing to do with each other pass for a mirrored pair


def flips_are_safe(labelled: LabelledSet) -> bool:
    """False if, for some two classes, the objects of each look like those of the other when mirrored."""
    if len(labelled.classes) < 2 or not labelled.images:
        return True
    examples = _examples(labelled)
    labels = np.array([label for image, objects in examples for label in image.labels[objects]])
    classes, labels = np.unique(labels, return_inverse=True)
    if len(classes) < 2:
        return True
    crops = np.concatenate(list(map_ahead(_crops, examples)))
    as_they_are, mirrored = _describe(crops), _describe(crops[:, :, ::-1])
    likeness, mirrored_likeness = (_class_likeness(each @ as_they_are.T, labels) for each in (as_they_are, mirrored))
    becomes = [int(mirrored_likeness[labels == own].mean(axis=0).argmax()) for own in range(len(classes))]
    pairs = [(first, second) for first, second in enumerate(becomes) if first < second and becomes[second] == first]
    return not any(_are_swapped(pair, labels, likeness, mirrored_likeness) for pair in pairs)


def _examples(labelled: LabelledSet) -> list[tuple[Annotations, list[int]]]:
    """Images from all through the set, each with the objects to take from it."""
    mean_pixels = fmean(image.width * image.height for image in labelled.images)
    affordable = min(EXAMPLES, int(PIXELS / mean_pixels))
    per_class = min(max(affordable // len(labelled.classes), FEWEST_PER_CLASS), MOST_PER_CLASS)
    wanted = Counter(dict.fromkeys(range(1, len(labelled.classes) + 1), per_class))
    examples = []
    for index in np.random.default_rng(0).permutation(len(labelled.images)):
        image, objects = labelled.images[index], []
        for number, label in enumerate(image.labels.tolist()):
            if wanted[label] and not image.ignored[number] and _sides(image.boxes[number]).min() >= SMALLEST_SIDE:
                objects.append(number)
                wanted[label] -= 1
        if objects:
            examples.append((image, objects))
    return examples


def _sides(boxes: NDArray[np.float32]) -> NDArray[np.float32]:
    return boxes[..., 2:] - boxes[..., :2]


def _crops(example: tuple[Annotations, list[int]]) -> NDArray[np.float32]:
    """(objects, SIDE, SIDE, 3)"""
    image, boxes = example[0], example[0].boxes[example[1]]
    zoom = min(1, SIDE / float(_sides(boxes).min()))
    pixels = load_image(image.path, (round(zoom * image.width), round(zoom * image.height)))
    fitted = np.clip(boxes / ([image.width, image.height] * 2), 0, 1) * (pixels.size * 2)
    crops = [pixels.resize((SIDE, SIDE), Image.Resampling.BILINEAR, tuple(box)) for box in fitted.tolist()]
    return np.array(crops, np.float32)


def _describe(crops: NDArray[np.float32]) -> NDArray:
    """(E, features) histograms of oriented gradients, which care for shape and not for colour. Rows have length 1."""
    down, right = np.gradient(crops, axis=(1, 2))
    # Summed over the channels as doubled angles, an edge counts the same whichever of its sides is the brighter.
    doubled = (right**2 - down**2).sum(axis=3) + 2j * (right * down).sum(axis=3)
    strengths, angles = np.sqrt(np.abs(doubled)), np.angle(doubled)
    distances = (np.arange(SIDE) + 0.5) * CELLS / SIDE - (np.arange(CELLS)[:, None] + 0.5)
    pooling = np.exp(-(distances**2)).astype(np.float32)
    bins = np.linspace(0, 2 * np.pi, ORIENTATIONS, endpoint=False).tolist()
    histograms = [pooling @ (strengths * np.maximum(np.cos(angles - bin), 0) ** 2) @ pooling.T for bin in bins]
    features = np.sqrt(np.stack(histograms, axis=1).reshape(len(crops), -1))
    features -= features.mean(axis=1, keepdims=True)
    return features / (np.linalg.norm(features, axis=1, keepdims=True) + 1e-6)


def _class_likeness(similarities: NDArray[np.float32], labels: NDArray[np.intp]) -> NDArray[np.float32]:
    """(E, classes) each example's mean similarity to the closest quarter of a class's examples, itself left out."""
    np.fill_diagonal(similarities, -1)
    columns = []
    for label, count in enumerate(np.bincount(labels).tolist()):
        columns.append(np.sort(similarities[:, labels == label])[:, -max(1, count // 4) :].mean(axis=1))
    return np.stack(columns, axis=1)


def _are_swapped(pair: tuple[int, int], labels: NDArray[np.intp], likeness: NDArray, mirrored: NDArray) -> bool:
    rows = np.flatnonzero(np.isin(labels, pair) & (np.bincount(labels)[labels] > 1))
    own, other = labels[rows], sum(pair) - labels[rows]
    is_told_apart = likeness[rows, own] > likeness[rows, other]
    swaps = np.count_nonzero(is_told_apart & (mirrored[rows, other] > mirrored[rows, own]))
    # By chance, each of those two comparisons goes either way.
    by_chance = sum(comb(len(rows), k) * 0.25**k * 0.75 ** (len(rows) - k) for k in range(swaps, len(rows) + 1))
    # Mirroring must bring an object to the other class, and not merely take it away from its own.
    gap = np.sum(likeness[rows, own] - likeness[rows, other])
    gain = np.sum(mirrored[rows, other] - likeness[rows, other])
    return bool(by_chance < CHANCE and gain > gap / 2)
