import json
import sys

import numpy as np
import onnxruntime
import pytest
import torch

from fastrcnn import Detector
from fastrcnn.commands.export import export as export_command
from fastrcnn.errors import UserError
from fastrcnn.export.export import export
from fastrcnn.modeling.description import HeadKinds
from tests.untrained import random_rois, saved, untrained

TRANSFORMER = {
    "model.backbone": "test_vit",
    "model.stride": 16,
    "model.frozen_stages": "all",
    "model.neck": "projection",
    "model.neck_width": 16,
    "model.pooler.kind": "align",
    "model.pooler.context": 0.3,
    "test.prune_below": 0.9,
}


@pytest.mark.parametrize(
    ("config", "settings", "kinds"),
    [
        ("custom", {"test.max_detections": "auto", "model.neck": "fpn", "model.neck_width": 8}, None),
        ("cascade", TRANSFORMER, None),
        ("rcnn", {"model.pooler.warp_side": 32}, HeadKinds(classifier="svm", regressor="ridge", ranks=(16, 8))),
    ],
)
def test_onnxruntime_agrees_at_any_size_and_count(tmp_path, capfd, config, settings, kinds):
    source, _ = untrained(tmp_path, config, settings, kinds=kinds)
    model, out = source.network().requires_grad_(False), tmp_path / "onnx" / "model.onnx"
    for name, weight in model.named_parameters():  # as they start, these would hide any difference
        weight *= 30 if name.endswith(("classifier.weight", "regressor.weight", "pos_embed")) else 1

    export(saved(source.with_weights_of(model), tmp_path / "in.pt"), out)

    printed, errors = capfd.readouterr()
    assert "supply `rois`" in printed and not errors.strip() and list(out.parent.iterdir()) == [out]
    with pytest.raises(UserError, match="holds only the network"):
        Detector.load(out)
    session = onnxruntime.InferenceSession(out)
    metadata = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
    assert metadata["classes"] == list(source.classes) and metadata["postprocessing"]["nms_iou"] == 0.3
    assert metadata["postprocessing"]["max_detections"] == 100
    multiple = metadata["preprocessing"]["size_multiple"]
    for height, width, count in [(131, 203, 50), (64, 420, 1), (160, 160, 100), (99, 70, 0)]:
        image = torch.rand(1, 3, height - height % multiple, width - width % multiple) * 255
        rois = random_rois(count, image.shape[3], image.shape[2])
        scores, boxes = session.run(["scores", "boxes"], {"image": image.numpy(), "rois": rois.numpy()})
        expected_scores, expected_boxes = model(model.encode_pixels(image[0]), rois)
        np.testing.assert_allclose(scores, expected_scores.numpy(), atol=1e-4, strict=True)
        np.testing.assert_allclose(boxes, expected_boxes.numpy(), atol=1e-2, strict=True)


def test_refusals_name_the_cause(tmp_path, monkeypatch):
    source, _ = untrained(tmp_path, settings={"model.box.targets": "absolute", "model.box.standardise": "off"})
    path = saved(source, tmp_path / "in.pt")
    with pytest.raises(UserError, match="targets=absolute"):
        export(path, tmp_path / "model.onnx")
    with pytest.raises(UserError, match="also an input"):
        export(path, path)
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(UserError, match="pip install onnx"):
        export_command(path, tmp_path / "model.onnx")
