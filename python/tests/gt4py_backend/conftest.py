"""Fixtures that run each test on `halocline:cpu` and, if there is a GPU, on `halocline:gpu`."""

import importlib.util
import os
from pathlib import Path

import pytest

if importlib.util.find_spec("gt4py") is None:
    assert os.environ.get("HALOCLINE_REQUIRE_TOOLS") != "1", "GT4Py is not installed"
    collect_ignore_glob = ["test_*.py"]


def has_gpu() -> bool:
    try:
        import cupy

        return bool(cupy.cuda.runtime.getDeviceCount())
    except (ImportError, RuntimeError):
        return False


@pytest.fixture(params=["halocline:cpu", "halocline:gpu"])
def backend(request: pytest.FixtureRequest) -> str:
    if request.param == "halocline:gpu" and not has_gpu():
        if os.environ.get("HALOCLINE_REQUIRE_GPU") == "1":
            pytest.fail("there is no GPU, or no CuPy")
        pytest.skip("optional: there is no GPU, or no CuPy")
    return str(request.param)


@pytest.fixture(autouse=True)
def gt4py_cache(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    from gt4py.cartesian import config

    import halocline.gt4py  # noqa: F401

    monkeypatch.setitem(config.cache_settings, "root_path", str(tmp_path))
