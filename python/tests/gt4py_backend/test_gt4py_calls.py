"""Tests the ways to call a GT4Py stencil, and the errors of a call."""

# ruff: noqa: F841  # GTScript assigns its arguments

import inspect

import numpy as np
import pytest
from gt4py.cartesian import gtscript
from gt4py.cartesian.gtc.passes.oir_pipeline import DefaultPipeline
from gt4py.cartesian.gtscript import FORWARD, IJ, PARALLEL, Field, computation, interval
from gt4py.storage.cartesian.utils import cpu_copy
from trial import DOMAIN, ORIGIN, agree, assert_same_bits, draw, run, stored

import halocline

Real = Field[np.float64]


def slope(q: Real, dx: Field[IJ, float], out: Real, spare: Real = None, *, scale: float = 2.0):
    with computation(PARALLEL), interval(...):
        out = scale * (q[1, 0, 0] - q) / dx


def line_of(definition, text):
    lines, first = inspect.getsourcelines(definition)
    return first + next(n for n, line in enumerate(lines) if text in line)


def test_each_field_has_its_origin(backend):
    for origin in ({"q": (0, 1, 2), "dx": (4, 0), "_all_": ORIGIN}, {"q": (5, 4, 0)}):
        agree(backend, slope, origin=origin)


def test_one_stencil_serves_many_domains(backend):
    for domain in (DOMAIN, (2, 3, 1), DOMAIN):
        agree(backend, slope, domain=domain)


def test_frozen_stencils_and_run(backend):
    stencil = gtscript.stencil(backend, slope)
    arrays = draw(stencil)
    del arrays["spare"]
    expected = run(gtscript.stencil("numpy", slope), arrays, scale=0.5)
    origin = {"q": ORIGIN, "dx": ORIGIN[:2], "out": list(ORIGIN), "spare": ORIGIN}

    def as_ndsl_does(**arguments):
        stencil.run(_origin_=origin, _domain_=DOMAIN, exec_info=None, **arguments)

    for call in (stencil.freeze(origin=origin, domain=DOMAIN), as_ndsl_does):
        copies = stored(stencil, arrays)
        call(**copies, spare=None, scale=0.5)
        assert_same_bits({name: cpu_copy(array) for name, array in copies.items()}, expected)


def test_an_empty_domain_does_nothing(backend):
    stencil = gtscript.stencil(backend, slope)
    arrays = draw(stencil)
    assert_same_bits(run(stencil, arrays, domain=(4, 0, 4), validate_args=False), arrays)


@pytest.mark.filterwarnings("ignore:The layout of the field")
def test_arrays_of_any_layout(backend):
    stencil = gtscript.stencil(backend, slope)
    arrays = draw(stencil)
    expected = run(stencil, arrays)
    copies = {name: array.copy(order="C") for name, array in stored(stencil, arrays).items()}
    stencil(**copies, origin=ORIGIN, domain=DOMAIN)
    assert_same_bits({name: cpu_copy(array) for name, array in copies.items()}, expected)


def test_one_array_for_two_fields(backend):
    def twice(source: Real, target: Real, echo: Real):
        with computation(PARALLEL), interval(...):
            target = source[1, 0, 0] + source[-1, 0, 0]
            echo = source

    stencil = gtscript.stencil(backend, twice)
    arrays = draw(stencil)
    copies = stored(stencil, arrays)
    inside = (slice(3, 12), slice(2, 8), slice(1, 8))
    stencil(**copies, origin=ORIGIN, domain=DOMAIN)
    np.testing.assert_array_equal(cpu_copy(copies["echo"])[inside], arrays["source"][inside])

    stencil(copies["source"], copies["source"], copies["echo"], origin=ORIGIN, domain=DOMAIN)
    sums = np.roll(arrays["source"], 1, 0) + np.roll(arrays["source"], -1, 0)
    for name in ("source", "echo"):
        np.testing.assert_array_equal(cpu_copy(copies[name])[inside], sums[inside])


def test_one_array_for_two_fields_between_sweeps(backend):
    def shift(source: Real, target: Real, other: Real):
        with computation(FORWARD), interval(...):
            other = 1.0
        with computation(PARALLEL), interval(...):
            target = source[0, 0, -1]
        with computation(FORWARD), interval(...):
            other += 1.0

    stencil, results = gtscript.stencil(backend, shift), []
    for each in (stencil, gtscript.stencil("numpy", shift)):
        q, _, other = stored(each, draw(stencil)).values()
        each(q, q, other, origin=ORIGIN, domain=DOMAIN)
        results.append({"q": cpu_copy(q)})
    assert_same_bits(*results)


class Subclass(np.ndarray):
    pass


class Wrapper:
    def __init__(self, array):
        self.__array_interface__ = array.__array_interface__


def echo(a: Real, out: Real):
    with computation(PARALLEL), interval(...):
        out = a + 1.0
        out = out + a


def both(a: Real, out: Real):
    with computation(PARALLEL), interval(...):
        a = a + 1.0
        out = out * 3.0


# Ways to pass one array as two fields. Each gives both arguments, then their origins along i.
PAIRS = {
    "subclass": lambda q: (*[q.view(Subclass)] * 2, 1, 1),
    "wrapper": lambda q: (*[Wrapper(q)] * 2, 1, 1),
    "view": lambda q: (q, q[...], 1, 1),
    "slice": lambda q: (q[1:3], q, 0, 1),
    "level": lambda q: (q[:, :, 0][:, :, None], q, 1, 1),
    "apart": lambda q: (q, q, 0, 2),
}


@pytest.mark.filterwarnings("ignore:The layout of the field")
@pytest.mark.parametrize("definition", [echo, both])
def test_aliases_are_told_by_their_memory(definition):
    stencils = [gtscript.stencil(backend, definition) for backend in ("halocline:cpu", "numpy")]
    for name, pair in PAIRS.items():
        results = [np.arange(24.0).reshape(4, 3, 2) for _ in stencils]
        for stencil, q in zip(stencils, results, strict=True):
            a, out, i, other = pair(q)
            stencil(a, out, origin={"a": (i, 0, 0), "out": (other, 0, 0)}, domain=(2, 3, 1))
        np.testing.assert_array_equal(*results, name)


@pytest.mark.filterwarnings("ignore:The layout of the field")
def test_the_widest_array_serves_for_aliases():
    def cross(out: Real, a: Real, b: Real):
        with computation(PARALLEL), interval(...):
            out = a[1, 0, 0] + b[0, 1, 0]

    origin, q = dict.fromkeys(["out", "a", "b"], (0, 0, 0)), np.arange(9.0).reshape(3, 3, 1)
    call = gtscript.stencil("halocline:cpu", cross).freeze(origin=origin, domain=(2, 2, 1))
    expected = q[1:, :2] + q[:2, 1:]
    call(out=q[:2, :2], a=q[:, :2], b=q)
    np.testing.assert_array_equal(q[:2, :2], expected)
    with pytest.raises(halocline.ArgumentError, match="`out` and `a` and `b` are one field"):
        call(out=q[:2, :2], a=q[:, :2], b=q[:2])
    with pytest.raises(halocline.ArgumentError, match="`a` has 2 points along i"):
        call(out=q, a=q[:2], b=q)
    with pytest.raises(halocline.ArgumentError, match="`out` is an output, but .* read-only"):
        call(out=np.broadcast_to(q, q.shape), a=q, b=q)


def test_the_clamp_follows_the_array(backend):
    def last(q: Real, out: Real, *, far: int):
        with computation(PARALLEL), interval(...):
            out = q[0, 0, far]

    stencil = gtscript.stencil(backend, last)
    for levels in (3, 5):
        arrays = {"q": np.arange(levels, dtype=float).reshape(1, 1, -1), "out": np.ones((1, 1, 2))}
        out = run(stencil, arrays, far=99, origin=(0, 0, 0), domain=(1, 1, 2))["out"]
        assert (out == levels - 1).all()


def test_exec_info_and_build_info(backend):
    built, info = {}, {"__aggregate_data": True}
    stencil = gtscript.stencil(backend, slope, build_info=built)
    for _ in range(2):
        run(stencil, draw(stencil), exec_info=info)
    assert info["domain"] == DOMAIN
    assert info["call_start_time"] < info["run_start_time"] < info["run_end_time"]
    assert info[type(stencil).__name__]["ncalls"] == 2
    assert min(built["parse_time"], built["codegen_time"], built["module_time"]) > 0


@pytest.mark.filterwarnings("error:Unknown options")
def test_the_options_of_ndsl_are_taken(backend):
    options = {"oir_pipeline": DefaultPipeline(), "format_source": False, "name": "model.slope"}
    stencil = gtscript.stencil(backend, slope, **options)
    expected = run(gtscript.stencil("numpy", slope), draw(stencil))
    assert_same_bits(run(stencil, draw(stencil)), expected)


def test_a_frozen_call_still_checks_its_arrays(backend):
    stencil = gtscript.stencil(backend, slope)
    origin = {"q": (6, 0, 0), "dx": (0, 0), "out": (0, 0, 0), "spare": (0, 0, 0)}
    arrays = stored(stencil, draw(stencil))
    with pytest.raises(halocline.ArgumentError, match=r"test_gt4py_calls\.py:\d+: .*`q`"):
        stencil.freeze(origin=origin, domain=DOMAIN)(**arrays, scale=1.0)
    arrays["out"] = arrays["out"].astype(np.float32)
    with pytest.raises(halocline.ArgumentError, match="`out`"):
        stencil.freeze(origin=origin | {"q": ORIGIN}, domain=DOMAIN)(**arrays, scale=1.0)


@gtscript.function
def spin(x):
    turns = 0.0
    while x > 0.0:
        turns += 1.0
    return turns


def test_errors_point_at_the_python_line(backend):
    def endless(q: Real, out: Real):
        with computation(PARALLEL), interval(...):
            out = 0.0
            # This comment shifts the line numbers, although GT4Py's cache key ignores it.
            while q > 0.0:
                out += 1.0

    def through_a_function(q: Real, out: Real):
        with computation(PARALLEL), interval(...):
            out = 0.0
            out = out + spin(q)

    for definition, text in ((endless, "while q > 0.0:"), (through_a_function, "spin(q)")):
        stencil = gtscript.stencil(backend, definition)
        with pytest.raises(halocline.CompileError, match="would never end") as caught:
            run(stencil, draw(stencil))
        assert caught.value.line == line_of(definition, text)
        place, source = str(caught.value).splitlines()[:2]
        assert place.startswith(f"{__file__}:{caught.value.line}: ")
        assert source.endswith(text)


def test_decorators_do_not_move_the_lines_of_errors(backend):
    @gtscript.stencil(
        backend=backend,
    )
    def endless(q: Real, out: Real):
        with computation(PARALLEL), interval(...):
            while q > 0.0:
                out += 1.0

    @gtscript.stencil(backend=backend)
    def copy(q: Real, out: Real):
        with computation(PARALLEL), interval(...):
            out = q

    for stencil, text in ((endless, "while q > 0.0:"), (copy, "def copy(")):
        with pytest.raises(halocline.Error) as caught:
            run(stencil, draw(stencil), domain=(99, 1, 1), validate_args=False)
        assert caught.value.line == line_of(stencil.definition_func, text)
        assert text in str(caught.value)
