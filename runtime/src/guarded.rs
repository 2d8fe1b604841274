//! Runs a plan with checks for out-of-bounds accesses.
//!
//! Every byte that is not an element of a field starts as a poison value: a red zone on each side
//! of every buffer, the padding between rows, and all of each temporary. A stray read then corrupts
//! the results, and a stray write is detected after the run.

use halocline_core::{
    array::Array,
    diagnostic::{Diagnostic, Result},
    plan::{ALIGNMENT, buffer_bytes},
};
use itertools::{Itertools, izip};

use crate::{
    backend::{Buffer, Device},
    executor::{Loaded, Slots},
    repack,
};

const ZONE: usize = 64 * ALIGNMENT;

/// The poison byte. Floats made of it are huge but finite, since a minimum or maximum could discard
/// a NaN.
const POISON: u8 = 0x7b;

/// Runs as [`crate::run`] does, but slowly, and fails if a kernel writes where it must not.
pub fn run(device: &Device, loaded: &Loaded, arrays: &mut [Array]) -> Result<()> {
    let plan = &loaded.plan;
    let upload = |image: Vec<u8>| device.upload(image.len(), |bytes| bytes.copy_from_slice(&image));
    let image = |number: usize, array: &Array| {
        let layout = plan.layouts[number].as_ref();
        let mut image = poison(layout.map_or(0, buffer_bytes));
        layout.inspect(|layout| repack::pad(layout, array.bytes(), &mut image[ZONE..]));
        image
    };
    let fields = arrays
        .iter()
        .enumerate()
        .map(|(number, array)| upload(image(number, array)));
    let fields: Vec<_> = fields.try_collect()?;
    let temporaries: Vec<_> = plan
        .temporaries
        .iter()
        .map(|&bytes| upload(poison(bytes)))
        .try_collect()?;

    let start = |buffer: &Buffer| buffer.address() + ZONE as u64;
    let word = |(layout, array, buffer): (&Option<_>, &Array, _)| match layout {
        Some(_) => start(buffer),
        None => array.word(),
    };
    let mut slots = Slots {
        parameters: izip!(&plan.layouts, &*arrays, &fields).map(word).collect(),
        temporaries: temporaries.iter().map(start).collect(),
    };
    // SAFETY: the buffers were made for this plan, and are ours alone.
    unsafe { loaded.run(device, &mut slots) }?;
    device.synchronize()?;

    let mut damaged = None;
    for (number, parameter, buffer, array) in
        izip!(0.., &plan.signature.parameters, &fields, arrays)
    {
        device.download(buffer, |bytes| {
            let is_written = parameter.field.as_ref().is_some_and(|field| field.written);
            if let Some(layout) = plan.layouts[number].as_ref().filter(|_| is_written) {
                repack::unpad(layout, &bytes[ZONE..], array.bytes_mut());
            }
            if bytes != image(number, array) {
                damaged = Some(format!("`{}`", parameter.name));
            }
        })?;
    }
    for buffer in &temporaries {
        device.download(buffer, |bytes| {
            let mut zones = bytes[..ZONE].iter().chain(&bytes[bytes.len() - ZONE..]);
            if zones.any(|&byte| byte != POISON) {
                damaged = Some("a temporary".to_owned());
            }
        })?;
    }
    damaged.map_or(Ok(()), |buffer| {
        Err(Diagnostic::new(format!(
            "a kernel wrote where it must not, in or around {buffer}"
        )))
    })
}

fn poison(bytes: usize) -> Vec<u8> {
    vec![POISON; ZONE + bytes + ZONE]
}
