//! The pipeline prologue of a marching warp tile: the first iterations of its loop, which store
//! nothing and only fill the sliding window. Filling the window in separate code before the loop
//! would take more code and registers than the loop itself.

use std::{cmp::Reverse, collections::HashMap};

use itertools::{Itertools, chain};

use super::{Flow, Instance, March, NodeKind, WarpTile, Window};

/// The software pipeline of a marching warp tile.
pub struct Prologue {
    /// The values that one step needs, including the loads that it prefetches for later steps.
    pub window: Window,
    /// The number of initial steps that only fill the window, and store nothing.
    pub steps: i64,
}

impl Prologue {
    /// Builds the pipeline of a warp tile that issues each load `ahead` steps before its use.
    pub fn of(
        flow: &Flow,
        roots: &[Instance],
        march: March,
        warp_tile: WarpTile,
        ahead: i64,
    ) -> Self {
        let mut window = Window::of(flow, roots, Some(march), Some(warp_tile));
        let is_load = |each: &Instance| flow.nodes[each.node].kind == NodeKind::Load;
        for load in window.computed.iter_mut().filter(|each| is_load(each)) {
            for _ in 0..ahead {
                window.carried.push(*load);
                *load = flow.shifted(*load, march.step());
            }
        }
        // After the shift, one load may carry an offset that another load computes or also carries.
        window
            .carried
            .retain(|each| !window.computed.contains(each));
        window.carried.sort_unstable();
        window.carried.dedup();

        // For each instance, the number of steps that must run before its value is valid.
        let mut waits = HashMap::<Instance, i64>::new();
        let all = chain!(&window.computed, &window.carried, &window.passed);
        let is_passed = |each: Instance| warp_tile.source(flow, each).is_some();
        let order =
            |&each: &Instance| (each.node, is_passed(each), Reverse(each.offset[march.axis]));
        for each in all.copied().sorted_by_key(order) {
            let wait = |used: Instance| waits.get(&used).copied().unwrap_or(0);
            let own = match warp_tile.source(flow, each) {
                Some((own, _)) => wait(own),
                None if window.carried.binary_search(&each).is_ok() => {
                    1 + wait(flow.shifted(each, march.step()))
                }
                None => flow.uses(each).map(wait).max().unwrap_or(0),
            };
            waits.insert(each, own);
        }
        let steps = waits.into_values().max().unwrap_or(0);
        Self { window, steps }
    }
}
