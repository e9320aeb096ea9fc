"""Builds the pipeline that a config describes around a network."""

from functools import partial

from fastrcnn.config.schema import Config
from fastrcnn.data.resizing import inference_resizings
from fastrcnn.data.transforms import Resize, antialiased_resize, portable_resize
from fastrcnn.inference.pipeline import Pipeline
from fastrcnn.modeling.backbones.fast_layers import for_inference
from fastrcnn.modeling.network import CascadeOptions, FastRCNN
from fastrcnn.modeling.postprocess import select_detections
from fastrcnn.system.devices import Runtime


def build_pipeline(model: FastRCNN, config: Config, runtime: Runtime) -> Pipeline:
    """Around a snapshot of `model`, cast for inference."""
    test = config.test
    stages = test.stages or [1, len(model.stages)]
    select = partial(
        select_detections,
        nms_iou=test.nms_iou,
        limit=None if test.max_detections == "auto" else test.max_detections,
        usual_limit=test.usual_detections,
        soft_sigma=test.soft_nms_sigma,
        voting_iou=test.voting_iou,
    )
    return Pipeline(
        for_inference(model, runtime.dtype).to(runtime.device),
        runtime,
        inference_resizings(config.images, model.backbone.size_multiple),
        resize_for(model),
        CascadeOptions(stages[0] - 1, stages[-1] - 1, test.iterations, test.regress, test.prune_below),
        select,
        test.score_threshold,
    ).eval()


def resize_for(model: FastRCNN) -> Resize:
    """A network that makes its own proposals is exported with its resizing."""
    return portable_resize if model.proposal_head else antialiased_resize
