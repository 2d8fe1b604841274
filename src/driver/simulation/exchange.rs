//! Fills the halos that a stride reads: from other ranks, and from the far side of the domain.

use std::ops::Range;

use halocline_core::{
    diagnostic::Result,
    geometry::{Axes, Bounds},
    layout::Memref,
    plan::ALIGNMENT,
};
use itertools::Itertools;

use super::{
    Simulation,
    decomposition::Route,
    gather::{Gather, Gathers},
};
use crate::{mpi::World, runtime::Backend};

/// Each field's share of a message starts at a multiple of the widest element.
const WORD: usize = 8;

pub(super) struct Exchange<B: Backend> {
    world: World,
    /// The copies within each field, after its number.
    images: Vec<(usize, Gather<B>)>,
    outgoing: Messages<B>,
    incoming: Messages<B>,
}

/// One message for each partner, side by side in one buffer.
struct Messages<B: Backend> {
    partners: Vec<(usize, Range<usize>)>,
    /// The copies between each field and the buffer.
    copies: Vec<(usize, Gather<B>)>,
    on_device: B::Buffer,
    on_host: Vec<u8>,
}

/// The position of each element of a view, in the order of a dense array.
fn positions(view: &Memref) -> Vec<i64> {
    let dimensions = view.sizes.iter().zip(&view.strides);
    dimensions.fold(vec![view.offset], |starts, (&size, &stride)| {
        let line = |start: i64| (0..size).map(move |index| start + index * stride);
        starts.into_iter().flat_map(line).collect()
    })
}

impl<B: Backend> Exchange<B> {
    /// That which gives this rank what it `needs` of each parameter. All ranks make theirs together.
    pub fn new(
        simulation: &Simulation,
        gathers: &mut Gathers<B>,
        needs: &[Option<Bounds>],
        wrapped: Axes,
    ) -> Result<Self> {
        let (grid, parameters) = (simulation.grid, &simulation.signature().parameters);
        let (world, nothing) = (grid.world, Bounds::new([0; 3], [0; 3]));
        let own = needs
            .iter()
            .chain([&None])
            .map(|needs| needs.unwrap_or(nothing));
        let all = world.all_gather(&own.map(|needs| [needs.lo, needs.hi]).collect_vec())?;
        let routes = |ends @ [_, receiver]: [usize; 2], number: usize| {
            let [lo, hi] = all[receiver][number];
            let (field, needs) = (parameters[number].field.as_ref(), Bounds::new(lo, hi));
            let field = field.filter(|_| !needs.is_empty());
            field.map_or(Vec::new(), |field| {
                grid.decomposition.routes(ends, field, needs, wrapped)
            })
        };
        let table = |ends, number, end: fn(&Route) -> Bounds| {
            let views = routes(ends, number).into_iter();
            let views = views.map(|route| simulation.view(number, end(&route)));
            views.flat_map(|view| positions(&view)).collect_vec()
        };
        let (from, to) = (|route: &Route| route.from, |route: &Route| route.to);
        let (rank, widths) = (
            world.rank,
            parameters.iter().map(|each| each.element.bytes()),
        );
        let widths = widths.collect_vec();

        let mut images = Vec::new();
        for (number, &width) in widths.iter().enumerate() {
            let tables = [table([rank; 2], number, from), table([rank; 2], number, to)];
            images.extend(gathers.make(width, tables)?.map(|gather| (number, gather)));
        }
        let sent = |partner, number| table([rank, partner], number, from);
        let received = |partner, number| table([partner, rank], number, to);
        Ok(Self {
            world,
            images,
            outgoing: Messages::new(gathers, world, &widths, sent, |own, slots| [own, slots])?,
            incoming: Messages::new(gathers, world, &widths, received, |own, slots| [slots, own])?,
        })
    }

    /// Fills the halos. `work` runs while the messages travel, when the others are filled already.
    ///
    /// # Safety
    /// `field` must give buffers with the simulation's layouts, which nothing but `work` is using.
    pub unsafe fn run<'f>(
        &mut self,
        backend: &B,
        field: impl Fn(usize) -> &'f B::Buffer,
        work: impl FnOnce() -> Result<()>,
    ) -> Result<()>
    where
        B::Buffer: 'f,
    {
        // SAFETY: the caller's promise. What a rank holds is read, and only its halo is written.
        let copy = |gather: &Gather<B>, from: &_, to: &_| unsafe { gather.run(backend, from, to) };
        let (outgoing, incoming) = (&mut self.outgoing, &mut self.incoming);
        for (number, gather) in &outgoing.copies {
            copy(gather, field(*number), &outgoing.on_device)?;
        }
        if !outgoing.partners.is_empty() {
            let read = |bytes: &[u8]| outgoing.on_host.copy_from_slice(bytes);
            backend.download(&outgoing.on_device, read)?;
        }
        for (number, gather) in &self.images {
            copy(gather, field(*number), field(*number))?;
        }
        let sent = outgoing.partners.iter();
        let sent = sent.map(|(partner, bytes)| (*partner, &outgoing.on_host[bytes.clone()]));
        let mut rest = &mut incoming.on_host[..];
        let received = incoming.partners.iter();
        let received = received
            .filter_map(|(partner, bytes)| Some((*partner, rest.split_off_mut(..bytes.len())?)));
        self.world
            .exchange(&sent.collect_vec(), &mut received.collect_vec(), work)?;
        if !incoming.partners.is_empty() {
            let fill = |bytes: &mut [u8]| bytes.copy_from_slice(&incoming.on_host);
            backend.overwrite(&mut incoming.on_device, fill)?;
        }
        for (number, gather) in &incoming.copies {
            copy(gather, &incoming.on_device, field(*number))?;
        }
        Ok(())
    }
}

impl<B: Backend> Messages<B> {
    /// `table` has the positions in a field that go to or come from a partner. `order` puts those
    /// and their slots in the buffer in the order of a copy.
    fn new(
        gathers: &mut Gathers<B>,
        world: World,
        widths: &[usize],
        table: impl Fn(usize, usize) -> Vec<i64>,
        order: fn(Vec<i64>, Vec<i64>) -> [Vec<i64>; 2],
    ) -> Result<Self> {
        let mut tables = vec![(Vec::new(), Vec::new()); widths.len()];
        let (mut partners, mut end) = (Vec::new(), 0);
        for partner in (0..world.size).filter(|&partner| partner != world.rank) {
            let start = end;
            for (number, ((own, slots), width)) in tables.iter_mut().zip(widths).enumerate() {
                let positions = table(partner, number);
                slots.extend(((end / width) as i64..).take(positions.len()));
                end = (end + positions.len() * width).next_multiple_of(WORD);
                own.extend(positions);
            }
            partners.extend((end > start).then_some((partner, start..end)));
        }
        let mut copies = Vec::new();
        for (number, (own, slots)) in tables.into_iter().enumerate() {
            let gather = gathers.make(widths[number], order(own, slots))?;
            copies.extend(gather.map(|gather| (number, gather)));
        }
        let bytes = end.max(1).next_multiple_of(ALIGNMENT);
        Ok(Self {
            partners,
            copies,
            on_device: gathers.backend.allocate(bytes)?,
            on_host: vec![0; bytes],
        })
    }
}
