import os

import pytest

os.environ["HF_HUB_OFFLINE"] = "1"


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    os.environ["FASTRCNN_CACHE"] = str(tmp_path_factory.mktemp("cache"))
