import shutil
from pathlib import Path
from unittest.mock import Mock

import numpy as np

from fastrcnn.proposals.propose import propose

SETTINGS = {"proposals.limit": 100, "proposals.min_side": 4}


def test_train_reuses_what_propose_found(train_tiny, tiny_data, tmp_path, monkeypatch):
    monkeypatch.setenv("FASTRCNN_CACHE", str(tmp_path / "cache"))
    for folder in tiny_data.values():
        propose([Path(folder)], tmp_path / "boxes.npz", SETTINGS)
    search = Mock(side_effect=AssertionError)
    monkeypatch.setattr("fastrcnn.proposals.sources.selective_search", search)
    train_tiny(settings={"train.steps": 1})
    search.assert_not_called()


def test_an_image_replaced_under_its_name_gets_its_own_proposals(tiny_data, tmp_path):
    def boxes_of(path):
        propose([path], tmp_path / "boxes.npz", SETTINGS)
        with np.load(tmp_path / "boxes.npz") as archive:
            return archive[path.stem].tolist()

    first, second = sorted(Path(tiny_data["data.val"]).glob("*.jpg"))[:2]
    before = boxes_of(shutil.copy(first, tmp_path / "a.jpg"))
    assert boxes_of(shutil.copy(second, tmp_path / "a.jpg")) == boxes_of(second) != before
