import torch

from fastrcnn.modeling.mining import hardest_rois
from fastrcnn.ops.matching import Truth
from tests.training.events import curve
from tests.untrained import tiny_network


def test_the_worst_classified_rois_are_kept_without_their_duplicates():
    model = tiny_network(classes=2)
    with torch.no_grad():  # every RoI gets the same scores: class 1 is unlikeliest, then class 2, then background
        model.stages[0].classifier.weight.zero_()
        model.stages[0].classifier.bias.copy_(torch.tensor([2.0, 0, 1]))
    truth = Truth(torch.tensor([[0.0, 0, 20, 20], [40, 40, 60, 60]]), torch.tensor([1, 2]))
    rois = torch.tensor([[30.0, 0, 50, 20], [40, 40, 60, 60], [0, 0, 20, 20], [0, 0, 20, 20]])
    image = model.encode_pixels(torch.zeros(3, 64, 64))
    assert hardest_rois(model, image, rois, truth, 2).tolist() == truth.boxes.tolist()


def test_the_head_still_learns_after_mining_under_autocast(train_tiny):
    settings = {"sampling.hard_examples": 4, "precision": "bf16", "train.weight_decay": 0}
    short, long = (train_tiny(str(steps), settings | {"train.steps": steps}) for steps in (2, 4))
    before, after = (torch.load(run / "last.pt")["model"]["stages.0.fc6.weight"] for run in (short, long))
    assert not torch.equal(before, after)
    assert 0 < max(curve(long, "train/positives").values()) <= 8
