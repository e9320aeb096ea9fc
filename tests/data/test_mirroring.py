import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from fastrcnn.data.mirroring import flips_are_safe
from fastrcnn.structures import LabelledSet
from tests.data.photos import ground, saved

STROKES = {
    "left": [(45, 20), (15, 45), (45, 70), (15, 45), (80, 45)],
    "right": [(45, 20), (75, 45), (45, 70), (75, 45), (10, 45)],
    "two": [(25, 10), (65, 10), (65, 45), (25, 45), (25, 80), (65, 80)],
    "five": [(65, 10), (25, 10), (25, 45), (65, 45), (65, 80), (25, 80)],
}
LETTERS = list("AFGHKMR4")


def sign(name, rng):
    """A tilted letter or drawing, of any size and colour, on clutter, with a box that is a little off."""
    mask = Image.new("L", (90, 90))
    if name in STROKES:
        ImageDraw.Draw(mask).line(STROKES[name], 255, 9)
    else:
        ImageDraw.Draw(mask).text((20, 5), name, 255, ImageFont.load_default(64), stroke_width=1)
    mask = mask.rotate(rng.uniform(-10, 10), Image.Resampling.BILINEAR).resize([int(rng.integers(50, 110))] * 2)
    image = ground(rng)
    image.paste(tuple(rng.choice([0, 255], 3).tolist()), (20, 20), mask)
    return image, np.array(mask.getbbox()) + 20 + rng.uniform(-2, 2, 4)


def signs(folder, classes, each):
    """`classes` holds, for each class, the signs that it is made of."""
    rng = np.random.default_rng(0)
    labels = [label for label in range(1, len(classes) + 1) for _ in range(each)]
    shots = [sign(rng.choice(classes[label - 1].split()), rng) for label in labels]
    return LabelledSet(tuple(f"class {number}" for number in range(len(classes))), saved(folder, shots, labels))


@pytest.mark.parametrize("pair", [["left", "right"], ["b", "d"], ["two", "five"]])
@pytest.mark.parametrize(("others", "each"), [([], 20), (LETTERS, 4)])
def test_a_mirrored_pair_is_found(tmp_path, pair, others, each):
    assert not flips_are_safe(signs(tmp_path, others + pair, each))


@pytest.mark.parametrize(
    ("classes", "each"),
    [(LETTERS, 8), (["F", "R"], 20), (["left right", "b d"], 20), (["b d", "b d"], 20), (["left"], 3), (LETTERS, 1)],
)
def test_other_classes_may_be_flipped(tmp_path, classes, each):
    assert flips_are_safe(signs(tmp_path, classes, each))
