//! The candidate schedules that the tuner times for a kernel.

use halocline_core::{
    geometry::Point,
    target::{Limits, Machine, Vendor},
};
use halocline_dialects::{
    schedule::{
        BLOCK, BLOCK_ROWS, DIVISIONS, Key, LOOKAHEAD, MARCH, ORDER, PREFETCH, Pins, REGISTERS,
        RESIDENT, SECTORS, SELECT, SHARE, STREAM, STREAM_OUTPUTS, Sectors, Setting, TILE, VECTOR,
    },
    stencil::{Apply, Stage, Sweep},
};
use itertools::{Itertools, chain, iproduct};

use super::{
    choices::{Breadth, tilings},
    cost::kernel_features,
    lowering::{branches_on_data, divides},
    residence::private_bytes,
    sweeps::{CPU_COLUMN_BYTES, totals},
};
use crate::analysis::target;

const BLOCKS: [Point; 9] = [
    [32, 4, 1],
    [128, 1, 1],
    [64, 2, 1],
    [256, 1, 1],
    [32, 8, 1],
    [64, 4, 1],
    [32, 2, 1],
    [32, 2, 4],
    [64, 1, 2],
];
const REGISTER_CAPS: [i64; 4] = [128, 64, 168, 96];
const SELECT_LIMITS: [i64; 2] = [0, 128];
const DIVISION_GROUPS: [i64; 3] = [0, 2, 8];
const STREAMED_OUTPUTS: [i64; 3] = [1, 2, 4];
const LANES: [i64; 3] = [4, 8, 16];
const CACHE_BLOCKS: [i64; 3] = [0, 8, 32];
const ORDERS: [Point; 2] = [[0, 1, 2], [0, 2, 1]];

/// The tuner's candidates for one kernel, in two rounds.
#[derive(Clone, Debug, Default)]
pub struct Trials {
    /// Candidates for the work of one thread, such as its tile and march, the most promising first.
    pub threads: Vec<Pins>,
    /// Candidates for the other keys: GPU block shapes, CUDA lowering options, and CPU vectors and
    /// cache blocks. Each is to be tried together with the best of `threads`.
    pub blocks: Vec<Pins>,
}

fn pins<const N: usize>(settings: [(Key, Setting); N]) -> Pins {
    settings
        .map(|(key, setting)| (key.name().to_owned(), setting))
        .into()
}

fn numbers(point: Point) -> Setting {
    Setting::Numbers(point.to_vec())
}

impl Trials {
    /// The trials for a stage whose shapes are known.
    pub fn of(machine: Machine, stage: Stage) -> Self {
        let (Some(bounds), on_gpu) = (stage.bounds(), machine.is_gpu()) else {
            return Self::default();
        };
        let (mut trials, limits) = (
            Self::default(),
            target::limits(*stage).unwrap_or(Limits::CUDA),
        );
        let caps = REGISTER_CAPS
            .into_iter()
            .filter(|_| machine.vendor().is_some());
        let caps = caps.map(|cap| pins([(*REGISTERS, Setting::Number(cap))]));
        if let Some(apply) = Apply::of(*stage).filter(|apply| !apply.is_unrolled())
            && let Ok(features) = kernel_features(machine, apply, bounds)
        {
            let all = tilings(&features, Breadth::Many).into_iter();
            let estimates = all.map(|tiling| (features.estimate(tiling).seconds, tiling));
            let sorted = estimates.sorted_by(|a, b| a.0.total_cmp(&b.0));
            trials.threads.extend(sorted.map(|(_, tiling)| {
                pins([
                    (*TILE, numbers(tiling.tile)),
                    (*MARCH, numbers(tiling.march)),
                    (*SHARE, Setting::Word(tiling.sharing().name().to_owned())),
                    (*PREFETCH, Setting::Number(tiling.prefetch)),
                ])
            }));
            if features.outgrows_cache() {
                // With one point per thread, a level may finish soon enough that the previous one
                // is still cached, even in the default block order.
                let point = [(*TILE, [1; 3]), (*MARCH, [1; 3]), (*ORDER, ORDERS[0])];
                let point = point.map(|(key, sizes)| (key, numbers(sizes)));
                trials.threads.insert(0, pins(point));
            }
            trials.blocks.extend(caps);
            let groups =
                iproduct!(BLOCKS, ORDERS).filter(|&(block, _)| on_gpu && limits.allow_block(block));
            trials.blocks.extend(
                groups.map(|(block, order)| {
                    pins([(*BLOCK, numbers(block)), (*ORDER, numbers(order))])
                }),
            );
        } else if let Some(sweep) = Sweep::of(*stage) {
            let room = if on_gpu {
                limits.workgroup_bytes / limits.row()
            } else {
                CPU_COLUMN_BYTES
            };
            let totals = totals(&private_bytes(sweep, bounds), room);
            let batches: &[i64] = if on_gpu {
                &[8, 12, 4, 10, 6, 2, 1, 0]
            } else {
                &[0]
            };
            let lookaheads: &[i64] = if matches!(machine, Machine::Cpu | Machine::Cuda) {
                &[0, 1, 4, 16]
            } else {
                &[0]
            };
            let all = iproduct!(lookaheads, batches, totals.into_iter().rev());
            let all = all.filter(|&(&lookahead, &batch, _)| lookahead == 0 || lookahead > batch);
            trials
                .threads
                .extend(all.map(|(&lookahead, &batch, resident)| {
                    pins([
                        (*LOOKAHEAD, Setting::Number(lookahead)),
                        (*RESIDENT, Setting::Number(resident)),
                        (*PREFETCH, Setting::Number(batch)),
                    ])
                }));
            trials.blocks.extend(caps);
            let widths = [32, 64, 128, 256]
                .into_iter()
                .filter(|&width| on_gpu && limits.allow_block([width, 1, 1]));
            trials
                .blocks
                .extend(widths.map(|width| pins([(*BLOCK, numbers([width, 1, 1]))])));
        }
        if let Some(vendor) = machine.vendor() {
            trials.blocks.extend(gpu_lowerings(stage, vendor));
        }
        if !on_gpu {
            let widths = LANES.map(|lanes| pins([(*VECTOR, Setting::Number(lanes))]));
            let streams = [0, 1].map(|flag| pins([(*STREAM, Setting::Number(flag))]));
            trials.blocks.extend(chain(widths, streams));
            let fewer = STREAMED_OUTPUTS
                .into_iter()
                .filter(|&most| most < stage.outputs().len() as i64);
            trials.blocks.extend(fewer.map(|most| {
                pins([
                    (*STREAM, Setting::Number(1)),
                    (*STREAM_OUTPUTS, Setting::Number(most)),
                ])
            }));
            let rows = CACHE_BLOCKS
                .into_iter()
                .filter(|_| Apply::of(*stage).is_some());
            let rows = rows.filter(|&rows| rows < bounds.size()[1] && bounds.size()[2] > 1);
            trials
                .blocks
                .extend(rows.map(|rows| pins([(*BLOCK_ROWS, Setting::Number(rows))])));
        }
        trials
    }
}

/// Alternatives to the default `sectors`, `select` and `divisions` keys, where they affect the
/// stage.
fn gpu_lowerings(stage: Stage, vendor: Vendor) -> impl Iterator<Item = Pins> {
    let sectors =
        [Sectors::None, Sectors::All].map(|each| (*SECTORS, Setting::Word(each.name().to_owned())));
    let selects = SELECT_LIMITS.map(|most| (*SELECT, Setting::Number(most)));
    let divisions = DIVISION_GROUPS.map(|most| (*DIVISIONS, Setting::Number(most)));
    let ops = stage.descendants();
    let settings = chain!(
        Apply::of(*stage).map(|_| sectors).into_iter().flatten(),
        branches_on_data(&ops)
            .then_some(selects)
            .into_iter()
            .flatten(),
        divides(&ops).then_some(divisions).into_iter().flatten(),
    );
    let applies = move |(key, _): &(Key, Setting)| vendor == Vendor::Nvidia || *key == *SELECT;
    settings.filter(applies).map(|setting| pins([setting]))
}
