//! A fused CPU loop, read back from the schedule keys: its applies, sliding buffers and prefetches.

use std::cmp::{Reverse, max_by_key};

use halocline_core::{
    diagnostic::Result,
    geometry::{Point, add, step},
};
use halocline_dialects::{
    ir::{Op, Value, ops::stencil},
    schedule::{LAUNCH, SLIDE},
    stencil::Apply,
};
use indexmap::IndexMap;
use itertools::Itertools;

use super::{crosses_rows, own_axes, shifted};
use crate::{
    analysis::{Shifted, flow::element_bytes, live_rows},
    autoschedule::cpu::{CACHE_LINE_BYTES, MAX_STACK_BYTES},
};

/// Applies that a CPU runs in one loop.
pub struct FusedLoop<'a> {
    /// The applies, in order.
    pub members: Vec<Shifted<'a>>,
    /// Whether each iteration of the loop advances by a row rather than by a level.
    pub by_rows: bool,
}

impl<'a> FusedLoop<'a> {
    /// The fused loop whose first member is `first`, if the schedule has one.
    pub fn starting_at(first: Op<'a>) -> Result<Option<Self>> {
        let position = |op: Op| {
            let [_, position] = op.schedule().get(LAUNCH)?;
            op.schedule().has(SLIDE).then_some(position)
        };
        let ops = [first].into_iter().chain(first.following()).zip(0..);
        let ops = ops.take_while(|&(op, number)| position(op) == Some(number));
        let mut members = Vec::new();
        for apply in ops.map_while(|(op, _)| Apply::of(op)) {
            let cannot = || apply.error("this apply cannot share a loop with those before it");
            members.push(shifted(&members, apply)?.ok_or_else(cannot)?);
        }
        let by_rows = !own_axes(first).contains(1);
        Ok((!members.is_empty()).then_some(Self { members, by_rows }))
    }

    /// Whether a row depends on the results of other rows, so that one thread must run a whole
    /// level.
    pub fn crosses_rows(&self) -> bool {
        crosses_rows(&self.members)
    }

    /// For each member, the fields and offsets that it prefetches one iteration ahead of their use.
    /// Spreading prefetches over the members keeps memory busy while those that read only sliding
    /// buffers compute.
    pub fn prefetches(
        &self,
        is_wanted: impl Fn(Value<'a>) -> bool,
    ) -> Vec<Vec<(Value<'a>, Point)>> {
        let mut lists = vec![Vec::new(); self.members.len()];
        let most = self
            .members
            .iter()
            .map(|each| each.bounds.volume())
            .max()
            .unwrap_or(0);
        let large = self
            .members
            .iter()
            .enumerate()
            .filter(|(_, each)| 2 * each.bounds.volume() > most);
        let lag = |member: &Shifted| if self.by_rows { member.lag } else { 0 };
        let leading_offsets = large.clone().flat_map(|(_, member)| {
            member
                .leading_offsets()
                .map(move |(field, front)| (field, add(front, step(1, -lag(member)))))
        });
        let mut foremost = IndexMap::new();
        for (field, front) in
            leading_offsets.filter(|&(field, _)| is_wanted(field) && field.grid().data.is_empty())
        {
            let known: &mut Point = foremost.entry(field).or_insert(front);
            *known = max_by_key(*known, front, |&[_, j, k]| (k, j));
        }
        if self.members.len() < 2 || large.clone().count() < 2 && self.by_rows {
            return lists;
        }
        let busiest_first =
            large.sorted_by_key(|(_, each)| Reverse(each.apply.descendants().len()));
        for ((number, member), (field, [_, j, k])) in busiest_first.cycle().zip(foremost) {
            let ahead = if self.by_rows {
                [0, j + member.lag + 1, k]
            } else {
                [0, 0, k + 1]
            };
            lists[number].push((field, ahead));
        }
        lists
    }

    /// The temporaries that become sliding buffers, each with its number of rows: a whole level, or
    /// else a power of two. They are taken smallest first, for as long as the stack has room.
    pub fn buffers(&self) -> IndexMap<Value<'a>, i64> {
        let is_member = |op: &Op<'a>| self.members.iter().any(|each| **each.apply == *op);
        let outputs = self
            .members
            .iter()
            .flat_map(|each| each.apply.destinations())
            .unique();
        let candidates = outputs.filter_map(|field| {
            let is_own =
                field.producer()?.is(stencil::ALLOC) && field.users().iter().all(is_member);
            let [length, level, _] = field.grid().bounds.filter(|_| is_own)?.size();
            let live = live_rows(&self.members, field).filter(|_| field.grid().data.is_empty())?;
            let rows = match self.by_rows {
                true => level.min((live as u64).next_power_of_two() as i64),
                false => level,
            };
            Some((
                field,
                rows,
                rows.saturating_mul(row_pitch(field, length)) * element_bytes(field) as i64,
            ))
        });
        let mut room = MAX_STACK_BYTES;
        let fitting = candidates.sorted_by_key(|each| each.2).take_while(|each| {
            room -= each.2;
            room >= 0
        });
        fitting.map(|(field, rows, _)| (field, rows)).collect()
    }
}

/// The row pitch of a sliding buffer, in elements: `length` rounded up to whole cache lines.
pub fn row_pitch(field: Value, length: i64) -> i64 {
    (length as usize).next_multiple_of(CACHE_LINE_BYTES as usize / element_bytes(field)) as i64
}
