import json

import numpy as np
import pytest
from PIL import Image

from fastrcnn.checkpoint import read_checkpoint
from fastrcnn.data.splits import read_sources
from tests.data.writers import voc_object, voc_xml, write
from tests.test_cli import run
from tests.tiny import TINY


@pytest.fixture(scope="module")
def specks(tmp_path_factory):
    """Objects of 20 px in photos of 48 megapixels."""
    folder, rng = tmp_path_factory.mktemp("specks"), np.random.default_rng(0)
    for role in ("train", "val"):
        image, corners = Image.new("L", (8000, 6000), 90), rng.integers(1, 5900, (20, 2)).tolist()
        for x, y in corners:
            image.paste(255, (x, y, x + 20, y + 20))
        objects = [voc_object(corners=(x + 1, y + 1, x + 20, y + 20)) for x, y in corners]
        image.save(write(folder / role / f"{role}.xml", voc_xml(*objects, size=image.size)).with_suffix(".jpg"))
    return [f"data.{role}={folder / role}" for role in ("train", "val")]


def test_a_hopeless_run_is_refused_and_the_advice_works(specks, tmp_path, capsys):
    assert run("check", "custom", *specks) == 1
    assert "Train `best`" in capsys.readouterr().out
    assert "Train `best`" in run("train", "custom", *specks, "model.weights=random", f"output_dir={tmp_path / 'run'}")
    assert not (tmp_path / "run").exists()
    assert run("check", "best", *specks, "--json", tmp_path / "audit.json") == 0
    assert json.loads((tmp_path / "audit.json").read_text())["problems"] == []


def test_check_names_the_images_that_training_holds_out(tiny_data, train_tiny, tmp_path):
    assert run("check", TINY, f"data.train={tiny_data['data.train']}", "--json", tmp_path / "audit.json") == 0
    held_out = json.loads((tmp_path / "audit.json").read_text())["held_out"]
    last = read_checkpoint(train_tiny(settings={"data.val": None, "train.steps": 1}) / "last.pt")
    images = read_sources(last.config.data.train, "train").images
    assert set(held_out) == {str(image.path) for image in images if image.digest in last.held_out} != set()
