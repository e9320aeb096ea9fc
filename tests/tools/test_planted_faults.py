import numpy as np
import pytest

from fastrcnn.audit.suspects import find_suspects
from fastrcnn.data.formats.raw import Source
from fastrcnn.data.sets import read_set
from fastrcnn.data.shapes import generate_shapes
from fastrcnn.structures import Detections
from tests.tiny import LEARNED, TINY, as_arguments
from tools.planted_faults import found_early, main, plant


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return generate_shapes(tmp_path_factory.mktemp("planted") / "shapes", count=40, side=128)


def test_with_a_perfect_detector_the_audit_lists_the_planted_faults_and_nothing_else(folder):
    clean = read_set([Source(folder)], "train")
    perfect = [
        Detections(one.boxes, np.ones(len(one.boxes), np.float32), one.labels, clean.classes) for one in clean.images
    ]
    labelled, faults = plant(clean, seed=0)
    suspects = find_suspects(labelled, perfect)
    assert sorted((each.image.path, each.kind) for each in suspects) == sorted((f.image.path, f.kind) for f in faults)
    assert found_early(faults, suspects) == {"missing box": 10, "loose box": 10, "wrong class": 10}
    assert found_early(faults, 45 * suspects[:1] + suspects).total() == 1


def test_the_command_counts_each_planting(folder, capsys):
    main([str(TINY), *as_arguments(LEARNED | {"data.train": folder, "train.steps": 3}), "--plantings", "2"])
    counts = capsys.readouterr().out.splitlines()[-2].removeprefix("Of 30 faults, among the first 45 suspects: ")
    assert [0 <= int(count) < 30 for count in counts.split(", ")] == [True, True]
