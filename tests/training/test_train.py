import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock

import fastrcnn
from fastrcnn import UserError
from fastrcnn.config.loading import load_config
from fastrcnn.proposals.propose import propose
from tests.data.writers import picture, voc_object, voc_xml, write
from tests.tiny import LEARNED, TINY, assert_same_weights, stored
from tests.training.events import curve
from tests.untrained import saved, untrained


def metrics_of(folder):
    return json.loads((folder / "metrics.json").read_text())


def labelled_image(folder, name, *objects, size=(100, 80)):
    picture(folder / f"{name}.png", size)
    write(folder / f"{name}.xml", voc_xml(*objects, size=size))


def test_a_tiny_run_learns(learned_run, tiny_data, train_tiny):
    on_train = {"data.val": tiny_data["data.train"]}
    assert metrics_of(train_tiny(settings=on_train | {"train.steps": 1}))["coco_ap50"] < 0.2
    assert fastrcnn.evaluate(learned_run / "last.pt", on_train)["coco_ap50"] > 0.4


def test_eval_gives_the_runs_figures_again(learned_run, tmp_path):
    assert fastrcnn.evaluate(learned_run / "last.pt", ["device=cpu"], out=tmp_path) == metrics_of(learned_run)
    assert metrics_of(tmp_path) == metrics_of(learned_run)
    assert (tmp_path / "report.html").exists()


def test_the_best_checkpoint_is_the_best_validation(learned_run):
    best = fastrcnn.evaluate(learned_run / "best.pt", ["device=cpu"])["coco_ap"]
    assert best == pytest.approx(max(curve(learned_run, "val/coco_ap").values()))


def test_eval_finds_the_held_out_images_after_the_set_has_grown(train_tiny, tiny_data, tmp_path):
    data = shutil.copytree(tiny_data["data.train"], tmp_path / "data")
    folder = train_tiny(settings={"data.train": data, "data.val": None, "data.held_out_fraction": 0.25})
    for index in range(8):
        labelled_image(data, f"new{index}", voc_object("star"))
    assert len(stored(folder / "last.pt")["held_out"]) == 3
    assert fastrcnn.evaluate(folder / "last.pt", ["device=cpu"]) == metrics_of(folder)


def test_the_saved_config_repeats_the_run_and_the_seed_matters(train_tiny, tmp_path):
    first = train_tiny(settings={"train.steps": "auto", "train.auto_epochs": 1, "train.auto_steps_range": [1, 99]})
    assert load_config(first / "config.yaml").train.steps == 6
    fastrcnn.train(first / "config.yaml", {"output_dir": tmp_path / "again"})
    fastrcnn.train(first / "config.yaml", {"output_dir": tmp_path / "seeded", "seed": 1})
    assert_same_weights(first / "last.pt", tmp_path / "again/last.pt")
    with pytest.raises(AssertionError):
        assert_same_weights(first / "last.pt", tmp_path / "seeded/last.pt")


def test_a_run_never_overwrites_another_or_a_users_config(train_tiny, tmp_path):
    train_tiny()
    write(tmp_path / "own/config.yaml", "seed: 1")
    write(tmp_path / "file", "text")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    for name, message in {"run": "--resume", "own": "config.yaml", "file": "is a file"}.items():
        with pytest.raises(UserError, match=message):
            train_tiny(name)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before


def test_two_runs_cannot_share_a_folder(train_tiny, tmp_path):
    with FileLock(tmp_path / "run/.lock"), pytest.raises(UserError, match="Another run"):
        train_tiny()


def test_runs_are_numbered_and_the_latest_is_resumed(tiny_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for steps, resume in ((1, False), (2, False), (3, True)):
        fastrcnn.train(TINY, tiny_data | {"train.steps": steps}, resume=resume)
    assert {path.parent.name: stored(path)["step"] for path in tmp_path.glob("runs/*/last.pt")} == {
        "tiny": 1,
        "tiny-2": 3,
    }


def test_a_broken_image_stops_the_run_before_it_starts(train_tiny, tiny_data, tmp_path):
    data = shutil.copytree(tiny_data["data.train"], tmp_path / "data")
    (data / "shapes_0003.jpg").write_bytes(b"")
    with pytest.raises(UserError, match=r"shapes_0003\.jpg"):
        train_tiny(settings={"data.train": data})
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("model", [{"model.box.standardise": "measured"}, {"proposals.method": "learned"}, LEARNED])
def test_empty_tiny_and_odd_images_and_a_class_with_one_box_train(train_tiny, tmp_path, model):
    data = tmp_path / "data"
    for index, size in enumerate([(1, 1), (20, 4000), (64, 64), (64, 48)]):
        labelled_image(data, f"empty{index}", size=size)
    labelled_image(data, "speck", voc_object("rare", (3, 3, 4, 4)))
    labelled_image(data, "whole", *(voc_object("cat", (index, 1, 100, 80)) for index in (1, 9)))
    files = sorted(data.iterdir())
    settings = model | {"data.train": data, "data.val": data, "train.log_every": 1}
    folder = train_tiny(settings=settings)
    assert np.isfinite(list(curve(folder, "train/loss").values())).all()
    assert 0 in curve(folder, "stage1/positives" if "model.stages" in model else "train/positives").values()
    log = (folder / "train.log").read_text()
    assert "objects are under" in log and "same image in train and val" in log
    assert sorted(data.iterdir()) == files


def test_no_cap_drops_confident_detections_unless_it_is_set_and_then_it_is_reported(tmp_path, capsys):
    corners = [(x, y, x + 9, y + 9) for x in range(1, 256, 16) for y in range(1, 192, 16)]
    labelled_image(tmp_path / "crowd", "crowd", *(voc_object("circle", own) for own in corners), size=(256, 192))
    boxes = np.float32(corners) - np.float32([1, 1, 0, 0])
    np.savez(tmp_path / "boxes.npz", crowd=boxes)
    checkpoint, _ = untrained(tmp_path, settings={"model.box.weight": 0, "test.max_detections": "auto"})
    checkpoint.model["stages.0.classifier.bias"][1] = 20  # everything is a circle
    path = saved(checkpoint, tmp_path / "sure.pt")
    assert len(fastrcnn.Detector.load(path).predict(tmp_path / "crowd/crowd.png", boxes)) == len(corners) == 192

    settings = {
        "data.val": tmp_path / "crowd",
        "proposals.method": "file",
        "proposals.val_file": tmp_path / "boxes.npz",
    }
    assert fastrcnn.evaluate(path, settings)["coco_ap50"] == pytest.approx(1)
    assert "test.max_detections" not in capsys.readouterr().out
    assert fastrcnn.evaluate(path, settings | {"test.max_detections": 96})["coco_ap50"] == pytest.approx(0.5, abs=0.01)
    assert "Raise test.max_detections" in capsys.readouterr().out


def test_scoring_training_images_and_dropping_objects_leave_notes(learned_run, tiny_data, tmp_path):
    assert metrics_of(learned_run)["notes"] == []
    data = shutil.copytree(tiny_data["data.train"], tmp_path / "data")
    labelled_image(data, "other", voc_object("star"), voc_object("unicorn"))
    fastrcnn.evaluate(learned_run / "last.pt", {"data.val": data}, out=tmp_path / "eval")
    for text in (json.dumps(metrics_of(tmp_path / "eval")["notes"]), (tmp_path / "eval/report.html").read_text()):
        assert "also a training image" in text and "unicorn" in text


def test_imported_proposals_train_as_our_own_do(train_tiny, tiny_data, tmp_path):
    files = {f"proposals.{role}_file": tmp_path / f"{role}.npz" for role in ("train", "val")}
    for data, file in zip(tiny_data.values(), files.values(), strict=True):
        propose([Path(data)], file, {"proposals.limit": 100, "proposals.min_side": 4})
    imported, own = train_tiny("imported", files | {"proposals.method": "file"}), train_tiny()
    assert_same_weights(imported / "last.pt", own / "last.pt")
    assert fastrcnn.evaluate(imported / "last.pt", ["device=cpu"]) == metrics_of(own)
    assert "Recall" in (imported / "train.log").read_text()
    with pytest.raises(UserError, match=r"val\.npz"):  # it lacks most of the training images
        train_tiny("lacking", files | {"proposals.method": "file", "proposals.train_file": tmp_path / "val.npz"})


def test_a_resume_finds_its_own_run_among_several(tiny_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for lr, steps, resume in ((0.01, 1, False), (0.02, 1, False), (0.01, 2, True)):
        fastrcnn.train(TINY, tiny_data | {"train.lr": lr, "train.steps": steps}, resume=resume)
    assert [stored(tmp_path / "runs" / name / "last.pt")["step"] for name in ("tiny", "tiny-2")] == [2, 1]
    with pytest.raises(UserError, match="output_dir=FOLDER"):
        fastrcnn.train(TINY, tiny_data | {"train.lr": 0.03}, resume=True)
