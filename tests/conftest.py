import os

import pytest
from hypothesis import settings as hypothesis_settings

os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["OMP_NUM_THREADS"] = "1"  # tiny networks gain nothing from more, and child processes must match bit for bit
os.environ["GLOO_SOCKET_IFNAME"] = "lo"

hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
hypothesis_settings.load_profile("seeded")


def available_gpu():
    import torch

    return "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else None


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not available_gpu():
        pytest.skip("needs a GPU")


@pytest.fixture(scope="session")
def gpu_device():
    """The value of `device` for tests marked `gpu`."""
    return available_gpu()


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    os.environ["FASTRCNN_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def tiny_data(tmp_path_factory):
    """The overrides `data.train` and `data.val`."""
    from tests.tiny import make_data

    return make_data(tmp_path_factory.mktemp("shapes"))


@pytest.fixture
def train_tiny(tiny_data, tmp_path, monkeypatch):
    """Trains tests/tiny.yaml, with overrides, into a named folder, and returns that."""
    import fastrcnn
    from tests.tiny import TINY

    monkeypatch.setattr("fastrcnn.training.pictures.SIDE", 64)  # large pictures take longer than the training

    def train(name="run", settings=None, resume=False):
        for earlier in list((tmp_path / name).glob("*tfevents*") if resume else ()):
            earlier.rename(earlier.with_name(f"0{earlier.name}"))  # their names order them only to the second
        fastrcnn.train(TINY, tiny_data | {"output_dir": tmp_path / name} | (settings or {}), resume=resume)
        return tmp_path / name

    return train


@pytest.fixture(scope="session")
def learned_run(tiny_data, tmp_path_factory):
    """The folder of a run that is long enough to find its own training images' objects. Don't change it."""
    import fastrcnn
    from tests.tiny import LEARNING, TINY

    folder = tmp_path_factory.mktemp("learned")
    fastrcnn.train(TINY, tiny_data | LEARNING | {"output_dir": folder})
    return folder
