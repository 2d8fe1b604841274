from collections.abc import Callable, Sequence
from os import PathLike
from pathlib import Path
from types import CodeType
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, final, overload

__all__ = [
    "VERSION",
    "Frozen",
    "Procedure",
    "Profiler",
    "Program",
    "Report",
    "Unwatched",
    "begin",
    "can_watch",
    "compilations",
    "compile_ahead",
    "defer",
    "end",
    "flush",
    "fortran_bundle",
    "is_fusing",
    "on_instruction",
    "on_start",
    "read_number",
    "set_trace",
    "wait_in_turn",
]

_P = ParamSpec("_P")
_R = TypeVar("_R")
_S = TypeVar("_S")
_Q = ParamSpec("_Q")

VERSION: str

@final
class Program:
    def __new__(
        cls,
        path: str | PathLike[str],
        text: str | None,
        entry: str | None,
        domain: Sequence[int] | None,
        is_single: bool | None,
        fast_math: bool,
        steps: int | None = None,
        pipeline: str | None = None,
        schedule: tuple[str, str | None] | None = None,
        on_vulkan: bool = False,
        constants: Sequence[tuple[str, str]] = ...,
        derivative: tuple[bool, Sequence[str] | None, int | None] | None = None,
    ) -> Self: ...
    def __reduce__(self) -> tuple[type[Self], tuple[Any, ...]]: ...
    @property
    def name(self) -> str: ...
    @property
    def parameters(
        self,
    ) -> list[
        tuple[str, str, str | None, list[int], bool, bool, float | None, str | None, str | None]
    ]: ...
    def shapes(self, domain: Sequence[int] | None) -> tuple[list[int], list[list[int]]]: ...
    def halos(self, domain: Sequence[int] | None) -> list[list[list[int]] | None]: ...

@final
class Frozen:
    """A stencil with fixed origins and a fixed domain, as returned by `Stencil.freeze`."""

    def __new__(
        cls,
        program: Program,
        origins: Sequence[Sequence[int] | None],
        domain: Sequence[int] | None,
    ) -> Self: ...
    def __call__(self, /, *args: object, stream: object = None, **kwargs: object) -> None:
        """Runs the stencil, as `Stencil.__call__` does."""
    def _call_unless_aliased(self, args: tuple[object, ...]) -> list[tuple[int, int]]: ...
    def _text(
        self, level: str, target: str | None, args: tuple[object, ...], kwargs: dict[str, object]
    ) -> str: ...
    def _tune(
        self, seconds: float, args: tuple[object, ...], kwargs: dict[str, object]
    ) -> tuple[str, float, float, int, Path | None]: ...
    def _explain(
        self, target: str | None, args: tuple[object, ...], kwargs: dict[str, object]
    ) -> str: ...

@final
class Procedure:
    def __new__(
        cls,
        bundle: str,
        entry: str | None,
        is_single: bool | None,
        fast_math: bool,
        steps: int | None,
        pipeline: str | None,
        schedule: tuple[str, str | None] | None,
        on_vulkan: bool,
        derivative: tuple[bool, Sequence[str] | None, int | None] | None,
    ) -> Self: ...
    @property
    def name(self) -> str: ...
    @property
    def arguments(self) -> list[str]: ...
    @property
    def variables(self) -> list[tuple[str, str, int]]: ...
    def run(self, given: Sequence[tuple[object, Sequence[int]]], stream: object) -> None: ...
    def text(
        self, level: str | None, target: str | None, given: Sequence[tuple[object, Sequence[int]]]
    ) -> str: ...

@final
class Profiler:
    def __new__(cls, columns: Sequence[int] | None) -> Self: ...
    def start(self) -> None: ...
    def stop(self) -> None: ...
    def rows(self) -> list[tuple[str, int, float, float, int]]: ...
    def stops(self) -> list[tuple[str, int]]: ...
    @staticmethod
    def probe(path: str | PathLike[str]) -> None: ...
    def save(self, path: str | PathLike[str]) -> None: ...

@final
class Report:
    def explain(self, group: int | None) -> str: ...

@final
class Unwatched(Generic[_P, _R]):
    @property
    def __wrapped__(self) -> Callable[_P, _R]: ...
    def __new__(cls, function: Callable[_P, _R]) -> Self: ...
    def __call__(self, /, *args: _P.args, **kwargs: _P.kwargs) -> _R: ...
    @overload
    def __get__(self, instance: None, owner: type | None = None, /) -> Self: ...
    @overload
    def __get__(
        self: Unwatched[Concatenate[_S, _Q], _R], instance: _S, owner: type | None = None, /
    ) -> Callable[_Q, _R]: ...

def compilations() -> int: ...
def compile_ahead(
    path: str | PathLike[str], target: str, arch: str | None, growth: Sequence[int]
) -> Report: ...
def fortran_bundle(
    path: str | PathLike[str],
    text: str | None,
    include: Sequence[str | PathLike[str]],
    defines: Sequence[str],
    exact_sums: bool,
) -> str | None: ...
def is_fusing() -> bool: ...
def read_number(array: object, stream: object) -> float | int | bool: ...
def begin() -> None: ...
def end() -> Report: ...
def flush(why: str) -> None: ...
def defer(work: Callable[[], object], arrays: Sequence[object]) -> None: ...
def wait_in_turn(wait: Callable[[], object]) -> None: ...
def can_watch() -> bool: ...
def on_start(
    set_events: Callable[[CodeType, int], None],
    events: int,
    code: CodeType,
    _offset: int,
    _exception: object = None,
) -> None: ...
def on_instruction(code: CodeType, offset: int) -> object: ...
def set_trace(is_on: bool) -> None: ...
