//! Gathers results on rank 0, one window at a time, so that it need not hold whole fields.

use std::iter;

use halocline_core::{array::Array, diagnostic::Result};
use itertools::Itertools;

use super::{Simulation, State};
use crate::io::case::{
    window,
    window::{Fetch, Packed, Window},
};

/// The length of a request from rank 0: a parameter number, then the start and end of up to 32
/// index ranges.
const REQUEST_WORDS: usize = 1 + 2 * 32;

/// The parameter number that tells a rank to stop serving requests.
const END_OF_REQUESTS: usize = usize::MAX;

/// Serves windows of this rank's subdomain. It caches the last parameter downloaded from the
/// device, since consecutive requests are usually for the same one.
struct WindowServer<'c> {
    simulation: &'c Simulation<'c>,
    state: &'c dyn State,
    last: Option<(usize, Array)>,
}

impl Simulation<'_> {
    /// Calls `consume` on rank 0 with a function that fetches any window of the state. The other
    /// ranks answer its requests until it returns.
    pub fn collect(
        &self,
        state: &dyn State,
        consume: impl FnOnce(&mut Fetch) -> Result<()>,
    ) -> Result<()> {
        let world = self.grid.world;
        let mut server = WindowServer {
            simulation: self,
            state,
            last: None,
        };
        if world.rank > 0 {
            return server.serve();
        }
        consume(&mut |parameter, window| server.fetch(parameter, window))?;
        (1..world.size).try_for_each(|rank| server.ask(rank, END_OF_REQUESTS, &Window::new()))
    }
}

impl WindowServer<'_> {
    fn fetch(&mut self, parameter: usize, window: &Window) -> Result<Array> {
        let (simulation, grid) = (self.simulation, self.simulation.grid);
        let declared = &simulation.signature().parameters[parameter];
        let Some(field) = &declared.field else {
            return self.state.held(parameter);
        };
        let mut all = Array::zeros(declared.element, &window::sizes(window))?;
        let holders =
            (0..grid.world.size).filter(|&n| grid.decomposition.are_partners([0, n], field));
        for rank in holders {
            let Some(part) = window::overlap(window, &simulation.window(rank, parameter)) else {
                continue;
            };
            let array = if rank == 0 {
                self.cut(parameter, &part)?
            } else {
                let mut array = Array::zeros(declared.element, &window::sizes(&part))?;
                self.ask(rank, parameter, &part)?;
                grid.world
                    .receive(rank, array.bytes_mut())
                    .map(|()| array)?
            };
            let from = (array.bytes(), &Packed::fortran(&part));
            let to = (all.bytes_mut(), &Packed::fortran(window));
            window::copy(from, to, &part, declared.element.bytes());
        }
        Ok(all)
    }

    fn ask(&self, rank: usize, parameter: usize, part: &Window) -> Result<()> {
        let ends = part.iter().flat_map(|range| [range.start, range.end]);
        let request = iter::once(parameter)
            .chain(ends)
            .pad_using(REQUEST_WORDS, |_| 0);
        let world = self.simulation.grid.world;
        world.send(rank, bytemuck::cast_slice(&request.collect_vec()))
    }

    fn serve(&mut self) -> Result<()> {
        let (world, mut request) = (self.simulation.grid.world, [0_usize; REQUEST_WORDS]);
        loop {
            world.receive(0, bytemuck::cast_slice_mut(&mut request))?;
            let Some(declared) = self.simulation.signature().parameters.get(request[0]) else {
                return Ok(());
            };
            let ranges = request[1..]
                .iter()
                .tuples()
                .map(|(&start, &end)| start..end);
            let part = ranges.take(declared.shape().len()).collect();
            world.send(0, self.cut(request[0], &part)?.bytes())?;
        }
    }

    /// Copies the window `part`, given in whole-array indices, out of this rank's subdomain.
    fn cut(&mut self, parameter: usize, part: &Window) -> Result<Array> {
        let last = self.last.take().filter(|last| last.0 == parameter);
        let held = last.map_or_else(|| self.state.held(parameter), |last| Ok(last.1))?;
        let own = self
            .simulation
            .window(self.simulation.grid.world.rank, parameter);
        let ranges = part.iter().zip(own);
        let within = ranges.map(|(part, own)| part.start - own.start..part.end - own.start);
        window::cut(&self.last.insert((parameter, held)).1, &within.collect())
    }
}
