"""Tangents and adjoints from Python, and as operations of PyTorch and JAX."""

import pickle
import runpy
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from libraries import DIFFUSION, ROOT, SMOOTH, TRIDIAGONAL, Array, random, smoothed

import halocline

SHALLOW_WATER = ROOT / "examples/shallow_water.stencil"
DECAY = """stencil decay(inout q[i], rate, out total[], out count[]: i32) {
    at i in 1.. { q *= exp(-rate * q[i-1]) }
    total = sum(q * q)
    count = 1
}"""


def product(left: dict[str, Any], right: dict[str, Any]) -> float:
    return sum(float(np.vdot(left[name], right[name])) for name in left)


def test_jvp_is_the_derivative_and_changes_no_argument() -> None:
    u, d_u = random(6, 3, 4), random(6, 3, 4, seed=1)
    arguments = {"u": u.copy(), "weight": 0.5}
    outputs, slopes = halocline.jvp(halocline.compile(SMOOTH), arguments, {"u": d_u, "weight": 2.0})
    assert np.array_equal(outputs["v"], smoothed(u, 0.5))
    expected = smoothed(d_u, 0.5) + 2 * (smoothed(u, 1) - smoothed(u, 0))
    np.testing.assert_allclose(slopes["v"], expected, rtol=1e-14)
    assert np.array_equal(arguments["u"], u)


@pytest.mark.parametrize("steps", [None, 7])
def test_vjp_is_the_transpose_of_jvp(steps: int | None) -> None:
    stencil = halocline.compile(SHALLOW_WATER, steps=steps)
    state, tangents, seeds = (
        {name: random(9, 8, seed=3 * n + m) - 1.5 for m, name in enumerate("huv")} for n in range(3)
    )
    before = {name: each.copy() for name, each in (state | {"seed": seeds["h"]}).items()}
    outputs, pull_back = halocline.vjp(stencil, state, checkpoints=2)
    same, slopes = halocline.jvp(stencil, state, tangents)
    assert all(np.array_equal(outputs[name], same[name]) for name in "huv")
    assert product(seeds, slopes) == pytest.approx(product(tangents, pull_back(seeds)), rel=1e-12)
    assert all(
        np.array_equal(before[n], each) for n, each in (state | {"seed": seeds["h"]}).items()
    )


def test_a_gradient_is_zero_beyond_the_points_that_are_read() -> None:
    arguments = {"u": random(9, 5, 6), "weight": 0.5, "v": random(9, 5, 6, seed=1)}
    _, pull_back = halocline.vjp(
        halocline.compile(SMOOTH), arguments, origin=(2, 1, 1), domain=(4, 3, 2)
    )
    found = pull_back({"v": np.ones((9, 5, 6))})
    u, v = np.zeros((9, 5, 6)), np.ones((9, 5, 6))
    u[1:5, 1:4, 1:3] += 0.5
    u[3:7, 1:4, 1:3] += 0.5
    u[2:6, 1:4, 2:4] += 1
    v[2:6, 1:4, 1:3] = 0
    assert np.array_equal(found["u"], u) and np.array_equal(found["v"], v)


def test_masks_and_labels_count_as_in_a_call() -> None:
    scale = halocline.compile("stencil scale(inout q[i, j], in c[i, j]) { q *= c }")
    q, ones = np.ma.masked_equal([[2.0, -999.0]], -999.0), np.ones((1, 2))
    outputs, slopes = halocline.jvp(scale, {"q": q, "c": 3 * ones}, {"c": ones})
    assert outputs["q"].tolist() == [[6.0, None]] and q.tolist() == [[2.0, None]]
    np.testing.assert_array_equal(slopes["q"], [[2.0, np.nan]])

    xarray = pytest.importorskip("xarray")
    crossed = {
        name: xarray.DataArray(random(2, 2), dims=dims)
        for name, dims in [("q", ("y", "x")), ("c", ("x", "y"))]
    }
    with pytest.raises(halocline.ArgumentError, match="dimension"):
        halocline.vjp(scale, crossed)


def test_none_is_an_omitted_argument() -> None:
    arguments = {"u": random(4, 2, 2), "weight": 0.5}
    seeds = {"v": random(2, 2, 1)}
    found, expected = (
        halocline.vjp(halocline.compile(SMOOTH), own)[1](seeds)
        for own in (arguments | {"v": None}, arguments)
    )
    np.testing.assert_equal(found, expected)


def test_an_adjoint_is_a_stencil_that_can_be_pickled() -> None:
    adjoint = pickle.loads(pickle.dumps(halocline.compile(SMOOTH).adjoint(["weight"])))
    assert [each.name for each in adjoint.parameters] == ["u", "weight", "v", "d_weight", "d_v"]
    u, d_weight = random(4, 1, 2), np.zeros(())
    adjoint(u, 0.5, None, d_weight, np.ones((2, 1, 1)))
    assert d_weight == pytest.approx(u[:, 0, 0].sum(), rel=1e-15)


def test_bad_requests_are_named() -> None:
    stencil, arguments = halocline.compile(SMOOTH), {"u": random(4, 2, 2), "weight": 1.0}
    with pytest.raises(halocline.CompileError, match="`wieght`, which is no parameter"):
        stencil.tangent(["wieght"])
    with pytest.raises(halocline.ArgumentError, match="cannot be derived again"):
        stencil.tangent().adjoint()
    with pytest.raises(halocline.ArgumentError, match="`u` has a cotangent, but is no output"):
        halocline.vjp(stencil, arguments)[1]({"u": arguments["u"]})
    with pytest.raises(halocline.ArgumentError, match=r"`d_u` needs the shape \(4, 2, 2\)"):
        halocline.jvp(stencil, arguments, {"u": random(6, 2, 2)})


def test_the_example_recovers_the_start(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    found = runpy.run_path(str(ROOT / "examples/assimilate.py"))
    assert np.linalg.norm(found["start"] - found["truth"]) < 0.1 * np.linalg.norm(found["truth"])


def cases() -> list[tuple[halocline.Stencil, dict[str, Array]]]:
    """Stencils with halos and branches, with sweeps, with a reduction, and with time steps."""
    columns = {name: random(2, 2, 4, seed=n) for n, name in enumerate("abcd")}
    state = {name: random(4, 4, seed=n) - 1.5 for n, name in enumerate("huv")}
    return [
        (halocline.compile(DIFFUSION), {"u": random(7, 6, 1), "coeff": random(3, 2)}),
        (halocline.compile(TRIDIAGONAL), columns | {"b": columns["b"] + 4}),
        (halocline.compile(DECAY), {"q": random(5), "rate": np.array(0.3)}),
        (halocline.compile(SHALLOW_WATER, steps=3), state),
    ]


@pytest.mark.parametrize("case", range(4))
def test_pytorch_passes_gradcheck(case: int) -> None:
    torch = pytest.importorskip("torch", reason="optional, torch")
    from halocline.torch import wrap

    stencil, arguments = cases()[case]
    function = wrap(stencil)
    assert torch.autograd.gradcheck(
        lambda *values: function(**dict(zip(arguments, values, strict=True))),
        [torch.tensor(each, requires_grad=True) for each in arguments.values()],
        check_forward_ad=True,
    )


def test_pytorch_refuses_second_derivatives() -> None:
    torch = pytest.importorskip("torch", reason="optional, torch")
    from halocline.torch import wrap

    square = wrap(halocline.compile("stencil square(in q[i], out r[i]) { r = q * q }"))
    q = torch.tensor(random(3), requires_grad=True)
    cost = square(r=None, q=q).sum()
    (gradient,) = torch.autograd.grad(cost, q, create_graph=True)
    assert torch.equal(gradient, 2 * q)
    with pytest.raises(NotImplementedError, match="no second derivatives"):
        (cost + (gradient * gradient).sum()).backward()


def test_jax_gives_its_own_gradient_under_jit() -> None:
    jax = pytest.importorskip("jax", reason="optional, jax")
    from halocline.jax import wrap

    decay = wrap(halocline.compile(DECAY))
    jax.config.update("jax_enable_x64", False)
    with pytest.raises(halocline.ArgumentError, match="`q` is of f64, so JAX needs"):
        decay(q=random(6), rate=0.3)
    jax.config.update("jax_enable_x64", True)

    def ours(q: Any, rate: Any) -> Any:
        new, total, _ = decay(q=q, rate=rate)
        return total + jax.numpy.sin(new).sum()

    def theirs(q: Any, rate: Any) -> Any:
        new = q.at[1:].multiply(jax.numpy.exp(-rate * q[:-1]))
        return (new * new).sum() + jax.numpy.sin(new).sum()

    q = jax.numpy.asarray(random(6))
    for argnums in [(0, 1), (1,)]:
        found, expected = (jax.jit(jax.grad(f, argnums))(q, 0.3) for f in (ours, theirs))
        for own, other in zip(found, expected, strict=True):
            np.testing.assert_allclose(own, other, rtol=1e-12)
    np.testing.assert_allclose(jax.grad(ours)(q, 0.3), jax.grad(theirs)(q, 0.3), rtol=1e-12)
    assert np.array_equal(q, random(6))


def test_a_number_that_is_updated_may_be_given_as_pythons() -> None:
    jax = pytest.importorskip("jax", reason="optional, jax")
    from halocline.jax import wrap

    jax.config.update("jax_enable_x64", True)
    add = halocline.compile("stencil add(in q[i], inout total[]) { total += sum(q * q) }")
    q = np.array([1.0, 2.0])
    assert halocline.vjp(add, {"q": q, "total": 0.5})[0]["total"] == 5.5
    total, slope = jax.value_and_grad(lambda q: wrap(add)(q=q, total=0.5))(q)
    assert total == 5.5 and slope.tolist() == [2, 4]
