//! Tests the executor with plans whose kernels are Rust functions, on buffers of one integer each.

use halocline_core::{
    plan::{Code, Extent},
    signature::Signature,
};

use super::*;
use crate::cpu::{Cpu, Library};

const KERNELS: [&str; 2] = ["add", "below"];
const ADD: usize = 0;
const BELOW: usize = 1;

/// A kernel that computes `*to = *from + number`.
unsafe extern "C" fn add(_: u64, _: u64, arguments: *const u64) {
    // SAFETY: the tests pass three words, of which the first two are buffers.
    unsafe {
        let [from, to, number] = *arguments.cast::<[u64; 3]>();
        *(to as *mut u64) = *(from as *const u64) + number;
    }
}

/// A kernel that computes `*flag = *value < limit`.
unsafe extern "C" fn below(_: u64, _: u64, arguments: *const u64) {
    // SAFETY: as in `add`.
    unsafe {
        let [value, flag, limit] = *arguments.cast::<[u64; 3]>();
        *(flag as *mut bool) = *(value as *const u64) < limit;
    }
}

struct InRust;

impl Library for InRust {
    fn address(&self, symbol: &str) -> Result<usize> {
        Ok(if symbol == "add" {
            add as *const ()
        } else {
            below as *const ()
        }
        .expose_provenance())
    }
}

fn launch(kernel: usize, [a, b]: [usize; 2], third: Argument) -> Node {
    let [a, b] = [a, b].map(|n| Argument::Slot(Slot::Temporary(n)));
    let (extent, arguments) = (Extent::Tasks { begin: 0, end: 1 }, vec![a, b, third]);
    Node::Launch(Launch {
        kernel,
        extent,
        arguments,
    })
}

/// Runs `body` with two zeroed temporaries, and returns their final values.
fn run(body: Vec<Node>) -> [u64; 2] {
    let device: &Device = &Cpu::new(|_| Ok(Box::new(InRust)));
    let plan = Plan {
        signature: Signature {
            name: String::new(),
            domain: [1; 3],
            parameters: Vec::new(),
        },
        layouts: Vec::new(),
        temporaries: vec![8; 2],
        code: Code::Object(Vec::new()),
        kernels: KERNELS.map(String::from).into(),
        points: 1,
        body,
    };
    let buffers = [(); 2].map(|()| device.allocate(8).unwrap());
    let temporaries = buffers.iter().map(|buffer| buffer.address()).collect();
    let mut slots = Slots {
        temporaries,
        ..Slots::default()
    };
    // SAFETY: the kernels touch one number of each buffer.
    unsafe { Loaded::new(device, plan).unwrap().run(device, &mut slots) }.unwrap();
    buffers.map(|buffer| {
        let mut number = 0;
        device
            .download(&buffer, |bytes| {
                number = bytemuck::pod_read_unaligned(bytes)
            })
            .unwrap();
        number
    })
}

#[test]
fn a_loop_swaps_its_buffers_over_many_batches() {
    let swap = Node::Swap([0, 1].map(Slot::Temporary));
    let body = vec![launch(ADD, [0, 1], Argument::Constant(1)), swap];
    assert_eq!(run(vec![Node::Repeat { count: 2001, body }]), [2000, 2001]);
}

#[test]
fn each_counter_is_that_of_its_own_loop() {
    let counter = |outward, first, step| Argument::Counter {
        outward,
        first,
        step,
    };
    let body = vec![
        launch(ADD, [0, 0], counter(0, 1, 2)),
        launch(ADD, [1, 1], counter(1, 100, 10)),
    ];
    let inner = Node::Repeat { count: 3, body };
    let nest = vec![Node::Repeat {
        count: 2,
        body: vec![inner],
    }];
    let unrolled = Node::unrolled(&nest).unwrap().into_iter().map(Node::Launch);
    for body in [unrolled.collect(), nest] {
        assert_eq!(run(body), [2 * (1 + 3 + 5), 3 * (100 + 110)]);
    }
}

#[test]
fn a_while_loop_ends_when_the_device_says_so() {
    let counting = |limit| Node::While {
        head: vec![launch(BELOW, [0, 1], Argument::Constant(limit))],
        condition: Slot::Temporary(1),
        body: vec![launch(ADD, [0, 0], Argument::Constant(7))],
    };
    assert_eq!(
        [0, 1, 30].map(|limit| run(vec![counting(limit)])[0]),
        [0, 7, 35]
    );
}
