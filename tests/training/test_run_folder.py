import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import fastrcnn
from fastrcnn import UserError
from fastrcnn.config.loading import load_config
from fastrcnn.training.run_folder import claimed_run_folder
from tests.data.writers import write
from tests.tiny import TINY


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def claim(*overrides, resume=False):
    return claimed_run_folder(load_config("custom", overrides), "custom", overrides, resume)


def killed_early(*overrides, resume=False):
    with pytest.raises(KeyboardInterrupt), claim(*overrides, resume=resume) as folder:
        raise KeyboardInterrupt
    return folder.name


def test_runs_started_together_each_get_their_own_folder():
    together = threading.Barrier(4, timeout=30)

    def start(_):
        together.wait()
        with claim() as folder:
            together.wait()
            return folder.name

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(start, range(4))) == ["custom", "custom-2", "custom-3", "custom-4"]


def test_a_resume_is_refused_before_it_reads_a_live_runs_checkpoint():
    with claim() as folder:
        write(folder / "last.pt", "reading this would give another error")
        with pytest.raises(UserError, match="Another run"):
            fastrcnn.train(TINY, {"data.train": "a", "output_dir": folder}, resume=True)
        assert (folder / "config.yaml").exists()


def test_a_run_killed_before_its_first_step_is_found_again_also_past_a_gap():
    names = [killed_early(f"data.train={data}") for data in "abcd"]
    shutil.rmtree("runs/custom-2")
    assert killed_early("data.train=c", resume=True) == names[2] == "custom-3"


@pytest.mark.parametrize("output_dir", [None, "deep/er/run", "."])
def test_a_run_that_fails_on_its_data_leaves_nothing(tmp_path, output_dir):
    with pytest.raises(UserError, match="missing"):
        fastrcnn.train(TINY, {"data.train": "missing", "output_dir": output_dir})
    assert list(tmp_path.iterdir()) == []


def test_a_run_is_found_after_the_bundled_config_has_changed():
    for data in "ab":
        killed_early(f"data.train={data}", "train.lr=0.123", "images.long_side_limit=777")  # the former values
    assert killed_early("data.train=a", resume=True) == "custom"
    assert killed_early("data.train=b", "train.steps=5", resume=True) == "custom-2"
    with pytest.raises(UserError, match=r"(?s)output_dir=FOLDER.*custom-2 differs in data\.train"):
        claim("data.train=c", resume=True).__enter__()


def test_runs_that_fit_equally_ill_are_not_guessed_between():
    for lr in (0.1, 0.2):
        killed_early(f"train.lr={lr}")
    with pytest.raises(UserError, match=r"train\.lr"):
        claim(resume=True).__enter__()


def test_one_broken_config_does_not_hide_the_other_runs():
    for _ in range(2):
        killed_early()
    write(Path("runs/custom-2/config.yaml"), "train: [")
    assert killed_early(resume=True) == "custom"


def test_an_unfinished_run_is_resumed_rather_than_a_later_trial():
    killed_early()
    write(Path("runs", killed_early("train.steps=1"), "metrics.json"), "{}")
    assert killed_early(resume=True) == "custom"


def test_a_copied_run_resumes_in_its_own_folder(train_tiny, tmp_path):
    original = train_tiny(settings={"train.steps": 1})
    before = (original / "last.pt").read_bytes()
    shutil.copytree(original, "copy")
    assert fastrcnn.train("copy/config.yaml", {"train.steps": 2}, resume=True).folder == tmp_path / "copy"
    assert (original / "last.pt").read_bytes() == before


def test_a_resume_without_last_pt_does_not_replace_best_pt(train_tiny):
    (train_tiny(settings={"train.steps": 1}) / "last.pt").unlink()
    with pytest.raises(UserError, match=r"would replace its best\.pt"):
        train_tiny(resume=True)
