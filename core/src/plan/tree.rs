//! The control flow of a plan: launches, loops, halo exchanges and swaps of buffers.

use std::{collections::HashMap, ops::Range};

use serde::{Deserialize, Serialize};

/// One statement of a plan.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Node {
    /// Runs a kernel.
    Launch(Launch),
    /// A counted loop.
    Repeat {
        /// The number of trips.
        count: u64,
        /// What each trip does.
        body: Vec<Node>,
    },
    /// A loop that goes on while a boolean in device memory is true.
    While {
        /// What runs before each test, and may set the boolean.
        head: Vec<Node>,
        /// The buffer whose first byte is the boolean.
        condition: Slot,
        /// What runs after each test that holds.
        body: Vec<Node>,
    },
    /// Sends and receives the messages of a halo exchange.
    Exchange(Exchange),
    /// Makes two slots trade their buffers. No data moves.
    Swap([Slot; 2]),
}

/// One run of one kernel.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    /// A position in [`super::Plan::kernels`].
    pub kernel: usize,
    /// How much work there is.
    pub extent: Extent,
    /// What the kernel is passed.
    pub arguments: Vec<Argument>,
}

/// The independent pieces of work in a launch.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Extent {
    /// A GPU's grid.
    Grid {
        /// Its blocks along x, y and z.
        blocks: [u32; 3],
        /// The threads of each block.
        threads: [u32; 3],
    },
    /// A range of tasks, which a CPU's cores share.
    Tasks {
        /// The first task.
        begin: u64,
        /// One past the last.
        end: u64,
    },
}

/// A variable of a running plan. It holds one word: the bits of a scalar, or the address of a buffer. A
/// scalar that lives on the device is a buffer of one element.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Slot {
    /// Starts as the parameter at this position.
    Parameter(usize),
    /// Starts as the buffer at this position in [`super::Plan::temporaries`].
    Temporary(usize),
}

/// What a kernel is passed. Each travels as 64 bits, a narrower value in the low ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Argument {
    /// The bits of a number.
    Constant(u64),
    /// The induction variable of an enclosing [`Node::Repeat`].
    Counter {
        /// Which one: 0 is the innermost.
        outward: usize,
        /// Its value in the first trip.
        first: i64,
        /// What each trip adds.
        step: i64,
    },
    /// What a slot holds now.
    #[serde(untagged)]
    Slot(Slot),
}

/// The messages that one rank trades with its neighbours. Launches before it pack them, and launches
/// after it unpack them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Exchange {
    /// What is sent.
    pub outgoing: Messages,
    /// What is received.
    pub incoming: Messages,
    /// Work that needs no message, and runs while they travel.
    pub overlapped: Vec<Node>,
}

/// One message for each neighbour, side by side in one buffer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Messages {
    /// The buffer.
    pub buffer: Slot,
    /// Each neighbour's rank, and the bytes of its message. They follow each other from 0 on.
    pub partners: Vec<(usize, Range<usize>)>,
}

impl Node {
    /// The kernels that `nodes` launch, if each `while` loop makes one trip.
    pub fn launch_count(nodes: &[Self]) -> u64 {
        let count = |node: &Self| match node {
            Self::Launch(_) => 1,
            Self::Repeat { count, body } => count.saturating_mul(Self::launch_count(body)),
            Self::While { head, body, .. } => {
                Self::launch_count(head).saturating_add(Self::launch_count(body))
            }
            Self::Exchange(exchange) => Self::launch_count(&exchange.overlapped),
            Self::Swap(_) => 0,
        };
        nodes.iter().map(count).fold(0, u64::saturating_add)
    }

    /// The swaps after which `slots[n]` holds what `slots[sources[n]]` did. `sources` is a permutation.
    pub fn permutation(slots: &[Slot], sources: &[usize]) -> Vec<Self> {
        let mut swaps = Vec::new();
        for (n, &first) in sources.iter().enumerate() {
            // An earlier swap has moved what stood in an earlier slot to that slot's own source.
            let mut source = first;
            while source < n {
                source = sources[source];
            }
            if source != n {
                swaps.push(Self::Swap([slots[n], slots[source]]));
            }
        }
        swaps
    }

    /// Moves `nodes` into a larger plan: their kernels follow `first_kernel` others there, and each slot
    /// becomes what `rename` gives.
    pub fn relocate(nodes: &mut [Self], first_kernel: usize, rename: &impl Fn(Slot) -> Slot) {
        for node in nodes {
            match node {
                Self::Launch(launch) => {
                    launch.kernel += first_kernel;
                    for argument in &mut launch.arguments {
                        if let Argument::Slot(slot) = argument {
                            *slot = rename(*slot);
                        }
                    }
                }
                Self::Repeat { body, .. } => Self::relocate(body, first_kernel, rename),
                Self::While { head, condition, body } => {
                    *condition = rename(*condition);
                    Self::relocate(head, first_kernel, rename);
                    Self::relocate(body, first_kernel, rename);
                }
                Self::Exchange(Exchange { outgoing, incoming, overlapped }) => {
                    outgoing.buffer = rename(outgoing.buffer);
                    incoming.buffer = rename(incoming.buffer);
                    Self::relocate(overlapped, first_kernel, rename);
                }
                Self::Swap(slots) => *slots = slots.map(rename),
            }
        }
    }

    /// The launches of `nodes` with every loop unrolled, so that no counter or swap is left. There is no
    /// such list if they depend on the data or on other ranks.
    pub fn unrolled(nodes: &[Self]) -> Option<Vec<Launch>> {
        let mut launches = Vec::new();
        unroll(nodes, &mut Vec::new(), &mut HashMap::new(), &mut launches).map(|()| launches)
    }
}

/// `trips` has the trip of each enclosing loop, and `origins` the slot that each buffer started in.
fn unroll(
    nodes: &[Node],
    trips: &mut Vec<u64>,
    origins: &mut HashMap<Slot, Slot>,
    launches: &mut Vec<Launch>,
) -> Option<()> {
    for node in nodes {
        let origin = |slot| origins.get(&slot).copied().unwrap_or(slot);
        match node {
            Node::Launch(launch) => {
                let resolve = |&argument: &Argument| match argument {
                    Argument::Constant(_) => argument,
                    Argument::Counter { outward, first, step } => {
                        let trip = trips[trips.len() - 1 - outward] as i64;
                        Argument::Constant(first.wrapping_add(trip.wrapping_mul(step)) as u64)
                    }
                    Argument::Slot(slot) => Argument::Slot(origin(slot)),
                };
                let arguments = launch.arguments.iter().map(resolve).collect();
                launches.push(Launch { arguments, ..*launch });
            }
            Node::Repeat { count, body } => {
                for trip in 0..*count {
                    trips.push(trip);
                    unroll(body, trips, origins, launches)?;
                    trips.pop();
                }
            }
            &Node::Swap([a, b]) => {
                let traded = [(a, origin(b)), (b, origin(a))];
                origins.extend(traded);
            }
            Node::While { .. } | Node::Exchange(_) => return None,
        }
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    #[test]
    fn swaps_make_every_permutation() {
        let slots = (0..5).map(Slot::Parameter).collect_vec();
        let launch = |order: &[usize]| Launch {
            kernel: 0,
            extent: Extent::Tasks { begin: 0, end: 1 },
            arguments: order.iter().map(|&n| Argument::Slot(slots[n])).collect(),
        };
        for sources in (0..5).permutations(5) {
            let mut nodes = Node::permutation(&slots, &sources);
            nodes.push(Node::Launch(launch(&[0, 1, 2, 3, 4])));
            assert_eq!(Node::unrolled(&nodes), Some(vec![launch(&sources)]));
        }
    }
}
