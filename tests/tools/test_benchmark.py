import json
import sys

import numpy as np
import pytest
import timm
import torch

from fastrcnn import Detector
from tools.benchmark import ours, peer_cases, peer_training, searches, untrained, workload
from tools.benchmark.__main__ import main
from tools.benchmark.measurement import Measurement
from tools.benchmark.table import Row, markdown

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmark reads /proc")
SETTINGS = {
    "model.backbone": "resnet10t",
    "model.weights": "random",
    "images.short_sides": 64,
    "images.flip": True,
    "test.max_detections": 100,
    "device": "cpu",
    "precision": "fp32",
}


@pytest.fixture(scope="module")
def photos(shapes, tmp_path_factory):
    file = tmp_path_factory.mktemp("benchmark") / "photos.pickle"
    workload.lay_out(shapes, file, "cpu")
    return file


def test_the_table_has_medians_spread_ratios_peaks_and_failures():
    sides = {"ours": Measurement([0.1, 0.2, 0.6], 300), "stock": Measurement([3], 900), "tuned": Measurement(error="x")}
    line = "| Step | 200 ms (100–600) | 3 s | failed | 15.00× | – | 300 / 900 / – | tuned: x |"
    assert line in markdown("A processor", [Row("Step", sides)]).splitlines()


def test_the_command_times_fresh_processes(tmp_path, capsys):
    assert main(["--only", "startup", "--repeats", "1", "--json", str(tmp_path / "times.json")]) == 0
    assert "| A config error |" in capsys.readouterr().out
    assert [
        len(row["sides"]["ours"]["seconds"]) for row in json.loads((tmp_path / "times.json").read_text())["rows"]
    ] == [1, 1]


def test_the_peer_is_the_same_detector_as_ours(photos, tmp_path):
    torch.manual_seed(0)
    torch.save(timm.create_model(SETTINGS["model.backbone"], zero_init_last=False).state_dict(), tmp_path / "body.pth")
    settings = SETTINGS | {"model.weights": tmp_path / "body.pth"}
    untrained.write(photos, settings, 1, path := tmp_path / "untrained.pt")
    laid = workload.read_photos(photos)
    image, proposals = laid.alike[0].path, laid.proposals[laid.alike[0].digest]
    peer = peer_cases.with_our_head(path, settings, len(laid.labelled.classes))
    expected = Detector.load(path, {"device": "cpu", "precision": "fp32"}).predict(image, proposals)
    boxes, scores, labels = peer.detect(image, proposals)
    np.testing.assert_allclose(scores[:1], expected.scores[:1], atol=1e-3)
    np.testing.assert_allclose(boxes[:1], expected.boxes[:1], atol=0.01)
    assert labels[0] == expected.labels[0]


def test_both_sides_take_training_steps(photos):
    measured = ours.step(photos, SETTINGS, 1)
    assert len(measured.seconds) == len(peer_cases.step(photos, SETTINGS, 1, "float32").seconds) == 1


def test_the_peer_trains_and_is_scored(tiny_data, tmp_path, monkeypatch):
    monkeypatch.setattr(peer_training, "opencv_search", lambda path: np.float32([[0, 0, 30, 30], [9, 9, 50, 40]]))
    settings = tiny_data | {"model.weights": "random", "images.short_sides": 64, "train.steps": 2, "device": "cpu"}
    peer_training.train_and_score([f"{key}={value}" for key, value in settings.items()], tmp_path / "metrics.json")
    assert json.loads((tmp_path / "metrics.json").read_text())["coco_ap"] < 0.5  # it has two boxes an image


def test_both_searches_find_the_shapes(photos):
    if not hasattr(pytest.importorskip("cv2"), "ximgproc"):
        pytest.skip("needs OpenCV's contrib modules")
    assert min(search(photos, 4).figures["recall at 0.5"] for search in (searches.ours, searches.opencv)) > 0.5
