import json

import pytest

from tests.training.events import curve, events


def test_tensorboard_has_every_kind_of_summary(learned_run):
    tags = events(learned_run).Tags()
    training = ("loss", "class_loss", "box_loss", "lr", "foreground_share", "accuracy", "seconds_per_step")
    validation = ("val/loss", "val/coco_ap", "val/voc07_map", "val_ap50/star", "val_final/coco_ap")
    assert {*(f"train/{name}" for name in training), *validation} <= set(tags["scalars"])
    assert {"train_minibatch/0", "val_images/0"} <= set(tags["images"])
    assert {"config/text_summary", "val_precision_recall/star"} <= set(tags["tensors"])


def test_the_curves_end_at_the_runs_figures(learned_run):
    metrics = json.loads((learned_run / "metrics.json").read_text())
    assert list(curve(learned_run, "val/coco_ap50").values())[-1] == pytest.approx(metrics["coco_ap50"])
    assert f"tensorboard --logdir {learned_run}" in (learned_run / "train.log").read_text()


def test_each_stage_of_a_cascade_has_its_own_curves(train_tiny):
    tags = events(train_tiny(settings={"model.stages": [{"iou": 0.5}, {"iou": 0.6}]})).Tags()
    names = ("class_loss", "box_loss", "positives")
    assert {f"stage{number}/{name}" for number in (1, 2) for name in names} <= set(tags["scalars"])
    assert tags["histograms"] == ["train_roi_iou/stage1", "train_roi_iou/stage2"]
