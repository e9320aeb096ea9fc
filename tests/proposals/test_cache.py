from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pytest

from fastrcnn.errors import UserError
from fastrcnn.proposals.cache import ProposalCache

BOXES = np.float32([[0, 1.5, 20, 30], [4, 5, 6, 7]])


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FASTRCNN_CACHE", str(tmp_path))
    return ProposalCache({"mode": "fast", "limit": 2})


@pytest.mark.parametrize("boxes", [BOXES, BOXES[:0]])
def test_computes_once(cache, boxes):
    compute = Mock(return_value=boxes)
    assert "ab12" not in cache
    for reader in cache, ProposalCache({"limit": 2, "mode": "fast"}):
        np.testing.assert_array_equal(reader.get("ab12", compute), boxes, strict=True)
    assert "ab12" in cache and compute.call_count == 1


def test_content_settings_and_version_are_all_in_the_key(cache, monkeypatch):
    cache.get("ab12", lambda: BOXES)
    assert "ab13" not in cache
    assert "ab12" not in ProposalCache({"mode": "fast", "limit": 3})
    monkeypatch.setattr("fastrcnn.proposals.cache.VERSION", -1)
    assert "ab12" not in ProposalCache({"mode": "fast", "limit": 2})


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-16], lambda b: bytes(4), lambda b: b[:-1] + b"\1"])
def test_a_damaged_entry_is_replaced(cache, damage):
    cache.get("ab12", lambda: BOXES)
    (entry,) = cache.folder.rglob("*.boxes")
    whole = entry.read_bytes()
    entry.write_bytes(damage(whole))
    np.testing.assert_array_equal(cache.get("ab12", lambda: BOXES), BOXES)
    assert entry.read_bytes() == whole


def test_racing_writers_leave_whole_entries(cache):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda i: cache.get(f"{i // 4:04x}", lambda: BOXES + i // 4), range(200)))
    np.testing.assert_array_equal(results, [BOXES + i // 4 for i in range(200)])
    assert sum(path.is_file() for path in cache.folder.rglob("*")) == 50


def test_a_read_only_cache_is_read_and_new_entries_last_for_the_process(cache):
    cache.get("ab12", lambda: BOXES)
    (cache.folder / "cd").touch()  # permissions don't stop root, but nobody can write below a file
    compute = Mock(return_value=BOXES + 1)
    for digest, boxes in [("cd34", BOXES + 1), ("cd34", BOXES + 1), ("ab12", BOXES)]:
        np.testing.assert_array_equal(cache.get(digest, compute), boxes)
    assert compute.call_count == 1


def test_with_nowhere_to_write_the_variable_is_named(cache, monkeypatch):
    monkeypatch.setattr("fastrcnn.proposals.cache.atomic_write", Mock(side_effect=OSError(28, "No space left")))
    with pytest.raises(UserError, match=r"No space left.*FASTRCNN_CACHE"):
        cache.get("ab12", lambda: BOXES)
