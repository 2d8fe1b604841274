//! The target that a module is compiled for, which passes read from the module's attributes.
//!
//! Without these attributes, passes assume CUDA's limits and the cost model's built-in figures.

use bitflags::parser;
use halocline_core::{
    diagnostic::Result,
    element::Scalar,
    geometry::Point,
    target::{AmdArch, Hardware, Limits, Machine, Profile},
};
use halocline_dialects::ir::{Attribute, Context, Module, Op};
use itertools::Itertools;

/// The threads on each of a GPU's multiprocessors from which they hide the latency of a large sweep.
/// With fewer columns than that, a sweep takes as long as one column does.
pub(crate) const ENOUGH_THREADS: f64 = 384.0;

/// Module attribute that describes the Vulkan device to compile for.
const VULKAN: &str = "stencil.vulkan";

/// Module attribute that names the AMD architecture to compile for.
const ROCM: &str = "stencil.rocm";

/// Module attribute that holds the target's hardware figures where they differ from the built-in
/// ones.
const HARDWARE: &str = "stencil.hardware";

/// The limits of the GPU that `op` is compiled for.
pub fn limits(op: Op) -> Result<Limits> {
    let own = amd_arch(op)?.map_or(Limits::CUDA, AmdArch::limits);
    Ok(vulkan_profile(op)?.map_or(own, |profile| profile.limits))
}

/// The number of threads in a warp of the GPU that `op` is compiled for.
pub(crate) fn warp_size(op: Op) -> i64 {
    let arch = amd_arch(op).ok().flatten();
    arch.map_or(Machine::Cuda, Machine::Rocm).warp_size()
}

/// The AMD architecture that `op` is compiled for, if its module names one.
pub fn amd_arch(op: Op) -> Result<Option<AmdArch>> {
    let root = op.ancestors().last().unwrap_or(op);
    let read = |attribute: Attribute| {
        let arch = attribute.as_string().unwrap_or_default().parse();
        arch.map_err(|why| root.error(format!("`{ROCM}` names no architecture: {why}")))
    };
    root.attribute(ROCM).map(read).transpose()
}

/// Records the AMD architecture on the module, or removes the record if `arch` is `None`.
pub fn set_amd_arch(arch: Option<AmdArch>, module: &mut Module) -> Result<()> {
    module.edit(|root, rewriter| {
        let name = arch.map(|arch| root.context().string(&arch.to_string()));
        rewriter.set_attribute(root, ROCM, name);
        Ok(())
    })
}

/// Returns the module's AMD architecture, first recording the default if it names none.
pub(crate) fn ensure_amd_arch(module: &mut Module) -> Result<AmdArch> {
    let arch = amd_arch(module.root())?.unwrap_or_default();
    set_amd_arch(Some(arch), module).map(|()| arch)
}

/// The hardware description for `op`: the built-in one for `machine`, with the module's overrides.
pub fn hardware(op: Op, machine: Machine) -> Result<Hardware> {
    // A pass's option names the target, but only the module knows the architecture.
    let machine = match (machine, amd_arch(op)?) {
        (Machine::Rocm(_), Some(arch)) => Machine::Rocm(arch),
        _ => machine,
    };
    let (root, built_in) = (
        op.ancestors().last().unwrap_or(op),
        Hardware::built_in(machine),
    );
    let Some(stated) = root.attribute(HARDWARE) else {
        return Ok(built_in);
    };
    let names = built_in.figures();
    let figures = names.iter().filter_map(|(name, _)| {
        let value = stated.entry(name)?.as_float();
        Some((name.as_str(), value.unwrap_or(f64::NAN)))
    });
    built_in
        .with(figures)
        .map_err(|why| root.error(why.message))
}

/// Records on the module the figures of `hardware` that differ from the built-in description.
pub(crate) fn set_hardware(
    hardware: Hardware,
    machine: Machine,
    module: &mut Module,
) -> Result<()> {
    let built_in = Hardware::built_in(machine).figures();
    let mut own = hardware.figures();
    own.retain(|figure| !built_in.contains(figure));
    module.edit(|root, rewriter| {
        let context = root.context();
        let entries = own.iter();
        let entries = entries.map(|(name, value)| (&**name, context.float(*value, Scalar::F64)));
        let attribute = (!own.is_empty()).then(|| context.dictionary(&entries.collect_vec()));
        rewriter.set_attribute(root, HARDWARE, attribute);
        Ok(())
    })
}

/// The Vulkan device that `op` is compiled for, if its module names one.
pub fn vulkan_profile(op: Op) -> Result<Option<Profile>> {
    let root = op.ancestors().last().unwrap_or(op);
    let complaint = || root.error(format!("`{VULKAN}` does not describe a device"));
    let read = |attribute| read_profile(attribute).ok_or_else(complaint);
    root.attribute(VULKAN).map(read).transpose()
}

/// Records the Vulkan device on the module, or removes the record if `profile` is `None`.
pub(crate) fn set_vulkan_profile(profile: Option<Profile>, module: &mut Module) -> Result<()> {
    module.edit(|root, rewriter| {
        let attribute = profile.map(|profile| write_profile(profile, root.context()));
        rewriter.set_attribute(root, VULKAN, attribute);
        Ok(())
    })
}

/// Returns the module's Vulkan device, first recording the portable profile if it names none.
pub(crate) fn ensure_vulkan_profile(module: &mut Module) -> Result<Profile> {
    let profile = vulkan_profile(module.root())?.unwrap_or(Profile::PORTABLE);
    set_vulkan_profile(Some(profile), module).map(|()| profile)
}

fn read_profile(attribute: Attribute) -> Option<Profile> {
    let is_size = |size: &i64| (1..=i64::from(u32::MAX)).contains(size);
    let number = |name| attribute.entry(name)?.as_integer().filter(is_size);
    let point = |name| {
        let sizes = Point::try_from(attribute.entry(name)?.as_integers()?).ok();
        sizes.filter(|sizes| sizes.iter().all(is_size))
    };
    Some(Profile {
        limits: Limits {
            block: point("block")?,
            block_size: number("block_size")?,
            grid: point("grid")?,
            workgroup_bytes: number("workgroup_bytes")?,
            chip_bytes: number("workgroup_bytes")?,
            subgroup: number("subgroup")?,
        },
        push_bytes: number("push_bytes")?,
        features: parser::from_str_strict(attribute.entry("features")?.as_string()?).ok()?,
    })
}

fn write_profile(profile: Profile, context: Context) -> Attribute {
    let number = |number| context.integer(number, Scalar::I64);
    let mut features = String::new();
    parser::to_writer_strict(&profile.features, &mut features).expect("a string takes any text");
    context.dictionary(&[
        ("block", context.integers(&profile.limits.block)),
        ("block_size", number(profile.limits.block_size)),
        ("features", context.string(&features)),
        ("grid", context.integers(&profile.limits.grid)),
        ("push_bytes", number(profile.push_bytes)),
        ("subgroup", number(profile.limits.subgroup)),
        ("workgroup_bytes", number(profile.limits.workgroup_bytes)),
    ])
}
