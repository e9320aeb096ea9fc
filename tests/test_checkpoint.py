import json
import os

import numpy as np
import pytest
import torch

from fastrcnn import Detector, UserError
from fastrcnn.checkpoint import FORMAT_VERSION, load_checkpoint
from tests.tiny import ROOT, stored


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_checkpoint_of_every_format_predicts_its_stored_boxes(version):
    stem = ROOT / f"tests/fixtures/format{version}"
    expected = json.loads(stem.with_suffix(".json").read_text())
    detector = Detector.load(stem.with_suffix(".pt"), {"device": "cpu"})
    found = detector.predict(stem.with_suffix(".png"), expected["proposals"])
    assert found.names == expected["names"] != []
    np.testing.assert_allclose(found.boxes, expected["boxes"], atol=0.05)
    np.testing.assert_allclose(found.scores, expected["scores"], atol=2e-3)


def test_a_checkpoint_says_how_to_use_it(learned_run):
    content = stored(learned_run / "last.pt")
    assert content["classes"] == ["circle", "square", "star", "triangle"]
    assert content["preprocessing"]["short_sides"] == [64]
    assert content["model"]["stages.0.coder.std"][1].tolist() == pytest.approx([0.1, 0.1, 0.2, 0.2])


def test_pickled_code_is_refused_and_nothing_runs(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"format_version": 1, "config": MakesAFolder(), "model": {}}, tmp_path / "code.pt")
    with pytest.raises(UserError, match=r"code\.pt holds pickled code"):
        load_checkpoint(tmp_path / "code.pt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["missing", "empty", "truncated", "backbone", "newer", "incomplete"])
def test_a_file_that_is_no_usable_checkpoint_is_named(learned_run, tmp_path, name):
    content = stored(learned_run / "best.pt")
    (tmp_path / "empty").touch()
    (tmp_path / "truncated").write_bytes((learned_run / "best.pt").read_bytes()[:50_000])
    torch.save(content["model"], tmp_path / "backbone")
    torch.save(content | {"format_version": FORMAT_VERSION + 1}, tmp_path / "newer")
    torch.save(content | {"model": {}}, tmp_path / "incomplete")
    with pytest.raises(UserError, match=str(tmp_path / name)):
        load_checkpoint(tmp_path / name)


@pytest.mark.parametrize("setting", ["model.head_width=8", "data.classes=[a]", "test.max_detections=auto"])
def test_overrides_that_cannot_be_applied_are_refused(learned_run, setting):
    with pytest.raises(UserError, match=setting.split("=")[0]):
        load_checkpoint(learned_run / "last.pt", [setting])
