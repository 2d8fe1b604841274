//! What compiling yields: kernel code, buffers and launches, as plain data.

use serde::{Deserialize, Serialize};

use crate::{layout::Memref, signature::Signature, target::GpuArch};

/// The version of the stored form, which `--emit plan` prints and `docs/targets.md` describes. It
/// rises with every released change to the types in this file.
pub const FORMAT: u32 = 1;

/// Every buffer of our own starts at a multiple of this many bytes, and kernels rely on it.
pub const ALIGNMENT: usize = 128;

/// A compiled program, for one domain and one kind of machine.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub format: u32,
    pub signature: Signature,
    /// For each parameter that is a field, where its elements lie in its buffer.
    pub layouts: Vec<Option<Memref>>,
    /// The bytes of each temporary. What it holds at the start is not defined.
    pub temporaries: Vec<usize>,
    pub code: Code,
    /// The names of the kernels in the code.
    pub kernels: Vec<String>,
    /// Each is complete before the next begins.
    pub launches: Vec<Launch>,
}

/// The kernels of a plan.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Code {
    /// For the CUDA driver to assemble.
    Ptx { arch: GpuArch, text: String },
    /// An object file for the processor that compiled it. Each kernel has the C type
    /// `void (uint64_t begin, uint64_t end, const uint64_t *arguments)`.
    Object(Vec<u8>),
    /// A module for each kernel, for a Vulkan driver to compile.
    Spirv(Vec<Shader>),
}

/// A kernel in SPIR-V. The flags are those of [`halocline_passes::lower::spirv::Interface`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shader {
    pub words: Vec<u32>,
    pub indirect: bool,
    pub watched: bool,
}

/// One run of one kernel.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    /// A position in [`Plan::kernels`].
    pub kernel: usize,
    pub extent: Extent,
    pub arguments: Vec<Argument>,
}

/// The independent pieces of work in a launch.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Extent {
    /// The blocks of a GPU grid, and the threads of each.
    Grid { blocks: [u32; 3], threads: [u32; 3] },
    /// The numbers of the tasks that the cores share among them.
    Tasks { begin: u64, end: u64 },
}

/// What a kernel is passed. Each travels as 64 bits, a narrower value in the low ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Argument {
    /// The value of a scalar parameter, or the buffer of a field.
    Parameter(usize),
    /// A position in [`Plan::temporaries`].
    Temporary(usize),
    /// The bits of a number.
    Constant(u64),
}

impl Plan {
    /// The bytes of all buffers that one run needs.
    pub fn bytes(&self) -> usize {
        let fields = self.layouts.iter().flatten().map(buffer_bytes);
        fields
            .chain(self.temporaries.iter().copied())
            .fold(0, usize::saturating_add)
    }

    /// The bytes from the pointer that kernels are passed for a parameter to its point (0, 0, 0).
    pub fn origin_bytes(&self, parameter: usize) -> i64 {
        let field = self.signature.parameters[parameter].field.as_ref();
        let Some((field, layout)) = field.zip(self.layouts[parameter].as_ref()) else {
            return 0;
        };
        let corner = field.axes.pick(field.bounds.lo).into_iter();
        let corner = corner.zip(layout.strides.iter().rev());
        let corner: i64 = corner.map(|(first, stride)| first * stride).sum();
        (layout.offset - corner) * layout.element.bytes() as i64
    }
}

/// The size of a buffer with this layout: whole lines, so that an aligned vector stays inside.
pub fn buffer_bytes(layout: &Memref) -> usize {
    let bytes = (layout.span().max(1) as usize).saturating_mul(layout.element.bytes());
    bytes.div_ceil(ALIGNMENT).saturating_mul(ALIGNMENT)
}
