//! Brings results to rank 0, a window at a time.

use std::iter;

use halocline_core::{array::Array, diagnostic::Result};
use itertools::Itertools;

use super::{Simulation, State};
use crate::io::case::{
    window,
    window::{Fetch, Packed, Window},
};

/// A request is the number of a parameter, and then the ends of a window's ranges.
const REQUEST_WORDS: usize = 1 + 2 * 32;

/// In place of a parameter: nothing more is wanted.
const ENOUGH: usize = usize::MAX;

/// What this rank holds of the parameter that was last asked for.
struct Shelf<'c> {
    simulation: &'c Simulation<'c>,
    state: &'c dyn State,
    last: Option<(usize, Array)>,
}

impl Simulation<'_> {
    /// Lets `consume` see the state on rank 0, while the other ranks serve it.
    pub fn collect(
        &self,
        state: &dyn State,
        consume: impl FnOnce(&mut Fetch) -> Result<()>,
    ) -> Result<()> {
        let world = self.grid.world;
        let mut shelf = Shelf {
            simulation: self,
            state,
            last: None,
        };
        if world.rank > 0 {
            return shelf.serve();
        }
        consume(&mut |parameter, window| shelf.fetch(parameter, window))?;
        (1..world.size).try_for_each(|rank| shelf.ask(rank, ENOUGH, &Window::new()))
    }
}

impl Shelf<'_> {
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

    /// A part of what this rank holds.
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
