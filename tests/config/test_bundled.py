import re

import pytest

import fastrcnn
from fastrcnn.config.loading import BUNDLED, load_config
from fastrcnn.config.schema import BoxConfig, PoolerConfig, SourceConfig
from fastrcnn.data.formats.table import FORMATS
from fastrcnn.data.shapes import generate_shapes
from fastrcnn.modeling.poolers import POOLERS
from fastrcnn.ops import box_losses
from tests.tiny import stored

NAMES = sorted(str(path.relative_to(BUNDLED).with_suffix("")) for path in BUNDLED.rglob("*.yaml"))
SHRUNK = {
    "device": "cpu",
    "precision": "fp32",
    "model.weights": "random",
    "model.head_width": 32,
    "model.neck_width": 16,
    "model.pooler.warp_side": 32,
    "images.short_sides": 64,
    "images.test_short_sides": None,
    "proposals.limit": 30,
    "proposals.dense_count": 2000,
    "sampling.rois_per_image": 16,
    "train.images_per_step": 2,
    "train.steps": 2,
    "train.validations": 1,
    "test.max_detections": 10,
}


FAMILIES = ["custom", "cascade", "integral", "iterative", "sppnet", "rcnn", "coco_resnet50_fpn", "best", "fast"]
LEARNING = {
    "proposals.limit": 60,
    "proposals.min_side": 4,
    "model.neck_width": 32,
    "model.head_width": 64,
    "train.steps": 300,
    "train.lr": 0.003,
    "sampling.rois_per_image": 24,
    "test.max_detections": 30,
}
OTHER_METHODS = {
    "bf16": {"precision": "bf16", "images.scale_jitter": 0.2, "images.test_short_sides": [48, 64]},
    "corners": {"model.box.targets": "absolute", "model.box.standardise": "measured", "model.box.loss": "giou"},
    "class only": {"model.box.weight": 0},
    "learned": {"proposals.method": "learned", "model.pooler.kind": "align"},
    "learned, FPN": {"proposals.method": "learned", "model.neck": "fpn", "model.pooler.kind": "align"},
    "learned, ViT": {
        "proposals.method": "learned",
        "model.backbone": "test_vit",
        "model.stride": 16,
        "model.frozen_stages": "all",
        "model.pooler.kind": "align",
    },
}


@pytest.fixture(autouse=True)
def small_pictures(monkeypatch):
    monkeypatch.setattr("fastrcnn.training.pictures.SIDE", 64)


@pytest.fixture(scope="module")
def four_images(tmp_path_factory):
    """Few enough to learn by heart in moments."""
    folder = generate_shapes(tmp_path_factory.mktemp("four") / "shapes", count=4, side=64)
    return {"data.train": folder, "data.val": folder, "images.flip": False}


def shrunk(name):
    config = load_config(name)
    return SHRUNK | {
        "model.backbone": "test_vit" if "vit" in config.model.backbone else "test_resnet",
        "model.detail_backbone": config.model.detail_backbone and "test_resnet",
        "model.stride": 16 if config.model.neck != "none" else 8,
        "images.crop": config.images.crop and 64,
    }


@pytest.mark.parametrize("name", sorted(set(NAMES) - set(FAMILIES)))
def test_every_other_bundled_config_trains_on_any_data(name, four_images, tmp_path):
    assert load_config(name).data.classes is None
    fastrcnn.train(name, shrunk(name) | four_images | {"output_dir": tmp_path})
    bias = stored(tmp_path / "last.pt")["model"]["stages.0.classifier.bias"]  # which begins at 0
    assert bias.isfinite().all() and bias.argmax() == 0 and bias[0] > 0


@pytest.mark.parametrize(
    ("name", "method"),
    [*((name, {}) for name in FAMILIES), *(("custom", own) for own in OTHER_METHODS.values())],
    ids=[*FAMILIES, *OTHER_METHODS],
)
def test_each_family_learns(name, method, four_images, tmp_path):
    assert load_config(name).data.classes is None
    settings = shrunk(name) | LEARNING | four_images | method
    if load_config(name).train.optimizer == "sgd":
        settings["train.lr"] = 0.03
    untrained = fastrcnn.train(name, settings | {"output_dir": tmp_path / "before", "train.steps": 1, "train.lr": 1e-9})
    trained = fastrcnn.train(name, settings | {"output_dir": tmp_path / "after"})
    assert trained["coco_ap50"] > untrained["coco_ap50"] + 0.3


def test_the_schema_names_every_format_pooler_and_box_loss():
    def names(section, key):
        return set(re.findall(r"'(\w+)'", str(section.model_fields[key].annotation)))

    assert names(SourceConfig, "format") == set(FORMATS)
    assert names(PoolerConfig, "kind") == {*POOLERS, "warp"}
    assert names(BoxConfig, "loss") == {*box_losses.ON_DELTAS, *box_losses.ON_BOXES}
