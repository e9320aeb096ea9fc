import pytest

from fastrcnn.system.console import shell_command


@pytest.mark.parametrize(
    ("platform", "path", "typed"),
    [
        ("linux", "/my runs/a", "'/my runs/a'"),
        ("win32", r"C:\runs\a-2\last.pt", r"C:\runs\a-2\last.pt"),
        ("win32", r"C:\Ann's R&D\last.pt", '"C:\\Ann\'s R&D\\last.pt"'),
    ],
)
def test_a_printed_command_suits_the_systems_shell(monkeypatch, platform, path, typed):
    monkeypatch.setattr("sys.platform", platform)
    assert shell_command("fastrcnn", "eval", path) == f"fastrcnn eval {typed}"
