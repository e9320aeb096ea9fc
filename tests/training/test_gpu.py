import json

import pytest
import torch
from torch.testing import assert_close

import fastrcnn
from tests.tiny import LEARNED, LEARNING, trainer_and_batches

pytestmark = pytest.mark.gpu
MODELS = [{}, {"model.pooler.kind": "align", "model.stages": [{"iou": 0.5}, {"iou": 0.6}], "train.clip_norm": 5}]
FPN = {"model.neck": "fpn", "model.neck_width": 8}  # its pooling waits once, for the number of RoIs on each level


@pytest.mark.parametrize("model", [{}, LEARNED], ids=["classic", "learned"])
@pytest.mark.parametrize("precision", ["auto", "fp16"])
def test_a_short_run_learns_and_resumes(train_tiny, tiny_data, gpu_device, precision, model):
    settings = LEARNING | model | {"device": gpu_device, "precision": precision, "data.val": tiny_data["data.train"]}
    train_tiny(settings=settings)
    folder = train_tiny(settings=settings | {"train.steps": LEARNING["train.steps"] + 4}, resume=True)
    assert json.loads((folder / "metrics.json").read_text())["coco_ap50"] > 0.3


@pytest.mark.parametrize("model", [*MODELS, FPN])
def test_a_step_on_the_gpu_is_the_cpus(tiny_data, gpu_device, model, monkeypatch):
    monkeypatch.setattr("fastrcnn.modeling.batching.MOST_PADDING", 0)  # which only a GPU would use
    weights = []
    for device in ("cpu", gpu_device):
        trainer, batches = trainer_and_batches(tiny_data | model | {"device": device, "model.dropout": 0})
        for batch in batches.between(0, 3):
            trainer.train_on(batch)
        weights.append(trainer.model.state_dict())
    assert_close(*weights, atol=1e-4, rtol=0, check_device=False)


def test_the_learned_detectors_loss_on_the_gpu_is_the_cpus(tiny_data, gpu_device):
    losses = []
    for device in ("cpu", gpu_device):
        trainer, batches = trainer_and_batches(tiny_data | LEARNED | {"device": device})
        losses.append(trainer.loss_on(next(batches.between(0, 1))))
    assert losses[1] == pytest.approx(losses[0], rel=0.01)


def test_evaluation_on_the_gpu_is_the_cpus(learned_run, gpu_device):
    cpu, gpu = (fastrcnn.evaluate(learned_run / "last.pt", {"device": device}) for device in ("cpu", gpu_device))
    assert gpu["coco_ap50"] == pytest.approx(cpu["coco_ap50"], abs=0.02)


@pytest.mark.parametrize("model", [*MODELS, LEARNED])
@pytest.mark.parametrize("precision", ["auto", "fp16"])
def test_the_host_never_waits_during_a_step(tiny_data, gpu_device, model, precision):
    if gpu_device != "cuda":
        pytest.skip("only CUDA reports its waits")
    if model is LEARNED and precision == "fp16":
        pytest.skip("Muon is not a fused optimiser, so the scaler has to ask whether the step overflowed")
    trainer, batches = trainer_and_batches(tiny_data | model | {"device": "cuda", "precision": precision})
    trainer.train_on(next(batches.between(0, 1)))
    torch.cuda.set_sync_debug_mode("error")
    try:
        totals = [trainer.train_on(batch).total for batch in batches.between(1, 4)]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.stack(totals).isfinite().all()
