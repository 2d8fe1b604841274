//! Joins the plans of a simulation, and the copies of its halo exchanges, into trees over one set of slots.

use std::{borrow::Cow, collections::HashMap};

use halocline_core::{
    diagnostic::Result,
    plan::{ALIGNMENT, Node, Plan, Slot},
};
use halocline_runtime::{Buffer, Device, Kernels};
use itertools::Itertools;

use super::gather;

pub(super) struct Linker<'l> {
    device: &'l Device,
    plans: Vec<Cow<'l, Plan>>,
    /// The position in `plans` of the copy for each width and number of elements.
    gathers: HashMap<(usize, usize), usize>,
    /// The temporaries that all plans share, and then the tables and messages of the exchanges.
    temporaries: Vec<Buffer>,
}

impl<'l> Linker<'l> {
    /// Allocates temporaries of these sizes, which must serve every plan that is added.
    pub fn new(device: &'l Device, temporaries: &[usize]) -> Result<Self> {
        let temporaries = temporaries
            .iter()
            .map(|&bytes| device.allocate(bytes))
            .try_collect()?;
        Ok(Self {
            device,
            plans: Vec::new(),
            gathers: HashMap::new(),
            temporaries,
        })
    }

    /// The body of `plan`, with the slot that `parameter` gives in place of each parameter's.
    pub fn add(&mut self, plan: &'l Plan, parameter: impl Fn(usize) -> Slot) -> Vec<Node> {
        self.plans.push(Cow::Borrowed(plan));
        self.body(self.plans.len() - 1, parameter)
    }

    /// The slot of a new buffer that begins with these `bytes`.
    pub fn buffer(&mut self, bytes: &[u8]) -> Result<Slot> {
        let fill = |all: &mut [u8]| all[..bytes.len()].copy_from_slice(bytes);
        let size = bytes.len().max(1).next_multiple_of(ALIGNMENT);
        self.temporaries.push(self.device.upload(size, fill)?);
        Ok(Slot::Temporary(self.temporaries.len() - 1))
    }

    /// The launch that copies elements of `width` bytes from positions in one buffer to positions in
    /// another, unless there are none. No element may be both read and written.
    pub fn copy(
        &mut self,
        width: usize,
        [from, to]: [Slot; 2],
        positions: [&[i64]; 2],
    ) -> Result<Vec<Node>> {
        let key @ (_, count) = (width, positions[0].len());
        if count == 0 {
            return Ok(Vec::new());
        }
        if !self.gathers.contains_key(&key) {
            self.gathers.insert(key, self.plans.len());
            self.plans.push(Cow::Owned(gather::compile(
                self.device,
                width,
                count as i64,
            )?));
        }
        let [sources, targets] = positions.map(|table| self.buffer(bytemuck::cast_slice(table)));
        let slots = [from, to, sources?, targets?];
        Ok(self.body(self.gathers[&key], |parameter| slots[parameter]))
    }

    /// Loads all kernels, and gives them with the buffer of each temporary slot.
    pub fn finish(self) -> Result<(Kernels, Vec<Buffer>)> {
        let plans = self.plans.iter().map(|plan| &**plan).collect_vec();
        Ok((self.device.load(&plans)?, self.temporaries))
    }

    fn body(&self, plan: usize, parameter: impl Fn(usize) -> Slot) -> Vec<Node> {
        let first_kernel = self.plans[..plan]
            .iter()
            .map(|earlier| earlier.kernels.len())
            .sum();
        let mut body = self.plans[plan].body.clone();
        Node::relocate(&mut body, first_kernel, &|slot| match slot {
            Slot::Parameter(number) => parameter(number),
            Slot::Temporary(_) => slot,
        });
        body
    }
}
