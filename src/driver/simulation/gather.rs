//! Copies scattered elements on a device, by tables of their positions. One such kernel packs
//! messages, unpacks them and fills periodic halos, corners and all.

use std::{collections::HashMap, rc::Rc};

use halocline_core::{
    diagnostic::Result,
    element::Scalar,
    geometry::{Axes, Bounds},
    plan::{ALIGNMENT, Argument, Plan},
    signature::{FieldParameter, Parameter, Signature},
};
use halocline_dialects::ir::Module;
use halocline_passes::{manager::Registry, pipeline::CompileOptions};

use crate::{
    codegen,
    runtime::{Backend, Device},
};

const KERNEL: &str = "
func.func @gather(%from: !array, %to: !array, %sources: !table, %targets: !table) {
  %first = arith.constant 0 : index
  %step = arith.constant 1 : index
  %count = arith.constant COUNT : index
  scf.parallel (%n) = (%first) to (%count) step (%step) {
    %source = memref.load %sources[%n] : !table
    %target = memref.load %targets[%n] : !table
    %read = arith.index_cast %source : i64 to index
    %write = arith.index_cast %target : i64 to index
    %element = memref.load %from[%read] : !array
    memref.store %element, %to[%write] : !array
  }
  return
}";

/// The kernel gets only pointers, so this stands for the length of any array.
const ANY_LENGTH: i64 = 1 << 40;

/// A plan, and its code on the device.
type Kernel<B> = Rc<(Plan, <B as Backend>::Kernels)>;

/// A copy, with its tables on the device.
pub(super) struct Gather<B: Backend> {
    kernel: Kernel<B>,
    tables: [B::Buffer; 2],
}

/// Makes copies, with one kernel for all of the same size.
pub(super) struct Gathers<'d, B: Backend> {
    pub backend: &'d B,
    device: &'d Device,
    kernels: HashMap<(usize, usize), Kernel<B>>,
}

impl<'d, B: Backend> Gathers<'d, B> {
    pub fn new(backend: &'d B, device: &'d Device) -> Self {
        Self {
            backend,
            device,
            kernels: HashMap::new(),
        }
    }

    /// The copy of elements of `width` bytes between these positions, unless there are none.
    pub fn make(&mut self, width: usize, positions: [Vec<i64>; 2]) -> Result<Option<Gather<B>>> {
        let key @ (_, count) = (width, positions[0].len());
        if count == 0 {
            return Ok(None);
        }
        if !self.kernels.contains_key(&key) {
            let plan = compile(self.device, width, count as i64)?;
            let kernels = self.backend.load(&plan)?;
            self.kernels.insert(key, Rc::new((plan, kernels)));
        }
        let [sources, targets] = positions.map(|table| {
            let table: &[u8] = bytemuck::cast_slice(&table);
            let fill = |bytes: &mut [u8]| bytes[..table.len()].copy_from_slice(table);
            self.backend
                .upload(table.len().next_multiple_of(ALIGNMENT), fill)
        });
        Ok(Some(Gather {
            kernel: self.kernels[&key].clone(),
            tables: [sources?, targets?],
        }))
    }
}

impl<B: Backend> Gather<B> {
    /// # Safety
    /// The buffers must hold all of its positions, and nothing else may be using them. No element
    /// may be both read and written.
    pub unsafe fn run(&self, backend: &B, from: &B::Buffer, to: &B::Buffer) -> Result<()> {
        let ((plan, kernels), [sources, targets]) = (&*self.kernel, &self.tables);
        let word = |argument| match argument {
            Argument::Parameter(number) => backend.address([from, to, sources, targets][number]),
            Argument::Constant(bits) => bits,
            Argument::Temporary(_) => unreachable!("the kernel allocates nothing"),
        };
        // SAFETY: the caller's promise.
        unsafe { backend.launch_all(kernels, plan, Some(plan.signature.domain[0]), word) }
    }
}

fn compile(device: &Device, width: usize, count: i64) -> Result<Plan> {
    let integers = [Scalar::I8, Scalar::I16, Scalar::I32];
    let element = integers.into_iter().find(|each| each.bytes() == width);
    let element = element.unwrap_or(Scalar::I64);
    let types = format!("!array = memref<{ANY_LENGTH}x{element}>\n!table = memref<{count}xi64>");
    let module = Module::parse(&(types + &KERNEL.replace("COUNT", &count.to_string())))?;
    let parameter = |(element, length): (Scalar, i64)| Parameter {
        name: String::new(),
        element,
        field: Some(FieldParameter {
            axes: Axes::leading(1),
            bounds: Bounds::new([0; 3], [length, 1, 1]),
            data: Vec::new(),
            read: true,
            written: true,
        }),
    };
    let (array, table) = ((element, ANY_LENGTH), (Scalar::I64, count));
    let signature = Signature {
        name: "gather".to_owned(),
        domain: [count, 1, 1],
        parameters: [array, array, table, table].map(parameter).into(),
    };
    let compile_options = CompileOptions {
        custom: Some(Registry::default().pipeline("cse")?),
        ..CompileOptions::new(device.machine())
    };
    codegen::plan(
        module,
        &signature,
        &compile_options,
        device.arch(),
        &mut |_, _, _| (),
    )
}
