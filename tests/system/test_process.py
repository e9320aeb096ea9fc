import ctypes
import sys
from unittest.mock import Mock

import pytest

from fastrcnn import Detector
from tests.processes import exit_status, running, train_command
from tests.test_cli import run
from tests.tiny import ROOT


@pytest.mark.skipif(sys.platform != "linux", reason="only glibc is tuned")
def test_only_the_command_line_tunes_malloc(monkeypatch):
    library = Mock()
    real = ctypes.CDLL
    monkeypatch.setattr(ctypes, "CDLL", lambda name, *rest, **more: real(name, *rest, **more) if name else library)
    Detector.load(ROOT / "tests/fixtures/format1.pt")
    library.mallopt.assert_not_called()
    assert run("--help") == 0
    library.mallopt.assert_called()


@pytest.mark.parametrize("full", ["the log", "the curves"])
def test_a_full_disk_is_one_message(tiny_data, tmp_path, full):
    folder, largest_file = tmp_path / "run", 3000
    folder.mkdir()
    (folder / "train.log").write_bytes(bytes(largest_file if full == "the log" else 0))
    settings = tiny_data | {"output_dir": folder, "train.steps": 40}
    with running(train_command, settings, tmp_path / "errors", largest_file) as process:
        assert exit_status(process) == 1
    (message,) = (tmp_path / "errors").read_text().splitlines()
    assert message.startswith("Error: ") and "File too large" in message
