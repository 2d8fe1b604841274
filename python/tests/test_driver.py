"""Tests a call's use of the CUDA driver, against the mock in test/cuda, one process per test."""

import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import pytest
from libraries import ROOT

PRELUDE = """
import halocline

CARD, HOST, OTHER_CARD = 0x1000000, 0x10000, 0x9000000

class Array:
    def __init__(self, address, stream=None):
        self.__cuda_array_interface__ = {
            "version": 3, "shape": (6, 6, 37), "typestr": "<f8", "data": (address, False),
            "stream": stream,
        }

copy = halocline.compile("stencil s(in u, out r) { r = u }")
copy = copy.freeze(origin=(1, 1, 1), domain=(4, 4, 34))
u, r = Array(CARD), Array(2 * CARD)
"""

Run = Callable[..., str]


@pytest.fixture
def run(tmp_path: Path) -> Run:
    """A function that runs a script on the mock, with extra environment, and returns its stderr."""
    mock = [ROOT / "test/cuda/driver.c", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(["cc", "-shared", "-fPIC", *mock], check=True)

    def run(script: str, **variables: str) -> str:
        environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path)} | variables
        command = [sys.executable, "-c", PRELUDE + script]
        return subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=60, check=False
        ).stderr

    return run


def test_memory_out_of_reach_is_refused(run: Run) -> None:
    refusal = "`r` is not memory that the GPU can reach"
    assert refusal in run("copy(u, Array(HOST))")
    assert refusal in run("copy(u, Array(OTHER_CARD))", MOCK_PAGEABLE="1")


def test_no_atomic_touches_the_host(run: Run) -> None:
    printed = run("copy(Array(HOST), r); copy(u, Array(HOST))", MOCK_PAGEABLE="1")
    assert printed == "load with atomics\nload without atomics\n"


def test_the_stream_of_an_array_is_ordered_with_the_call(run: Run) -> None:
    printed = run("copy(Array(CARD, 5), Array(2 * CARD, 6))")
    assert printed == "stream 5 waits for 6\nload with atomics\nstream 6 waits for 5\n"


def test_an_array_is_held_until_its_kernels_have_ended(run: Run, tmp_path: Path) -> None:
    (busy := tmp_path / "busy").touch()
    script = """
import os, sys, threading, weakref
freed = threading.Event()
weakref.finalize(u, freed.set)
copy(u, r)
del u
print("while busy:", freed.wait(0.1), file=sys.stderr)
os.remove(os.environ["MOCK_BUSY"])
print("afterwards:", freed.wait(30), file=sys.stderr)
"""
    assert run(script, MOCK_BUSY=str(busy)).endswith("while busy: False\nafterwards: True\n")


def test_a_call_of_several_launches_is_one_graph_launch(run: Run) -> None:
    script = """
text = "stencil s(inout u, c) { u = u[i+1, j+1, k+1] + c }"
shift = halocline.compile(text, steps=3, schedule="version = 1\\ntemporal_blocking = 1")
for c in 0, 0, 1:
    shift(u, c)
"""
    build, launch, update = "build a graph", "launch a graph", "update a node"
    # A new scalar changes the three launches that add it, and not the three copies.
    expected = [build, launch, launch, *[update] * 3, launch]
    assert run(script, MOCK_LAUNCHES="1").splitlines()[1:] == expected
