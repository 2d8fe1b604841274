//! Halo exchange: which elements each rank sends, receives, and copies from the far side of its own arrays.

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

/// Each field's share of a message starts at a multiple of the widest element.
const WORD: usize = 8;

/// One rank's part in filling the halos of all. Positions count elements from the start of a buffer.
pub struct HaloExchange {
    /// For each parameter, the positions that are copied within its buffer, and those that they go to.
    pub images: Vec<[Vec<i64>; 2]>,
    /// What goes to other ranks.
    pub outgoing: Traffic,
    /// What comes from them.
    pub incoming: Traffic,
}

/// The messages in one direction, side by side in one buffer.
pub struct Traffic {
    /// For each parameter, positions in its own buffer, and those of the same elements in the messages'.
    pub positions: Vec<[Vec<i64>; 2]>,
    partners: Vec<(usize, Range<usize>)>,
}

impl HaloExchange {
    /// The exchange that gives this rank what it `needs` of each parameter, where the domain is periodic
    /// along the `wrapped` axes. `view` tells where some points of a parameter lie in its buffer. All ranks
    /// make theirs together.
    pub fn new(
        world: World,
        decomposition: Decomposition,
        parameters: &[Parameter],
        needs: &[Option<Bounds>],
        wrapped: Axes,
        view: impl Fn(usize, Bounds) -> Memref,
    ) -> Result<Self> {
        let nothing = Bounds::new([0; 3], [0; 3]);
        // One more entry, since no rank may gather nothing.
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

    /// The nodes that trade the messages in two buffers, and meanwhile run `overlapped`. A rank without
    /// partners only runs those, so that its host never waits for its device.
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
    /// `table` has the positions in a parameter's buffer that go to or come from a partner.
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

    /// The size of all messages together.
    pub fn bytes(&self) -> usize {
        self.partners.last().map_or(0, |(_, bytes)| bytes.end)
    }
}

/// The position of each element of a view, in the order of a dense array.
fn positions(view: &Memref) -> Vec<i64> {
    let dimensions = view.sizes.iter().zip(&view.strides);
    dimensions.fold(vec![view.offset], |starts, (&size, &stride)| {
        let line = |start: i64| (0..size).map(move |index| start + index * stride);
        starts.into_iter().flat_map(line).collect()
    })
}
