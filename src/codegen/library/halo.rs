//! The `--halo` option, which builds a library for arrays with wider halos than the program needs.

use std::str::FromStr;

use halocline_core::{
    diagnostic::{Diagnostic, Result},
    geometry::{AXIS_NAMES, Bounds, MAX_EXTENT},
    signature::Signature,
};
use itertools::Itertools;

/// One `--halo` value, such as `3x3` or `u=4x4`: the halo width on each side of the domain, for the
/// named field or for all fields.
#[derive(Clone)]
pub struct Halo {
    pub field: Option<String>,
    /// The widths in points along i, j and optionally k.
    widths: Vec<i64>,
}

impl FromStr for Halo {
    type Err = &'static str;
    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        let (field, widths) = match text.rsplit_once('=') {
            Some((field, widths)) => (Some(field.to_owned()), widths),
            None => (None, text),
        };
        let width = |text: &str| text.parse().ok().filter(|n| (0..MAX_EXTENT).contains(n));
        let widths: Option<Vec<_>> = widths.split(['x', 'X', ',']).map(width).collect();
        let widths = widths.filter(|widths| matches!(widths.len(), 2 | 3));
        let widths = widths.ok_or("expected two or three widths, as in 3x3, 3x3x0 or u=4x4")?;
        Ok(Self { field, widths })
    }
}

/// Applies `halos` to the bounds of each field: the last one that names the field wins, or else the
/// last that names no field. Fails if that halo does not cover the region that the program
/// accesses, given in `touched`.
pub fn widen(signature: &mut Signature, touched: &[Option<Bounds>], halos: &[Halo]) -> Result<()> {
    let domain = signature.domain;
    for (parameter, touched) in signature.parameters.iter_mut().zip(touched) {
        let last = |field| halos.iter().rfind(|halo| halo.field.as_ref() == field);
        let halo = last(Some(&parameter.name)).or_else(|| last(None));
        let (Some(halo), Some(field)) = (halo, &mut parameter.field) else {
            continue;
        };
        for axis in field
            .axes
            .iter()
            .take_while(|&axis| axis < halo.widths.len())
        {
            let width = halo.widths[axis];
            field.bounds = field.bounds.with_range(axis, -width..domain[axis] + width);
            let [below, above] = touched
                .map_or([0, 0], |used| used.halo(domain, axis))
                .map(|points| points.max(0));
            if below.max(above) > width {
                let (name, axis) = (&parameter.name, AXIS_NAMES[axis]);
                return Err(Diagnostic::new(format!(
                    "`{name}` needs a halo of {below} below and {above} above along {axis}, \
                     which `--halo {}` does not give",
                    halo.widths.iter().join("x")
                ))
                .note(format!("`--halo {name}=...` sets that of one field")));
            }
        }
    }
    Ok(())
}
