"""Every command's outputs, through the command line."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

from tests.data.writers import picture, write
from tests.test_cli import run
from tests.tiny import TINY, as_arguments


@pytest.fixture
def commands(learned_run, tiny_data, tmp_path):
    """Each lacks only the path of its output."""
    last, labels = learned_run / "last.pt", tiny_data["data.val"]
    return {
        "export": ["export", last, "--out"],
        "compress": ["compress", last, "--out"],
        "refit": ["refit", "ridge", last, "--out"],
        "propose": ["propose", picture(tmp_path / "in.png"), "--out"],
        "eval": ["eval", last, "--out", tmp_path / "report", "--json"],
        "score": ["score", labels, write(tmp_path / "found.json", "[]"), "--json"],
        "check": ["check", TINY, *as_arguments(tiny_data), "--json"],
        "sheet": ["check", TINY, *as_arguments(tiny_data), "--sheet"],
    }


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_no_command_replaces_a_file_that_it_did_not_write(commands, learned_run, tmp_path):
    own = shutil.copytree(learned_run, tmp_path / "run")
    np.savez(tmp_path / "plain.npz", a=np.ones((2, 4), np.float32))
    np.savez_compressed(tmp_path / "compressed.npz", a=np.ones((2, 4), np.float32))
    files = [
        *(own / name for name in ("last.pt", "best.pt", "metrics.json", "config.yaml")),
        *(shutil.copy(own / name, tmp_path / f"copied-{name}") for name in ("last.pt", "best.pt")),
        write(tmp_path / "labels.json", '{"images": [], "annotations": []}'),
        picture(tmp_path / "photo.jpg", (416, 416)),
        tmp_path / "plain.npz",
        tmp_path / "compressed.npz",
    ]
    before = snapshot(tmp_path)
    for command in commands.values():
        for file in files:
            assert str(file) in run(*command, file)
    assert "training run" in run("eval", own / "last.pt", "--out", own)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("name", ["compress", "refit", "propose", "eval", "score", "check", "sheet"])
def test_a_command_replaces_its_own_output_wherever_that_went(commands, tmp_path, monkeypatch, name):
    first, moved = write(tmp_path / "first.npz", ""), tmp_path / "moved.npz"
    assert run(*commands[name], first) == 0
    inode = first.rename(moved).stat().st_ino
    monkeypatch.setenv("FASTRCNN_CACHE", str(tmp_path / "another cache"))
    assert run(*commands[name], moved) == 0
    assert moved.stat().st_ino != inode
    assert "didn't write it" in run(*commands["refit" if name == "compress" else "compress"], moved)


def test_a_derived_checkpoint_is_not_its_own_output(commands, tmp_path):
    assert run(*commands["compress"], tmp_path / "small.pt") == 0
    assert "also an input" in run("compress", tmp_path / "small.pt", "--out", tmp_path / "small.pt")


def test_a_contact_sheet_without_the_mark_is_still_known(commands, tmp_path):
    sheet = tmp_path / "sheet.jpg"
    assert run(*commands["sheet"], sheet) == 0
    Image.fromarray(np.asarray(Image.open(sheet))).save(sheet, quality=90)
    assert run(*commands["sheet"], sheet) == 0


def test_two_outputs_on_one_path_are_refused(commands, tmp_path):
    assert "each other" in run(*commands["check"], tmp_path / "a", "--sheet", tmp_path / "a")
    for path in ("report", "report/report.html", "report/voc_results/a.json"):
        assert "each other" in run(*commands["eval"], tmp_path / path)


def test_eval_replaces_a_report_that_has_no_manifest_and_leaves_nothing_stale(commands, tmp_path):
    report = tmp_path / "report"
    assert run(*commands["eval"], report / "metrics.json") == 0
    assert run(*commands["eval"], report / "metrics.json") == 0
    names = set(snapshot(report))
    (report / ".fastrcnn-eval.jsonl").unlink()
    write(report / "voc_results/comp4_det_test_gone.txt", "1 0.5 1 1 9 9\n")
    assert run(*commands["eval"][:-1]) == 0
    assert set(snapshot(report)) == names


def test_eval_keeps_another_detectors_results(commands, tmp_path):
    theirs = write(tmp_path / "report/coco_results.json", json.dumps([{"image_id": 1}]))
    assert str(theirs) in run(*commands["eval"][:-1])


def test_eval_can_add_its_folder_to_the_json_that_it_wrote_there(commands, learned_run, tmp_path):
    metrics = tmp_path / "report/metrics.json"
    assert run("eval", learned_run / "last.pt", "--out", tmp_path / "other", "--json", metrics) == 0
    assert run(*commands["eval"][:-1]) == 0


def test_a_read_only_cache_stops_neither_check_nor_train(tiny_data, tmp_path, monkeypatch, capsys):
    # Permissions don't stop root, but nobody can write below a file.
    monkeypatch.setenv("FASTRCNN_CACHE", str(write(tmp_path / "file", "") / "cache"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert run("check", TINY, *as_arguments(tiny_data)) == 0
    assert run("train", TINY, *as_arguments(tiny_data), f"output_dir={tmp_path / 'run'}") == 0
    said = capsys.readouterr().out
    (sheet,) = tmp_path.glob("*/contact-sheet.jpg")
    assert str(sheet) in said and said.count("FASTRCNN_CACHE") == 1
