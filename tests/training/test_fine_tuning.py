import json
import shutil
from dataclasses import replace

import pytest

import fastrcnn
from fastrcnn.checkpoint import read_checkpoint
from fastrcnn.config.loading import load_config, users_own_keys
from fastrcnn.data.formats.raw import Source
from fastrcnn.data.formats.table import write_labels
from fastrcnn.data.sets import read_set
from fastrcnn.data.shapes import generate_shapes
from fastrcnn.errors import UserError
from fastrcnn.refit.stage_examples import training_images
from fastrcnn.training.check import check
from fastrcnn.training.fine_tuning import plan_fine_tuning, read_planned_splits, without_fine_tuning
from tests.tiny import LEARNED, ROOT, TINY, assert_same_weights
from tests.training.events import curve


def shapes(folder, seed, count=8):
    return generate_shapes(folder, count=count, side=64, seed=seed)


def read(folder):
    return read_set([Source(folder)], "train")


def digests(images):
    return {image.digest for image in images}


def renamed(folder, out, names):
    labelled = read(folder)
    write_labels(out, "coco", [names.get(name, name) for name in labelled.classes], labelled.images)
    return out


def planned(source, data, config="custom", **settings):
    settings |= {"train.init_from": source / "last.pt", "data.train": data}
    return plan_fine_tuning(load_config(config, settings), set(settings))


@pytest.fixture(autouse=True)
def small_pictures(monkeypatch):
    monkeypatch.setattr("fastrcnn.training.pictures.SIDE", 64)


@pytest.fixture
def new_data(tmp_path):
    return shapes(tmp_path / "new", seed=5)


@pytest.fixture
def holding_run(train_tiny, tmp_path):
    return train_tiny("first", {"data.train": shapes(tmp_path / "old", 4, 14), "data.val": None, "train.steps": 1})


def test_a_ruinous_run_leaves_the_starting_model_as_best(learned_run, new_data, tmp_path, capsys):
    settings = {"train.init_from": learned_run / "last.pt", "data.train": new_data, "train.steps": 4, "device": "cpu"}
    settings |= {"train.lr": 0.3, "train.validations": 1, "precision": "fp32", "output_dir": tmp_path / "again"}
    fastrcnn.train("best", settings)  # whose own network is another
    before, scores = json.loads((learned_run / "metrics.json").read_text()), curve(tmp_path / "again", "val/coco_ap")
    assert scores[0] == pytest.approx(before["coco_ap"]) and scores[4] < scores[0]
    assert_same_weights(tmp_path / "again/best.pt", learned_run / "last.pt")
    assert "No step beat the starting model" in capsys.readouterr().out


def test_a_released_checkpoint_starts_at_its_own_score(tiny_data, tmp_path):
    source = ROOT / "tests/fixtures/format1.pt"
    settings = {"data.val": tiny_data["data.train"], "device": "cpu", "precision": "fp32"}
    own = fastrcnn.evaluate(source, settings)["coco_ap"]
    settings |= {"data.train": tiny_data["data.val"], "train.steps": 1, "output_dir": tmp_path / "run"}
    fastrcnn.train("custom", settings | {"train.init_from": source})
    assert curve(tmp_path / "run", "val/coco_ap")[0] == pytest.approx(own) and own > 0


def test_rounds_join_all_earlier_data_and_keep_the_split(train_tiny, holding_run, new_data, tmp_path):
    runs, sets = [holding_run], [tmp_path / "old", new_data, shapes(tmp_path / "newer", 6, 50)]
    for data in sets[1:]:
        settings = {"train.init_from": runs[-1] / "last.pt", "data.train": data, "data.val": None, "train.steps": 1}
        runs.append(train_tiny(f"on-{data.name}", settings))
    assert [each.path for each in load_config(runs[2] / "config.yaml").data.train] == sets[::-1]
    first, second, third = (read_checkpoint(run / "last.pt") for run in runs)
    assert set(first.held_out) == set(second.held_out) < set(third.held_out)  # the last set outgrows it
    assert set(second.trained_on) < set(third.trained_on)
    assert set(third.trained_on).isdisjoint(third.held_out)


def test_corrected_images_replace_their_old_labels(holding_run, tmp_path):
    old, held_out = read(tmp_path / "old"), read_checkpoint(holding_run / "last.pt").held_out
    chosen = sorted(old.images, key=lambda image: image.digest not in held_out)[: len(held_out) + 2]
    corrected = [replace(image, boxes=image.boxes / 2) for image in chosen]
    write_labels(tmp_path / "corrected", "coco", old.classes, corrected)
    splits = read_planned_splits(planned(holding_run, tmp_path / "corrected"))
    images = splits.train.images + splits.val.images
    assert len(images) == len(old.images) and digests(splits.val.images) == set(held_out)
    expected = {image.digest: image.boxes for image in old.images + corrected}
    assert all(image.boxes == pytest.approx(expected[image.digest], abs=0.01) for image in images)


def test_held_out_images_do_not_train_when_data_val_is_given(holding_run, new_data, tiny_data):
    splits = read_planned_splits(planned(holding_run, new_data, **{"data.val": tiny_data["data.val"]}))
    assert digests(splits.train.images).isdisjoint(read_checkpoint(holding_run / "last.pt").held_out)


def test_the_sources_validation_images_do_not_train(learned_run, tiny_data, new_data):
    splits = read_planned_splits(planned(learned_run, [tiny_data["data.val"], new_data]))
    assert digests(splits.val.images) == digests(read(tiny_data["data.val"]).images)
    assert digests(splits.train.images).isdisjoint(digests(splits.val.images))


def test_correcting_one_validation_image_keeps_the_others_in_validation(learned_run, tiny_data, tmp_path):
    val = read(tiny_data["data.val"])
    write_labels(tmp_path / "corrected", "coco", val.classes, val.images[:1])
    splits = read_planned_splits(planned(learned_run, tmp_path / "corrected"))
    assert digests(splits.val.images) == digests(val.images)
    assert digests(splits.train.images) == digests(read(tiny_data["data.train"]).images)
    assert not any("same image" in problem.kind for problem in splits.problems)


def test_check_and_refit_see_the_images_that_train(train_tiny, holding_run, tmp_path):
    old = read(tmp_path / "old")
    write_labels(tmp_path / "corrected", "coco", old.classes, old.images[:6])
    settings = {"train.init_from": holding_run / "last.pt", "data.train": tmp_path / "corrected", "data.val": None}
    second = read_checkpoint(train_tiny("second", settings | {"train.steps": 1}) / "last.pt")
    assert check(TINY, settings)["train"]["images"] == len(second.trained_on)
    assert sorted(image.digest for image in training_images(second)[0]) == sorted(second.trained_on)


def test_a_heading_with_nothing_under_it_sets_no_keys(tmp_path):
    (tmp_path / "own.yaml").write_text("extends: custom\ntrain:\n  # lr: 0.1\ntest:\n  voting_iou: null\n")
    assert users_own_keys(tmp_path / "own.yaml") == {"test.voting_iou"}


def test_data_that_is_gone_is_named(holding_run, new_data, tmp_path):
    shutil.rmtree(tmp_path / "old")
    plan = planned(holding_run, new_data)
    assert [each.path for each in plan.config.data.train] == [new_data]
    assert any(str(tmp_path / "old") in note for note in plan.notes)
    assert read_planned_splits(plan).val.images


def test_images_that_trained_are_never_held_out(train_tiny, tiny_data, tmp_path):
    source = train_tiny("first", {"data.val": shapes(tmp_path / "val", 7, 2), "train.steps": 1})
    shutil.rmtree(tmp_path / "val")
    with pytest.raises(UserError, match="none of it can be held out"):
        read_planned_splits(planned(source, tiny_data["data.train"]))


def test_the_learning_rate_follows_the_share_of_new_images(learned_run, new_data, tmp_path):
    usual = load_config("custom").train.lr
    few, many = (planned(learned_run, data).config.train.lr for data in (new_data, shapes(tmp_path / "many", 8, 30)))
    assert few < usual / 5 and 2 * few < many < usual
    assert planned(learned_run, new_data, **{"train.lr": usual}).config.train.lr == usual
    lowered = planned(learned_run, new_data).config
    assert without_fine_tuning(lowered).train.lr == read_checkpoint(learned_run / "last.pt").config.train.lr


def test_an_added_class_keeps_the_old_ones_and_their_scores(train_tiny, learned_run, new_data, tiny_data, tmp_path):
    data = renamed(new_data, tmp_path / "renamed", {"star": "comet"})
    folder = train_tiny(settings={"train.init_from": learned_run / "last.pt", "data.train": data, "train.steps": 1})
    assert read_checkpoint(folder / "last.pt").classes == (*read_checkpoint(learned_run / "last.pt").classes, "comet")
    before = json.loads((learned_run / "metrics.json").read_text())["coco_ap"]
    assert curve(folder, "val/coco_ap")[0] == pytest.approx(before, abs=0.01)
    assert "no comet" in (folder / "train.log").read_text()


def test_a_transfer_takes_only_the_network(learned_run, new_data, tmp_path):
    other = renamed(new_data, tmp_path / "other", {name: f"not {name}" for name in read(new_data).classes})
    for plan in (planned(learned_run, other), planned(learned_run, new_data, **{"train.transfer": True})):
        config = plan.config
        assert (len(config.data.train), config.data.val, config.data.classes) == (1, None, None)
        assert config.train.lr == load_config("custom").train.lr
        assert config.model == load_config(TINY, {"model.dropout": 0}).model


@pytest.mark.parametrize("source_is_gone", [False, True])
def test_resuming_keeps_what_came_from_the_source(tiny_data, new_data, tmp_path, monkeypatch, source_is_gone):
    monkeypatch.chdir(tmp_path)
    first = fastrcnn.train(TINY, LEARNED | {"data.train": tiny_data["data.train"], "train.steps": 1})
    settings = {"train.init_from": first.checkpoint, "data.train": new_data, "device": "cpu", "train.validations": 1}
    folder = fastrcnn.train("custom", settings | {"train.steps": 2}).folder
    before = read_checkpoint(folder / "last.pt")
    if source_is_gone:
        first.checkpoint.unlink()
    else:
        shutil.copytree(first.folder, "runs/custom-2")  # a later run, which is not the one to resume
    assert fastrcnn.train("custom", settings | {"train.steps": 3}, resume=True).folder == folder
    after = read_checkpoint(folder / "last.pt")
    assert after.step == 3 and after.held_out == before.held_out
    assert (after.config.data, after.config.train.lr) == (before.config.data, before.config.train.lr)
