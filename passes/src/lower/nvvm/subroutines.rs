//! Out-of-line functions that GPU kernels call, so that long code appears only once.

use halocline_dialects::ir::{
    Builder, Op, Rewriter, Value,
    ops::{arith, func, gpu},
};
use itertools::Itertools;

/// Calls the function `name` in the kernel's module. The first call defines it, using `body`.
///
/// The result has the type of the first argument. The assembler allocates registers for caller and
/// callee together, so a call costs a few moves and needs no stack.
pub(crate) fn call<'a>(
    rewriter: &Rewriter<'a>,
    at: Builder<'a>,
    name: &str,
    arguments: &[Value<'a>],
    body: impl FnOnce(Builder<'a>, &[Value<'a>]) -> Value<'a>,
) -> Value<'a> {
    let (context, inside) = (at.context(), at.block().parent());
    let module = inside.ancestors().find(|outer| outer.is(gpu::MODULE));
    let functions = module.expect("it is in a GPU's kernel").body();
    let symbol = context.string(name);
    let is_defined = |op: &Op<'a>| op.attribute("sym_name") == Some(symbol);
    if !functions.ops().iter().any(is_defined) {
        let types = arguments.iter().map(|each| each.ty()).collect_vec();
        let signature = format!("({}) -> {}", types.iter().join(", "), types[0]);
        let attribute = |text| context.parse_attribute(text);
        let outside = rewriter.at_start(functions).at(at.location());
        let function = outside
            .op(func::FUNC)
            .attribute("sym_name", symbol)
            .attribute("function_type", attribute(&signature))
            .attribute("llvm.linkage", attribute("#llvm.linkage<internal>"))
            .attribute("passthrough", attribute(r#"["noinline"]"#))
            .regions(1)
            .build();
        let within = outside.add_block(function, 0, &types);
        let result = body(within, &within.block().arguments());
        within.op(func::RETURN).operands(&[result]).build();
    }
    let callee = context.parse_attribute(&format!("@{name}"));
    let call = at.op(func::CALL).operands(arguments);
    call.attribute("callee", callee).value(arguments[0].ty())
}

/// Calls the assembler's own division.
pub(super) fn divide<'a>(
    rewriter: &Rewriter<'a>,
    at: Builder<'a>,
    operands: &[Value<'a>],
) -> Value<'a> {
    let name = format!("halocline_divide_{}", operands[0].ty());
    call(rewriter, at, &name, operands, |within, own| {
        within.compute(arith::DIVF, own)
    })
}
