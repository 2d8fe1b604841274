"""What all tests share: a cache of their own, and the array libraries of this machine."""

import os
from collections.abc import Iterator

import pytest
from libraries import LIBRARIES, Library


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HALOCLINE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


def _open(name: str) -> Library:
    try:
        return LIBRARIES[name]()
    except (ImportError, RuntimeError, AssertionError) as error:
        if os.environ.get("HALOCLINE_REQUIRE_GPU") == "1":
            raise
        pytest.skip(f"{name}: {error}")


@pytest.fixture(params=LIBRARIES)
def library(request: pytest.FixtureRequest) -> Library:
    """Each kind of array."""
    return _open(request.param)


@pytest.fixture(params=["cupy", "torch-cuda"])
def gpu(request: pytest.FixtureRequest) -> Library:
    """Each kind of array on a GPU."""
    return _open(request.param)
