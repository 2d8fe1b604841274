//! Random memory layouts like those of a caller's own arrays: permuted, padded, strided, reversed
//! and broadcast.

use halocline_core::{
    array::Array,
    layout::{ArrayLayout, VECTOR_BYTES},
    signature::Parameter,
};
use itertools::{Itertools, izip};

use super::{CRC, generate::Random};
use crate::Program;

/// The fraction of seeds whose fields get random layouts. The rest use Halocline's default layout.
const SEED_FRACTION: f64 = 0.5;

/// The fraction of seeds whose programs are also run with each field trimmed to its access
/// footprint, as they are when called on a caller's arrays.
const TRIMMED_SEED_FRACTION: f64 = 0.15;

/// Decides whether this seed also gets a trimmed run. If so, returns random `(input, output)` pairs
/// of parameters that are to be the same array in that run.
pub fn aliases(seed: u64, program: &Program) -> Option<Vec<(usize, usize)>> {
    let mut random = Random::new(seed.rotate_left(16));
    random.chance(TRIMMED_SEED_FRACTION).then_some(())?;
    let parameters = &program.signature().parameters;
    let fields = izip!(0.., parameters, program.touched(), program.carried());
    let fields = fields.filter_map(|(number, parameter, touched, is_carried)| {
        let field = parameter.field.as_ref();
        let field = field.filter(|_| touched.is_some() && !is_carried)?;
        let kind = (parameter.element, field.axes, &field.data);
        Some((number, kind, field.written))
    });
    let (outputs, inputs): (Vec<_>, Vec<_>) = fields.partition(|field| field.2);
    let pairs = inputs.into_iter().filter_map(|(input, kind, _)| {
        let alike = outputs.iter().filter(|output| output.1 == kind);
        let output = random.recent(&alike.map(|output| output.0).collect_vec())?;
        random.chance(0.6).then_some((input, output))
    });
    Some(pairs.collect())
}

/// Draws a layout for each parameter, or returns an empty list for the default layouts. Each is
/// seeded by the parameter's name, so it does not change when the reducer removes other parameters.
pub fn draw(seed: u64, program: &Program) -> Vec<Option<ArrayLayout>> {
    let random_for = |name: &str| Random::new(seed.rotate_left(32) ^ CRC.checksum(name.as_bytes()));
    let mut random = random_for("all layouts");
    if !random.chance(SEED_FRACTION) {
        return Vec::new();
    }
    // Most arrays of one caller have their dimensions in the same order.
    let mut order = [0, 1, 2, 3];
    if random.chance(0.6) {
        random.shuffle(&mut order);
    }
    let parameters = &program.signature().parameters;
    let layouts = parameters.iter().zip(program.carried());
    let layouts = layouts.map(|(parameter, is_carried)| {
        // Fields that a time loop swaps must have the same strides, so they share a seed.
        let mut random = random_for(if is_carried { "" } else { &parameter.name });
        let may_repeat = !is_carried && !parameter.field.as_ref()?.written;
        let strides = strides(&mut random, parameter, order, may_repeat);
        let (mut random, bytes) = (random_for(&parameter.name), parameter.element.bytes());
        let phase = random.within(0..=VECTOR_BYTES / bytes - 1) * bytes;
        let phase = random.pick(&[None, Some(0), Some(0), Some(phase)]);
        Some(ArrayLayout { strides, phase })
    });
    layouts.collect()
}

/// Draws the strides of a parameter, in elements. `order` ranks i, j, k and the data dimensions,
/// with 0 for the fastest-varying. If `may_repeat` is set, a stride may be 0 (broadcast).
fn strides(
    random: &mut Random,
    parameter: &Parameter,
    mut order: [usize; 4],
    may_repeat: bool,
) -> Vec<i64> {
    if random.chance(0.15) {
        random.shuffle(&mut order);
    }
    let (shape, field) = (parameter.shape(), parameter.field.iter());
    let axes = field.flat_map(|field| field.axes.iter()).collect_vec();
    let place = |&dimension: &usize| order[axes.get(dimension).copied().unwrap_or(3)];
    let (mut strides, mut next) = (vec![0; shape.len()], random.pick(&[1, 1, 1, 1, 2, 3]));
    let alignment = random.pick(&[1, 2, 4, 4]);
    for dimension in (0..shape.len()).sorted_by_key(place) {
        if may_repeat && random.chance(0.08) {
            continue;
        }
        strides[dimension] = next as i64 * if random.chance(0.12) { -1 } else { 1 };
        next = (next * shape[dimension] + random.few(0..=3)).next_multiple_of(alignment);
    }
    strides
}

/// Makes `array` constant along each dimension whose stride in `layout` is 0, so that the layout
/// can represent it.
pub fn broadcast(array: &mut Array, layout: &ArrayLayout) {
    let mut layer = array.element().bytes();
    for (size, &stride) in izip!(array.shape().to_vec(), &layout.strides) {
        if stride == 0 {
            for block in array.bytes_mut().chunks_exact_mut(layer * size) {
                (1..size).for_each(|copy| block.copy_within(..layer, copy * layer));
            }
        }
        layer *= size;
    }
}
