//! Runs a plan so that stray accesses show.
//!
//! Every byte that is no element of a field starts as poison: a zone on each side of every buffer,
//! the padding between rows, and all of each temporary. A stray read then spoils the results, and a
//! stray write is found afterwards.

use halocline_core::{
    array::Array,
    diagnostic::{Diagnostic, Result},
    plan::{ALIGNMENT, Argument, Plan, buffer_bytes},
};
use itertools::{Itertools, izip};

use super::{Backend, Loaded, repack};

const ZONE: usize = 64 * ALIGNMENT;

/// Floats made of this byte are huge, but finite, so that no minimum or maximum drops them as NaN.
const POISON: u8 = 0x7b;

pub(super) fn run(backend: &impl Backend, plan: &Plan, arrays: &mut [Array]) -> Result<()> {
    let loaded = Loaded::new(backend, plan)?;
    let upload =
        |image: Vec<u8>| backend.upload(image.len(), |bytes| bytes.copy_from_slice(&image));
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

    let word = |argument| match argument {
        Argument::Constant(bits) => bits,
        Argument::Temporary(number) => backend.address(&temporaries[number]) + ZONE as u64,
        Argument::Parameter(number) if plan.layouts[number].is_none() => arrays[number].word(),
        Argument::Parameter(number) => backend.address(&fields[number]) + ZONE as u64,
    };
    // SAFETY: the kernels and the buffers were made for this plan, and are ours alone.
    unsafe { backend.launch_all(&loaded.kernels, plan, None, word) }?;
    backend.synchronize()?;

    let mut damaged = None;
    for (number, parameter, buffer, array) in
        izip!(0.., &plan.signature.parameters, &fields, arrays)
    {
        backend.download(buffer, |bytes| {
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
        backend.download(buffer, |bytes| {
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
