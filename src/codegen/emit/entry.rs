//! Gives every CPU kernel the one type by which the runtime calls it.

use inkwell::{
    AddressSpace,
    builder::BuilderError,
    module::{Linkage, Module},
    values::{BasicMetadataValueEnum, FunctionValue},
};

/// The range of tasks, with which the arguments of a CPU kernel begin.
pub(super) const RANGE_ARGUMENTS: usize = 2;

/// Adds `name(begin, end, arguments)`, which calls `kernel` with the words of that array.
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
