//! Layouts such as a caller's own arrays have: permuted, padded, strided, reversed and broadcast.

use halocline_core::{
    array::Array,
    layout::{ArrayLayout, VECTOR_BYTES},
    signature::Parameter,
};
use itertools::{Itertools, izip};

use super::{CRC, generate::Dice};
use crate::Program;

/// The share of seeds whose programs get such layouts. The others run in our own buffers.
const SHARE: f64 = 0.5;

/// The share of seeds whose programs also run cut down to what they touch, as a caller's do.
const TRIMMED_SHARE: f64 = 0.15;

/// If the seed is one of those, the inputs that are then the very array of an output, each with it.
pub fn aliases(seed: u64, program: &Program) -> Option<Vec<(usize, usize)>> {
    let mut dice = Dice::new(seed.rotate_left(16));
    dice.chance(TRIMMED_SHARE).then_some(())?;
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
        let output = dice.recent(&alike.map(|output| output.0).collect_vec())?;
        dice.chance(0.6).then_some((input, output))
    });
    Some(pairs.collect())
}

/// The layout of each parameter. It depends on the name, so it stays when others are taken away.
pub fn draw(seed: u64, program: &Program) -> Vec<Option<ArrayLayout>> {
    let dice_for = |name: &str| Dice::new(seed.rotate_left(32) ^ CRC.checksum(name.as_bytes()));
    let mut dice = dice_for("all layouts");
    if !dice.chance(SHARE) {
        return Vec::new();
    }
    // Most arrays of one caller have their dimensions in the same order.
    let mut order = [0, 1, 2, 3];
    if dice.chance(0.6) {
        dice.shuffle(&mut order);
    }
    let parameters = &program.signature().parameters;
    let layouts = parameters.iter().zip(program.carried());
    let layouts = layouts.map(|(parameter, is_carried)| {
        // Those that a time loop swaps need the same strides.
        let mut dice = dice_for(if is_carried { "" } else { &parameter.name });
        let may_repeat = !is_carried && !parameter.field.as_ref()?.written;
        let strides = strides(&mut dice, parameter, order, may_repeat);
        let (mut dice, bytes) = (dice_for(&parameter.name), parameter.element.bytes());
        let phase = dice.within(0..=VECTOR_BYTES / bytes - 1) * bytes;
        let phase = dice.pick(&[None, Some(0), Some(0), Some(phase)]);
        Some(ArrayLayout { strides, phase })
    });
    layouts.collect()
}

/// `order` holds the places of i, j, k and the data dimensions, from the fastest on.
fn strides(
    dice: &mut Dice,
    parameter: &Parameter,
    mut order: [usize; 4],
    may_repeat: bool,
) -> Vec<i64> {
    if dice.chance(0.15) {
        dice.shuffle(&mut order);
    }
    let (shape, field) = (parameter.shape(), parameter.field.iter());
    let axes = field.flat_map(|field| field.axes.iter()).collect_vec();
    let place = |&dimension: &usize| order[axes.get(dimension).copied().unwrap_or(3)];
    let (mut strides, mut next) = (vec![0; shape.len()], dice.pick(&[1, 1, 1, 1, 2, 3]));
    let alignment = dice.pick(&[1, 2, 4, 4]);
    for dimension in (0..shape.len()).sorted_by_key(place) {
        if may_repeat && dice.chance(0.08) {
            continue;
        }
        strides[dimension] = next as i64 * if dice.chance(0.12) { -1 } else { 1 };
        next = (next * shape[dimension] + dice.few(0..=3)).next_multiple_of(alignment);
    }
    strides
}

/// Makes an array the same all along each dimension of stride 0.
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
