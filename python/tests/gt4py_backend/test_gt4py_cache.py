"""Tests the on-disk caches, with concurrent processes and with later ones."""

import os
import subprocess
import sys

import pytest
from gt4py.cartesian import gtscript
from gt4py.cartesian.gtscript import PARALLEL, Field, computation, interval
from trial import agree

# The ranks are forks, so that they reach the decorator together, and no import is repeated.
MODEL = """
import os, sys
import numpy as np, gt4py.storage, halocline.gt4py
from gt4py.cartesian.gtscript import PARALLEL, Field, computation, interval, stencil

def step(q: Field[float], out: Field[float]):
    with computation(PARALLEL), interval(...):
        out = q[1, 0, 0] - 3 * q

def main():
    compiled = stencil("halocline:cpu", step, raise_if_not_cached="cached" in sys.argv)
    q, out = (gt4py.storage.ones((5, 4, 3), backend="halocline:cpu") for _ in range(2))
    compiled(q, out)
    compiled_again = "cached" in sys.argv and halocline._native.compilations()
    return int(out.sum() != 12 - 2 * 48 or compiled_again)

gate, opener = os.pipe()
for _ in range(int(sys.argv[1])):
    if os.fork() == 0:
        os.close(opener)
        os.read(gate, 1)
        os._exit(main())
os.close(opener)
sys.exit(any([os.wait()[1] for _ in range(int(sys.argv[1]))]))
"""


def files(folder):
    return {path: path.stat().st_ino for path in folder.rglob("*") if path.is_file()}


def test_many_ranks_at_once_and_then_nothing_is_compiled(tmp_path):
    model, cache = tmp_path / "model.py", tmp_path / "cache"
    model.write_text(MODEL)
    cache.mkdir(mode=0o700)
    env = os.environ | {"GT_CACHE_ROOT": str(cache), "HALOCLINE_CACHE": str(cache / "halocline")}
    subprocess.run([sys.executable, model, "64"], env=env, check=True)
    made = files(cache)
    assert [path.suffix for path in made if path.parent.name == "step"] == [".py"]
    assert files(cache / "halocline")

    subprocess.run([sys.executable, model, "1", "cached"], env=env, check=True)
    assert files(cache) == made


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[: len(text) // 2],
        lambda text: b"# of another version\n" + text.partition(b"\n")[2],
        lambda _: b"\xff",
    ],
)
def test_a_module_that_is_not_ours_is_made_again(tmp_path, damage):
    def double(q: Field[float]):
        with computation(PARALLEL), interval(...):
            q = 2 * q

    gtscript.stencil("halocline:cpu", double)
    gtscript.stencil("halocline:cpu", double, raise_if_not_cached=True)
    (module,) = tmp_path.rglob("m_double*.py")
    module.write_bytes(damage(module.read_bytes()))
    with pytest.raises(ValueError, match="not up to date"):
        gtscript.stencil("halocline:cpu", double, raise_if_not_cached=True)
    agree("halocline:cpu", double)
