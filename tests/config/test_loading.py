import zipfile
from pathlib import Path

import pytest

from fastrcnn.config.loading import as_yaml, load_config, load_training_config, override
from fastrcnn.errors import UserError
from tests.data.writers import picture, write


def test_children_win_over_parents_and_overrides_over_both(tmp_path):
    write(tmp_path / "base/a.yaml", "seed: 1\ntrain:\n  lr: 0.5\n  steps: 7\n  momentum: 0.1\n")
    child = write(tmp_path / "b.yaml", "extends: base/a.yaml\ntrain:\n  steps: 9\n  lr: 0.25\nmodel:\n")
    config = load_config(child, ["train.lr=0.125"])
    assert (config.seed, config.train.momentum, config.train.steps, config.train.lr) == (1, 0.1, 9, 0.125)


def test_a_file_may_extend_the_bundled_config_of_its_own_name(tmp_path):
    own = write(tmp_path / "custom.yaml", "extends: custom\nseed: 5\n")
    assert load_config(own) == load_config("custom", {"seed": 5})


def test_the_defaults_are_the_papers(tmp_path):
    config = load_config(write(tmp_path / "empty.yaml", ""))
    train, sampling = config.train, config.sampling
    assert (train.images_per_step, sampling.rois_per_image, sampling.foreground_fraction) == (2, 64, 0.25)
    assert (train.lr, train.momentum, train.weight_decay, train.steps) == (0.001, 0.9, 0.0005, 40_000)
    assert (config.model.backbone, config.model.pooler.size, config.test.nms_iou) == ("vgg16", 7, 0.3)


def test_numbers_are_numbers_and_names_stay_as_typed(tmp_path):
    path = write(tmp_path / "a.yaml", "\ufefftrain:\r\n  lr: 1e-3\r\ndata:\r\n  classes: [no, on, 007, 1e3]\r\n")
    overridden = load_config("custom", ["train.lr=1e-3", "data.classes=[no, on, 007, 1e3]"])
    for config in (load_config(path), overridden):
        assert (config.train.lr, config.data.classes) == (0.001, ["no", "on", "007", "1e3"])


def test_a_saved_config_loads_as_itself(tmp_path):
    config = load_config("cascade", {"data.classes": ["no", "007", "null", "é: #"], "data.train": ["a", "b"]})
    assert load_config(write(tmp_path / "saved.yaml", as_yaml(config))) == config


def test_inputs_are_found_beside_their_config_and_then_in_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    beside = write(tmp_path / "configs/train.json", "")
    config = load_config(write(beside.with_name("a.yaml"), "output_dir: out\ndata: {train: train.json, val: v.json}"))
    assert (config.data.train[0].path, config.data.val[0].path) == (beside, tmp_path / "v.json")
    assert config.output_dir == tmp_path / "out"


def test_a_path_override_keeps_every_character():
    assert load_config("custom", ["data.train=/a b/#1: x=y.json"]).data.train[0].path == Path("/a b/#1: x=y.json")


def test_an_image_folder_adds_to_a_source_but_does_not_outlive_it():
    config = load_config("custom", ["data.val=/a.json", "data.val.images=/pictures"])
    assert (config.data.val[0].path, config.data.val[0].images) == (Path("/a.json"), Path("/pictures"))
    assert override(config, ["data.val.images=/other"]).data.val[0].path == Path("/a.json")
    assert override(config, ["data.val=/b.json"]).data.val[0].images is None
    assert override(config, ["data.val=null"]).data.val is None


@pytest.mark.parametrize("split", ["train", "val"])
@pytest.mark.parametrize("new", ["=/b.json", "={path: /b.json}", ".path=/b.json", "=[{path: /b.json}]"])
def test_a_replaced_source_keeps_nothing_of_the_old_one(tmp_path, split, new):
    old = "{path: /a.yaml, images: /old, format: yolo, split: test}"
    parent = write(tmp_path / "parent.yaml", f"data.{split}: {old}")
    change = f"data.{split}{new}"
    child = write(tmp_path / "child.yaml", f"extends: parent.yaml\n{change.replace('=', ': ')}")
    clean = load_config(write(tmp_path / "clean.yaml", f"data.{split}: /b.json"))
    assert load_config(child) == load_config(parent, [change]) == override(load_config(parent), [change]) == clean
    assert override({}, [f"data.{split}={old}", change]) == clean


@pytest.mark.parametrize("path", ["data.val=/b.json", "data.val.path=/b.json", "data.val=[/b.json]"])
def test_a_new_sources_images_may_come_before_or_after_its_path(path):
    old = load_config("custom", ["data.val=/a.json"])
    for overrides in ([path, "data.val.images=/new"], ["data.val.images=/new", path]):
        (source,) = override(old, overrides).data.val
        assert (source.path, source.images) == (Path("/b.json"), Path("/new"))


def test_another_kind_of_file_is_named_for_what_it_is(tmp_path):
    with zipfile.ZipFile(tmp_path / "weights", "w") as archive:
        archive.writestr("archive/data.pkl", bytes(2 << 20))
    kinds = {
        tmp_path / "weights": "is a checkpoint",
        Path(__file__).parents[1] / "fixtures/format1.pt": "is a checkpoint",
        picture(tmp_path / "photo.jpg"): "image/jpeg",
        write(tmp_path / "data.yaml", "train: images\nnames: [cat]"): "is a data set",
    }
    for path, kind in kinds.items():
        with pytest.raises(UserError, match=kind):
            load_config(path)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("train: {stesp: 5}", ["`train.stesp`", "`train.steps`"]),
        ("trian: {steps: 5}", ["`trian`", "`train`"]),
        ("lr: 0.1", ["`lr`", "`train.lr`"]),
        ("model: {stages: [{iuo: 0.5}]}", ["`model.stages.iuo`", "`model.stages.iou`"]),
        ("data: {train: {path: a, imgaes: b}}", ["`data.train.imgaes`", "`data.train.images`"]),
        ("train:\n  lr: 1\n  lr: 2", ["'lr'", "repeated"]),
        ("train.lr: 1\ntrain:\n  lr: 2", ["train.lr", "repeated"]),
        ("train: {steps: many}", ["`train.steps`", "'many'", "integer", "auto"]),
        ("train: {lr: -1}", ["`train.lr`", "greater than 0"]),
        ("train: {lr: nan}", ["`train.lr`"]),
        ("train: {optimizer: adam}", ["`train.optimizer`", "adamw"]),
        ("train: 5", ["`train`"]),
        ("- a list", ["key: value"]),
        ("extends: [a, b]", ["extends"]),
        ("extends: nowhere.yaml", ["nowhere.yaml"]),
        ("extends: child.yaml", ["loop", "child.yaml"]),
        ("train: [", ["line"]),
    ],
)
def test_a_mistake_is_named_with_the_file_that_holds_it(tmp_path, text, words):
    parent = write(tmp_path / "parent.yaml", text)
    with pytest.raises(UserError) as error:
        load_config(write(tmp_path / "child.yaml", "extends: parent.yaml\nseed: 1\n"), ["device=cpu"])
    assert [word for word in [str(parent), *words] if word not in str(error.value)] == []


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("train.step=5", "`train.step` in the overrides.*`train.steps`"),
        ("train.steps", "KEY=VALUE"),
        ("device=gpu", "`device` in the overrides"),
        ("test.stages=3", "test.stages"),
        ("proposals.method=file", "train_file"),
    ],
)
def test_a_mistaken_override_is_named(setting, message):
    with pytest.raises(UserError, match=message):
        load_config("custom", [setting])


def test_an_unknown_config_lists_the_bundled_ones():
    with pytest.raises(UserError, match=r"quikstart.*quickstart"):
        load_config("quikstart")


def test_training_asks_for_data():
    with pytest.raises(UserError, match=r"data\.train=PATH"):
        load_training_config("custom")
