import csv
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import av
import pytest
from PIL import Image

from fastrcnn import Detector
from fastrcnn.cli import main
from tests.data.writers import HEIC, read, write
from tests.inference.fakes import BOX, BrightSpots, saved, spot, write_video


@pytest.fixture(params=[False, True], ids=["learned", "searched"])
def backend(request, monkeypatch, tmp_path):
    backend = BrightSpots(searches=request.param)
    monkeypatch.setattr(Detector, "load", lambda *_: Detector(backend))
    monkeypatch.chdir(tmp_path)
    return backend


def predict(*arguments, out="out"):
    """The exit status, or the message that makes it 1."""
    with pytest.raises(SystemExit) as exit:
        main(["predict", "model.pt", *map(str, arguments), "--out", out])
    return exit.value.code


def rows(out="out"):
    return json.loads(Path(out, "detections.json").read_text())


def table(name="counts.csv"):
    return list(csv.reader(Path("out", name).read_text("utf-8-sig").splitlines()))


def drawings(out="out"):
    return sorted(path.name for path in Path(out).glob("*.boxes.*"))


def test_a_heic_photo_in_a_folder_is_detected_on(backend):
    write(Path("in/IMG_1.HEIC"), HEIC)
    assert predict("in") == 0
    assert [(row[0], row[3]) for row in table()[1:]] == [("in/IMG_1.HEIC", "done")]
    assert drawings() == ["IMG_1.boxes.jpg"]


def test_counts_tell_an_empty_image_from_a_skipped_one(backend, capsys):
    saved(Path("in/a.png")), saved(Path("in/b.png"), spot(0))
    for name in ("c.jpg", "d.mp4", "e.NEF", "notes.txt"):
        Path("in", name).write_text("something else")
    saved(Path("in/f.png"))
    assert "3 files could not be read" in predict("in")
    printed = capsys.readouterr().out
    assert all(name in printed for name in ("c.jpg", "d.mp4", "e.NEF"))
    assert rows() == [{"image": f"in/{name}.png", "label": "red", "score": 1, "box": BOX} for name in "af"]
    assert table() == [
        ["image", "frame", "time", "status", "red", "green"],
        ["in/a.png", "", "", "done", "1", "0"],
        ["in/b.png", "", "", "done", "0", "0"],
        *([f"in/{name}", "", "", "unreadable", "", ""] for name in ("c.jpg", "d.mp4", "e.NEF")),
        ["in/f.png", "", "", "done", "1", "0"],
    ]


@pytest.mark.parametrize(
    ("best", "options", "reported", "counted"),
    [(None, (), 3, "001"), (0.3, (), 3, "011"), (0.3, ("--threshold", 0.6), 1, "001")],
)
def test_the_checkpoints_threshold_counts_and_draws(backend, best, options, reported, counted):
    backend.threshold = best
    paths = [saved(Path(f"{red:03}.png"), spot(red)) for red in (50, 100, 200)]
    assert predict(*paths, *options) == 0
    assert len(rows()) == reported
    assert "".join(row[4] for row in table()[1:]) == counted
    has_blue = [Image.open(Path("out", name)).getextrema()[2][1] > 100 for name in drawings()]
    assert has_blue == [count == "1" for count in counted]


def test_names_stay_text_in_a_spreadsheet(backend):
    backend.classes = ("=1+1", "007", "猫", "MAR1", "true", "frame", 'a,"b"')
    assert predict(saved(Path("=cmd.png"))) == 0
    assert table()[0][4:] == ["'=1+1", "'007", "猫", "'MAR1", "'true", "frame (class)", 'a,"b"']
    assert table()[1][0] == "./=cmd.png"
    assert Path("out/counts.csv").read_bytes().startswith(b"\xef\xbb\xbf")


@pytest.mark.parametrize("suffix", [".tif", ".gif"])
def test_every_page_is_detected_on(backend, suffix):
    boxes = [[x, 4, x + 10, 20] for x in (0, 20, 40)]
    first, *rest = (spot(box=box) for box in boxes)
    assert predict(saved(Path("a" + suffix), first, save_all=True, append_images=rest)) == 0
    assert [(row["frame"], row["box"]) for row in rows()] == list(enumerate(boxes))
    assert drawings() == ["a.0.boxes.jpg", "a.1.boxes.jpg", "a.2.boxes.jpg"]


def test_a_video_gives_timed_rows_counts_and_a_drawn_video(backend):
    write_video(Path("a.mov"), [spot(), spot(0), spot()], times=[0, 30, 500], turn=(90, False))
    write_video(Path("b.mkv"), [spot(size=(65, 47))])
    assert predict("a.mov", "b.mkv", saved(Path("c.png"))) == 0
    assert [(row["frame"], row["time"], row["box"]) for row in rows()[:2]] == [
        (0, 0, [4, 40, 16, 56]),
        (2, 0.5, [4, 40, 16, 56]),
    ]
    assert [row[1:5] for row in table()[1:4]] == [
        ["0", "0.0", "done", "1"],
        ["1", "0.03", "done", "0"],
        ["2", "0.5", "done", "1"],
    ]
    assert drawings() == ["a.boxes.mp4", "b.boxes.mp4", "c.boxes.jpg"]
    with av.open("out/a.boxes.mp4") as video:
        frames = [frame.to_image() for frame in video.decode(video=0)]
    assert [(frame.size, frame.getextrema()[2][1] > 100) for frame in frames] == [((48, 64), on) for on in (1, 0, 1)]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_keeps_what_was_found(backend, number):
    paths = [saved(Path("a.png")), write_video(Path("b.mp4"), [spot()] * 40), saved(Path("c.png"))]
    backend.on_call = lambda call: call == 4 and os.kill(os.getpid(), number)
    assert predict(*paths) == 128 + number
    assert [row.get("frame") for row in rows()] == [None, 0, 1, 2]
    assert [(row[0], row[3]) for row in table()[-2:]] == [("b.mp4", "not finished"), ("c.png", "not finished")]
    with av.open("out/b.boxes.mp4") as video:
        assert len(list(video.decode(video=0))) == 3


def test_a_crash_keeps_what_was_found_or_else_the_earlier_output(backend):
    paths = [saved(Path(f"{name}.png")) for name in "abc"]
    backend.on_call = lambda call: call >= 3 and 1 / 0
    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            predict(*paths)
        assert len(rows()) == len(drawings()) == 2
        assert [row[3] for row in table()[1:]] == ["done", "done", "not finished"]


def test_names_of_any_length_or_encoding_are_drawn(backend):
    for stem in ("x" * 250, "x" * 249 + "y", "猫" * 83, os.fsdecode(b"caf\xe9")):
        saved(Path("in", f"{stem}.png"))
    assert predict("in") == 0
    assert len(drawings()) == 4 and all(Path(row["image"]).exists() for row in rows())


def test_a_failed_drawing_loses_nothing_else(backend, monkeypatch):
    monkeypatch.setattr("fastrcnn.inference.drawn_files.draw_result", lambda image, found: found[0] and image)
    assert "could not be drawn, such as a.png" in predict(saved(Path("a.png"), spot(60)), saved(Path("b.png")))
    assert len(rows()) == 2 and drawings() == ["b.boxes.jpg"]


def test_its_own_output_is_never_an_input(backend):
    saved(Path("in/a.png")), saved(Path("in/mine/cardboard.boxes.jpg")), write_video(Path("in/b.mp4"), [spot()])
    for out in ("in", "in/first", "in/first", "in/second", "in"):
        assert predict("in", out=out) == 0
        assert {row["image"] for row in rows(out)} == {"in/a.png", "in/b.mp4", "in/mine/cardboard.boxes.jpg"}


def test_its_output_among_labelled_photos_does_not_join_their_set(backend):
    saved(Path("in/a.png"))
    write(Path("in/a.txt"), "0 0.5 0.5 0.2 0.2")
    assert predict("in", out="in") == predict("in", "--labels", "voc", out="in/found") == 0
    labelled = read(Path("in"))
    assert [image.path.name for image in labelled.images] == ["a.png"]
    assert not any(problem.fatal for problem in labelled.problems)


def test_earlier_output_stays_when_no_input_can_be_read(backend):
    assert predict(saved(Path("a.png"))) == 0
    assert "Nothing was written" in predict(write(Path("b.jpg"), "no picture"))
    assert drawings() == ["a.boxes.jpg"] and rows()


def test_only_its_own_output_is_replaced_and_none_is_left_stale(backend):
    saved(Path("out/old.boxes.jpg")), saved(Path("out/mine.jpg"))
    Path("out/detections.json").write_text('[{"image_id": 1}]')
    assert "didn't write it" in predict(saved(Path("a.png")))
    Path("out/detections.json").write_text('[{"image": "old.png", "label": "red", "score": 1, "box": [0, 0, 1, 1]}]')
    assert predict("a.png") == predict(saved(Path("b.png"))) == 0
    assert drawings() == ["b.boxes.jpg"] and Path("out/mine.jpg").exists()


@pytest.mark.parametrize("format", ["coco", "yolo", "voc"])
def test_pre_labels_read_back_as_a_data_set_and_are_no_input(backend, format):
    backend.threshold = 0.6
    for name, red in {"a": 255, "b": 0, "c": 140, "d": 200}.items():
        saved(Path(f"{name}.png"), spot(red))
    for _ in range(2):
        assert predict(".", "--labels", format) == 0
    assert [row[0] for row in table("least_sure.csv")[1:]] == ["c.png", "d.png", "a.png", "b.png"]
    images = read(Path("out/labels")).images
    assert [(one.path.name, one.width, one.height) for one in images] == [(f"{name}.png", 64, 48) for name in "abcd"]
    assert [one.boxes.round(2).tolist() for one in images] == [[BOX], [], [], [BOX]]
    assert [one.path for one in read(Path("out")).images] == [one.path for one in images]


def test_pre_labels_go_when_stale_but_never_once_corrected(backend):
    assert predict(saved(Path("a.png")), "--labels", "voc") == predict("a.png") == 0
    assert not Path("out/labels").exists()
    assert predict("a.png", "--labels", "yolo") == 0
    (label_file,) = Path("out/labels").rglob("a.txt")
    label_file.write_text("1 0.5 0.5 0.2 0.2")
    for options in (("--labels", "yolo"), ("--labels", "coco"), ()):
        assert "a.txt was edited" in predict("a.png", *options)
    assert label_file.read_text() == "1 0.5 0.5 0.2 0.2"


def test_pre_labels_for_a_video_are_refused_before_the_work(backend):
    assert "a.mp4 is a video" in predict(write_video(Path("a.mp4"), [spot()]), "--labels", "coco")
    assert not Path("out").exists()


MEASURE = """
import pathlib, sys, psutil
from fastrcnn import Detector
from fastrcnn.inference.predict import predict
from tests.data.writers import HEIC, read, write
from tests.inference.fakes import BrightSpots

backend, sizes = BrightSpots(), []
backend.on_call = lambda call: call in (300, 3000) and sizes.append(psutil.Process().memory_info().rss)
Detector.load = lambda *_: Detector(backend)
video = pathlib.Path(sys.argv[1])
predict(video, [video], video.with_name("out"))
print(sizes[1] - sizes[0], "torch" in sys.modules or "numba" in sys.modules)
"""


def test_a_long_video_runs_in_the_memory_of_a_short_one_and_without_torch(tmp_path):
    video = write_video(tmp_path / "a.mp4", [spot(size=(96, 64))] * 3000)  # 74 MB as images
    root = Path(__file__).parents[2]
    growth, has_torch = subprocess.check_output([sys.executable, "-c", MEASURE, video], cwd=root).split()[-2:]
    assert int(growth) < 4e6 and has_torch == b"False"
