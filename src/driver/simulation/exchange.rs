//! Halo exchange: fills the halos that a time block reads, from other ranks and across periodic
//! boundaries.

use halocline_core::{
    diagnostic::Result,
    geometry::{Axes, Bounds},
    plan::{Node, Slot},
};
use halocline_runtime::halo::{HaloExchange, Traffic};

use super::{Simulation, linker::Linker};

impl Simulation<'_> {
    /// The plan nodes of a halo exchange that fills the region that this rank `needs` of each
    /// parameter. The nodes `overlapped` run while the messages are in flight, after the local
    /// periodic copies. This is collective: all ranks must call it.
    pub(super) fn exchange(
        &self,
        linker: &mut Linker,
        needs: &[Option<Bounds>],
        wrapped: Axes,
        overlapped: Vec<Node>,
    ) -> Result<Vec<Node>> {
        let (grid, parameters) = (self.grid, &self.signature().parameters);
        let view = |number, points| self.view(number, points);
        let halos = HaloExchange::new(
            grid.world,
            grid.decomposition,
            parameters,
            needs,
            wrapped,
            view,
        )?;

        let mut room = |traffic: &Traffic| linker.buffer(&vec![0; traffic.bytes()]);
        let (outgoing, incoming) = (room(&halos.outgoing)?, room(&halos.incoming)?);
        let (mut pack, mut meanwhile, mut unpack) = (Vec::new(), Vec::new(), Vec::new());
        for (number, parameter) in parameters.iter().enumerate() {
            let (field, width) = (Slot::Parameter(number), parameter.element.bytes());
            let [[own, sent], [images, copies], [halo, received]] = [
                &halos.outgoing.positions,
                &halos.images,
                &halos.incoming.positions,
            ]
            .map(|all| &all[number]);
            pack.extend(linker.copy(width, [field, outgoing], [own, sent])?);
            meanwhile.extend(linker.copy(width, [field, field], [images, copies])?);
            unpack.extend(linker.copy(width, [incoming, field], [received, halo])?);
        }
        meanwhile.extend(overlapped);
        Ok([
            pack,
            halos.messages([outgoing, incoming], meanwhile),
            unpack,
        ]
        .concat())
    }
}
