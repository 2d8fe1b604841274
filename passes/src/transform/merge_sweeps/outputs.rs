//! The results of a merged sweep: states that it writes once and never reads.

use std::collections::{HashMap, HashSet};

use halocline_core::geometry::{Bounds, Region};
use halocline_dialects::{
    ir::{Op, Rewriter, Use, Value, ops::stencil},
    stencil::{Store, Sweep},
};
use itertools::Itertools;

use super::{group::Group, versions::Program};
use crate::{
    analysis::{InferredBounds, Memory, consumers, pieces, stored_to},
    transform::{forward, is_replaceable},
};

/// How to connect the users of a group's members to the merged sweep.
pub struct Outputs<'a> {
    /// The members' results that are still used outside the group, each with the state that
    /// replaces it.
    replaced: Vec<(Value<'a>, usize)>,
    assembled: Vec<Assembled<'a>>,
    /// The combines that fed only the stores in `assembled`, and so become dead.
    dead: Vec<Op<'a>>,
}

/// A store whose value combines several results of the group. The merged sweep assembles them
/// itself, by copying them into shared states.
struct Assembled<'a> {
    store: Store<'a>,
    /// The stored temps that come from outside the group, each with its box.
    foreign: Vec<(Value<'a>, Bounds)>,
    /// The boxes that the group supplies, each with the state that holds it.
    own: Vec<(usize, Bounds)>,
}

impl<'a> Outputs<'a> {
    /// Finds the group's outputs, and adds to `program` a state and the copies for each.
    pub fn of(group: &Group<'a>, inferred: &InferredBounds<'a>, program: &mut Program<'a>) -> Self {
        let uses = group.members.iter().flat_map(|&member| consumers(member));
        let stores = uses.filter_map(|each| Store::of(each.user)).unique();
        let assembled = stores.filter_map(|store| Assembled::of(store, group, program));
        let assembled = assembled.collect_vec();

        let mut gone: HashSet<Op> = assembled.iter().map(|each| *each.store).collect();
        let mut dead = Vec::new();
        for op in group.members[0].block().ops().into_iter().rev() {
            let users = op
                .results()
                .into_iter()
                .flat_map(Value::users)
                .collect_vec();
            let is_foreign = |temp| {
                assembled
                    .iter()
                    .any(|a| a.foreign.iter().any(|f| f.0 == temp))
            };
            if op.is(stencil::COMBINE)
                && users.iter().all(|user| gone.contains(user))
                && !op.results().into_iter().any(is_foreign)
            {
                gone.insert(op);
                dead.push(op);
            }
        }

        let stays = |user: Op<'a>| !gone.contains(&user) && !group.holds(user);
        let required_regions = inferred.required_regions().iter();
        let required_regions =
            required_regions.filter(|required| group.makes(required.grid) && stays(required.by));
        let needed: HashMap<Value, Bounds> = required_regions
            .map(|required| (required.grid, required.bounds))
            .into_grouping_map()
            .reduce(|all, _, one| all.hull(one));
        let results = group.members.iter().flat_map(|member| member.results());
        let used = results.filter(|result| result.users().into_iter().any(stays));
        let replace = |result: Value<'a>| {
            let state = program.add_state(result);
            if let Some(&points) = needed.get(&result) {
                program.copy_out(result, points, state, &stored_to(result));
            }
            (result, state)
        };
        Self {
            replaced: used.map(replace).collect(),
            assembled,
            dead,
        }
    }

    /// Makes the users of the members use `merged`.
    pub fn connect(self, rewriter: &Rewriter<'a>, merged: Sweep<'a>) {
        for Assembled {
            store,
            foreign,
            own,
        } in self.assembled
        {
            let own = own
                .into_iter()
                .map(|(state, part)| (merged.result(state), part));
            let (at, range) = (rewriter.before(*store), store.range());
            let stack = |old, (temp, part)| Some(at.overlay(temp, part, old, range));
            if let Some(temp) = foreign.into_iter().chain(own).fold(None, stack) {
                let (user, operand) = (*store, 0);
                rewriter.replace_use(Use { user, operand }, temp);
            }
        }
        for (old, state) in self.replaced {
            forward(rewriter, old, merged.result(state));
        }
        self.dead.into_iter().for_each(|op| rewriter.erase(op));
    }
}

impl<'a> Assembled<'a> {
    /// Returns `None` if the store uses fewer than two boxes from the group, if a stage outside the
    /// group also reads one of them, or if a temp from outside cannot be replaced.
    fn of(store: Store<'a>, group: &Group<'a>, program: &mut Program<'a>) -> Option<Self> {
        let all = pieces(store.temp(), store.range()).into_iter();
        let (own, foreign): (Vec<_>, Vec<_>) = all.partition(|&(temp, _)| group.makes(temp));
        let is_buffered = foreign.iter().any(|&(temp, _)| !is_replaceable(temp));
        if own.len() < 2 || is_buffered || own.iter().any(|&(temp, _)| is_read_later(temp, group)) {
            return None;
        }
        let fields = [Memory::of(store.field())];
        let covered: Region = own.iter().map(|&(_, part)| part).collect();
        let assemble = |whole: Bounds| {
            let state = program.add_state(own[0].0);
            for &(result, part) in &own {
                if let Some(part) = part.intersection(whole) {
                    program.copy_out(result, part, state, &fields);
                }
            }
            (state, whole)
        };
        Some(Self {
            store,
            foreign,
            own: covered.boxes().map(assemble).collect(),
        })
    }
}

/// Whether a stage outside the group takes `temp` directly.
fn is_read_later<'a>(temp: Value<'a>, group: &Group<'a>) -> bool {
    let is_reader = |user: Op<'a>| user.region_count() > 0 && !group.holds(user);
    temp.users().into_iter().any(is_reader)
}
