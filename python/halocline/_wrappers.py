"""Arrays that cannot be borrowed as they are: masked ones, xarray's, and those of ctypes."""

import sys
from typing import Any, NamedTuple


class Label(NamedTuple):
    """What a `DataArray` says of one axis of its field."""

    field: str
    axis: str
    dimension: object
    rises: bool | None
    """Whether its coordinate rises or falls, if it has one that does either."""


class Unwrapper:
    """Finds the bare arrays of one call, and refuses labels that contradict their use."""

    def __init__(self) -> None:
        self.labels: list[Label] = []
        self.masked_outputs: list[tuple[Any, Any]] = []
        """Each masked array that is written, with the copy that stands in for it."""

    def unwrap(self, array: Any, field: str, axes: str, is_written: bool) -> object:
        """The array that the kernels are to use for a field."""
        if (xarray := sys.modules.get("xarray")) and isinstance(
            array, xarray.DataArray | xarray.Variable
        ):
            for axis, dimension in zip(axes, array.dims, strict=False):
                self.add(Label(field, axis, dimension, _rises(array, dimension)))
            # A lazy array has no memory yet, and an output must keep what it gets.
            variable = getattr(array, "variable", array)
            array = (variable.load() if is_written else variable.compute()).data
        if (masks := sys.modules.get("numpy.ma")) and isinstance(array, masks.MaskedArray):
            return self.unmask(array, is_written)
        if (ctypes := sys.modules.get("ctypes")) and isinstance(array, ctypes.Array):
            # Its own buffer leaves out the strides.
            return memoryview(array)
        return array

    def add(self, own: Label) -> None:
        """Arrays are taken by position, so their labels must agree with that and with each other."""
        advice = "or pass `.data` to go by position"
        if str(own.dimension).lower() in {"i", "j", "k"} - {own.axis}:
            raise ValueError(
                f"its dimension `{own.dimension}` stands where the field has {own.axis}; "
                f"use `.transpose`, {advice}"
            )
        for other in self.labels:
            if own.dimension == other.dimension and own.axis != other.axis:
                if _is_named(own.dimension):
                    raise ValueError(
                        f"the dimension `{own.dimension}` is its {own.axis}, but the {other.axis} "
                        f"of `{other.field}`; use `.transpose`, {advice}"
                    )
            elif own.axis == other.axis and {own.rises, other.rises} == {True, False}:
                ways = ("falls", "rises")
                raise ValueError(
                    f"along {own.axis} its `{own.dimension}` {ways[bool(own.rises)]}, but the "
                    f"`{other.dimension}` of `{other.field}` {ways[bool(other.rises)]}; "
                    f"use `.sortby`, {advice}"
                )
        self.labels.append(own)

    def unmask(self, array: Any, is_written: bool) -> object:
        """Kernels know what is missing as NaN."""
        if array.dtype.kind != "f":
            if array.mask.any():
                raise ValueError(
                    f"it has masked points, but {array.dtype} has no NaN; use `.filled`"
                )
            return array.data
        if not (array.flags.writeable if is_written else array.mask.any()):
            return array.data
        filled = array.data.copy(order="K")
        sys.modules["numpy"].copyto(filled, float("nan"), where=array.mask)
        if is_written:
            self.masked_outputs.append((array, filled))
        return filled

    def write_back(self) -> None:
        """Gives each masked output its results, with a mask wherever they are NaN."""
        for array, results in self.masked_outputs:
            numpy = sys.modules["numpy"]
            missing = numpy.isnan(results)
            # What was missing and still is keeps its fill value.
            numpy.copyto(array.data, results, where=~(missing & array.mask))
            array.mask = missing


def _is_named(dimension: object) -> bool:
    """xarray calls the dimensions that were given no name `dim_0`, `dim_1` and so on."""
    return not str(dimension).startswith("dim_")


def _rises(array: Any, dimension: object) -> bool | None:
    index = getattr(array, "indexes", {}).get(dimension)
    if index is None or index.is_monotonic_increasing == index.is_monotonic_decreasing:
        return None
    return bool(index.is_monotonic_increasing)
