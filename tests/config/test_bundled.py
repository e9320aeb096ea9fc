import re

import pytest

import fastrcnn
from fastrcnn.config.loading import BUNDLED, load_config
from fastrcnn.config.schema import BoxConfig, PoolerConfig, SourceConfig
from fastrcnn.data.formats.table import FORMATS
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
    "proposals.dense_count": 50,
    "sampling.rois_per_image": 16,
    "train.images_per_step": 2,
    "train.steps": 2,
    "train.validations": 1,
    "test.max_detections": 10,
}


@pytest.mark.parametrize("name", NAMES)
def test_every_bundled_config_trains_on_any_data(name, tiny_data, tmp_path, monkeypatch):
    monkeypatch.setattr("fastrcnn.training.pictures.SIDE", 64)
    config = load_config(name)
    assert config.data.classes is None
    backbone = "test_vit" if "vit" in config.model.backbone else "test_resnet"
    own = {"model.backbone": backbone, "model.stride": max(16, config.model.stride), "output_dir": tmp_path}
    fastrcnn.train(name, SHRUNK | tiny_data | own)
    assert stored(tmp_path / "last.pt")["step"] == 2


def test_the_schema_names_every_format_pooler_and_box_loss():
    def names(section, key):
        return set(re.findall(r"'(\w+)'", str(section.model_fields[key].annotation)))

    assert names(SourceConfig, "format") == set(FORMATS)
    assert names(PoolerConfig, "kind") == set(POOLERS)
    assert names(BoxConfig, "loss") == {*box_losses.ON_DELTAS, *box_losses.ON_BOXES}
