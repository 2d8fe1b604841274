"""Calls on a GPU go into the caller's stream."""

import threading
import weakref
from typing import Any

import numpy as np
import pytest
from libraries import SUMS, Library, random
from numpy.testing import assert_array_equal

import halocline

SHAPE = (257, 256, 64)


def new_stream(gpu: Library) -> tuple[Any, Any]:
    """Returns a non-blocking stream, and a context manager that makes it current."""
    if gpu.module.__name__ == "cupy":
        stream = gpu.module.cuda.Stream(non_blocking=True)
        return stream, stream
    stream = gpu.module.cuda.Stream()
    return stream, gpu.module.cuda.stream(stream)


def delay(array: Any) -> None:
    """Adds 200 to an array, slowly enough that work in a wrong stream would overtake it."""
    for _ in range(200):
        array += 1


def test_the_current_stream_orders_the_call(gpu: Library) -> None:
    sums, (_, current) = halocline.compile(SUMS), new_stream(gpu)
    values = random(*SHAPE).round(0)
    with current:
        u, v = gpu.put(values), gpu.put(np.zeros_like(values[1:]))
        sums(u, v)
        delay(u[::2])
        sums(u, v)
        found = gpu.get(v + 0)
    values[::2] += 200
    assert_array_equal(found, np.diff(values.cumsum(2), axis=0))


@pytest.mark.parametrize("as_handle", [False, True])
def test_a_stated_stream_waits_for_the_current_one(gpu: Library, as_handle: bool) -> None:
    sums, (stream, _), (_, current) = halocline.compile(SUMS), new_stream(gpu), new_stream(gpu)
    handle = stream.ptr if hasattr(stream, "ptr") else stream.cuda_stream
    values = random(*SHAPE).round(0)
    with current:
        u, v = gpu.put(values), gpu.put(np.zeros_like(values[1:]))
        sums(u, v)
        delay(u[::2])
        sums(u, v, stream=handle if as_handle else stream)
    stream.synchronize()
    values[::2] += 200
    assert_array_equal(gpu.get(v), np.diff(values.cumsum(2), axis=0))


def test_streams_have_temporaries_of_their_own(gpu: Library) -> None:
    sums, jobs = halocline.compile(SUMS), []
    for seed in range(4):
        values, (stream, current) = random(65, 64, 300, seed=seed), new_stream(gpu)
        with current:
            jobs.append((values, gpu.put(values), gpu.put(np.zeros_like(values[1:])), stream))
    for _ in range(20):
        for _, u, v, stream in jobs:
            sums(u, v, stream=stream)
    for values, _, v, stream in jobs:
        stream.synchronize()
        assert_array_equal(gpu.get(v), np.diff(values.cumsum(2), axis=0))


def test_a_call_may_be_captured_in_a_graph(gpu: Library) -> None:
    sums, values = halocline.compile(SUMS), random(9, 8, 7)
    u, v = gpu.put(values), gpu.put(np.zeros_like(values[1:]))
    sums(u, v)
    v *= 0
    assert not gpu.get(v).any()
    if gpu.module.__name__ == "cupy":
        with new_stream(gpu)[0] as stream:
            stream.begin_capture()
            sums(u, v)
            replay = stream.end_capture().launch
    else:
        graph = gpu.module.cuda.CUDAGraph()
        with gpu.module.cuda.graph(graph):
            sums(u, v)
        replay = graph.replay
    assert not gpu.get(v).any()
    replay()
    assert_array_equal(gpu.get(v), np.diff(values.cumsum(2), axis=0))


def test_all_arrays_must_be_in_one_place(gpu: Library) -> None:
    with pytest.raises(halocline.ArgumentError, match="on the host, but the arrays before it"):
        halocline.compile(SUMS)(gpu.put(random(3, 2, 2)), np.zeros((2, 2, 2)))


class Foreign:
    """An array of an unknown library, such as JAX, that exposes only the given protocol."""

    def __init__(self, array: Any, protocol: str) -> None:
        self.array, self.protocol = array, protocol

    def __getattr__(self, name: str) -> Any:
        if self.protocol not in name:
            raise AttributeError(name)
        return getattr(self.array, name)


@pytest.mark.parametrize("protocol", ["dlpack", "cuda_array_interface"])
def test_a_foreign_array_is_held_and_then_let_go(gpu: Library, protocol: str) -> None:
    sums, values, freed = halocline.compile(SUMS), random(*SHAPE), threading.Event()
    u, v = gpu.put(values), gpu.put(np.zeros_like(values[1:]))
    weakref.finalize(u, freed.set)
    sums(Foreign(u, protocol), Foreign(v, protocol))
    del u
    assert_array_equal(gpu.get(v), np.diff(values.cumsum(2), axis=0))
    assert freed.wait(30)
