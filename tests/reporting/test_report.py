import base64
import io
import json
from dataclasses import replace
from html.parser import HTMLParser

import pytest
from PIL import Image

from fastrcnn.evaluation.metrics import compute_metrics
from fastrcnn.evaluation.recall import best_overlaps
from fastrcnn.reporting.report import write_report
from fastrcnn.reporting.tables import say_metrics
from fastrcnn.structures import LabelledSet, Problem
from tests.evaluation.scenes import CLASSES, annotated, detected, random_scene, truth_as_detections


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.texts, self.links = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.links += [value for key, value in attributes if key in ("src", "href")]

    def handle_data(self, text):
        self.texts += [text.strip()] if text.strip() else []


def report(tmp_path, labelled, detections, title="run"):
    """The page for a detector whose proposals were its detections."""
    Image.new("RGB", (300, 200), "grey").save(tmp_path / "photo.png")
    labelled = replace(labelled, images=[replace(image, path=tmp_path / "photo.png") for image in labelled.images])
    overlaps = [best_overlaps(image, found.boxes) for image, found in zip(labelled.images, detections, strict=True)]
    metrics = compute_metrics(labelled, detections)
    write_report(tmp_path / "report.html", labelled, detections, metrics, overlaps, title, "<val>.json")
    return (tmp_path / "report.html").read_text(encoding="utf-8")


def test_the_report_is_self_contained_and_names_stay_text(tmp_path):
    html = report(tmp_path, *random_scene(0), title="<i>run</i>")
    page = Page(html)
    assert "<b>a/b" not in html and "<i>run" not in html
    assert {"<b>a/b</b>", "<i>run</i>", "<val>.json"} <= set(page.texts)
    assert html.count("<svg") == 3
    pictures = [base64.b64decode(link.removeprefix("data:image/jpeg;base64,"), validate=True) for link in page.links]
    assert [Image.open(io.BytesIO(picture)).size for picture in pictures] == [(720, 480)] * 12


def test_the_largest_loss_comes_first_with_its_setting(tmp_path):
    labelled, detections = random_scene(0)
    texts = Page(report(tmp_path, labelled, [found.above(2) for found in detections])).texts
    cause, _, lost, _, setting = texts[texts.index("What to change") + 1 :][:5]
    assert (cause, lost, setting) == ("Missed by the proposals", "1.000", "proposals.mode=quality")


@pytest.mark.parametrize("image", [annotated([[0, 0, 9, 9]], [1]), annotated([], [])])
def test_a_faultless_detector_gets_no_advice(tmp_path, image):
    labelled = LabelledSet(CLASSES, [image])
    html = report(tmp_path, labelled, truth_as_detections(labelled))
    assert "Worst images" not in html and "<code>" not in html


def test_the_printed_table_shows_each_class_and_the_mean(capsys):
    labelled = LabelledSet(CLASSES, [annotated([[0, 0, 9, 9], [20, 0, 29, 9]], [1, 2])])
    say_metrics(compute_metrics(labelled, [detected([[20, 0, 29, 9]], [0.5], [2])]))
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["<b>a/b</b>", "1", *["1.000"] * 6] in rows
    assert ["light", "0", *["-"] * 6] in rows
    assert ["all", "classes", "2", *["0.500"] * 6] in rows


def test_loose_boxes_are_blamed_for_what_they_cost_in_coco_ap(tmp_path):
    labelled = LabelledSet(CLASSES, [annotated([[0, 0, 100, 100]], [1])])
    texts = Page(report(tmp_path, labelled, [detected([[0, 0, 100, 62]], [0.9], [1])])).texts
    cause, _, lost = texts[texts.index("What to change") + 1 :][:3]
    assert (cause, lost) == ("Loose box", "0.700")  # true at 0.5, 0.55 and 0.6 only


def test_each_class_has_its_precision_and_recall_and_every_mistake_is_listed(tmp_path):
    boxes = [[x, 0, x + 20, 20] for x in (0, 30, 60, 90)]
    labelled = LabelledSet(CLASSES, [annotated(boxes, [1] * 4, number) for number in range(15)])
    found = detected([[0, 100, 20, 120], *boxes[:2]], [1, 0.5, 0.5], [1] * 3)
    texts = Page(report(tmp_path, labelled, [found] * 15)).texts
    assert texts[texts.index("cat") + 8 :][:2] == ["0.667", "0.500"]
    image = {"image": str(tmp_path / "photo.png"), "label": "cat"}
    assert json.loads((tmp_path / "mistakes.json").read_text()) == 15 * [
        image | {"kind": "background", "score": 1, "box": [0, 100, 20, 120]},
        image | {"kind": "missed", "score": None, "box": boxes[2]},
        image | {"kind": "missed", "score": None, "box": boxes[3]},
    ]


def test_the_notes_are_in_the_report_and_under_the_table(tmp_path, capsys):
    labelled, detections = random_scene(0, images=2)
    labelled = replace(labelled, problems=[Problem("object dropped", "a.xml", "<kat>")])
    assert "object dropped: a.xml: <kat>" in Page(report(tmp_path, labelled, detections)).texts
    say_metrics(compute_metrics(labelled, detections))
    assert "object dropped: a.xml: <kat>" in capsys.readouterr().out
