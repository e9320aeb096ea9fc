import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from fastrcnn import Detector, UserError
from fastrcnn.checkpoint import Checkpoint
from tests.tiny import LEARNED, ROOT
from tests.untrained import saved, untrained


@pytest.fixture(scope="module")
def detector(learned_run):
    return Detector.load(learned_run / "last.pt", {"device": "cpu"})


@pytest.fixture(scope="module")
def path(tiny_data):
    return Path(tiny_data["data.train"], "shapes_0000.jpg")


def as_lists(detections):
    return detections.names, detections.scores.tolist(), detections.boxes.tolist()


def test_every_form_of_an_image_gives_the_same_detections(detector, path):
    image, expected = Image.open(path), detector.predict(path)
    array = np.array(image)
    tensor = torch.from_numpy(array).permute(2, 0, 1)
    assert len(expected) and expected.scores.tolist() == sorted(expected.scores, reverse=True)
    for form in (str(path), image, image.convert("RGBA"), array, array / 255, array * 1.0, tensor, tensor / 255):
        assert as_lists(detector.predict(form)) == as_lists(expected)


def test_own_boxes_replace_the_proposals(detector, path):
    boxes, expected = detector.propose(path), detector.predict(path)
    for form in (boxes, boxes.tolist(), torch.from_numpy(boxes).double()):
        assert as_lists(detector.predict(path, form)) == as_lists(expected)
    assert len(detector.predict(path, boxes[:1], threshold=0)) == len(detector.classes)
    assert len(detector.predict(path, [])) == 0


def test_boxes_are_in_the_full_size_upright_image(detector, path, tmp_path):
    image, exif = Image.open(path), Image.Exif()
    exif[0x0112] = 6
    image.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned.png", exif=exif)
    assert as_lists(detector.predict(tmp_path / "turned.png")) == as_lists(detector.predict(path))
    box = np.array([[3, 9, 41, 62]])  # a flat colour resizes to the same pixels from any size
    small, large = (detector.predict(Image.new("RGB", (64 * n, 64 * n), "red"), box * n, 0) for n in (1, 10))
    np.testing.assert_allclose(large.boxes, small.boxes * 10, atol=0.01)


def test_several_test_scales_run_and_equal_ones_change_nothing(detector, learned_run, path):
    same, several = (
        Detector.load(learned_run / "last.pt", {"device": "cpu", "images.test_short_sides": sides}).predict(path)
        for sides in ([64, 64], [64, 96])
    )
    expected = pytest.approx(detector.predict(path).scores.tolist(), abs=1e-5)
    assert same.scores.tolist() == expected
    assert several.scores.tolist() != expected


@pytest.mark.parametrize(
    ("image", "boxes", "message"),
    [
        (np.zeros((2, 8, 8, 3), np.uint8), None, "shape"),
        (np.full((8, 8, 3), -2.0), None, "normalise"),
        (np.zeros((8, 8, 3), np.uint8), [1, 2, 3, 4], r"\(N, 4\)"),
        (np.zeros((8, 8, 3), np.uint8), [[5, 5, 2, 2]], "width, height"),
        ("nowhere.jpg", None, r"nowhere\.jpg"),
    ],
)
def test_mistaken_input_is_explained(detector, image, boxes, message):
    with pytest.raises(UserError, match=message):
        detector.predict(image, boxes)


def test_the_example_with_its_own_backbone_learns():
    main = runpy.run_path(str(ROOT / "examples/own_backbone.py"))["main"]
    found, truth = main()
    assert found.tolist() == pytest.approx(truth.tolist(), abs=5)


def test_a_higher_score_threshold_in_the_settings_is_kept(detector, learned_run, path):
    scores = detector.predict(path).scores
    strict = Detector.load(learned_run / "last.pt", {"device": "cpu", "test.score_threshold": float(scores[0])})
    assert len(scores) > 1 and strict.predict(path).scores.tolist() == [scores[0]]


def test_reading_fc6_in_low_precision_changes_no_detection(learned_run, path, monkeypatch):
    settings = {"device": "cpu", "precision": "bf16"}
    lean, network = Detector.load(learned_run / "last.pt", settings), Checkpoint.network
    monkeypatch.setattr(Checkpoint, "network", lambda self, fc6_dtype: network(self))
    assert as_lists(lean.predict(path)) == as_lists(Detector.load(learned_run / "last.pt", settings).predict(path))


def test_each_roi_takes_the_scale_that_brings_it_nearest_224(learned_run):
    settings = {"device": "cpu", "images.test_short_sides": [250, 500, 1000], "images.long_side_limit": 1000}
    detector, sides = Detector.load(learned_run / "last.pt", settings), []
    detector.model.register_forward_pre_hook(lambda _, inputs: sides.append(inputs[1][:, 2].tolist()))
    detector.predict(Image.new("RGB", (500, 500)), [[0, 0, side, side] for side in (100, 500, 224, 20)])
    assert sides == [[250], [224], [200, 40]]


@pytest.mark.parametrize("size", [(1, 1), (20, 4000), (4000, 20)])
def test_learned_proposals_take_an_image_of_any_shape(tmp_path, size):
    detector = Detector.load(saved(untrained(tmp_path, "best", LEARNED)[0], tmp_path / "best.pt"), {"device": "cpu"})
    image = Image.new("RGB", size, "red")
    for boxes in (detector.propose(image), detector.predict(image, threshold=0).boxes):
        assert len(boxes) and (boxes >= 0).all() and (boxes <= np.array(size * 2) + 0.01).all()
