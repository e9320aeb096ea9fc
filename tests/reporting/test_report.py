import base64
import io
from dataclasses import replace
from html.parser import HTMLParser

import pytest
from PIL import Image

from fastrcnn.evaluation.metrics import compute_metrics
from fastrcnn.evaluation.recall import best_overlaps
from fastrcnn.reporting.report import write_report
from fastrcnn.reporting.tables import say_metrics
from fastrcnn.structures import LabelledSet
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
    write_report(tmp_path / "report.html", labelled, detections, compute_metrics(labelled, detections), overlaps, title)
    return (tmp_path / "report.html").read_text(encoding="utf-8")


def test_the_report_is_self_contained_and_names_stay_text(tmp_path):
    html = report(tmp_path, *random_scene(0), title="<i>run</i>")
    page = Page(html)
    assert "<b>a/b" not in html and "<i>run" not in html
    assert {"<b>a/b</b>", "<i>run</i>"} <= set(page.texts)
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
