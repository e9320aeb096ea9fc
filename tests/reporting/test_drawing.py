from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from fastrcnn.reporting.drawing import WHITE, class_colour, contact_sheet, draw_boxes, draw_detections
from fastrcnn.structures import LabelledSet
from tests.evaluation.scenes import CLASSES, annotated, detected

BOX = [60, 80, 200, 160]


def extent(image, colour):
    return Image.fromarray((np.asarray(image) == colour).all(axis=2)).getbbox()


def test_a_box_covers_its_own_pixels_on_a_copy():
    image = Image.new("RGB", (300, 200))
    drawn = draw_boxes(image, np.array([BOX], np.float32), [""], [3])
    assert extent(drawn, class_colour(3)) == tuple(BOX)
    assert image.getbbox() is None


def test_boxes_follow_a_reduced_and_rescaled_image():
    truth, found = annotated([[10, 10, 50, 40]], [1]), detected([BOX], [0.9], [2])
    drawn = draw_detections(Image.new("RGB", (150, 100)), found, truth, longest_side=600)
    drawn.paste(0, (0, 0, 600, 19))  # the legend
    left, top, right, bottom = extent(drawn, class_colour(2))
    assert (drawn.size, left, right, bottom) == ((600, 400), 120, 400, 320)
    assert top < 160  # the tag
    assert extent(drawn.crop((0, 0, 110, 110)), WHITE)[2:] == (100, 80)


@pytest.mark.parametrize("size", [(1, 1), (20, 4000), (3000, 2000)])
@pytest.mark.parametrize("caption", ["<b>a/b</b>", "猫 Ünï\nщи", "long " * 80])
def test_any_caption_draws_at_any_size(size, caption):
    boxes = np.array([[-5, -5, 1e6, 1e6], [0, 0, 0, 0]], np.float32)
    drawn = draw_boxes(Image.new("L", size), boxes, [caption] * 2, [1, 0])
    assert drawn.size == size and extent(drawn, class_colour(1))


def test_a_caption_goes_where_it_hides_no_box():
    boxes = np.array([[100, 100, 140, 140], [90, 60, 200, 98], [60, 100, 98, 200]], np.float32)
    image = Image.new("RGB", (400, 300))
    bare, captioned = (np.asarray(draw_boxes(image, boxes, [text, "", ""], [1, 2, 2])) for text in ("", "cat"))
    changed = (bare != captioned).any(axis=2)
    assert changed.any() and not any(changed[y1:y2, x1:x2].any() for x1, y1, x2, y2 in boxes.astype(int))


def test_in_a_crowd_every_object_stays_visible_and_the_legend_keeps_clear():
    corners = np.array([(x, y) for x in range(0, 600, 20) for y in range(0, 400, 20)])
    found = detected(np.hstack([corners, corners + 16]), [0.9] * len(corners), [1] * len(corners))
    drawn = np.asarray(draw_detections(Image.new("RGB", (600, 450)), found))
    assert not any(drawn[y + 1 : y + 15, x + 1 : x + 15].any() for x, y in corners)
    assert (drawn[420:] == class_colour(1)).all(axis=2).any()


def test_a_box_inside_a_much_larger_one_still_gets_its_caption():
    boxes = np.array([[150, 150, 170, 170], [10, 10, 390, 290]], np.float32)
    drawn = draw_boxes(Image.new("RGB", (400, 300)), boxes, ["cup", ""], [1, 2])
    assert extent(drawn, class_colour(1))[1] < 150


def test_eighty_classes_have_eighty_colours():
    assert len({class_colour(label) for label in range(1, 81)}) == 80


def test_the_contact_sheet_samples_the_whole_set(tmp_path):
    path = tmp_path / "photo.png"
    Image.new("RGB", (300, 200)).save(path)
    images = [replace(annotated([BOX], [label]), path=path) for label in (1, 2, 3, 4)]
    sheet = contact_sheet(LabelledSet(CLASSES, images), count=2)
    assert [extent(sheet, class_colour(label)) is not None for label in (1, 2, 3, 4)] == [True, False, True, False]
