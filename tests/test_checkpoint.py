import json
import os
import shutil

import numpy as np
import pytest
import timm
import torch

import fastrcnn
from fastrcnn import Detector, UserError
from fastrcnn.checkpoint import FORMAT_VERSION, read_checkpoint
from fastrcnn.config.loading import changed_keys
from tests.fixtures.make_checkpoints import FOLDER, PICTURE, RECIPES
from tests.tiny import stored


@pytest.mark.parametrize("name", sorted(path.stem for path in FOLDER.glob("*.pt")))
def test_a_stored_checkpoint_finds_what_the_version_that_wrote_it_did(name):
    expected = json.loads((FOLDER / f"{name}.json").read_text())
    detector = Detector.load(FOLDER / f"{name}.pt", {"device": "cpu"})
    found = detector.predict(PICTURE, expected["proposals"], threshold=0.01)[: len(expected["names"])]
    assert found.names == expected["names"] != []
    np.testing.assert_allclose(found.boxes, expected["boxes"], atol=0.05)
    np.testing.assert_allclose(found.scores, expected["scores"], atol=2e-3 if name == "format1" else 1e-4)


def test_every_format_has_stored_checkpoints():
    assert {stored(path)["format_version"] for path in FOLDER.glob("*.pt")} == set(range(1, FORMAT_VERSION + 1))


@pytest.mark.parametrize(
    ("version", "name"), [(1, "custom"), (1, "best"), (1, "rcnn"), (1, "class_only"), (2, "custom")]
)
def test_a_stored_run_resumes_twice_with_its_own_recipe(tiny_data, tmp_path, version, name):
    config, settings, _ = RECIPES[version][name]
    begun = read_checkpoint(FOLDER / f"format{version}_{name}.pt")
    shutil.copy(FOLDER / f"format{version}_{name}.pt", tmp_path / "last.pt")
    for steps in (begun.step + 2, begun.step + 4):
        fastrcnn.train(config, settings | tiny_data | {"output_dir": tmp_path, "train.steps": steps}, resume=True)
        last = read_checkpoint(tmp_path / "last.pt")
        assert set(changed_keys(begun.config, last.config)) == {"output_dir", "data.train", "data.val", "train.steps"}
        assert {int(state["step"]) for state in last.training.optimizer.values()} == {last.step} == {steps}
        assert not torch.equal(last.model["stages.0.fc6.weight"], begun.model["stages.0.fc6.weight"])


def test_a_checkpoint_loads_after_its_backbones_folder_is_gone(train_tiny, tmp_path):
    folder, arguments = tmp_path / "backbone", {"depth": 2}
    folder.mkdir()
    source = timm.create_model("test_vit", **arguments)
    timm.models._hub.save_for_hf(source, folder, model_args=arguments, safe_serialization=True)
    settings = {"model.backbone": f"local-dir:{folder}", "model.weights": "pretrained", "model.stride": 16}
    last = train_tiny(settings=settings | {"train.steps": 1}) / "last.pt"
    before = Detector.load(last).predict(PICTURE).to_rows()
    shutil.rmtree(folder)
    assert Detector.load(last).predict(PICTURE).to_rows() == before != []


def test_a_checkpoint_says_how_to_use_it(learned_run):
    content = stored(learned_run / "last.pt")
    assert content["description"]["classes"] == ["circle", "square", "star", "triangle"]
    assert content["config"]["images"]["short_sides"] == [64]
    assert content["model"]["stages.0.coder.std"][1].tolist() == pytest.approx([0.1, 0.1, 0.2, 0.2])


@pytest.mark.parametrize("name", ["last.pt", "best.pt"])
def test_a_checkpoint_keeps_its_threshold(learned_run, name):
    threshold = stored(learned_run / name)["threshold"]
    assert 0.05 < threshold < 1 and Detector.load(learned_run / name).threshold == threshold


def test_a_checkpoint_holds_no_pictures_of_its_training_images(learned_run):
    content = stored(learned_run / "best.pt")
    del content["model"]
    assert len(json.dumps(content)) < 6000  # which would refuse bytes and tensors
    assert len({int(digest, 16) for digest in content["trained_on"]}) == 12


def test_pickled_code_is_refused_and_nothing_runs(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"format_version": 1, "config": MakesAFolder(), "model": {}}, tmp_path / "code.pt")
    with pytest.raises(UserError, match=r"code\.pt holds pickled code"):
        Detector.load(tmp_path / "code.pt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["missing", "empty", "truncated", "backbone", "newer", "incomplete"])
def test_a_file_that_is_no_usable_checkpoint_is_named(learned_run, tmp_path, name):
    content = stored(learned_run / "best.pt")
    (tmp_path / "empty").touch()
    (tmp_path / "truncated").write_bytes((learned_run / "best.pt").read_bytes()[:50_000])
    torch.save(content["model"], tmp_path / "backbone")
    torch.save(content | {"format_version": FORMAT_VERSION + 1}, tmp_path / "newer")
    torch.save(content | {"model": {}}, tmp_path / "incomplete")
    with pytest.raises(UserError, match=str(tmp_path / name)):
        Detector.load(tmp_path / name)


@pytest.mark.parametrize(
    "setting", ["model.head_width=8", "data.classes=[a]", "images.short_sides=auto", "proposals.method=learned"]
)
def test_overrides_that_cannot_be_applied_are_refused(learned_run, setting):
    with pytest.raises(UserError, match=setting.split("=")[0]):
        Detector.load(learned_run / "last.pt", [setting])
