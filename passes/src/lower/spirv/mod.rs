//! Lowers GPU kernels to the `spirv` dialect, for Vulkan. The host function is left unchanged.
//!
//! MLIR's own passes convert control flow and plain arithmetic. Whatever they would get wrong, or
//! leave for the device to decide, is expanded first.
//!
//! ```text
//! gpu.module @m { gpu.func @k(%a: memref<..>) {..} }   ⇒   gpu.module @m {
//!                                                            func.func private @k(memref<..>)
//!                                                            spirv.module { spirv.func @main() {..} }
//!                                                          }
//! ```

mod arithmetic;
mod dividends;
mod entry;
mod memory;
mod opaque;
mod parity;
mod requirements;
mod routines;
mod signs;
mod subnormals;
mod zeros;

use std::collections::HashMap;

use halocline_core::{
    diagnostic::Result,
    geometry::Point,
    target::{Features, Profile},
};
use halocline_dialects::ir::{
    Attribute, Module, Op, Pattern, Rewriter, Value,
    ops::{func, gpu, scf, spirv},
};
use itertools::Itertools;

pub use self::entry::{ENTRY, Interface};
use super::{
    accumulate,
    kernel::{self, columns, integer::constant_integer, parallel::serialise},
    loops,
};
use crate::{
    analysis::target,
    lower::gpu::check_launch,
    manager::{Options, Pass},
};

pub(crate) const PASS: Pass = Pass::new(
    "convert-kernels-to-spirv",
    "Lower GPU kernels to the spirv dialect for Vulkan, and leave the host function",
    run,
)
.with_options(&[
    (
        "division",
        "divide by Halocline's routine, even if the device rounds correctly",
    ),
    (
        "sqrt",
        "take square roots by Halocline's routine, even if the device rounds correctly",
    ),
    (
        "fma",
        "multiply and add by Halocline's routine, even if the device rounds once",
    ),
]);

/// MLIR's own conversion passes. `scf.for` becomes `scf.while` first, because the converted
/// `scf.for` has undefined results if its trip count is zero.
const UPSTREAM: &str = "\
    gpu.module(arith-expand, scf-for-to-while, cse, convert-math-to-spirv),\
    convert-gpu-to-spirv{use-64bit-index},\
    spirv.module(spirv-lower-abi-attrs)";

/// The prefix that MLIR adds to the name of a `gpu.module` to name the resulting `spirv.module`.
const CONVERTED: &str = "__spv__";

fn run(module: &mut Module, options: &Options) -> Result<()> {
    kernel::require_loops(module)?;
    if !module.root().descendants().into_iter().any(is_kernel) {
        return Ok(());
    }
    let mut profile = target::ensure_vulkan_profile(module)?;
    for (name, feature) in Features::REPLACEABLE {
        if options.flag(name)? {
            profile.features -= feature;
        }
    }
    module.load_dialect("spirv");
    module.run_upstream("lower-affine")?;
    module.edit(fix_blocks)?;
    module.edit(columns::place)?;
    module.edit(accumulate::expand_for_vulkan)?;
    module.rewrite(&[Pattern::new(scf::PARALLEL, serialise)])?;
    module.rewrite(&loops::routines::exact_estimates())?;
    module.edit(|root, rewriter| {
        let mut kernels = root.descendants().into_iter().filter(|&op| is_kernel(op));
        kernels.try_for_each(|kernel| entry::replace(kernel, profile, rewriter))
    })?;
    module.edit(|root, rewriter| {
        for nested in kernel_modules(root) {
            if profile.features.contains(Features::FOLDS_ZEROS) {
                let kernels = nested.body().ops().into_iter().filter(|&op| is_kernel(op));
                kernels.for_each(|kernel| zeros::hide(kernel, rewriter));
            }
            routines::provide(nested, profile.features, rewriter);
        }
        Ok(())
    })?;
    module.edit(|root, rewriter| {
        let has_subnormals = profile.features.contains(Features::SUBNORMALS_32);
        let kernels = root.descendants().into_iter().filter(|&op| is_kernel(op));
        kernels.for_each(|kernel| signs::hide(kernel, has_subnormals, rewriter));
        Ok(())
    })?;
    let mut patterns = arithmetic::patterns();
    if !profile.features.contains(Features::SUBNORMALS_32) {
        patterns.splice(..0, subnormals::patterns());
    }
    module.rewrite(&patterns)?;
    module.edit(|root, rewriter| {
        let kernels = root.descendants().into_iter().filter(|&op| is_kernel(op));
        kernels.for_each(|kernel| {
            parity::hide(kernel, rewriter);
            dividends::hide(kernel, rewriter);
        });
        Ok(())
    })?;
    module.edit(|root, rewriter| {
        kernel_modules(root).try_for_each(|nested| requirements::check(nested, profile, rewriter))
    })?;
    module.run_upstream(UPSTREAM)?;
    module.edit(|root, rewriter| nest(root, profile, rewriter))
}

fn is_kernel(op: Op) -> bool {
    op.is(gpu::FUNC)
}

fn kernel_modules(root: Op<'_>) -> impl Iterator<Item = Op<'_>> {
    let ops = root.body().ops().into_iter();
    ops.filter(|op| op.is(gpu::MODULE))
}

fn symbol(op: Op<'_>) -> Option<&str> {
    op.attribute("sym_name")?.as_string()
}

/// The launches of each `gpu.module`, by its name.
fn launches(root: Op<'_>) -> HashMap<Option<&str>, Vec<Op<'_>>> {
    let ops = root.descendants().into_iter();
    ops.filter(|op| op.is(gpu::LAUNCH_FUNC))
        .into_group_map_by(|launch| launch.attribute("kernel")?.as_symbol_root())
}

/// Records each kernel's block size from its launches, since Vulkan compiles that into the shader.
/// Modules that are never launched are erased.
fn fix_blocks<'a>(root: Op<'a>, rewriter: &Rewriter<'a>) -> Result<()> {
    let threads = |launch: &Op| -> Option<Point> {
        let sizes = (4..=6).filter_map(|group| constant_integer(launch.segment(group)[0]));
        sizes.collect_array()
    };
    let launches = launches(root);
    for nested in kernel_modules(root) {
        let Some(launches) = launches.get(&symbol(nested)) else {
            rewriter.erase(nested);
            continue;
        };
        let kernels = nested.body().ops().into_iter().filter(|&op| is_kernel(op));
        let block = launches.iter().map(threads).all_equal_value();
        let (Ok(kernel), Ok(Some(block))) = (kernels.exactly_one(), block) else {
            let message = "Vulkan needs one kernel in a module, with a constant size of block";
            return Err(launches[0].error(message));
        };
        check_launch(launches[0], [1; 3], block)?;
        let block = format!("array<i32: {}>", block.iter().format(", "));
        let block = root.context().parse_attribute(&block);
        rewriter.set_attribute(kernel, "known_block_size", block);
    }
    Ok(())
}

/// Replaces the contents of each `gpu.module` with its `spirv.module`, and a declaration of the
/// kernel for the launches to refer to.
fn nest<'a>(root: Op<'a>, profile: Profile, rewriter: &Rewriter<'a>) -> Result<()> {
    let (context, launches) = (root.context(), launches(root));
    let originals: HashMap<_, _> = kernel_modules(root).map(|op| (symbol(op), op)).collect();
    let ops = root.body().ops().into_iter();
    for converted in ops.filter(|op| op.is(spirv::MODULE)) {
        let name = symbol(converted).and_then(|name| name.strip_prefix(CONVERTED));
        let (Some(&nested), Some(launches)) = (originals.get(&name), launches.get(&name)) else {
            return Err(converted.error("this module belongs to no kernel"));
        };
        requirements::declare(nested, converted, profile, rewriter);
        nested
            .body()
            .ops()
            .into_iter()
            .for_each(|op| rewriter.erase(op));

        let kernel = launches[0]
            .attribute("kernel")
            .and_then(Attribute::as_symbol);
        let inputs = launches[0]
            .segment(11)
            .into_iter()
            .map(Value::ty)
            .collect_vec();
        let at = rewriter.at_end(nested.body());
        at.op(func::FUNC)
            .attribute("sym_name", kernel.map(|name| context.string(name)))
            .attribute("sym_visibility", context.string("private"))
            .attribute(
                "function_type",
                Attribute::from(context.function(&inputs, &[])),
            )
            .attribute("gpu.kernel", context.unit())
            .regions(1)
            .build();
        rewriter.move_to(converted, at);
    }
    Ok(())
}
