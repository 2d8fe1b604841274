"""A GT4Py stencil's profile, text and explanation."""

import gt4py.storage
import numpy as np
import pytest
from gt4py.cartesian.gtscript import PARALLEL, Field, computation, interval, lazy_stencil, stencil

import halocline
import halocline.gt4py


def difference(q: Field[float], d: Field[float]):
    with computation(PARALLEL), interval(...):
        d = q[1, 0, 0] - q  # noqa: F841


def lookup(q: Field[float], shift: Field[int], d: Field[float]):
    with computation(PARALLEL), interval(...):
        d = q[0, 0, shift]  # noqa: F841


def test_plain_and_frozen_calls_share_a_row(backend):
    built = stencil(backend, difference)
    q, d = (gt4py.storage.ones((9, 4, 3), backend=backend) for _ in range(2))
    frozen = built.freeze(origin={"q": (0, 0, 0), "d": (0, 0, 0)}, domain=(4, 4, 3))
    with halocline.Profile() as profile:
        built(q, d, origin=(0, 0, 0), domain=(8, 4, 3))
        frozen(q=q, d=d)
        frozen(q=q, d=q)
    assert [(row.name, row.calls) for row in profile.rows()] == [("difference", 3)]


def test_the_text_computes_what_the_stencil_does():
    built = stencil("halocline:cpu", difference)
    text = halocline.gt4py.text(built)
    q, d = np.arange(5.0).reshape(5, 1, 1) ** 2, np.zeros((4, 1, 1))
    halocline.compile(text)(q, d)
    assert d.ravel().tolist() == [1, 3, 5, 7]
    assert halocline.gt4py.text(lazy_stencil("halocline:cpu", difference)) == text


def test_explain_has_the_stencils_arithmetic():
    built = stencil("halocline:cpu", difference, math="fast")
    assert "on 8x4x3, for cpu with fast math" in halocline.gt4py.explain(built, (8, 4, 3))
    assert "for cuda" in halocline.gt4py.explain(built, (8, 4, 3), target="cuda")


def test_computed_levels_need_a_domain():
    built = stencil("halocline:cpu", lookup)
    with pytest.raises(halocline.ArgumentError, match="needs a `domain`"):
        halocline.gt4py.text(built)
    assert "lookup on 8x4x3" in halocline.gt4py.explain(built, (8, 4, 3))


def test_another_backend_is_refused():
    with pytest.raises(halocline.ArgumentError, match="whose backend is"):
        halocline.gt4py.text(stencil("numpy", difference))


def double(q: Field[float]):
    with computation(PARALLEL), interval(...):
        q = 2 * q


def test_steps_and_a_pipeline_reach_the_compiler(backend):
    built = stencil(backend, double, steps=5, pipeline="cse")
    q = gt4py.storage.ones((4, 3, 2), backend=backend)
    with halocline.Profile() as profile:
        built(q)
    assert (q == 32).all()
    assert profile.rows()[0].launches >= 5


def test_a_schedule_is_read_at_the_first_call(backend, tmp_path):
    (path := tmp_path / "bad.toml").write_text("version = 1\n[stage.nothing]\nkeep = 'memory'\n")
    built = stencil(backend, double, schedule=path)
    with pytest.raises(halocline.CompileError, match="nothing"):
        built(gt4py.storage.ones((4, 3, 2), backend=backend))


def test_calls_are_tuned_once_and_still_run(backend):
    built, q = stencil(backend, double), gt4py.storage.ones((16, 5, 2), backend=backend)
    with halocline.gt4py.tuning(seconds=0.1) as found:
        built(q)
        built(q)
    [(name, tuning)] = found
    assert (name, tuning.path.exists()) == ("double", True)
    assert (q == 4).all()
