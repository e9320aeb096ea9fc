import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale

from fastrcnn.audit import folds, rehearsal
from fastrcnn.audit.audit import audit, check_audit_folder, write_audit
from fastrcnn.audit.faults import FAULTS
from fastrcnn.audit.scene import Scene
from fastrcnn.audit.suspects import find_suspects
from fastrcnn.cli import main
from fastrcnn.data.formats.raw import Source
from fastrcnn.data.sets import read_set
from fastrcnn.data.shapes import generate_shapes
from fastrcnn.errors import UserError
from fastrcnn.evaluation.overlap import box_areas
from fastrcnn.structures import Annotations, Detections, LabelledSet
from fastrcnn.training.feature_cache import FeatureCache
from tests.tiny import LEARNED, TINY, as_arguments

CLASSES = ("cat", "<b>dog")
A, B = [10, 10, 50, 50], [100, 100, 180, 160]


def case(name, labels, found, crowd=False):
    """`labels` are (class, box), and `found` (class, box, score)."""
    boxes, count = np.array([box for _, box in labels], np.float32).reshape(-1, 4), len(labels)
    classes = np.array([label for label, _ in labels], np.int64)
    flags = np.zeros(count, bool), np.full(count, crowd)
    image = Annotations(name, Path(name), 200, 200, boxes, classes, *flags, box_areas(boxes))
    seen = np.array([[label, *box, score] for label, box, score in found], np.float32).reshape(-1, 6)
    return image, Detections(seen[:, 1:5], seen[:, 5], seen[:, 0].astype(np.int64), CLASSES)


def among_right_ones(*cases):
    found = [(1, [10, 10, 51, 50], 0.8), (2, [100, 100, 182, 160], 0.7)]
    images, detections = zip(*cases, *(case(f"right{n}", [(1, A), (2, B)], found) for n in range(20)), strict=True)
    return LabelledSet(CLASSES, list(images)), detections


def test_each_fault_is_listed_once_with_its_kind():
    suspects = find_suspects(
        *among_right_ones(
            case("missing box", [], [(1, A, 0.8), (2, A, 0.4), (1, [10, 10, 25, 50], 0.5)]),
            case("wrong class", [(2, A)], [(1, A, 0.8), (2, A, 0.05)]),
            case("loose box", [(1, [0, 0, 65, 65])], [(1, A, 0.8), (1, [0, 0, 65, 65], 0.05)]),
            case("box on nothing", [(1, A)], []),
            case("crowd", [(1, [0, 0, 200, 200])], [(1, A, 0.8)], crowd=True),
        )
    )
    assert len(suspects) == 4 and all(each.kind == each.image.image_id for each in suspects)
    assert all(each.suggestion == ("cat", A) for each in suspects if each.kind != "box on nothing")
    assert [each.score for each in suspects] == sorted((each.score for each in suspects), reverse=True)


def names_of(suspects):
    return [each.image.image_id for each in suspects]


@pytest.mark.parametrize("box", [[0, 0, 60, 60], [17, 17, 43, 43], [20, 20, 60, 60]], ids=["wide", "tight", "shifted"])
def test_a_misplaced_box_comes_before_the_sets_usual_disagreement(box):
    longer = [case("usual", [(1, [10, 10, 90 + n, 50])], [(1, A, 0.8)]) for n in range(40)]
    suspects = find_suspects(*among_right_ones(*longer, case("slip", [(1, box)], [(1, A, 0.8)])))
    assert names_of(suspects) == ["slip"] + 40 * ["usual"]


def test_a_forgotten_object_comes_before_those_that_the_labellers_leave_out():
    cut_off = [case("habit", [], [(1, [0, 10 + n, 40, 50 + n], 0.8)]) for n in range(40)]
    suspects = find_suspects(*among_right_ones(*cut_off, case("slip", [], [(1, A, 0.75)])))
    assert names_of(suspects) == ["slip"] + 40 * ["habit"]


def test_an_image_that_was_skipped_is_no_habit():
    others = [(1, [60, 10, 100, 50], 0.8), (1, [110, 10, 150, 50], 0.8), (1, [10, 60, 50, 100], 0.8)]
    half_done = [case("habit", [(1, A)], [(1, A, 0.8), *others]) for _ in range(20)]
    suspects = find_suspects(*among_right_ones(case("skipped", [], [(1, A, 0.8), *others]), *half_done))
    assert names_of(suspects)[:4] == 4 * ["skipped"]


def test_a_flood_of_one_kind_is_shown_but_buries_no_other():
    unlabelled = [case("flood", [], [(1, A, 0.8)]) for _ in range(300)]
    slips = [case("slip", [(2, A)], [(1, A, 0.6), (2, A, 0.1)]) for _ in range(10)]
    first = names_of(find_suspects(*among_right_ones(*unlabelled, *slips)))[:30]
    assert first.count("slip") == 10 and "flood" in first[:3]


def test_a_set_that_the_detector_sees_nothing_in_lists_every_label():
    images, detections = zip(case("a", [(1, A)], []), case("empty", [], []), strict=True)
    assert [each.kind for each in find_suspects(LabelledSet(CLASSES, list(images)), detections)] == ["box on nothing"]


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.plant.__name__)
def test_a_planted_fault_shows_and_leaves_the_labels_as_they_were(fault):
    scene, rng = Scene.of(*case("a", [(1, A), (2, B)], [(1, A, 0.8), (2, B, 0.8)])), np.random.default_rng(0)
    planted = [replace(scene, image=fault.plant(scene, np.array([0]), rng)) for _ in range(50)]
    assert sum(len(fault.find(each).clues) for each in planted) > 25 and len(fault.find(scene).clues) == 0
    assert scene.image.boxes.tolist() == [A, B] and scene.image.labels.tolist() == [1, 2]


def test_the_regression_is_scikit_learns():
    rng = np.random.default_rng(0)
    planted, own = rng.normal(1, 2, (300, 3)), rng.normal(0, 1, (80, 3))
    clues, is_planted = scale(np.vstack([planted, own])), np.arange(380) < 300
    reference = LogisticRegression(alpha=2 * rehearsal.PENALTY, tol=1e-8)
    expected = reference.fit(clues, is_planted, np.where(is_planted, 0.03, 1)).predict_proba(clues[300:])[:, 1]
    np.testing.assert_allclose(rehearsal.logistic_regression(planted, 0.03, own), expected, atol=1e-4)


def test_a_label_that_nms_hid_behind_its_neighbour_is_not_on_nothing():
    assert find_suspects(*among_right_ones(case("pair", [(1, A), (1, [18, 10, 58, 50])], [(1, A, 0.8)]))) == []


def test_the_page_and_list_hold_the_label_and_the_suggestion(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.new("RGB", (200, 200)).save("a.png")
    write_audit(check_audit_folder(tmp_path / "out"), *among_right_ones(case("a.png", [(2, A)], [(1, A, 0.8)])))
    (row,) = json.loads((tmp_path / "out/suspects.json").read_text())
    assert 0.5 < row.pop("score") <= 1
    suggestion = {"label": "cat", "box": A}
    assert row == {"image": "a.png", "kind": "wrong class", "box": A, "label": "<b>dog", "suggestion": suggestion}
    page = (tmp_path / "out/suspects.html").read_text()
    assert "&lt;b&gt;dog" in page and page.count("data:image/jpeg") == 1


def test_near_copies_share_a_fold(tmp_path):
    folder = generate_shapes(tmp_path / "shapes", count=9, side=128)
    for path in list(folder.glob("*.jpg")):
        Image.open(path).save(folder / f"copy_{path.name}", quality=70)
        labels = path.with_suffix(".xml").read_text().replace(path.name, f"copy_{path.name}")
        (folder / f"copy_{path.stem}.xml").write_text(labels)
    images = read_set([Source(folder)], "train").images
    fold_of = dict(zip((image.path.name for image in images), folds.assign_folds(images, 0), strict=True))
    assert len(fold_of) == 18 and set(fold_of.values()) == set(range(folds.FOLDS))
    assert all(fold == fold_of[name.removeprefix("copy_")] for name, fold in fold_of.items())


def test_every_image_is_encoded_once_and_judged_by_a_fold_that_lacked_it(tiny_data, tmp_path, monkeypatch):
    trained, judged, encoded = [], [], []

    def spy(owner, name, calls, position):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given: calls.append(given[position]) or original(*given))

    spy(folds, "build_batches", trained, 1)
    spy(folds, "_detect", judged, 1)
    spy(FeatureCache, "offer", encoded, 1)
    audit(TINY, tiny_data | LEARNED | {"train.steps": 6}, tmp_path / "out")
    for own_trained, own_judged in zip(trained, judged, strict=True):
        assert {image.digest for image in own_trained}.isdisjoint(image.digest for image in own_judged)
    assert len(encoded) == sum(map(len, judged)) == 12 + 5


def test_the_command_writes_only_its_folder(tiny_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        with pytest.raises(SystemExit) as stop:
            main(["audit", str(TINY), *as_arguments(tiny_data), "model.box.standardise=measured", "--out", "out"])
        assert stop.value.code == 0
    assert sorted(path.name for path in tmp_path.rglob("[!.]*")) == ["out", "suspects.html", "suspects.json"]
    assert "too few to trust" in (tmp_path / "out/suspects.html").read_text()
    (tmp_path / "out/suspects.json").write_text("my notes")
    with pytest.raises(UserError, match="was edited"):
        audit(TINY, tiny_data, tmp_path / "out")
