"""Unwraps arrays whose buffer cannot be used directly: masked, xarray and ctypes arrays."""

import sys
from typing import Any, NamedTuple


class Label(NamedTuple):
    """The xarray dimension that a `DataArray` has at one axis of its field."""

    field: str
    axis: str
    dimension: object
    rises: bool | None
    """Whether the dimension's coordinate increases. `None` if it has no monotonic coordinate."""


class Unwrapper:
    """Unwraps the arrays of one call, and refuses dimension labels that contradict each other."""

    def __init__(self) -> None:
        self.labels: list[Label] = []
        self.masked_outputs: list[tuple[Any, Any]] = []
        """Each masked array that is written, with the copy that stands in for it."""

    def unwrap(self, array: Any, field: str, axes: str, is_written: bool) -> object:
        """Returns the plain array that the kernels should use for `field`."""
        if (xarray := sys.modules.get("xarray")) and isinstance(
            array, xarray.DataArray | xarray.Variable
        ):
            for axis, dimension in zip(axes, array.dims, strict=False):
                self.add(Label(field, axis, dimension, _rises(array, dimension)))
            # A lazy array has no memory yet. An output is loaded in place, so that it keeps the
            # results.
            variable = getattr(array, "variable", array)
            array = (variable.load() if is_written else variable.compute()).data
        if (masks := sys.modules.get("numpy.ma")) and isinstance(array, masks.MaskedArray):
            return self.unmask(array, is_written)
        if (ctypes := sys.modules.get("ctypes")) and isinstance(array, ctypes.Array):
            # A ctypes array's own buffer omits the strides, which a memoryview supplies.
            return memoryview(array)
        return array

    def add(self, own: Label) -> None:
        """Records a label, and refuses one that suggests a transposed or reversed array.

        Dimensions are matched to axes by position, so labels only serve as a check.
        """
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
        """Returns the data of a masked array, as a copy with NaN at masked points if need be."""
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
        """Copies the results into each masked output, and masks the points that are NaN."""
        for array, results in self.masked_outputs:
            numpy = sys.modules["numpy"]
            missing = numpy.isnan(results)
            # A point that was masked and is still missing keeps its fill value.
            numpy.copyto(array.data, results, where=~(missing & array.mask))
            array.mask = missing


def _is_named(dimension: object) -> bool:
    """Whether the user named the dimension. xarray's defaults are `dim_0`, `dim_1` and so on."""
    return not str(dimension).startswith("dim_")


def _rises(array: Any, dimension: object) -> bool | None:
    index = getattr(array, "indexes", {}).get(dimension)
    if index is None or index.is_monotonic_increasing == index.is_monotonic_decreasing:
        return None
    return bool(index.is_monotonic_increasing)
