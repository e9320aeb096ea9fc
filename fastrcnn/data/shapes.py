"""The quickstart's data: coloured shapes among clutter, saved as any user's folder of JPEG and VOC XML files."""

import colorsys
import shutil
import uuid
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from fastrcnn.system.threads import map_ahead

Box = tuple[int, int, int, int]

# Each outline as the distances of its corners from the centre, at equal angles.
_RADII = {"circle": [1.0] * 48, "square": [1.0] * 4, "star": [1.0, 0.48] * 5, "triangle": [1.0] * 3}
_OVERSAMPLING = 2  # drawn larger and then reduced, for smooth edges


def generate_shapes(folder: Path, count: int = 240, side: int = 256, seed: int = 0) -> Path:
    """Write the set, whole or not at all, unless `folder` already holds files. Returns `folder`."""
    if folder.is_dir() and any(folder.iterdir()):
        return folder
    partial = folder.with_name(f".{uuid.uuid4().hex}.partial")
    partial.mkdir(parents=True)
    try:
        list(map_ahead(lambda index: _write_example(partial, index, side, seed), range(count)))
        partial.replace(folder)
    except OSError:
        if not (folder.is_dir() and any(folder.iterdir())):  # otherwise another process finished first
            raise
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    return folder


def _write_example(folder: Path, index: int, side: int, seed: int) -> None:
    random = np.random.default_rng([seed, index])
    canvas = _background(random, side * _OVERSAMPLING)
    draw = ImageDraw.Draw(canvas)
    for _ in range(random.integers(5, 11)):
        _draw_stroke(draw, random, canvas.width)
    objects = _draw_objects(draw, random, side)
    path = folder / f"shapes_{index:04}.jpg"
    canvas.reduce(_OVERSAMPLING).save(path, quality=92)
    _write_labels(path, side, objects)


def _colour(random: Generator, saturation: tuple[float, float], value: tuple[float, float]) -> tuple[int, ...]:
    rgb = colorsys.hsv_to_rgb(random.random(), random.uniform(*saturation), random.uniform(*value))
    return tuple(round(255 * channel) for channel in rgb)


def _background(random: Generator, side: int) -> Image.Image:
    """A wash of muted colours with a fine grain."""
    value = (0.2, 0.4) if random.random() < 0.5 else (0.8, 0.95)
    wash = np.array([_colour(random, (0.05, 0.3), value) for _ in range(16)], np.uint8).reshape(4, 4, 3)
    coarse = max(4, side // 6)
    pixels = np.asarray(Image.fromarray(wash).resize((coarse, coarse), Image.Resampling.BICUBIC))
    grainy = (pixels + random.normal(0, 5, (coarse, coarse, 1))).clip(0, 255).astype(np.uint8)
    return Image.fromarray(grainy).resize((side, side), Image.Resampling.BILINEAR)


def _draw_stroke(draw: ImageDraw.ImageDraw, random: Generator, side: int) -> None:
    start = random.uniform(0, side, 2)
    bend, end = start + random.normal(0, side / 5, (2, 2))
    t = np.linspace(0, 1, 16)[:, None]
    curve = (1 - t) ** 2 * start + 2 * t * (1 - t) * bend + t**2 * end
    width = max(1, round(side * random.uniform(0.004, 0.012)))
    draw.line(curve.ravel().tolist(), _colour(random, (0.2, 0.7), (0.5, 0.9)), width, joint="curve")


def _draw_objects(draw: ImageDraw.ImageDraw, random: Generator, side: int) -> list[tuple[str, Box]]:
    objects: list[tuple[str, Box]] = []
    for _ in range(random.integers(1, 6)):
        name = str(random.choice(list(_RADII)))
        for _attempt in range(20):
            corners = _outline(name, random, side)
            x1, y1, x2, y2 = (round(value) for value in (*corners.min(0), *corners.max(0)))
            if all(x1 >= other[2] or other[0] >= x2 or y1 >= other[3] or other[1] >= y2 for _, other in objects):
                fill = _colour(random, (0.6, 0.9), (0.75, 1.0))
                points = (np.vstack([corners, corners[:2]]) * _OVERSAMPLING).ravel().tolist()
                draw.polygon(points, fill)
                draw.line(points, tuple(channel * 3 // 5 for channel in fill), _OVERSAMPLING, joint="curve")
                objects.append((name, (x1, y1, x2, y2)))
                break
    return objects


def _outline(name: str, random: Generator, side: int) -> NDArray[np.float64]:
    """The corners (x, y) of a shape of random size, angle and place, wholly inside the image."""
    radii = np.array(_RADII[name])
    angles = random.uniform(0, 2 * np.pi) + np.linspace(0, 2 * np.pi, len(radii), endpoint=False)
    corners = radii[:, None] * np.stack([np.cos(angles), np.sin(angles)], axis=1)
    corners -= corners.min(0)
    corners *= side * 0.15 * 3 ** random.random() / corners.max()  # 15% to 45% of the side
    return corners + random.uniform(1, side - 1 - corners.max(0))


def _write_labels(image: Path, side: int, objects: list[tuple[str, Box]]) -> None:
    def add(parent: Element, **children: object) -> None:
        for tag, text in children.items():
            SubElement(parent, tag).text = str(text)

    root = Element("annotation")
    add(root, filename=image.name)
    add(SubElement(root, "size"), width=side, height=side, depth=3)
    for name, (x1, y1, x2, y2) in objects:
        element = SubElement(root, "object")
        add(element, name=name)
        add(SubElement(element, "bndbox"), xmin=x1 + 1, ymin=y1 + 1, xmax=x2, ymax=y2)
    indent(root)
    ElementTree(root).write(image.with_suffix(".xml"), encoding="utf-8")
