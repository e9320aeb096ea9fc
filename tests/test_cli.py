import json
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from fastrcnn import Detector
from fastrcnn.cli import main
from tests.data.writers import picture, write
from tests.tiny import TINY, as_arguments
from tests.training.events import events


def run(*arguments):
    """The exit status, or the message that ends the command with status 1."""
    with pytest.raises(SystemExit) as ending:
        main([str(argument) for argument in arguments])
    return ending.value.code


def read_json(path):
    return json.loads(path.read_text())


@pytest.mark.parametrize(
    ("arguments", "status", "text"),
    [
        (["--help"], 0, "predict"),
        (["--version"], 0, version("fastrcnn")),
        (["train", "custom", "train.stesp=1"], 1, "Did you mean `train.steps`"),
        (["check", "custom", "train.stesp=1"], 1, "Did you mean `train.steps`"),
    ],
)
def test_help_and_config_errors_come_without_torch(tmp_path, arguments, status, text):
    command = [sys.executable, "-X", "importtime", "-m", "fastrcnn", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert result.returncode == status
    assert text in result.stdout + result.stderr and "Traceback" not in result.stderr
    assert "typer" in imported and "torch" not in imported


def test_check_counts_what_the_files_hold(tiny_data, tmp_path):
    options = "--json", tmp_path / "audit.json", "--sheet", tmp_path / "sheet.jpg"
    assert run("check", TINY, *as_arguments(tiny_data), *options) == 0
    audit = read_json(tmp_path / "audit.json")
    for split in ("train", "val"):
        labels = [path.read_text() for path in Path(tiny_data[f"data.{split}"]).glob("*.xml")]
        assert (audit[split]["images"], audit[split]["boxes"]) == (len(labels), "".join(labels).count("<object>"))
    assert audit["train"]["proposal_recall"]["recall50"] > 0.5
    assert Image.open(tmp_path / "sheet.jpg").format == "JPEG"


def test_check_lists_every_fatal_problem(tiny_data, tmp_path):
    data = shutil.copytree(tiny_data["data.train"], tmp_path / "data")
    broken = {write(data / "shapes_0001.jpg", b""), write(data / "shapes_0005.xml", "<annotation>")}
    assert run("check", TINY, f"data.train={data}", "--json", tmp_path / "audit.json") == 1
    assert {Path(one["file"]) for one in read_json(tmp_path / "audit.json")["problems"] if one["fatal"]} == broken


def test_propose_writes_what_a_detector_would_use(learned_run, tiny_data, tmp_path):
    folder, detector = Path(tiny_data["data.val"]), Detector.load(learned_run / "last.pt")
    assert run("propose", folder, "proposals.limit=100", "proposals.min_side=4", "--out", tmp_path / "boxes.npz") == 0
    with np.load(tmp_path / "boxes.npz") as boxes:
        written = {name: own.tolist() for name, own in boxes.items()}
    assert written == {path.stem: detector.propose(path).tolist() for path in folder.glob("*.jpg")}


def test_propose_refuses_two_files_with_one_stem(tmp_path):
    message = run("propose", picture(tmp_path / "a.jpg"), picture(tmp_path / "a.png"), "--out", tmp_path / "b.npz")
    assert "a.jpg" in message and "a.png" in message
    assert not (tmp_path / "b.npz").exists()


def test_predict_finishes_the_rest_after_an_unreadable_image(learned_run, tmp_path, capsys):
    sizes = {"a/same.png": (64, 48), "b/same.png": (48, 64), "dot.png": (1, 1), "sliver.png": (20, 4000)}
    paths = [picture(tmp_path / "in" / name, size) for name, size in sizes.items()]
    write(tmp_path / "in/broken.jpg", "not an image")
    message = run("predict", learned_run / "last.pt", tmp_path / "in", "--out", tmp_path / "out", "--threshold", 0)
    assert "broken.jpg" in message and "broken.jpg" in capsys.readouterr().out
    assert len(list((tmp_path / "out").glob("*.jpg"))) == len(paths)
    detector, records = Detector.load(learned_run / "last.pt"), read_json(tmp_path / "out/detections.json")
    for path, size in zip(paths, sizes.values(), strict=True):
        own, found = [one for one in records if one["image"] == str(path)], detector.predict(path, threshold=0)
        assert [one["label"] for one in own] == found.names != []
        assert [one["box"] for one in own] == found.boxes.tolist()
        assert ((found.boxes >= 0) & (found.boxes <= size * 2)).all()


def test_predict_into_the_input_folder_neither_overwrites_nor_reads_its_own_drawings(learned_run, tmp_path):
    before = picture(tmp_path / "a.jpg").read_bytes()
    for _ in range(2):
        assert run("predict", learned_run / "last.pt", tmp_path, "--out", tmp_path, "--threshold", 1) == 0
    assert len(list(tmp_path.glob("*.jpg"))) == 2
    assert (tmp_path / "a.jpg").read_bytes() == before
    assert read_json(tmp_path / "detections.json") == []


def test_a_class_named_with_markup_stays_text_from_training_to_prediction(tiny_data, tmp_path, capsys):
    name, escaped = "<b>a/b</b>", "&lt;b&gt;a/b&lt;/b&gt;"
    data, folder = shutil.copytree(tiny_data["data.val"], tmp_path / "data"), tmp_path / "run"
    for path in data.glob("*.xml"):
        path.write_text(path.read_text().replace("star", escaped))
    assert run("train", TINY, f"data.train={data}", f"data.val={data}", f"output_dir={folder}") == 0
    assert name in capsys.readouterr().out
    assert f"val_ap50/{name}" in events(folder).Tags()["scalars"]

    assert run("eval", folder / "last.pt", "device=cpu", "--json", tmp_path / "metrics.json") == 0
    assert read_json(tmp_path / "metrics.json") == read_json(folder / "metrics.json")
    (report,) = (path.read_text() for path in folder.glob("*/report.html"))
    assert escaped in report and name not in report

    options = "test.max_detections=500", "--out", tmp_path / "out", "--threshold", 0
    assert run("predict", folder / "last.pt", data / "shapes_0000.jpg", *options) == 0
    assert name in {record["label"] for record in read_json(tmp_path / "out/detections.json")}


def test_a_missing_file_is_one_message(tmp_path):
    assert str(tmp_path / "none.pt") in run("eval", tmp_path / "none.pt")
    assert str(tmp_path / "none") in run("train", TINY, f"data.train={tmp_path / 'none'}", f"output_dir={tmp_path}")
