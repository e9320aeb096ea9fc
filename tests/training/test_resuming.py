import json
import os
import random
import signal
import time

import pytest
import torch

import fastrcnn
from fastrcnn import UserError
from fastrcnn.training.step import Trainer
from tests.processes import exit_status, running, train_command, wait_until
from tests.tiny import LEARNED, TINY, assert_same_weights, stored
from tests.training.events import curve

LONG = {"train.steps": 150, "train.checkpoint_every": 2, "train.validations": 3, "images.scale_jitter": 0.2}


@pytest.fixture(scope="module")
def never_stopped(tiny_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("never_stopped")
    fastrcnn.train(TINY, tiny_data | LONG | {"output_dir": folder, "train.checkpoint_every": 1000})
    return folder


@pytest.fixture
def crash(train_tiny, monkeypatch):
    """Trains, and fails without warning once so many steps are done."""

    def train_until(step, settings):
        train_on = Trainer.train_on
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(Trainer, "train_on", lambda self, batch: train_on(self, batch) if self.step < step else 1 / 0)
            train_tiny(settings=settings)

    return train_until


@pytest.mark.parametrize(
    ("settings", "workers"),
    [
        ({}, (0, 3)),
        ({"train.optimizer": "adamw", "data.val": None}, (2, 0)),
        ({"precision": "fp16"}, (1, 1)),
        (LEARNED | {"train.lr": 0.01}, (0, 2)),
    ],
)
def test_resuming_across_an_lr_drop_is_exact_with_any_workers(train_tiny, crash, settings, workers):
    settings = settings | {"train.checkpoint_every": 3, "train.log_every": 1, "images.scale_jitter": 0.2}
    whole = train_tiny("whole", settings)
    crash(5, settings | {"train.workers": workers[0]})
    resumed = train_tiny(settings=settings | {"train.workers": workers[1]}, resume=True)
    assert_same_weights(resumed / "last.pt", whole / "last.pt")
    assert list(curve(resumed, "train/lr").values()) == pytest.approx([0.01] * 6 + [0.001] * 2)
    assert curve(resumed, "train/loss") == curve(whole, "train/loss")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_then_exits(train_tiny, tiny_data, tmp_path, never_stopped, number):
    settings, log = LONG | {"train.checkpoint_every": 1000, "train.validations": 1}, tmp_path / "run/train.log"
    with running(train_command, tiny_data | settings | {"output_dir": log.parent}, tmp_path / "errors") as process:
        wait_until(lambda: log.exists() and "s/step" in log.read_text(), process)
        os.kill(process.pid, number)
        assert exit_status(process) == 128 + number
    step = stored(log.parent / "last.pt")["step"]
    assert (tmp_path / "errors").read_text().startswith(f"Stopped after saving step {step}.")
    assert step < LONG["train.steps"]
    assert_same_weights(train_tiny(settings=settings, resume=True) / "last.pt", never_stopped / "last.pt")


def test_a_run_killed_ten_times_ends_as_one_never_stopped(train_tiny, tiny_data, tmp_path, never_stopped):
    folder, moments = tmp_path / "run", random.Random(0)

    def version(name):
        return (folder / name).exists() and (folder / name).stat().st_mtime_ns

    for kill in range(10):
        watched = "last.pt" if kill % 3 else "config.yaml"  # while it trains and saves, or as it starts
        before = version(watched)
        with running(train_command, tiny_data | LONG | {"output_dir": folder}, tmp_path / "errors") as process:
            wait_until(lambda: version(watched) != before, process)  # noqa: B023
            time.sleep(moments.uniform(0, 0.12))
            process.kill()
            assert exit_status(process) == -signal.SIGKILL
    assert stored(folder / "last.pt")["step"] > 0
    train_tiny(settings=LONG | {"train.checkpoint_every": 1000}, resume=True)
    for name in ("last.pt", "best.pt"):
        assert_same_weights(folder / name, never_stopped / name)
    assert (folder / "metrics.json").read_text() == (never_stopped / "metrics.json").read_text()
    assert not list(folder.glob("*.partial"))


def test_a_full_disk_leaves_the_previous_checkpoint_whole(train_tiny, tiny_data, tmp_path):
    last = train_tiny() / "last.pt"
    before, settings = last.read_bytes(), tiny_data | {"output_dir": last.parent, "train.steps": 10}
    with running(train_command, settings, tmp_path / "errors", len(before) // 2) as process:
        assert exit_status(process) == 1
    (message,) = (tmp_path / "errors").read_text().splitlines()
    assert str(last) in message
    assert last.read_bytes() == before
    assert not list(last.parent.glob("*.partial"))


def test_divergence_stops_the_run_and_keeps_the_last_good_checkpoint(train_tiny):
    last = train_tiny() / "last.pt"
    before = last.read_bytes()
    with pytest.raises(UserError, match=r"diverged at step \d+, with lr 1e\+20, on .*shapes_\d+\.jpg"):
        train_tiny(settings={"train.steps": 40, "train.lr": 1e20}, resume=True)
    assert last.read_bytes() == before


def test_a_finished_run_can_be_extended(train_tiny):
    flat = {"train.lr_drops": []}
    train_tiny(settings=flat | {"train.steps": 4})
    extended, whole = train_tiny(settings=flat, resume=True), train_tiny("whole", flat)
    assert_same_weights(extended / "last.pt", whole / "last.pt")
    assert (extended / "metrics.json").read_text() == (whole / "metrics.json").read_text()


def test_resuming_a_finished_run_changes_nothing(train_tiny):
    folder = train_tiny()
    before = {name: (folder / name).read_bytes() for name in ("last.pt", "best.pt", "metrics.json")}
    train_tiny(resume=True)
    assert {name: (folder / name).read_bytes() for name in before} == before


def test_a_changed_lr_is_applied(train_tiny, capsys):
    train_tiny(settings={"train.steps": 4})
    folder = train_tiny(settings={"train.lr": 0.002}, resume=True)
    assert curve(folder, "train/lr")[6] == pytest.approx(0.002)
    assert "lr: 0.002" in (folder / "config.yaml").read_text()
    assert "train.lr" in capsys.readouterr().out


def test_changes_that_cannot_be_applied_are_refused(train_tiny):
    folder = train_tiny()
    before = (folder / "config.yaml").read_text()
    changes = {
        "model.head_width": 16,
        "train.optimizer": "adamw",
        "train.steps": 3,
        "train.patience": 1,  # this and the next would hold out images that it has trained on
        "data.val": None,
        "data.held_out_fraction": 0.5,
        "data.classes": ["star"],
    }
    for key, value in changes.items():
        with pytest.raises(UserError, match="classes differ" if key == "data.classes" else key):
            train_tiny(settings={key: value}, resume=True)
    assert (folder / "config.yaml").read_text() == before


def test_early_stopping_watches_a_slice_of_train_and_survives_detecting_nothing(train_tiny):
    settings = {"train.steps": 20, "train.validations": 10, "train.patience": 2, "test.score_threshold": 1}
    folder = train_tiny(settings=settings)
    assert (stored(folder / "best.pt")["step"], stored(folder / "last.pt")["step"]) == (2, 6)
    assert curve(folder, "held_out/coco_ap") == {2: 0, 4: 0, 6: 0}
    assert curve(folder, "val/coco_ap") == {6: 0}
    assert json.loads((folder / "metrics.json").read_text())["coco_ap"] == 0


def test_fine_tuning_carries_classes_over_by_name(train_tiny, learned_run):
    settings = {"train.init_from": learned_run / "last.pt", "data.classes": ["STAR", "new", "circle"]}
    folder = train_tiny(settings=settings | {"train.steps": 1, "train.lr": 1e-30})
    source = stored(learned_run / "last.pt")
    old, new = source["model"], stored(folder / "last.pt")["model"]
    rows = [0, *(source["description"]["classes"].index(name) + 1 for name in ("star", "circle"))]
    for name, tensor in new.items():
        if ".classifier." in name or ".regressor." in name or ".coder." in name:
            assert torch.equal(tensor.view(4, -1)[[0, 1, 3]], old[name].view(5, -1)[rows])
        else:
            assert torch.equal(tensor, old[name])
    with pytest.raises(UserError, match=r"train\.init_from.*another network"):
        train_tiny("other", settings | {"model.head_width": 16})
