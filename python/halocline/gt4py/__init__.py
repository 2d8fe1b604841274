"""Registers the GT4Py backends `halocline:cpu` and `halocline:gpu`.

    GTScript ─GT4Py─► OIR ─_translate─► `.stencil` text ─_launch─► halocline.compile

The decorator stops at the text, which `_backend` keeps in GT4Py's cache as part of the stencil's
module. Kernels are made at the first call, for its domain and arrays.
"""

from . import _backend as _backend
from ._inspect import explain, text
from ._tuning import tuning

__all__ = ["explain", "text", "tuning"]
