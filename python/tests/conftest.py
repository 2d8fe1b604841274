"""Shared fixtures: a private cache folder, and the installed array libraries."""

import os
from collections.abc import Generator, Iterator

import pytest
from libraries import LIBRARIES, Library


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HALOCLINE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport() -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """With HALOCLINE_REQUIRE_TOOLS=1, fails any skip whose reason does not begin "optional"."""
    report = yield
    is_required = os.environ.get("HALOCLINE_REQUIRE_TOOLS") == "1"
    if is_required and report.skipped and "Skipped: optional" not in str(report.longrepr):
        report.outcome = "failed"
    return report


def _open(name: str) -> Library:
    try:
        return LIBRARIES[name]()
    except (ImportError, RuntimeError, AssertionError) as error:
        if os.environ.get("HALOCLINE_REQUIRE_GPU") == "1":
            raise
        pytest.skip(f"optional, {name}: {error}")


@pytest.fixture(params=LIBRARIES)
def library(request: pytest.FixtureRequest) -> Library:
    """Parametrises a test over every array library."""
    return _open(request.param)


@pytest.fixture(params=["cupy", "torch-cuda"])
def gpu(request: pytest.FixtureRequest) -> Library:
    """Parametrises a test over the GPU array libraries."""
    return _open(request.param)
