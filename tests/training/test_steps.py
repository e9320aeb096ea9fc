import pytest
import torch
from torch.testing import assert_close

from fastrcnn.config.schema import TrainConfig
from fastrcnn.ops.matching import Truth
from fastrcnn.training.optimizer import build_optimizer, learning_rate
from tests.tiny import assert_same_weights, stored, trainer_and_batches

CASCADE = {"model.stages": [{"iou": 0.5}, {"iou": 0.6}], "model.box.class_specific": False}
FROZEN_VIT = {
    "model.backbone": "test_vit",
    "model.stride": 16,
    "model.frozen_stages": "all",
    "model.neck": "projection",
}


def without_objects(batch):
    return [one._replace(truth=Truth(one.truth.boxes[:0], one.truth.labels[:0])) for one in batch]


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_the_fused_optimiser_matches_the_plain_one_without_foreground_and_after_a_resume(tiny_data, optimizer):
    settings = tiny_data | {"train.optimizer": optimizer, "train.lr": 0.01 if optimizer == "sgd" else 0.001}
    (plain, batches), (fused, _), (resumed, _) = (trainer_and_batches(settings) for _ in range(3))
    plain.optimizer = build_optimizer(plain.model, plain.config.train, fused=False)
    steps = list(batches.between(0, 4))
    for batch in (without_objects(steps[0]), steps[1]):
        plain.train_on(batch)
        fused.train_on(batch)
    state = fused.state()
    for own in state["optimizer"].values():  # stored in another layout than the channels-last weights'
        own.update({key: value.contiguous() for key, value in own.items()})
    resumed.model.load_state_dict(fused.model.state_dict())
    resumed.restore(fused.step, state)
    for batch in steps[2:]:
        plain.train_on(batch)
        resumed.train_on(batch)
    assert_close(
        resumed.model.state_dict(), plain.model.state_dict(), atol=1e-6 if optimizer == "sgd" else 1e-4, rtol=0
    )


def test_a_step_is_the_papers_sgd_and_leaves_frozen_layers_alone(tiny_data):
    trainer, batches = trainer_and_batches(tiny_data | {"train.weight_decay": 0.1})
    before = {name: weight.detach().clone() for name, weight in trainer.model.named_parameters()}
    trainer.train_on(next(batches.between(0, 1)))
    for name, weight in trainer.model.named_parameters():
        if name.startswith("backbone.frozen"):
            assert weight.grad is None and torch.equal(weight, before[name])
        else:
            change = 0.02 * weight.grad if name.endswith("bias") else 0.01 * (weight.grad + 0.1 * before[name])
            assert weight.grad.any()
            assert_close(weight.detach(), before[name] - change, atol=1e-7, rtol=1e-6)


@pytest.mark.parametrize("settings", [{}, CASCADE, {"train.clip_norm": 0.1}, {"sampling.hard_examples": 8}])
def test_large_layers_that_step_during_the_backward_pass_end_as_the_optimisers(tiny_data, monkeypatch, settings):
    weights = []
    for block in (2**22, 400):
        monkeypatch.setattr("fastrcnn.ops.blockwise_linear.BLOCK_ELEMENTS", block)
        trainer, batches = trainer_and_batches(tiny_data | settings | {"train.weight_decay": 0.1})
        for batch in batches.between(0, 8):
            trainer.train_on(batch)
        weights.append(trainer.model.state_dict())
    assert (trainer.model.stages[0].fc6.weight.grad is None) == ("train.clip_norm" not in settings)
    assert_close(*weights, atol=1e-5, rtol=0)


def test_schedules():
    paper, cosine = TrainConfig(), TrainConfig(steps=100, lr=1, schedule="cosine", warmup=0.1)
    assert [learning_rate(paper, step) for step in (0, 29_999, 30_000)] == pytest.approx([1e-3, 1e-3, 1e-4])
    assert [learning_rate(cosine, step) for step in (0, 50, 100)] == pytest.approx([0.1, 0.5, 0])


@pytest.mark.parametrize("model", [{}, FROZEN_VIT], ids=["resnet", "vit"])
def test_the_feature_cache_changes_nothing(train_tiny, model):
    settings = model | {"train.steps": 20, "images.short_sides": [48, 64]}
    budgets = {"off": 0, "partial": 4e-4 if not model else 2e-5, "on": 1}
    off, *others = (train_tiny(name, settings | {"train.feature_cache_gb": gb}) for name, gb in budgets.items())
    for other in others:
        assert_same_weights(other / "last.pt", off / "last.pt")
        assert (other / "metrics.json").read_text() == (off / "metrics.json").read_text()


def test_the_cache_keeps_what_its_budget_allows(tiny_data):
    one_image = 32 * 32 * 32 * 4  # the stem's float32 output
    trainer, batches = trainer_and_batches(tiny_data | {"train.feature_cache_gb": 3.5 * one_image / 1e9})
    for batch in batches.between(0, 6):
        trainer.train_on(batch)
    assert sum(batches.example(position).view.pixels is None for position in range(12)) == 3


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("model", [CASCADE, FROZEN_VIT, {"model.pooler.kind": "warp", "model.pooler.warp_side": 32}])
def test_mixed_precision_follows_float32(tiny_data, precision, model):
    losses = []
    for own in ("fp32", precision):
        trainer, batches = trainer_and_batches(tiny_data | model | {"precision": own, "sampling.rois_per_image": 4})
        losses.append([trainer.train_on(batch).total.item() for batch in batches.between(0, 2)])
        assert {weight.dtype for weight in trainer.model.parameters()} == {torch.float32}
    assert losses[1] == pytest.approx(losses[0], rel=0.02)


@pytest.mark.parametrize(
    "settings",
    [
        {"precision": "bf16", "images.scale_jitter": 0.3, "images.test_short_sides": [48, 96]},
        {"model.box.targets": "absolute", "model.box.standardise": "measured", "model.box.loss": "giou"},
        {"model.box.weight": 0, "proposals.method": "dense", "proposals.dense_count": 100},
    ],
)
def test_other_methods_run_to_the_end(train_tiny, settings):
    assert stored(train_tiny(settings=settings | {"train.steps": 2}) / "last.pt")["step"] == 2
