"""Finds the CUDA stream of a call, without importing any array library."""

import operator
import sys
from typing import Any


def choose(stream: Any, array: object, device: int) -> int:
    """The handle of `stream`, or else of the stream that is current in the library of `array`."""
    if stream is None:
        stream = _current(array, device)
    # Those of CuPy and of PyTorch, and then the protocol that all are coming to.
    for attribute in ("ptr", "cuda_stream"):
        if (handle := getattr(stream, attribute, None)) is not None:
            return int(handle)
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    if hasattr(stream, "__index__"):
        return operator.index(stream)
    raise TypeError(f"`stream` needs a stream or its handle, not a `{type(stream).__name__}`")


def _current(array: object, device: int) -> object:
    if (cupy := sys.modules.get("cupy")) and isinstance(array, cupy.ndarray):
        return cupy.cuda.get_current_stream(device)
    if (torch := sys.modules.get("torch")) and isinstance(array, torch.Tensor):
        return torch.cuda.current_stream(device)
    return 0
