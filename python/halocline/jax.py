"""Makes a stencil a differentiable operation of JAX, which also runs under `jit`."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy
from jax.custom_derivatives import SymbolicZero
from jax.experimental.buffer_callback import buffer_callback

from halocline._derivatives import Blank, Function, Values, given
from halocline._errors import ArgumentError
from halocline._native import Frozen, read_number
from halocline._stencil import Domain, Origin

__all__ = ["wrap"]

_DLPACK_CPU = 1


def wrap(
    stencil: object,
    *,
    origin: Origin | None = None,
    domain: Domain | None = None,
    checkpoints: int | None = None,
) -> Callable[..., Any]:
    """Returns a function that takes the stencil's arguments by name, and returns what it writes.

    That is one array, or a tuple in the order of the parameters. The function has reverse-mode
    derivatives of the first order. The options are as for `halocline.vjp`.
    """

    def call(**arguments: Any) -> Any:
        arguments = given(arguments)
        function = Function(stencil, arguments, origin, domain, _launch)
        _require_precision(function)
        # Python's own numbers stay out of the trace, and so on the host.
        fixed = {name: value for name, value in arguments.items() if isinstance(value, int | float)}
        traced = {name: value for name, value in arguments.items() if name not in fixed}
        names: list[str] = []

        def evaluate(values: Values) -> Values:
            outputs = function(values | fixed)
            names[:] = outputs
            return outputs

        def forward(primals: Values) -> tuple[Values, tuple[Values, Values]]:
            values = {name: each.value for name, each in primals.items()}
            # The keys of a dictionary are static, so they can name the chosen inputs.
            chosen = {name: None for name, each in primals.items() if each.perturbed}
            return evaluate(values), (values, chosen)

        def backward(saved: tuple[Values, Values], cotangents: Values) -> tuple[Values]:
            values, chosen = saved
            seeds = {n: v for n, v in cotangents.items() if not isinstance(v, SymbolicZero)}
            found = function.adjoint(values | fixed, seeds, chosen, checkpoints)
            return (
                {n: found[n].astype(v.dtype) if n in found else None for n, v in values.items()},
            )

        operation = jax.custom_vjp(evaluate)
        operation.defvjp(forward, backward, symbolic_zeros=True)
        outputs = operation({name: jax.numpy.asarray(value) for name, value in traced.items()})
        return outputs[names[0]] if len(names) == 1 else tuple(outputs[name] for name in names)

    return call


def _require_precision(function: Function) -> None:
    """Refuses fields of `f64` if JAX would round them to `f32`."""
    fields = (p for p in function.parameters if p.axes is not None and p.dtype == "float64")
    if (field := next(fields, None)) and jax.dtypes.canonicalize_dtype("float64") != "float64":
        raise ArgumentError(
            f"`{field.name}` is of f64, so JAX needs `jax_enable_x64`; "
            "or compile with `precision='f32'`"
        )


def _filled(blank: Blank) -> Any:
    return jax.numpy.full(blank.shape, numpy.asarray(blank.fill), blank.dtype)


def _launch(
    stencil: Frozen, arguments: Values, written: Sequence[str], scalars: set[str]
) -> Values:
    """The `Launch` that runs a stencil on XLA's own buffers."""
    fixed = {n: v for n, v in arguments.items() if v is None or isinstance(v, int | float)}
    operands = {
        name: _filled(value) if isinstance(value, Blank) else value
        for name, value in arguments.items()
        if name not in fixed and (not isinstance(value, Blank) or value.fill is not None)
    }

    def run(context: Any, results: Sequence[Any], *buffers: Any) -> None:
        own = dict(zip([*operands, *written], [*buffers, *results], strict=True))
        is_on_host = results[0].__dlpack_device__()[0] == _DLPACK_CPU
        if is_on_host:
            own = {name: numpy.asarray(each) for name, each in own.items()}
        for name in scalars & own.keys():
            own[name] = own[name].item() if is_on_host else read_number(own[name], context.stream)
        stencil(**own, **fixed, stream=None if is_on_host else context.stream)

    # XLA updates a written field in place, and copies it only if its old value is still needed.
    aliases = {n: written.index(name) for n, name in enumerate(operands) if name in written}
    describe: Callable[..., Any] = jax.ShapeDtypeStruct
    types = [describe(arguments[name].shape, arguments[name].dtype) for name in written]
    call = buffer_callback(run, types, vmap_method="sequential", input_output_aliases=aliases)
    return dict(zip(written, call(*operands.values()), strict=True))
