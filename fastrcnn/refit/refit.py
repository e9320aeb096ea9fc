"""`fastrcnn refit`: new output layers on the frozen network, stage by stage."""

from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import torch

from fastrcnn.config.loading import Overrides
from fastrcnn.data.near_copies import fingerprints
from fastrcnn.errors import UserError
from fastrcnn.inference.build import build_pipeline
from fastrcnn.modeling.stage import Stage
from fastrcnn.refit.boxes import refit_box_layer, refit_ridge
from fastrcnn.refit.derived import load_source, save_derived
from fastrcnn.refit.stage_examples import StageExamples, training_images
from fastrcnn.system.console import say
from fastrcnn.system.devices import choose_runtime
from fastrcnn.training.build import build_validator
from fastrcnn.training.feature_cache import FeatureCache


@torch.no_grad()
def refit(solver: str, checkpoint: str | Path, out: str | Path, overrides: Overrides = ()) -> None:
    """Fit `svm` classifiers, `ridge` regressors or the `box` layer on the training images, and write `out`."""
    refit_stage = _solver(solver)
    source = load_source(checkpoint, out, "refit", overrides)
    config, runtime = source.config, choose_runtime(source.config.device, source.config.precision)
    images, proposals = training_images(source)
    proposals.prepare(images)
    model = source.network().to(runtime.device)
    read_again = solver == "svm" or len(model.stages) > 1
    cache = FeatureCache(config.train.feature_cache_gb, runtime) if read_again else None
    validator = build_validator(config, proposals, runtime, cache)
    for index, stage in enumerate(model.stages):
        say(f"Fitting {solver} for stage {index + 1} of {len(model.stages)} on {len(images):,} images, on {runtime}.")
        pipeline = build_pipeline(model, config, runtime)  # with the stages refitted so far
        refit_stage(stage, StageExamples(pipeline, validator, index, images, source.classes, config.seed))
    if source.trained_on:  # a checkpoint that lists none is taken to have trained on its data.train
        source = source.changed(trained_on=sorted({*source.trained_on, *fingerprints(images)}))
    # SVMs score otherwise than the softmax that the threshold was chosen for.
    save_derived(source.changed(threshold=None) if solver == "svm" else source, model, out)


def _solver(name: str) -> Callable[[Stage, StageExamples], None]:
    if name == "ridge":
        return refit_ridge
    if name == "box":
        return refit_box_layer
    if name != "svm":
        raise UserError(f"`{name}` is not a solver. Choose svm, ridge or box.")
    if not find_spec("sklearn"):
        raise UserError("SVMs need the `svm` extra. Install it with: pip install scikit-learn")
    from fastrcnn.refit.classifiers import refit_svms

    return refit_svms
