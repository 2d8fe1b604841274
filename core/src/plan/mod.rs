//! The executable plan: what compiling yields, as plain data.
//!
//! A plan holds kernel code, the sizes of its buffers, and a tree of [`Node`]s that says when to launch
//! what. A time loop is one [`Node::Repeat`], however many steps it makes.

mod tree;

use serde::{Deserialize, Serialize};

pub use self::tree::{Argument, Exchange, Extent, Launch, Messages, Node, Slot};
use crate::{layout::Memref, signature::Signature, target::GpuArch};

/// Every buffer of our own starts at a multiple of this many bytes, and kernels rely on it.
pub const ALIGNMENT: usize = 128;

/// A compiled program, for one domain and one kind of machine.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    /// The program's parameters.
    pub signature: Signature,
    /// For each parameter that is a field, where its elements lie in its buffer.
    pub layouts: Vec<Option<Memref>>,
    /// The bytes of each temporary buffer. Its contents at the start are not defined.
    pub temporaries: Vec<usize>,
    /// The code of the kernels.
    pub code: Code,
    /// The names of the kernels in the code.
    pub kernels: Vec<String>,
    /// The points that it computes, by which a CPU guesses whether threads will pay.
    pub points: i64,
    /// What one run does. Each node is complete before the next begins.
    pub body: Vec<Node>,
}

/// The kernels of a plan.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Code {
    /// For the CUDA driver to assemble.
    Ptx {
        /// The oldest architecture that runs it.
        arch: GpuArch,
        /// The PTX.
        text: String,
    },
    /// An object file for the processor that compiled it. Each kernel has the C type
    /// `void (uint64_t begin, uint64_t end, const uint64_t *arguments)`.
    Object(Vec<u8>),
    /// A module for each kernel, for a Vulkan driver to compile.
    Spirv(Vec<Shader>),
}

/// A kernel in SPIR-V.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shader {
    /// The binary module.
    pub words: Vec<u32>,
    /// Whether its arguments are too many for the push constants, which then hold the address of a table.
    pub indirect: bool,
    /// Whether its last argument is the address of a flag, which it sets if the device cuts a loop short.
    pub watched: bool,
}

impl Shader {
    /// The name of every module's entry point.
    pub const ENTRY: &str = "main";
}

impl Plan {
    /// The kernels that one run launches, if each `while` loop makes one trip.
    pub fn launch_count(&self) -> u64 {
        Node::launch_count(&self.body)
    }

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
        let corner = field.axes.iter().map(|axis| field.bounds.lo[axis]);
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
