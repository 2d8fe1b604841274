//! Wraps each CPU kernel in an entry point with the uniform signature that the runtime calls.

use inkwell::{
    AddressSpace,
    builder::BuilderError,
    module::{Linkage, Module},
    values::{BasicMetadataValueEnum, FunctionValue},
};

/// The number of leading arguments of a CPU kernel that give its range of tasks: `begin` and `end`.
pub(super) const RANGE_ARGUMENTS: usize = 2;

/// Adds the entry point `name(begin, end, arguments)`, which loads each of `kernel`'s other
/// arguments from an array of 64-bit words and calls it.
pub(super) fn add<'c>(
    module: &Module<'c>,
    kernel: FunctionValue<'c>,
    name: &str,
) -> Result<(), BuilderError> {
    let context = module.get_context();
    let (word, pointer) = (
        context.i64_type(),
        context.ptr_type(AddressSpace::default()),
    );
    let inputs = [word.into(), word.into(), pointer.into()];
    let entry = module.add_function(name, context.void_type().fn_type(&inputs, false), None);
    let builder = context.create_builder();
    builder.position_at_end(context.append_basic_block(entry, ""));

    let given = entry.get_params();
    let (range, words) = (&given[..RANGE_ARGUMENTS], given[RANGE_ARGUMENTS]);
    let mut arguments: Vec<BasicMetadataValueEnum> = range.iter().map(|&v| v.into()).collect();
    for (position, parameter) in (0..).zip(kernel.get_param_iter().skip(RANGE_ARGUMENTS)) {
        let position = [word.const_int(position, false)];
        // SAFETY: the runtime passes one word for each argument.
        let address = unsafe { builder.build_gep(word, words.into_pointer_value(), &position, "") };
        arguments.push(
            builder
                .build_load(parameter.get_type(), address?, "")?
                .into(),
        );
    }
    builder.build_call(kernel, &arguments, "")?;
    builder.build_return(None)?;
    kernel.set_linkage(Linkage::Internal);
    Ok(())
}
