from types import SimpleNamespace

import pytest
import torch

from fastrcnn.system.devices import choose_runtime
from fastrcnn.training import feature_cache
from fastrcnn.training.feature_cache import FeatureCache

CPU = choose_runtime("cpu", "fp32")


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FASTRCNN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(feature_cache, "DISK_RESERVE", 0)


def pyramid(dtype=torch.float32):
    return [torch.randn(1, 8, side, side + 1).to(dtype, memory_format=torch.channels_last) for side in (6, 3)]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_maps_come_back_the_same_between_writes(dtype):
    cache, offered = FeatureCache(1, CPU), [pyramid(dtype) for _ in range(3)]
    for key, maps in enumerate(offered):
        cache.offer(key, maps)
        for earlier in range(key, -1, -1):
            torch.testing.assert_close(cache[earlier], offered[earlier], rtol=0, atol=0, check_stride=True)


def test_what_is_past_the_budget_is_not_kept():
    cache = FeatureCache(2.5 * sum(level.nbytes for level in pyramid()) / 1e9, CPU)
    for key in range(4):
        cache.offer(key, pyramid())
    assert [key in cache for key in range(4)] == [True, True, False, False]


def test_maps_stay_in_memory_once_the_disk_is_nearly_full(monkeypatch):
    cache, first, second = FeatureCache(1, CPU), pyramid(), pyramid()
    cache.offer("first", first)
    monkeypatch.setattr(feature_cache, "DISK_RESERVE", float("inf"))
    cache.offer("second", second)
    assert cache["second"][0] is second[0] and cache["first"][0] is not first[0]
    torch.testing.assert_close(cache["first"], first)


def test_the_disk_is_used_however_little_memory_is_free(monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=0))
    cache = FeatureCache(1, CPU)
    cache.offer("first", pyramid())
    monkeypatch.setattr(feature_cache, "DISK_RESERVE", float("inf"))
    cache.offer("second", pyramid())
    assert ("first" in cache, "second" in cache, cache.is_full) == (True, False, True)
