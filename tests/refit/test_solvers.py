import numpy as np
import pytest
import torch
from scipy.linalg import sqrtm
from sklearn.linear_model import Ridge
from sklearn.svm import LinearSVC
from torch import nn
from torch.nn import functional

from fastrcnn.refit.regression import fit_ridge, fit_smooth_l1
from fastrcnn.refit.samples import MEMORY, ClassSamples, rows_that_fit
from fastrcnn.refit.svd import factorise
from fastrcnn.refit.svm import MinedSvm, fit_sigmoid


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(("pairs", "width"), [(40, 100), (300, 20)], ids=["dual", "primal"])
def test_ridge_is_scikit_learns_on_whitened_targets(pairs, width):
    features = torch.rand(pairs, width) * 7
    targets = features @ torch.randn(width, 4) / 50 + torch.randn(pairs, 4) @ torch.rand(4, 4)
    inputs = np.c_[features.numpy() * 20 / features.norm(dim=1).mean().item(), np.ones(pairs)]
    mean, colouring = targets.mean(dim=0).numpy(), sqrtm(np.cov(targets.numpy().T) + 0.001 * np.eye(4))
    reference = Ridge(alpha=1000, fit_intercept=False).fit(inputs, (targets.numpy() - mean) @ np.linalg.inv(colouring))

    predicted = functional.linear(features, *fit_ridge(features, targets))

    np.testing.assert_allclose(predicted, reference.predict(inputs) @ colouring + mean, atol=1e-4)


def test_ridge_on_blank_features_gives_the_mean():
    targets = torch.randn(5, 4)
    weight, bias = fit_ridge(torch.zeros(5, 8), targets)
    torch.testing.assert_close(bias, targets.mean(dim=0))
    assert not weight.any()


def test_smooth_l1_finds_the_layer_despite_outliers():
    features, weight, bias = torch.rand(2000, 6) * 5, torch.randn(4, 6), torch.randn(4)
    targets = functional.linear(features, weight, bias)
    targets[:20] += 100  # would move least squares by 1

    fitted = fit_smooth_l1(features, targets, penalty=0)

    torch.testing.assert_close(fitted, (weight, bias), atol=0.05, rtol=0)


@pytest.mark.parametrize(("width", "c", "kept_below"), [(100, 0.001, 1000), (8, 0.001 * 8 / 100, 3000)])
def test_mining_finds_the_svm_of_all_the_negatives(width, c, kept_below):
    positives, negatives = (torch.randn(100, 8) + 1.5).bfloat16(), torch.randn(12_000, 8).bfloat16()
    positives, negatives = (torch.nn.functional.pad(own, (0, width - 8)) for own in (positives, negatives))
    svm = MinedSvm(positives, scale=5, capacity=10_000)
    for image in negatives.split(500):
        svm.mine(torch.cat([image, positives[:5]]), torch.arange(505) < 500)
    svm.fit()

    everything = torch.cat([positives, negatives]).float()
    reference = LinearSVC(C=c, loss="hinge", class_weight={1: 2}, intercept_scaling=10, max_iter=100_000)
    reference.fit(everything.numpy() * 5, [1] * 100 + [0] * 12_000)
    assert np.abs(svm.margins(everything).numpy() - reference.decision_function(everything.numpy() * 5)).mean() < 0.1
    assert len(svm.negatives) < kept_below and svm.margins(svm.negatives).min() >= -1.2


def test_sigmoid_recovers_the_probabilities_from_a_weighted_sample():
    margins = torch.randn(40_000)
    is_positive = torch.rand(40_000) < (3 * margins - 2).sigmoid()
    kept = is_positive | (torch.arange(40_000) % 4 == 0)
    fitted = fit_sigmoid(margins[kept], is_positive[kept], torch.where(is_positive[kept], 1.0, 4.0))
    assert fitted == pytest.approx((3, -2), abs=0.15)


def test_sigmoid_never_reverses_the_ranking():
    margins = torch.linspace(-1, 1, 50)
    assert fit_sigmoid(margins, margins < 0, torch.ones(50))[0] > 0


def test_samples_are_bounded_uniform_and_stay_paired():
    samples = ClassSamples(classes=3, width=1, capacity=200, seed=0)
    for value in range(100):
        samples.add(torch.tensor([1] * 20 + [2]), torch.full((21, 1), value), torch.full((21, 4), value))
    assert [len(samples.features(label)) for label in range(3)] == [0, 200, 100]
    assert samples.targets(1).mean() == pytest.approx(49.5, abs=6)
    assert torch.equal(samples.features(1).float(), samples.targets(1)[:, :1])
    assert rows_that_fit(81, 25_088, at_most=4096) * 81 * 25_088 * 2 <= MEMORY


def test_factorising_is_the_truncated_svd():
    layer = nn.Linear(50, 20)
    left, values, right = torch.linalg.svd(layer.weight, full_matrices=False)
    first, second = factorise(layer, 5)
    torch.testing.assert_close(second.weight @ first.weight, left[:, :5] * values[:5] @ right[:5])
    assert first.bias is None and torch.equal(second.bias, layer.bias)


def test_sampled_outputs_choose_the_directions_that_the_inputs_use():
    layer, directions = nn.Linear(200, 100), torch.randn(4, 200)
    sample, unseen = torch.randn(2, 50, 4) @ directions
    errors = [(factorise(layer, 4, outputs)(unseen) - layer(unseen)).norm() for outputs in (layer(sample), None)]
    assert errors[0] < errors[1] / 100
