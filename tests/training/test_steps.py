import pytest
import torch
from torch.testing import assert_close

from fastrcnn.config.loading import load_config
from fastrcnn.config.schema import TrainConfig
from fastrcnn.ops.matching import Truth
from fastrcnn.training.muon import MuonWithAdamW, orthogonalised
from fastrcnn.training.optimizer import Schedule, build_optimizer
from tests.tiny import LEARNED, TINY, assert_same_weights, trainer_and_batches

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
    plain.optimizer = build_optimizer(plain.model, load_config(TINY, settings).train, fused=False)
    steps = list(batches.between(0, 4))
    for batch in (without_objects(steps[0]), steps[1]):
        plain.train_on(batch)
        fused.train_on(batch)
    state = fused.state()
    for own in state.optimizer.values():  # stored in another layout than the channels-last weights'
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


@pytest.mark.parametrize(
    "settings",
    [
        LEARNED,
        LEARNED | {"model.detail_frozen_stages": "all"},
        LEARNED | {"model.frozen_stages": 0, "model.backbone": "test_resnet", "model.detail_backbone": None},
        {"proposals.method": "learned", "model.neck": "fpn", "model.neck_width": 8},
        {"model.pooler.kind": "warp", "model.pooler.warp_side": 32},
        CASCADE | FROZEN_VIT,
    ],
)
def test_every_trainable_weight_is_in_the_optimiser_once(tiny_data, settings):
    trainer, _ = trainer_and_batches(tiny_data | settings)
    optimised = [weight for group in trainer.optimizer.param_groups for weight in group["params"]]
    trainable = [weight for weight in trainer.model.parameters() if weight.requires_grad]
    assert sorted(map(id, optimised)) == sorted(map(id, trainable))


def test_schedules(tiny_data):
    defaults = TrainConfig().model_dump(include={"steps", "lr", "lr_drops"})
    paper, cosine = trainer_and_batches(tiny_data | {"train": defaults})[0].schedule, Schedule(100, 1, warmup=0.1)
    assert [paper(step) for step in (0, 29_999, 30_000)] == pytest.approx([1e-3, 1e-3, 1e-4])
    assert [cosine(step) for step in (0, 50, 100)] == pytest.approx([0.1, 0.5, 0])


def test_orthogonalising_keeps_the_singular_vectors_and_evens_their_values():
    torch.manual_seed(0)
    shapes, sizes = [(16, 100), (192, 2592), (100, 16), (16, 16)], [1, 1, 1e-4, 1e3]
    bases = [torch.linalg.svd(torch.randn(shape), full_matrices=False) for shape in shapes]
    matrices = [
        size * left * torch.logspace(0, -1, len(right)) @ right
        for size, (left, _, right) in zip(sizes, bases, strict=True)
    ]
    for (left, _, right), matrix in zip(bases, orthogonalised(matrices), strict=True):
        in_own_basis = left.T @ matrix @ right.T
        assert_close(in_own_basis, in_own_basis.diag().diag(), atol=5e-3, rtol=0)
        assert in_own_basis.diag().min() > 0.6 and in_own_basis.diag().max() < 1.25


def test_muon_moves_a_convolution_along_its_gradients_polar_factor_and_leaves_biases_to_adamw():
    torch.manual_seed(0)
    weight, bias = torch.zeros(8, 4, 3, 3, requires_grad=True), torch.zeros(8, requires_grad=True)
    weight.grad, bias.grad = torch.randn_like(weight), torch.randn_like(bias)
    left, _, right = torch.linalg.svd(weight.grad.flatten(1), full_matrices=False)
    groups = [{"params": [weight], "orthogonalise": True}, {"params": [bias], "orthogonalise": False}]
    MuonWithAdamW(groups, lr=0.1).step()
    assert torch.cosine_similarity(-weight.flatten(), (left @ right).flatten(), dim=0) > 0.97
    assert_close(bias.detach(), -0.1 * bias.grad.sign())


@pytest.mark.parametrize(
    ("model", "partial"), [({}, 4e-4), (FROZEN_VIT, 2e-5), (LEARNED, 1e-4)], ids=["resnet", "vit", "crops"]
)
def test_the_feature_cache_changes_nothing(train_tiny, model, partial):
    settings = model | {"train.steps": 20, "images.short_sides": [48, 64]}
    budgets = {"off": 0, "partial": partial, "on": 1}
    off, *others = (train_tiny(name, settings | {"train.feature_cache_gb": gb}) for name, gb in budgets.items())
    for other in others:
        assert_same_weights(other / "last.pt", off / "last.pt")
        assert (other / "metrics.json").read_text() == (off / "metrics.json").read_text()


def test_the_cache_keeps_what_its_budget_allows(tiny_data):
    one_image = 32 * 32 * 32 * 4  # the stem's float32 output
    trainer, batches = trainer_and_batches(tiny_data | {"train.feature_cache_gb": 3.5 * one_image / 1e9})
    for batch in batches.between(0, 6):
        trainer.train_on(batch)
    assert sum(batches.example(position).pixels is None for position in range(12)) == 3


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("model", [CASCADE, FROZEN_VIT, {"model.pooler.kind": "warp", "model.pooler.warp_side": 32}])
def test_mixed_precision_follows_float32(tiny_data, precision, model):
    losses = []
    for own in ("fp32", precision):
        trainer, batches = trainer_and_batches(tiny_data | model | {"precision": own, "sampling.rois_per_image": 4})
        losses.append([trainer.train_on(batch).total.item() for batch in batches.between(0, 2)])
        assert {weight.dtype for weight in trainer.model.parameters()} == {torch.float32}
    assert losses[1] == pytest.approx(losses[0], rel=0.02)


def test_an_fp16_overflow_leaves_the_batch_statistics_finite(tiny_data):
    trainer, batches = trainer_and_batches(tiny_data | LEARNED | {"precision": "fp16"})
    trainer.model.backbone.neck.register_forward_pre_hook(lambda _, inputs: ([own * torch.inf for own in inputs[0]],))
    assert not trainer.train_on(next(batches.between(0, 1))).total.isfinite()
    assert all(value.isfinite().all() for value in trainer.model.state_dict().values())
