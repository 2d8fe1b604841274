//! Decodes a variable's stored values by the CF conventions: unpacks them with `scale_factor` and
//! `add_offset`, and detects missing values.

use bytemuck::Pod;
use halocline_core::{
    array::{Array, PARALLEL_CHUNK_BYTES},
    diagnostic,
    element::Scalar,
};
use rayon::prelude::*;

use super::schema::{Type, Variable};
use crate::io::case::{
    encoding::{Encoding, NumberKind},
    inputs::MissingValues,
    number::Number,
};

const EVERYTHING: [f64; 2] = [f64::NEG_INFINITY, f64::INFINITY];

pub struct Packing {
    /// The variable's stored type, with its signedness overridden by any `_Unsigned` attribute.
    encoding: Encoding,
    /// The stored values that mean "missing": `_FillValue` or the type's default, and
    /// `missing_value`.
    fills: Vec<Number>,
    /// Two valid ranges, each `[min, max]`: the first applies to stored values, and the second to
    /// unpacked ones.
    valid: [[f64; 2]; 2],
    scale: Option<f64>,
    offset: Option<f64>,
    /// Whether unpacking rounds to `f32`, as CF specifies when the packing attributes are of that
    /// type.
    is_single: bool,
}

impl Packing {
    /// Reads a variable's packing and missing-value attributes. `is_ours` means that Halocline
    /// wrote the file, so neither the default fill value nor NaN counts as missing. The error text
    /// is meant to follow the variable's name.
    pub fn of(variable: &Variable, is_ours: bool) -> Result<Self, String> {
        let attributes = &variable.attributes;
        let stored = variable
            .ty
            .encoding()
            .ok_or("holds no numbers, but text or a type of its own")?;
        let unsigned = attributes.text("_Unsigned").map(str::to_lowercase);
        let kind = match (stored.kind, unsigned.as_deref()) {
            (NumberKind::Int, Some("true")) => NumberKind::Uint,
            (NumberKind::Uint, Some("false")) => NumberKind::Int,
            (kind, _) => kind,
        };
        let numbers = |name: &str| {
            let parse = |text: &str| {
                let words = text.split([',', ' ']).filter(|word| !word.is_empty());
                words
                    .map(|word| word.parse().ok().map(Number::Float))
                    .collect()
            };
            match attributes
                .numbers(name)
                .or_else(|| parse(attributes.text(name)?))
            {
                None if attributes.0.contains_key(name) => {
                    Err(format!("has a `{name}` that is no number"))
                }
                found => Ok(found.unwrap_or_default()),
            }
        };
        let factor = |name: &str| match numbers(name)?[..] {
            [] => Ok(None),
            [number] if number.to_f64().is_finite() => Ok(Some(number.to_f64())),
            _ => Err(format!("has a `{name}` that is not one finite number")),
        };
        let mut fills = numbers("_FillValue")?;
        if fills.is_empty() && !is_ours && kind == stored.kind {
            fills.extend(variable.ty.default_fill());
        }
        fills.extend(numbers("missing_value")?);
        fills.retain(|fill| !(is_ours && fill.to_f64().is_nan()));
        // An attribute's type may differ from its variable's, so convert before comparing.
        let as_stored = |fill: Number| match (variable.ty, fill) {
            (Type::FLOAT, _) => Number::Float((fill.to_f64() as f32).into()),
            (Type::DOUBLE, _) => Number::Float(fill.to_f64()),
            (_, Number::Float(value)) if value.fract() == 0.0 => Number::Integer(value as i128),
            _ => fill,
        };
        let as_meant = |number: Number| match (as_stored(number), 1 << (8 * stored.bytes)) {
            (Number::Integer(n), all)
                if kind != stored.kind && kind == NumberKind::Uint && n < 0 =>
            {
                Number::Integer(n + all)
            }
            (Number::Integer(n), all)
                if kind != stored.kind && kind == NumberKind::Int && n >= all / 2 =>
            {
                Number::Integer(n - all)
            }
            (number, _) => number,
        };
        let (scale, offset) = (factor("scale_factor")?, factor("add_offset")?);
        let mut valid = [EVERYTHING; 2];
        for (name, ends) in [
            ("valid_min", 0..1),
            ("valid_max", 1..2),
            ("valid_range", 0..2),
        ] {
            let Some(ty) = attributes.0.get(name).map(|values| values.ty) else {
                continue;
            };
            // CF requires limits in packed units, but some files, such as NCEP's, give them as
            // unpacked floats.
            let is_unpacked = scale.or(offset).is_some()
                && kind != NumberKind::Float
                && matches!(ty, Type::FLOAT | Type::DOUBLE);
            let limit = |number| {
                if is_unpacked {
                    number
                } else {
                    as_meant(number)
                }
            };
            let limits: Vec<_> = numbers(name)?
                .into_iter()
                .map(|number| limit(number).to_f64())
                .collect();
            if limits.len() != ends.len() || !limits.is_sorted() {
                return Err(format!("has a `{name}` of {limits:?}, which is no limit"));
            }
            valid[usize::from(is_unpacked)][ends].copy_from_slice(&limits);
        }
        let factors = ["scale_factor", "add_offset"].into_iter();
        let are_single = factors
            .filter_map(|name| attributes.0.get(name))
            .all(|each| each.ty == Type::FLOAT);
        Ok(Self {
            encoding: Encoding::host(kind, stored.bytes),
            fills: fills.into_iter().map(as_meant).collect(),
            valid,
            scale,
            offset,
            is_single: are_single && (stored.bytes <= 2 || variable.ty == Type::FLOAT),
        })
    }

    pub fn encoding(&self) -> Encoding {
        self.encoding
    }

    pub fn is_packed(&self) -> bool {
        self.scale.is_some() || self.offset.is_some()
    }

    /// Stops treating fill values as missing.
    pub fn forget_fills(&mut self) {
        self.fills.clear();
    }

    /// Decodes and unpacks the value at the start of `raw`, or returns `None` if it is missing.
    #[inline]
    pub fn value(&self, raw: &[u8]) -> Option<Number> {
        let stored = self.encoding.decode(raw);
        let is_nan = |number: Number| matches!(number, Number::Float(value) if value.is_nan());
        if self
            .fills
            .iter()
            .any(|&fill| fill == stored || is_nan(fill) && is_nan(stored))
        {
            return None;
        }
        let value = self.valid_value(stored.to_f64())?;
        Some(if self.is_packed() {
            Number::Float(value)
        } else {
            stored
        })
    }

    /// Decodes and unpacks all of `raw` into an array of type `element`, with NaN for missing
    /// values. Also returns their count and the position of the first.
    pub fn unpack(
        &self,
        raw: Array,
        element: Scalar,
    ) -> diagnostic::Result<(Array, MissingValues)> {
        let is_plain = self.fills.is_empty() && self.valid == [EVERYTHING; 2] && !self.is_packed();
        if is_plain && self.encoding.is_verbatim(element) {
            return Ok((raw, MissingValues::default()));
        }
        let stored = raw.bytes().par_chunks(self.encoding.bytes);
        let mut values = Array::zeros(element, &[stored.len()])?;
        let count = match (self.encoding.kind, self.encoding.bytes, element.is_float()) {
            (NumberKind::Float, 8, true) => self.unpack_floats::<f64>(&raw, &mut values),
            (NumberKind::Float, 4, true) => self.unpack_floats::<f32>(&raw, &mut values),
            (NumberKind::Int, 2, true) => self.unpack_floats::<i16>(&raw, &mut values),
            _ => {
                let pairs = stored
                    .clone()
                    .zip(values.bytes_mut().par_chunks_mut(element.bytes()));
                let convert = |(raw, bytes)| {
                    let value = self.value(raw);
                    value
                        .unwrap_or(Number::Float(f64::NAN))
                        .store(element, bytes);
                    usize::from(value.is_none())
                };
                pairs.map(convert).sum()
            }
        };
        let first = (count > 0).then(|| stored.position_first(|raw| self.value(raw).is_none()));
        Ok((
            values,
            MissingValues {
                count,
                first: first.flatten().unwrap_or(0),
            },
        ))
    }

    /// A fast path for applying [`Self::value`] to a whole array, specialised on the stored type
    /// `S`. Returns the number of missing values.
    fn unpack_floats<S: Pod + Into<f64> + Sync>(&self, raw: &Array, values: &mut Array) -> usize {
        match values.element() {
            Scalar::F32 => self.convert::<S, _>(raw, values, |value| value as f32),
            _ => self.convert::<S, _>(raw, values, |value| value),
        }
    }

    fn convert<S: Pod + Into<f64> + Sync, T: Pod + Send>(
        &self,
        raw: &Array,
        values: &mut Array,
        round: impl Fn(f64) -> T + Sync,
    ) -> usize {
        let fills: Vec<_> = self.fills.iter().map(|fill| fill.to_f64()).collect();
        let has_nan = fills.iter().any(|fill| fill.is_nan());
        let convert = |(stored, values): (&[S], &mut [T])| {
            let mut gaps = 0;
            for (&stored, target) in stored.iter().zip(values) {
                let stored: f64 = stored.into();
                let is_fill = fills.contains(&stored) || has_nan && stored.is_nan();
                let value = self.valid_value(stored).filter(|_| !is_fill);
                gaps += usize::from(value.is_none());
                *target = round(value.unwrap_or(f64::NAN));
            }
            gaps
        };
        let (chunk, targets) = (
            PARALLEL_CHUNK_BYTES / size_of::<T>(),
            bytemuck::cast_slice_mut(values.bytes_mut()),
        );
        raw.elements()
            .par_chunks(chunk)
            .zip(targets.par_chunks_mut(chunk))
            .map(convert)
            .sum()
    }

    /// Unpacks a stored value, or returns `None` if it is outside the valid range.
    #[inline]
    fn valid_value(&self, stored: f64) -> Option<f64> {
        // A product or a sum of two `f32`s, computed in `f64` and then rounded, equals the `f32`
        // result.
        let round = |value: f64| {
            if self.is_single {
                (value as f32).into()
            } else {
                value
            }
        };
        let scaled = self.scale.map_or(stored, |scale| round(stored * scale));
        let value = self.offset.map_or(scaled, |offset| round(scaled + offset));
        let is_outside =
            |value: f64, [least, greatest]: [f64; 2]| value < least || value > greatest;
        (!is_outside(stored, self.valid[0]) && !is_outside(value, self.valid[1])).then_some(value)
    }
}
