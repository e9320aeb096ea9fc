"""`fastrcnn export`: a detector as one ONNX file."""

from dataclasses import replace
from pathlib import Path

from onnx import ModelProto

from fastrcnn.checkpoint import Checkpoint, read_checkpoint
from fastrcnn.config.loading import Overrides
from fastrcnn.errors import UserError
from fastrcnn.export.comparison import compare_network, compare_stand_alone
from fastrcnn.export.graphs import fix_threshold, network_graph, stand_alone_graph
from fastrcnn.export.int8 import coco_ap, linear_shapes, quantised
from fastrcnn.export.metadata import describe_network, describe_stand_alone, is_our_graph
from fastrcnn.inference.build import build_pipeline
from fastrcnn.inference.detector import LOWEST_SCORE
from fastrcnn.inference.pipeline import Pipeline
from fastrcnn.structures import LabelledSet
from fastrcnn.system.console import say
from fastrcnn.system.devices import choose_runtime
from fastrcnn.system.outputs import check_output
from fastrcnn.system.storage import atomic_write
from fastrcnn.training.evaluate import validation_data


def export(checkpoint: str | Path, out: str | Path, int8: bool = False, overrides: Overrides = ()) -> None:
    """With learned proposals, write a graph from an image to its detections. Otherwise write only the network."""
    target = check_output(Path(out), "export", is_our_graph, [Path(checkpoint)])
    source = read_checkpoint(checkpoint).configured(overrides)
    pipeline = build_pipeline(source.network(), source.config, choose_runtime("cpu", "fp32"))
    say(f"Exporting {checkpoint}, which can take a minute.")
    if source.config.proposals.learned:
        graph = _stand_alone(source, pipeline, int8)
    elif int8:
        raise UserError("--int8 needs a checkpoint with learned proposals, such as `best`'s. Leave it out.")
    else:
        graph = _network_only(source, pipeline)
    with atomic_write(target) as file:
        file.write(graph.SerializeToString())
    say(f"Wrote {out}")


def _stand_alone(source: Checkpoint, pipeline: Pipeline, int8: bool) -> ModelProto:
    _refuse_unportable(source)
    shapes = linear_shapes(pipeline.model.backbone)
    if int8 and not shapes:
        raise UserError(
            f"--int8 speeds up a transformer's linear layers, and {source.config.model.backbone} has none. "
            "Leave it out."
        )
    val = _validation_set(source)
    graph = stand_alone_graph(pipeline)
    compare_stand_alone(graph, pipeline, val.images if val else [])
    say(f"Checked on {'validation' if val else 'generated'} images: the graph finds the checkpoint's boxes.")
    lowest_score = max(LOWEST_SCORE, source.config.test.score_threshold)
    fix_threshold(graph, lowest_score)
    describe_stand_alone(graph, source, lowest_score)
    return _in_int8(graph, shapes, val) if int8 else graph


def _refuse_unportable(source: Checkpoint) -> None:
    kind = source.config.model.pooler.kind
    if kind != "align":
        raise UserError(
            f"This checkpoint has model.pooler.kind={kind}, and RoI align is the only pooling that every ONNX runtime "
            "takes. Train with model.pooler.kind=align to export."
        )
    if source.config.test.soft_nms_sigma:
        raise UserError("ONNX has no soft-NMS. Add test.soft_nms_sigma=null to export without it.")


def _validation_set(source: Checkpoint) -> LabelledSet | None:
    try:
        return validation_data(source)[0]
    except UserError as error:
        say(f"Note: the run's validation images are not at hand. {error}")
        return None


def _in_int8(graph: ModelProto, shapes: set[tuple[int, int]], val: LabelledSet | None) -> ModelProto:
    smaller = quantised(graph, shapes)
    before, after = (coco_ap(graph, val, "fp32"), coco_ap(smaller, val, "int8")) if val else (None, None)
    if before is None or after is None:
        say("Note: without labelled validation images, what int8 costs in AP was not measured.")
    else:
        say(f"On the validation images, AP is {before:.4f} in fp32 and {after:.4f} in int8 ({after - before:+.4f}).")
    return smaller


def _network_only(source: Checkpoint, pipeline: Pipeline) -> ModelProto:
    if source.config.model.box.targets == "absolute" and source.description.heads.regressor != "none":
        raise UserError(
            "This checkpoint has model.box.targets=absolute, which moves boxes in the full-size image's pixels, and "
            "the graph sees only the resized image. Train with other targets to export."
        )
    options = replace(pipeline.cascade, prune_below=0)  # so that row i is RoI i's
    graph = network_graph(pipeline.model, options)
    compare_network(graph, pipeline.model, options)
    describe_network(graph, source, pipeline.model.backbone.size_multiple)
    say(
        "Note: this checkpoint doesn't learn its proposals, so the graph is only its network. Your program must resize "
        "the image, supply `rois` (see `fastrcnn propose`) and run NMS. `best` and `fast` export with all that inside."
    )
    if len(source.config.images.tested_short_sides) > 1:
        say("Note: the checkpoint tests at several scales, but the graph sees only the one image that it is given.")
    return graph
