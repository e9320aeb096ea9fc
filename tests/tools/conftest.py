import pytest

from fastrcnn.data.shapes import generate_shapes


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    return generate_shapes(tmp_path_factory.mktemp("tools") / "shapes", count=4, side=64)
