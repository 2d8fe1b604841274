"""A common interface to the array libraries, and test programs with NumPy references."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

ROOT = Path(__file__).parents[2]
DIFFUSION = ROOT / "examples/diffusion.stencil"
TRIDIAGONAL = ROOT / "examples/tridiagonal.stencil"

SMOOTH = "stencil smooth(in u, weight, out v) { v = weight * (u[i-1] + u[i+1]) + u[k+1] }"

# A stencil that needs a temporary buffer, since it reads a sweep's result in another column.
SUMS = """stencil sums(in u, out v) {
    forward { at k = 0 { s = u }; at k in 1.. { s = s[k-1] + u } }
    v = s[i+1] - s
}"""


def smoothed(u: Array, weight: float) -> Array:
    result: Array = weight * (u[:-2, :, :-1] + u[2:, :, :-1]) + u[1:-1, :, 1:]
    return result


def diffused(u: Array, coeff: Array) -> Array:
    def limit(flux: Array, slope: Array) -> Array:
        return np.where(flux * slope > 0, 0, flux)

    mid = u[1:-1, 1:-1]
    lap = 4 * mid - (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
    fx = limit(np.diff(lap, axis=0), np.diff(mid, axis=0))[:, 1:-1]
    fy = limit(np.diff(lap, axis=1), np.diff(mid, axis=1))[1:-1]
    result: Array = u[2:-2, 2:-2] - coeff[..., None] * (fx[1:] - fx[:-1] + fy[:, 1:] - fy[:, :-1])
    return result


def solved(a: Array, b: Array, c: Array, d: Array) -> Array:
    upper, x = c / b, d / b
    for k in range(1, a.shape[2]):
        pivot = b[..., k] - a[..., k] * upper[..., k - 1]
        upper[..., k] = c[..., k] / pivot
        x[..., k] = (d[..., k] - a[..., k] * x[..., k - 1]) / pivot
    for k in reversed(range(a.shape[2] - 1)):
        x[..., k] -= upper[..., k] * x[..., k + 1]
    return x


def random(*shape: int, seed: int = 0, dtype: str = "float64") -> Array:
    return np.random.default_rng(seed).uniform(1, 2, shape).astype(dtype)


class OnlyDLPack:
    """Wraps a NumPy array, and exposes DLPack but not the buffer protocol."""

    def __init__(self, array: Array) -> None:
        self.array = array

    def __getitem__(self, index: Any) -> Any:
        return type(self)(self.array[index])

    def swapaxes(self, first: int, second: int) -> Any:
        return type(self)(self.array.swapaxes(first, second))

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.array.__dlpack_device__()

    def __dlpack__(self, **options: Any) -> Any:
        return self.array.__dlpack__(**options)


class OldDLPack(OnlyDLPack):
    """Wraps a NumPy array, and exposes only the unversioned DLPack protocol."""

    def __dlpack__(self, stream: None = None) -> Any:  # type: ignore[override]
        return self.array.__dlpack__()


@dataclass
class Library:
    put: Callable[[Array], Any]
    """Copies a NumPy array into this library, in C order."""
    get: Callable[[Any], Array]
    module: Any = None
    has_negative_strides: bool = True


def _cupy() -> Library:
    import cupy

    cupy.zeros(1)
    return Library(lambda array: cupy.array(array, order="C"), cupy.asnumpy, cupy)


def _torch(device: str) -> Library:
    import torch

    torch.zeros(1, device=device)
    return Library(
        lambda array: torch.from_numpy(array.copy()).to(device),
        lambda tensor: tensor.cpu().numpy(),
        torch,
        has_negative_strides=False,
    )


LIBRARIES: dict[str, Callable[[], Library]] = {
    "numpy": lambda: Library(lambda array: array.copy(), np.asarray),
    "dlpack": lambda: Library(lambda array: OnlyDLPack(array.copy()), lambda held: held.array),
    "old-dlpack": lambda: Library(lambda array: OldDLPack(array.copy()), lambda held: held.array),
    "torch-cpu": lambda: _torch("cpu"),
    "cupy": _cupy,
    "torch-cuda": lambda: _torch("cuda"),
}
