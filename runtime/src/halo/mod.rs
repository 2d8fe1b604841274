//! Halo exchange: the elements that each rank sends, receives, and copies within its own arrays
//! across periodic boundaries.

mod decomposition;

use std::ops::Range;

use halocline_core::{
    diagnostic::Result,
    geometry::{Axes, Bounds},
    layout::Memref,
    plan::{Exchange, Messages, Node, Slot},
    signature::Parameter,
};
use itertools::Itertools;

pub use self::decomposition::Decomposition;
use self::decomposition::Route;
use crate::mpi::World;

/// The alignment in bytes of each field's data within a message: the size of the widest element.
const WORD: usize = 8;

/// The index tables for one rank's side of a halo exchange. An index counts elements from the start
/// of a buffer.
pub struct HaloExchange {
    /// For each parameter, the `[source, destination]` indices of the periodic copies within its
    /// own buffer.
    pub images: Vec<[Vec<i64>; 2]>,
    /// The elements that this rank sends.
    pub outgoing: Traffic,
    /// The elements that this rank receives.
    pub incoming: Traffic,
}

/// The messages that a rank sends, or those that it receives, packed into one buffer.
pub struct Traffic {
    /// For each parameter, the indices of elements in the field's buffer, and the indices of the
    /// same elements in the message buffer.
    pub positions: Vec<[Vec<i64>; 2]>,
    partners: Vec<(usize, Range<usize>)>,
}

impl HaloExchange {
    /// Plans the exchange that gives this rank the region that it `needs` of each parameter. The
    /// domain is periodic along the `wrapped` axes. `view` returns the layout of a box of a
    /// parameter's points within its buffer. This is a collective call: all ranks must make it.
    pub fn new(
        world: World,
        decomposition: Decomposition,
        parameters: &[Parameter],
        needs: &[Option<Bounds>],
        wrapped: Axes,
        view: impl Fn(usize, Bounds) -> Memref,
    ) -> Result<Self> {
        let nothing = Bounds::new([0; 3], [0; 3]);
        // Append a dummy entry, since `all_gather` needs at least one value.
        let own = needs
            .iter()
            .chain([&None])
            .map(|needs| needs.unwrap_or(nothing));
        let all = world.all_gather(&own.map(|needs| [needs.lo, needs.hi]).collect_vec())?;
        let table = |ends @ [_, receiver]: [usize; 2], number: usize, end: fn(&Route) -> Bounds| {
            let [lo, hi] = all[receiver][number];
            let (field, needs) = (parameters[number].field.as_ref(), Bounds::new(lo, hi));
            let field = field.filter(|_| !needs.is_empty());
            let routes = field
                .into_iter()
                .flat_map(|field| decomposition.routes(ends, field, needs, wrapped));
            routes
                .flat_map(|route| positions(&view(number, end(&route))))
                .collect_vec()
        };
        let (from, to, rank) = (
            |route: &Route| route.from,
            |route: &Route| route.to,
            world.rank,
        );
        let images =
            (0..parameters.len()).map(|n| [table([rank; 2], n, from), table([rank; 2], n, to)]);
        Ok(Self {
            images: images.collect(),
            outgoing: Traffic::new(world, parameters, |partner, n| {
                table([rank, partner], n, from)
            }),
            incoming: Traffic::new(world, parameters, |partner, n| {
                table([partner, rank], n, to)
            }),
        })
    }

    /// The plan nodes that exchange the two message buffers while running `overlapped`. A rank with
    /// no neighbours gets just `overlapped`, so that its host need not wait for its device.
    pub fn messages(&self, [outgoing, incoming]: [Slot; 2], overlapped: Vec<Node>) -> Vec<Node> {
        if self.outgoing.partners.is_empty() && self.incoming.partners.is_empty() {
            return overlapped;
        }
        let messages = |buffer, traffic: &Traffic| Messages {
            buffer,
            partners: traffic.partners.clone(),
        };
        let (outgoing, incoming) = (
            messages(outgoing, &self.outgoing),
            messages(incoming, &self.incoming),
        );
        vec![Node::Exchange(Exchange {
            outgoing,
            incoming,
            overlapped,
        })]
    }
}

impl Traffic {
    /// Lays out the messages. `table(partner, parameter)` returns the indices, in the parameter's
    /// buffer, of the elements that are sent to or received from that rank.
    fn new(
        world: World,
        parameters: &[Parameter],
        table: impl Fn(usize, usize) -> Vec<i64>,
    ) -> Self {
        let mut positions = vec![[Vec::new(), Vec::new()]; parameters.len()];
        let (mut partners, mut end) = (Vec::new(), 0);
        for partner in (0..world.size).filter(|&partner| partner != world.rank) {
            let start = end;
            for (number, [own, packed]) in positions.iter_mut().enumerate() {
                let (more, width) = (table(partner, number), parameters[number].element.bytes());
                packed.extend(((end / width) as i64..).take(more.len()));
                end = (end + more.len() * width).next_multiple_of(WORD);
                own.extend(more);
            }
            partners.extend((end > start).then_some((partner, start..end)));
        }
        Self {
            positions,
            partners,
        }
    }

    /// The total size of the messages, in bytes.
    pub fn bytes(&self) -> usize {
        self.partners.last().map_or(0, |(_, bytes)| bytes.end)
    }
}

/// The buffer index of each element of `view`, with its last dimension varying fastest.
fn positions(view: &Memref) -> Vec<i64> {
    let dimensions = view.sizes.iter().zip(&view.strides);
    dimensions.fold(vec![view.offset], |starts, (&size, &stride)| {
        let line = |start: i64| (0..size).map(move |index| start + index * stride);
        starts.into_iter().flat_map(line).collect()
    })
}
