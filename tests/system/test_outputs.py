import os
import shutil
from pathlib import Path

import pytest

from fastrcnn.errors import UserError
from fastrcnn.system.outputs import OutputFolder, check_output, json_keys, refuse_overlap
from fastrcnn.system.storage import write_text
from tests.data.writers import write

OURS = '{"ours": 1}'


def check(path, inputs=()):
    return check_output(path, "test", lambda file: "ours" in json_keys(file), inputs)


def fill(path, files, **options):
    folder = OutputFolder(path, "test", ["*.txt", "labels"], **options)
    with folder.adding() as new:
        for name, text in files.items():
            write(new / name, text)
    folder.remove_stale()


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_text() for path in folder.rglob("[!.]*") if path.is_file()}


def test_a_new_an_empty_and_our_own_file_may_be_written(tmp_path):
    for path in (tmp_path / "new/a.json", write(tmp_path / "empty", ""), write(tmp_path / "own", OURS)):
        assert check(path) == path
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("content", ['{"theirs": 1}', '["ours"]', b"\xff\xd8\xff"])
def test_another_file_is_refused_also_behind_a_link(tmp_path, content):
    theirs = write(tmp_path / "theirs", content)
    (tmp_path / "link").symlink_to(theirs)
    for path in (theirs, tmp_path / "link"):
        with pytest.raises(UserError, match="didn't write it"):
            check(path)


def test_a_link_is_written_through(tmp_path):
    (tmp_path / "link").symlink_to(write(tmp_path / "own", OURS))
    assert check(tmp_path / "link") == tmp_path / "own"


def test_an_input_is_refused_under_any_name(tmp_path):
    source = write(tmp_path / "a/own", OURS)
    (tmp_path / "soft").symlink_to(source)
    (tmp_path / "hard").hardlink_to(source)
    for name in ("soft", "hard", "a/../a/own"):
        with pytest.raises(UserError, match="also an input"):
            check(tmp_path / name, [source])


def test_a_runs_files_are_refused_even_before_it_writes_them(tmp_path):
    write(tmp_path / "run/config.yaml", "seed: 1")
    write(tmp_path / "run/train.log", "")
    (tmp_path / "link").symlink_to(tmp_path / "run/best.pt")
    for name in ("run/last.pt", "run/metrics.json", "run/train.log", "link"):
        with pytest.raises(UserError, match="training run"):
            check(tmp_path / name)
    assert check(tmp_path / "run/mine.json")


def test_impossible_places_are_refused(tmp_path):
    file = write(tmp_path / "file", "text")
    with pytest.raises(UserError, match="is a folder"):
        check(tmp_path)
    with pytest.raises(UserError, match="not a folder"):
        check(file / "below/a.json")
    with pytest.raises(UserError, match="not a folder"):
        fill(file, {})


def test_a_pipe_and_a_redirected_descriptor_are_written_to_and_not_replaced(tmp_path):
    reading, writing = os.pipe()
    with write(tmp_path / "log", "before\n").open("a") as log:
        for number in (writing, log.fileno()):
            write_text(check(Path(f"/dev/fd/{number}")), "after\n")
    assert os.read(reading, 99) == b"after\n"
    assert (tmp_path / "log").read_text() == "before\nafter\n"


def test_two_outputs_cannot_share_a_path(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "a")
    for other in ("a", "link", "a/below"):
        with pytest.raises(UserError, match="overwrite each other"):
            refuse_overlap(tmp_path / "a", tmp_path / other)
    refuse_overlap(tmp_path / "a", tmp_path / "ab")


def test_a_moved_folder_is_replaced_with_nothing_stale_and_nothing_else_touched(tmp_path):
    write(tmp_path / "first/notes.md", "mine")
    fill(tmp_path / "first", {"a.txt": "1", "b.txt": "1", "labels/deep/c": "1"})
    moved = shutil.copytree(tmp_path / "first", tmp_path / "moved", copy_function=shutil.copy)
    fill(moved, {"a.txt": "2"})
    assert contents(moved) == {"a.txt": "2", "notes.md": "mine"}
    assert not (moved / "labels").exists()


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [("labels/a", "2", "edited"), ("labels/a", "", "edited"), ("labels/new", "", "didn't"), ("b.txt", "2", "didn't")],
)
def test_work_done_by_hand_is_never_lost(tmp_path, name, text, cause):
    fill(tmp_path, {"labels/a": "1"})
    write(tmp_path / name, text)
    with pytest.raises(UserError, match=f"{name}.*{cause}"):
        OutputFolder(tmp_path, "test", ["*.txt"])


def test_an_edit_during_the_work_is_kept_too(tmp_path):
    fill(tmp_path, {"a.txt": "1", "b.txt": "1"})
    folder = OutputFolder(tmp_path, "test", ["*.txt"])
    for name in ("a.txt", "b.txt"):
        write(tmp_path / name, "mine")
    with pytest.raises(UserError, match=r"a\.txt"), folder.adding() as new:
        write(new / "a.txt", "2")
    folder.remove_stale()
    assert contents(tmp_path) == {"a.txt": "mine", "b.txt": "mine"}


def test_a_command_that_was_cut_short_can_run_again(tmp_path):
    fill(tmp_path, {"a.txt": "1", "b.txt": "1"})
    folder = OutputFolder(tmp_path, "test", ["*.txt"])
    with folder.adding() as new:
        write(new / "a.txt", "2")
    with pytest.raises(KeyboardInterrupt), folder.adding() as new:
        write(new / "b.txt", "half")
        raise KeyboardInterrupt
    assert contents(tmp_path) == {"a.txt": "2", "b.txt": "1"}
    fill(tmp_path, {"c.txt": "3"})
    assert contents(tmp_path) == {"c.txt": "3"}


def test_earlier_output_that_is_now_an_input_is_refused(tmp_path):
    fill(tmp_path, {"a.txt": "1"})
    with pytest.raises(UserError, match="also an input"):
        fill(tmp_path, {}, inputs=[tmp_path / "a.txt"])
