"""Generated photos with labels, and the copies that augmentation and video make of them."""

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter

from fastrcnn.data.images import file_digest
from fastrcnn.structures import Annotations

SIDE = 160


def ground(rng):
    """Clutter of several sizes."""
    layers = [Image.fromarray(rng.integers(0, 256, (n, n, 3), np.uint8)) for n in (5, 11, 23)]
    pixels = np.mean([layer.resize((SIDE, SIDE), Image.Resampling.BICUBIC) for layer in layers], axis=0)
    return Image.fromarray(pixels.astype(np.uint8))


def random_boxes(rng, count=3, side=16):
    corners = rng.integers(25, SIDE - 25 - side, (count, 2))
    return np.hstack([corners, corners + side])


def with_objects(background, boxes):
    image = background.copy()
    for box in boxes.tolist():
        ImageDraw.Draw(image).ellipse(box, "white", "black", 3)
    return image


def augmented(image, boxes, rng, crop=0.0):
    """Mirrored, turned, tilted, cropped, lit differently, blurred and speckled."""
    angle, zoom = np.radians(90 * rng.integers(4) + rng.uniform(-15, 15)), 1 - rng.uniform(0, crop)
    turn = zoom * np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) * [rng.choice([1, -1]), 1]
    offset = SIDE / 2 * (1 + rng.uniform(-1, 1, 2) * (1 - zoom) - turn.sum(axis=1))
    image = image.transform(image.size, Image.Transform.AFFINE, np.c_[turn, offset].ravel(), Image.Resampling.BILINEAR)
    image = ImageEnhance.Brightness(image).enhance(rng.uniform(0.7, 1.3))
    pixels = np.array(image.filter(ImageFilter.GaussianBlur(rng.uniform(0, 0.8))))
    pixels[rng.random((SIDE, SIDE)) < 0.01] = 255
    corners = (boxes[:, [0, 1, 2, 1, 0, 3, 2, 3]].reshape(-1, 4, 2) - offset) @ np.linalg.inv(turn).T
    return Image.fromarray(pixels), np.hstack([corners.min(axis=1), corners.max(axis=1)]).clip(0, SIDE)


def saved(folder, shots, labels=None):
    """`shots` holds pairs of an image and its boxes, and `labels` the labels of each, which are otherwise 1."""
    folder.mkdir(exist_ok=True)
    images = []
    for number, (image, boxes) in enumerate(shots):
        path, boxes = folder / f"{number}.jpg", np.array(boxes, np.float32).reshape(-1, 4)
        image.save(path, quality=90)
        own = np.broadcast_to(labels[number] if labels else 1, len(boxes))
        flags, areas = np.zeros(len(boxes), bool), np.ones(len(boxes))
        images.append(Annotations(number, path, *image.size, boxes, own, flags, flags, areas, file_digest(path)))
    return images
