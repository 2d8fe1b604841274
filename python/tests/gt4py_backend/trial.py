"""Runs a definition on our backend and on one of GT4Py's own, with the same random arrays."""

from collections.abc import Callable
from typing import Any

import gt4py.storage
import numpy as np
from gt4py.cartesian import gtscript
from gt4py.storage.cartesian.utils import cpu_copy

Arrays = dict[str, Any]

DOMAIN = (9, 6, 7)
ORIGIN = (3, 2, 1)


def draw(stencil: Any, domain: tuple[int, ...] = DOMAIN) -> Arrays:
    """Random arrays for every field, with a halo of `ORIGIN` on each side. Integers: -3 to 3."""
    random, arrays = np.random.default_rng(8), {}
    sizes = {axis: size + 2 * halo for axis, size, halo in zip("IJK", domain, ORIGIN, strict=True)}
    for name, info in stencil.field_info.items():
        shape = [*(sizes[axis] for axis in info.axes), *info.data_dims]
        low, high = (0, 2) if info.dtype == bool else (-3, 4)
        is_float = info.dtype.kind == "f"
        values = random.uniform(-2, 2, shape) if is_float else random.integers(low, high, shape)
        arrays[name] = values.astype(info.dtype)
    return arrays


def stored(stencil: Any, arrays: Arrays) -> Arrays:
    """Copies `arrays` into storages with the layout of the stencil's backend."""

    def store(values: Any, info: Any) -> Any:
        data = range(len(info.data_dims))
        return gt4py.storage.from_array(
            values,
            values.dtype,
            backend=stencil.backend,
            aligned_index=[*(ORIGIN["IJK".index(axis)] for axis in info.axes), *(0 for _ in data)],
            dimensions=[*info.axes, *map(str, data)],
        )

    return {name: store(values, stencil.field_info[name]) for name, values in arrays.items()}


def run(stencil: Any, arrays: Arrays, **arguments: Any) -> Arrays:
    """Calls the stencil on copies of `arrays`, and returns the copies as NumPy arrays."""
    copies = stored(stencil, arrays)
    stencil(**copies, **{"origin": ORIGIN, "domain": DOMAIN} | arguments)
    return {name: cpu_copy(array) for name, array in copies.items()}


def assert_same_bits(actual: Arrays, expected: Arrays) -> None:
    for name, values in expected.items():
        np.testing.assert_array_equal(actual[name], values, name, strict=True)
        if values.dtype.kind == "f":
            signs = (np.signbit(each) & ~np.isnan(each) for each in (actual[name], values))
            assert np.array_equal(*signs), f"the signs of zeros in {name}"


def agree(
    backend: str,
    definition: Callable[..., None],
    *,
    reference: str = "numpy",
    options: dict[str, Any] | None = None,
    **arguments: Any,
) -> None:
    """Asserts that `backend` and `reference` report the same interface and give the same bits."""
    ours, theirs = (gtscript.stencil(b, definition, **options or {}) for b in (backend, reference))
    for description in ("field_info", "parameter_info", "domain_info"):
        assert getattr(ours, description) == getattr(theirs, description)
    arrays = draw(ours, arguments.get("domain", DOMAIN))
    expected = run(theirs, arrays, **arguments)
    assert any(not np.array_equal(arrays[name], expected[name]) for name in arrays)
    assert_same_bits(run(ours, arrays, **arguments), expected)
