import json
import shutil

from PIL import Image

import fastrcnn


def notes_of(metrics):
    return " ".join(map(str, metrics["notes"]))


def test_scoring_on_what_the_source_of_a_transfer_trained_on_is_noted(train_tiny, tiny_data):
    source = train_tiny("source") / "last.pt"
    swapped = {"data.train": tiny_data["data.val"], "data.val": tiny_data["data.train"]}
    folder = train_tiny("next", swapped | {"train.init_from": source, "train.transfer": True})
    assert "12 × same image in train and val" in notes_of(json.loads((folder / "metrics.json").read_text()))


def test_re_encoded_training_images_are_noted_or_said_to_be_unchecked(train_tiny, tiny_data, tmp_path, monkeypatch):
    data, copies = (shutil.copytree(tiny_data["data.train"], tmp_path / name) for name in ("data", "copies"))
    for path in copies.glob("*.jpg"):
        Image.open(path).save(path, quality=99)
    checkpoint = train_tiny(settings={"data.train": data}) / "last.pt"
    assert "near-copy of a training image" in notes_of(fastrcnn.evaluate(checkpoint, {"data.val": copies}))

    shutil.rmtree(data)
    monkeypatch.setenv("FASTRCNN_CACHE", str(tmp_path / "another machine"))
    assert "training images not compared" in notes_of(fastrcnn.evaluate(checkpoint, {"data.val": copies}))


def test_an_image_listed_twice_counts_once(tmp_path, learned_run):
    Image.new("RGB", (64, 64)).save(tmp_path / "a.png")
    labels = {
        "images": [{"id": number, "file_name": "a.png"} for number in (1, 2)],
        "annotations": [{"id": n, "image_id": n, "category_id": 1, "bbox": [4, 4, 20, 20]} for n in (1, 2)],
        "categories": [{"id": 1, "name": "star"}],
    }
    (tmp_path / "labels.json").write_text(json.dumps(labels))
    metrics = fastrcnn.evaluate(learned_run / "last.pt", {"data.val": tmp_path / "labels.json"})
    assert metrics["per_class"]["star"]["objects"] == 1
