from types import SimpleNamespace

import numpy as np
import torch

from fastrcnn.refit.classifiers import _classes_in_turn
from fastrcnn.refit.svm import MinedSvm


def test_rare_classes_and_empty_images_come_early_and_every_image_once():
    labels = [[1]] * 50 + [[1, 2], [3], []]
    images = [SimpleNamespace(number=number, labels=np.array(own, int)) for number, own in enumerate(labels)]
    order = [image.number for image in _classes_in_turn(images, seed=0)]
    assert {50, 51, 52} <= set(order[:4])
    assert sorted(order) == list(range(len(images)))


def test_a_weighted_sample_of_negatives_gives_the_svm_of_them_all():
    torch.manual_seed(0)
    positives, negatives = torch.randn(200, 16) + 0.8, torch.randn(4000, 16)

    def margins(count, weight):
        svm = MinedSvm(positives, scale=5, capacity=10_000, negative_weight=weight)
        svm.mine(negatives[:count], torch.ones(count, dtype=torch.bool))
        svm.fit()
        return svm.margins(positives).mean()

    whole = margins(4000, 1)
    assert abs(margins(1000, 4) - whole) < abs(margins(1000, 1) - whole) / 2
