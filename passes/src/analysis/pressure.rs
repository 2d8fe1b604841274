//! Register pressure: the number of 32-bit words that are live at each operation of a block, for a
//! given order of the operations.

use std::collections::HashMap;

use halocline_dialects::{
    ir::{Block, Op, Value},
    stencil::{Load, Reference, Stage, Sweep},
};
use itertools::Itertools;

use super::stored_to;

/// The data and memory dependences between the operations of one block in a stage.
pub struct DependenceGraph {
    /// One node for each operation, in program order.
    pub nodes: Vec<Node>,
    /// One live range for each result of those operations.
    pub values: Vec<LiveRange>,
}

/// An operation, together with the operations in its regions.
#[derive(Default)]
pub struct Node {
    /// The nodes that must come before it.
    pub predecessors: Vec<usize>,
    /// The values of the block that the operation uses, as distinct indices into
    /// [`DependenceGraph::values`].
    pub operands: Vec<usize>,
    /// The values that the operation defines, as indices into [`DependenceGraph::values`].
    pub results: Vec<usize>,
    /// Whether the operation writes a state of a sweep.
    pub writes: bool,
}

/// A value's size, and the uses that keep it live.
#[derive(Default)]
pub struct LiveRange {
    /// The number of 32-bit registers that the value occupies.
    pub words: i64,
    /// The nodes that use the value.
    pub users: Vec<usize>,
    /// Whether the value is in registers on entry to the block, carried from an earlier level.
    pub is_live_in: bool,
    /// Whether the value stays live after the block, because a later level or the terminator uses
    /// it.
    pub is_live_out: bool,
}

/// The last write to one memory and the reads since then, on which later accesses may depend.
#[derive(Default)]
struct Hazard {
    write: Option<usize>,
    reads: Vec<usize>,
}

/// The number of 32-bit registers that a value occupies. Constants count as 0 because they are
/// immediate operands, and booleans because they use predicate registers.
fn words(value: Value) -> i64 {
    let ty = value.ty().result_element().unwrap_or(value.ty());
    match ty.as_scalar().map_or(0, |scalar| scalar.bits()) {
        _ if value.constant().is_some() => 0,
        0 | 1 => 0,
        2..=32 => 1,
        _ => 2,
    }
}

/// The peak register pressure of a stage's body in its current order, in 32-bit words.
pub fn peak_pressure(stage: Stage) -> i64 {
    peak_in(stage, stage.body())
}

fn peak_in<'a>(stage: Stage<'a>, block: Block<'a>) -> i64 {
    let (ops, graph) = (block.ops(), DependenceGraph::of(stage, block));
    let pressures = graph.pressures(&(0..graph.nodes.len()).collect_vec());
    let inside = |op: &Op<'a>| {
        let blocks = op.blocks().into_iter();
        blocks.map(|inner| peak_in(stage, inner)).max().unwrap_or(0)
    };
    let totals = ops
        .iter()
        .zip(pressures)
        .map(|(op, live)| live + inside(op));
    totals.max().unwrap_or(0)
}

/// Maps the inputs and states of a stage to the fields that they are loaded from or stored to. An
/// input and a state with the same field count as one memory, because the field can be updated in
/// place only if the reads stay before the writes.
fn memories(stage: Stage<'_>) -> HashMap<Value<'_>, Value<'_>> {
    let states = Sweep::of(*stage).into_iter().flat_map(Sweep::states);
    let states = states.filter(|state| state.output.ty().is_temp());
    let targets = states.filter_map(|state| {
        let field = stored_to(state.output).pop()?;
        Some((state.parameter, field.base))
    });
    let sources = stage.bindings().into_iter();
    let sources = sources.filter_map(|(parameter, input)| {
        let field = super::Memory::of(Load::defining(input)?.field());
        Some((parameter, field.base))
    });
    targets.chain(sources).collect()
}

impl DependenceGraph {
    /// The graph of a block of `stage`, without its terminator.
    pub fn of<'a>(stage: Stage<'a>, block: Block<'a>) -> Self {
        let mut graph = Self {
            nodes: Vec::new(),
            values: Vec::new(),
        };
        let mut ops = block.ops();
        let terminator = ops.pop_if(|&mut last| Some(last) == block.terminator());
        let touches_memory = |op: &Op| Reference::of(*op).is_some() || op.region_count() > 0;
        let memories = match ops.iter().any(touches_memory) {
            true => memories(stage),
            false => HashMap::new(),
        };
        let first_state = stage.input_count();
        let mut defined = HashMap::<Value, (usize, usize)>::new();
        let mut hazards = HashMap::<Value, Hazard>::new();
        for (number, &op) in ops.iter().enumerate() {
            let mut node = Node::default();
            let captured = op.captures().into_iter().unique();
            for &(value, producer) in captured.filter_map(|value| defined.get(&value)) {
                graph.values[value].users.push(number);
                node.operands.push(value);
                node.predecessors.push(producer);
            }
            let inside = [op].into_iter().chain(op.descendants());
            for reference in inside.filter_map(Reference::of) {
                let memory = memories.get(&reference.grid).unwrap_or(&reference.grid);
                let hazard = hazards.entry(*memory).or_default();
                node.predecessors.extend(hazard.write);
                if reference.written.is_some() {
                    node.predecessors.append(&mut hazard.reads);
                    (hazard.write, node.writes) = (Some(number), true);
                } else {
                    hazard.reads.push(number);
                }
            }
            node.predecessors.retain(|&other| other != number);
            node.predecessors.sort_unstable();
            node.predecessors.dedup();

            // A state that is both written and read is carried from level to level in registers.
            let state = Reference::of(op).filter(|each| each.grid.position() >= first_state);
            let is_carried = state.as_ref().is_some_and(|own| {
                let mut all = own.grid.users().into_iter().filter_map(Reference::of);
                all.any(|other| other.written.is_some() != own.written.is_some())
            });
            let written = state.and_then(|state| defined.get(&state.written?));
            if let Some(&(value, _)) = written.filter(|_| is_carried) {
                graph.values[value].is_live_out = true;
            }
            for result in op.results() {
                defined.insert(result, (graph.values.len(), number));
                node.results.push(graph.values.len());
                graph.values.push(LiveRange {
                    words: words(result),
                    is_live_in: is_carried,
                    ..LiveRange::default()
                });
            }
            graph.nodes.push(node);
        }
        for yielded in terminator.into_iter().flat_map(Op::operands) {
            if let Some(&(value, _)) = defined.get(&yielded) {
                graph.values[value].is_live_out = true;
            }
        }
        graph
    }

    /// The number of 32-bit words that are live just before each node of `order`, and after the
    /// last.
    pub fn pressures(&self, order: &[usize]) -> Vec<i64> {
        let mut place = vec![0; order.len()];
        for (position, &node) in order.iter().enumerate() {
            place[node] = position;
        }
        let mut changes = vec![0; order.len() + 2];
        for (number, node) in self.nodes.iter().enumerate() {
            for value in node.results.iter().map(|&value| &self.values[value]) {
                let last_use = value.users.iter().map(|&user| place[user]).max();
                let first = if value.is_live_in {
                    0
                } else {
                    place[number] + 1
                };
                let last = if value.is_live_out {
                    Some(order.len())
                } else {
                    last_use
                };
                if let Some(last) = last {
                    changes[first] += value.words;
                    changes[last + 1] -= value.words;
                }
            }
        }
        let running = changes.into_iter().scan(0, |live, change| {
            *live += change;
            Some(*live)
        });
        running.take(order.len() + 1).collect()
    }
}
