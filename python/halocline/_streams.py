"""The CUDA stream of a call, and the arrays that its kernels still use. It imports no array library."""

import functools
import operator
import queue
import sys
import threading
from typing import Any, Protocol


class Fence(Protocol):
    def wait(self) -> None:
        """Returns once the kernels of a call have ended."""


def choose(
    stream: Any, array: object, device: int, producer: int | None
) -> tuple[int, type | None]:
    """The handle of `stream`, or else of the stream that the library of `array` works in.

    With it comes the type of the arrays, if any, that are freed in the order of that stream.
    """
    if stream is not None:
        return _handle(stream), None
    if (cupy := sys.modules.get("cupy")) and isinstance(array, cupy.ndarray):
        return _handle(cupy.cuda.get_current_stream(device)), cupy.ndarray
    if (torch := sys.modules.get("torch")) and isinstance(array, torch.Tensor):
        return _handle(torch.cuda.current_stream(device)), torch.Tensor
    return producer or 0, None


def hold(arrays: list[object], fence: Fence) -> None:
    """Keeps `arrays` until `fence` is reached. JAX, for one, reuses their memory once they go."""
    _held().put((arrays, fence))


def _handle(stream: Any) -> int:
    # Those of CuPy and of PyTorch, and then the protocol that all are coming to.
    for attribute in ("ptr", "cuda_stream"):
        if (handle := getattr(stream, attribute, None)) is not None:
            return int(handle)
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    if hasattr(stream, "__index__"):
        return operator.index(stream)
    raise TypeError(f"`stream` needs a stream or its handle, not a `{type(stream).__name__}`")


@functools.cache
def _held() -> queue.SimpleQueue[tuple[list[object], Fence]]:
    """The queue of a thread that lets go of each call's arrays when its kernels have ended."""
    calls: queue.SimpleQueue[tuple[list[object], Fence]] = queue.SimpleQueue()

    def release() -> None:
        while True:
            arrays, fence = calls.get()
            fence.wait()
            del fence, arrays

    threading.Thread(target=release, name="halocline-arrays", daemon=True).start()
    return calls
