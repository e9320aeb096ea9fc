import json
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from PIL import Image

from fastrcnn import Detector, UserError
from fastrcnn.checkpoint import read_checkpoint
from fastrcnn.data.resizing import Resizing
from fastrcnn.export import export as exporting
from fastrcnn.export.export import export
from fastrcnn.modeling.backbones import fused, windows
from tests.tiny import LEARNED
from tests.untrained import saved, untrained

SETTINGS = LEARNED | {"images.short_sides": 128, "images.long_side_limit": 900, "images.reference_side": None}
CONVOLUTIONAL = SETTINGS | {
    "model.backbone": "test_resnet",
    "model.detail_backbone": None,
    "model.joined_depths": 1,
    "images.short_sides": [64, 96],
    "images.reference_side": 100,
    "test.prune_below": 0.01,
    "test.max_detections": "auto",
}
# Enlarged, unchanged, shrunk 2, 3 and over 4 times, portrait, halfway between two sizes, several windows, slivers.
SIZES = [(50, 70), (128, 160), (250, 333), (520, 390), (700, 900), (128, 144), (128, 176), (90, 590), (20, 4000)]
SIZES += [(4000, 20), (1, 1)]


def lively(folder, settings):
    """As they start, the output layers would hide any difference."""
    source, images = untrained(folder, settings=settings)
    for name, weight in source.model.items():
        if name.endswith(("classifier.weight", "regressor.weight", "pos_embed")) or "outputs" in name:
            weight *= 1 if name.endswith("bias") else 30
    return saved(source.changed(threshold=0.4), folder / "in.pt"), images


@pytest.fixture(scope="module")
def transformer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("transformer")
    checkpoint, images = lively(folder, SETTINGS)
    traced, trace = [], exporting.stand_alone_graph

    def trace_and_keep(pipeline):
        graph = trace(pipeline)
        traced.append(graph.SerializeToString())
        return graph

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(exporting, "stand_alone_graph", trace_and_keep)
        export(checkpoint, folder / "model.onnx")
    return SimpleNamespace(checkpoint=checkpoint, graph=folder / "model.onnx", images=images, traced=traced[0])


@pytest.fixture(scope="module")
def convolutional(tmp_path_factory):
    folder = tmp_path_factory.mktemp("convolutional")
    checkpoint, _ = lively(folder, CONVOLUTIONAL)
    (folder / "shapes").rename(folder / "moved")  # so it is checked on generated images
    export(checkpoint, folder / "model.onnx")
    return SimpleNamespace(checkpoint=checkpoint, graph=folder / "model.onnx")


@pytest.fixture
def traced_once(transformer, monkeypatch):
    """Tracing takes most of an export's time."""
    monkeypatch.setattr(exporting, "stand_alone_graph", lambda _: onnx.load_from_string(transformer.traced))
    return transformer


def in_onnxruntime(path):
    session = onnxruntime.InferenceSession(path)
    return lambda pixels: session.run(["boxes", "scores", "labels"], {"image": pixels})


def in_openvino(path):
    model = pytest.importorskip("openvino").compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return lambda pixels: model(pixels).to_tuple()


@pytest.mark.parametrize("runtime", [in_onnxruntime, in_openvino])
@pytest.mark.parametrize("kind", ["transformer", "convolutional"])
def test_gives_predicts_boxes_at_any_size(request, monkeypatch, kind, runtime):
    exported = request.getfixturevalue(kind)
    for module in (fused, windows):  # half precision would tip an untrained network's many near ties
        monkeypatch.setattr(module, "stored", lambda feature_map: feature_map)
    run, detector, counts = runtime(exported.graph), Detector.load(exported.checkpoint), []
    for size in SIZES:
        pixels = np.random.default_rng(0).integers(0, 256, (*size, 3), dtype=np.uint8)
        (boxes, scores, labels), expected = run(pixels), detector.predict(pixels)
        assert boxes.shape == expected.boxes.shape, size
        same = (np.abs(expected.boxes[:, None] - boxes).max(axis=2) < 0.1) & (expected.labels[:, None] == labels)
        assert (same & (np.abs(expected.scores[:, None] - scores) < 1e-3)).any(axis=1).all(), size
        assert (np.diff(scores) <= 0).all()
        counts.append(len(boxes))
    assert max(counts) > 5


def test_interface_and_operators(transformer):
    graph = onnx.load(transformer.graph)
    onnx.checker.check_model(graph)
    assert [own.name for own in graph.graph.input] == ["image"]
    metadata = {entry.key: json.loads(entry.value) for entry in graph.metadata_props}
    assert metadata["classes"] == list(read_checkpoint(transformer.checkpoint).classes)
    assert metadata["threshold"] == 0.4 and metadata["postprocessing"] == {"score_threshold": 0.05}
    resizes = [own for node in graph.graph.node if node.op_type == "Resize" for own in node.attribute]
    assert resizes and not any(own.s == b"cubic" or (own.name == "antialias" and own.i) for own in resizes)
    assert torch.__path__[0].encode() not in transformer.graph.read_bytes()


def test_whole_number_sizes_are_the_rounded_zoom():
    for width, height in np.random.default_rng(0).integers(1, 5000, (500, 2)).tolist():
        zoom = min(480.3 / min(width, height), 997 / max(width, height))
        expected = tuple(round(max(side * zoom, 32) / 14) * 14 for side in (width, height))
        assert Resizing(480.3, 997, 14).size(width, height) == expected
    assert [Resizing(128, 900, 32).size(width, 128)[0] for width in (144, 176)] == [128, 192]


def test_predict_runs_it_without_torch(transformer, tmp_path):
    image = transformer.images[0].path
    script = (
        "import atexit, sys; from fastrcnn.cli import main\n"
        "atexit.register(lambda: print('loaded:', {'torch', 'numba', 'onnxruntime'} & set(sys.modules))); main()"
    )
    command = [sys.executable, "-c", script, "predict", transformer.graph, image, "--out", tmp_path / "found"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "loaded: {'onnxruntime'}" in printed and "scoring 0.40 or more" in printed
    best = json.loads((tmp_path / "found" / "detections.json").read_text())[0]
    expected = Detector.load(transformer.checkpoint).predict(image)[0]
    assert best["label"] == expected.name and best["box"] == pytest.approx(expected.box, abs=1)


def test_a_threshold_only_selects(transformer):
    for path in (transformer.checkpoint, transformer.graph):
        detector, image = Detector.load(path), transformer.images[0].path
        found = detector.predict(image)
        threshold = float(found.scores[3])
        np.testing.assert_array_equal(detector.predict(image, threshold=threshold).boxes, found.boxes[:4])


def test_what_a_graph_cannot_do_is_named(transformer, tmp_path):
    detector, image = Detector.load(transformer.graph), Image.new("RGB", (40, 30))
    with pytest.raises(UserError, match=r"scores from 0\.05"):
        detector.predict(image, threshold=0.01)
    with pytest.raises(UserError, match="proposals inside"):
        detector.predict(image, proposals=[[0, 0, 9, 9]])
    with pytest.raises(UserError, match=r"`test\.nms_iou=0\.5` can't apply"):
        Detector.load(transformer.graph, ["test.nms_iou=0.5"])
    other = tmp_path / "other.onnx"
    with pytest.raises(UserError, match="is not a file"):
        Detector.load(other)
    other.write_bytes(transformer.graph.read_bytes()[:999])
    with pytest.raises(UserError, match="can't open"):
        Detector.load(other)
    graph = onnx.load(transformer.graph)
    graph.ClearField("metadata_props")
    onnx.save(graph, other)
    with pytest.raises(UserError, match="not a fastrcnn detector"):
        Detector.load(other)


def test_a_graph_that_differs_is_not_written(traced_once, tmp_path):
    source = read_checkpoint(traced_once.checkpoint)
    moved = source.model | {"stages.1.regressor.bias": source.model["stages.1.regressor.bias"] + 1}
    with pytest.raises(UserError, match="differ from the checkpoint"):
        export(saved(source.changed(model=moved), tmp_path / "moved.pt"), tmp_path / "model.onnx")
    assert not (tmp_path / "model.onnx").exists()


def test_int8_takes_the_transformer_and_reports_its_cost(traced_once, tmp_path, capfd):
    out = tmp_path / "model.onnx"
    out.write_bytes(traced_once.graph.read_bytes())  # an earlier export may be replaced
    export(traced_once.checkpoint, out, int8=True)
    assert "in int8" in capfd.readouterr().out
    in_blocks = [name for name in read_checkpoint(traced_once.checkpoint).model if name.endswith("attn.qkv.weight")]
    assert sum(node.op_type == "MatMulInteger" for node in onnx.load(out).graph.node) == 4 * len(in_blocks)
    full, small = (Detector.load(path).predict(traced_once.images[0].path) for path in (traced_once.graph, out))
    assert small.scores[0] == pytest.approx(full.scores[0], abs=0.05)


@pytest.mark.parametrize(
    ("settings", "int8", "cause"),
    [
        (SETTINGS | {"model.pooler.kind": "max"}, False, "pooler.kind=align"),
        (SETTINGS | {"test.soft_nms_sigma": 0.5, "test.voting_iou": None}, False, "soft-NMS"),
        (CONVOLUTIONAL, True, "has none"),
        ({}, True, "needs a checkpoint with learned proposals"),
    ],
)
def test_refusals_name_the_cause(tmp_path, settings, int8, cause):
    source, _ = untrained(tmp_path, settings=settings)
    with pytest.raises(UserError, match=cause):
        export(saved(source, tmp_path / "in.pt"), tmp_path / "model.onnx", int8)


def test_settings_given_to_export_are_fixed_in_the_file(traced_once, tmp_path):
    export(traced_once.checkpoint, tmp_path / "model.onnx", overrides=["test.score_threshold=0.3"])
    assert Detector.load(tmp_path / "model.onnx").lowest_score == 0.3
