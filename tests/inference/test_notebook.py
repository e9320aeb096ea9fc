"""`Detector` and its results as a notebook uses them."""

import io
import pickle
from itertools import count

import numpy as np
import pytest
from PIL import Image

from fastrcnn import Detector, UserError
from fastrcnn.reporting.drawing import class_colour
from tests.inference.fakes import BOX, BrightSpots, saved, spot, write_video


@pytest.fixture(params=[False, True], ids=["learned", "searched"])
def detector(request):
    return Detector(BrightSpots(searches=request.param))


@pytest.fixture
def found():
    image = spot()
    image.paste((0, 51, 0), (40, 30, 60, 40))
    return Detector(BrightSpots()).predict(image)


def has_box(image, label):
    return (np.asarray(image) == class_colour(label)).all(axis=2).any()


def test_a_result_is_iterated_selected_from_and_turned_into_rows(found):
    assert [(name, box) for name, _, box in found] == [("red", BOX), ("green", [40, 30, 60, 40])]
    assert found[-1].score == pytest.approx(0.2)
    for key in (found.scores < 0.5, [False, True], [1], slice(1, None)):
        assert found[key].names == ["green"]
    assert found[:1].to_rows() == [{"label": "red", "score": 1, "box": BOX}]
    assert found[[]].to_rows() == []


def test_the_picture_shows_the_confident_boxes_or_all_that_were_selected(found):
    assert has_box(found.draw(), 1) and not has_box(found.draw(), 2)
    assert has_box(found[1:].draw(), 2) and not has_box(found[1:].draw(), 1)
    assert Image.open(io.BytesIO(found._repr_jpeg_())).size == (64, 48)


def test_results_hold_no_full_size_image_and_can_still_be_drawn(detector, tmp_path):
    image = spot(box=[1500, 900, 2100, 1500], size=(3000, 2000))
    for source, scale in ((image, 1 / 3), (saved(tmp_path / "a.bmp", image), 2 / 3)):
        pickled = pickle.dumps(detector.predict(source))
        assert len(pickled) < 50_000
        assert pickle.loads(pickled).draw().getpixel((int(1500 * scale), int(1200 * scale))) == class_colour(1)


def test_a_list_or_a_folder_gives_a_list(detector, tmp_path):
    paths = [saved(tmp_path / "a.png"), saved(tmp_path / "sub/b.png", spot(0))]
    assert [(one.path, len(one)) for one in detector.predict(str(tmp_path))] == [(paths[0], 1), (paths[1], 0)]
    assert [len(one) for one in detector.predict([paths[1], spot(), np.asarray(spot()), paths[0]])] == [0, 1, 1, 1]
    assert detector.predict([]) == []


def test_a_bad_file_is_a_warning_in_a_folder_and_an_error_when_named(detector, tmp_path):
    (tmp_path / "a.jpg").write_text("no image")
    saved(tmp_path / "b.png")
    with pytest.warns(UserWarning, match=r"a\.jpg"):
        assert len(detector.predict(tmp_path)) == 1
    with pytest.raises(UserError, match=r"a\.jpg"):
        detector.predict([tmp_path / "a.jpg", tmp_path / "b.png"])


def test_later_pages_are_never_dropped_in_silence(detector, tmp_path):
    path = saved(tmp_path / "a.tif", save_all=True, append_images=[spot(0)])
    with pytest.warns(UserWarning, match="more pages"):
        assert len(detector.predict(path)) == 1
    pages = detector.predict([path])
    assert [(page.frame, len(page)) for page in pages] == [(0, 1), (1, 0)]
    assert pages[1].draw().getbbox() is None


def test_an_endless_camera_is_read_only_as_results_are_asked_for(detector):
    taken = count()
    results = detector.predict(spot() for _ in taken)
    assert [len(next(results)) for _ in range(3)] == [1, 1, 1]
    assert next(taken) == 3


def test_a_video_is_detected_on_lazily(detector, tmp_path):
    results = detector.predict(write_video(tmp_path / "a.mp4", [spot()] * 20))
    first, second = next(results), next(results)
    assert (first.frame, second.frame, second.time, detector.backend.calls) == (0, 1, 0.04, 2)
    assert has_box(second.draw(), 1) and len(list(results)) == 18


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((None,), "not a NoneType"),
        ((b"\xff\xd8",), "not a bytes"),
        ((spot(), None, 50), "`threshold`"),
        (([spot()], [BOX]), "`proposals`"),
    ],
)
def test_a_mistaken_argument_is_named(detector, arguments, message):
    with pytest.raises(UserError, match=message):
        detector.predict(*arguments)
