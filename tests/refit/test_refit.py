import sys

import pytest
import torch
from torchvision.ops import box_iou

from fastrcnn.checkpoint import read_checkpoint
from fastrcnn.errors import UserError
from fastrcnn.modeling.description import HeadKinds
from fastrcnn.proposals.build import build_source
from fastrcnn.refit.compress import compress
from fastrcnn.refit.refit import refit
from fastrcnn.training.evaluate import evaluate
from tests.untrained import planes, saved, untrained


def refitted(solver, checkpoint, folder, overrides=("precision=fp32",)):
    refit(solver, saved(checkpoint, folder / "in.pt"), folder / "out.pt", overrides)
    return read_checkpoint(folder / "out.pt")


@torch.no_grad()
def run(checkpoint, image, rois):
    model = checkpoint.network()
    return model(model.encode_pixels(planes(image.path)), rois)


def mean_iou(checkpoint, images):
    """Of the proposals near an object with that object: before and after regression."""
    before, after = [], []
    for image in images:
        rois, objects = torch.tensor(build_source(checkpoint.config).of_file(image)), torch.tensor(image.boxes)
        ious, nearest = box_iou(rois, objects).max(dim=1)
        rois, nearest, ious = rois[ious > 0.6], nearest[ious > 0.6], ious[ious > 0.6]
        boxes = run(checkpoint, image, rois)[1][torch.arange(len(rois)), torch.tensor(image.labels)[nearest]]
        before.append(ious)
        after.append(box_iou(boxes, objects[nearest]).diagonal())
    return torch.cat(before).mean(), torch.cat(after).mean()


@pytest.mark.parametrize(
    ("solver", "config", "settings", "kind"),
    [
        ("ridge", "custom", {}, "ridge"),
        ("ridge", "cascade", {"model.box.origin": "roi"}, "ridge"),
        ("box", "custom", {"model.box.weight": 0}, "learned"),
        ("ridge", "custom", {"model.box.origin": "roi"}, "ridge"),
    ],
)
def test_regressors_bring_boxes_nearer_and_change_nothing_else(tmp_path, solver, config, settings, kind):
    source, images = untrained(tmp_path, config, settings)
    for index in range(len(source.config.model.stages)):
        source.model[f"stages.{index}.coder.mean"] += 0.3  # which the fit has to undo

    result = refitted(solver, source, tmp_path)

    before, after = mean_iou(result, images)
    assert after > before + 0.003
    assert result.description.heads.regressor == kind and result.training is None
    old, new = source.model, result.model
    assert all(torch.equal(old[name], new[name]) != ("regressor" in name) for name in old)


def test_svms_score_objects_above_background(tmp_path):
    source, images = untrained(tmp_path, "integral")
    result = refitted("svm", source, tmp_path)
    on_objects, on_proposals = [], []
    for image in images:
        labels, proposals = torch.tensor(image.labels), torch.tensor(build_source(source.config).of_file(image))
        on_objects.append(run(result, image, torch.tensor(image.boxes))[0].gather(1, labels[:, None]))
        on_proposals.append(run(result, image, proposals)[0][:, labels].flatten())
    assert torch.cat(on_objects).mean() > 1.2 * torch.cat(on_proposals).mean()


def test_refits_and_compression_follow_one_another(tmp_path, capsys):
    source, images = untrained(tmp_path, settings={"model.box.origin": "roi"}, extra_classes=["absent"])
    images[1].path.with_suffix(".xml").write_text("<annotation></annotation>")  # an image without objects
    source.model["stages.0.coder.mean"] += 0.3
    paths = [saved(source, tmp_path / "0.pt"), *(tmp_path / f"{number}.pt" for number in range(1, 5))]
    compress(paths[0], paths[1], 0.5, 0.25)
    for solver, old, new in zip(("ridge", "svm", "box"), paths[1:], paths[2:], strict=False):
        refit(solver, old, new)

    result, rois = read_checkpoint(paths[-1]), torch.tensor(images[0].boxes)
    assert result.description.heads == HeadKinds(classifier="svm", regressor="learned", ranks=(32, 16))
    scores, boxes = run(result, images[0], rois)
    torch.testing.assert_close(boxes[:, -1], rois)
    assert scores[:, -1].max() < 1e-6 and "has no absent" in capsys.readouterr().out
    assert evaluate(paths[-1])["coco_ap50"] > 0


def test_held_out_images_are_never_used(tmp_path):
    source, images = untrained(tmp_path)
    holding = source.changed(held_out=[image.digest for image in images[:3]])
    weight = refitted("ridge", holding, tmp_path).model["stages.0.regressor.weight"]
    assert not torch.equal(weight, refitted("ridge", source, tmp_path).model["stages.0.regressor.weight"])
    for image in images[:3]:
        image.path.unlink()
        image.path.with_suffix(".xml").unlink()
    assert torch.equal(weight, refitted("ridge", source, tmp_path).model["stages.0.regressor.weight"])


def test_mistakes_are_named_and_the_input_stays(tmp_path, monkeypatch):
    path = saved(untrained(tmp_path)[0], tmp_path / "in.pt")
    content = path.read_bytes()
    with pytest.raises(UserError, match="also an input"):
        refit("ridge", path, tmp_path / "shapes" / ".." / "in.pt")
    with pytest.raises(UserError, match="is a folder"):
        refit("ridge", path, tmp_path)
    monkeypatch.setitem(sys.modules, "sklearn", None)
    with pytest.raises(UserError, match="pip install scikit-learn"):
        refit("svm", path, tmp_path / "out.pt")
    assert path.read_bytes() == content
