//! What the stored values of a variable stand for: CF's packing, and missing values.

use halocline_dialects::ir::Scalar;

use super::schema::{Type, Variable};
use crate::case::{
    encoding::{Encoding, Kind},
    number::Number,
};

pub struct Packing {
    /// As the variable's type has it.
    stored: Encoding,
    /// As `_Unsigned` has it.
    meant: Encoding,
    /// The stored values that stand for none.
    fills: Vec<Number>,
    scale: Option<f64>,
    offset: Option<f64>,
    /// Whether it unpacks to `f32`, as CF has it where the attributes are of that type.
    is_single: bool,
}

impl Packing {
    /// In a variable that `is_ours`, every element was written, and a NaN is a result. The error
    /// completes a sentence on the variable.
    pub fn of(variable: &Variable, is_ours: bool) -> Result<Self, String> {
        let attributes = &variable.attributes;
        let stored = variable
            .ty
            .encoding()
            .ok_or("holds no numbers, but text or a type of its own")?;
        let unsigned = attributes.text("_Unsigned").map(str::to_lowercase);
        let kind = match (stored.kind, unsigned.as_deref()) {
            (Kind::Int, Some("true")) => Kind::Uint,
            (Kind::Uint, Some("false")) => Kind::Int,
            (kind, _) => kind,
        };
        let numbers = |name: &str| {
            let typed = attributes.text(name).and_then(|text| text.parse().ok());
            match attributes
                .numbers(name)
                .or(typed.map(|value| vec![Number::Float(value)]))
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
        // An attribute may be of another type than its variable.
        let as_stored = |fill: Number| match (variable.ty, fill) {
            (Type::FLOAT, _) => Number::Float((fill.to_f64() as f32).into()),
            (Type::DOUBLE, _) => Number::Float(fill.to_f64()),
            (_, Number::Float(value)) if value.fract() == 0.0 => Number::Integer(value as i128),
            _ => fill,
        };
        let factors = ["scale_factor", "add_offset"].into_iter();
        let are_single = factors
            .filter_map(|name| attributes.0.get(name))
            .all(|each| each.ty == Type::FLOAT);
        Ok(Self {
            stored,
            meant: Encoding::host(kind, stored.bytes),
            fills: fills.into_iter().map(as_stored).collect(),
            scale: factor("scale_factor")?,
            offset: factor("add_offset")?,
            is_single: are_single && (stored.bytes <= 2 || variable.ty == Type::FLOAT),
        })
    }

    pub fn encoding(&self) -> Encoding {
        self.meant
    }

    pub fn is_packed(&self) -> bool {
        self.scale.is_some() || self.offset.is_some()
    }

    pub fn may_lack_values(&self) -> bool {
        !self.fills.is_empty()
    }

    /// Whether the stored bytes are already those of `element`s.
    pub fn is_verbatim(&self, element: Scalar) -> bool {
        let is_nan = |fill: &Number| fill.to_f64().is_nan();
        self.meant.is_verbatim(element) && !self.is_packed() && self.fills.iter().all(is_nan)
    }

    /// The value with which `raw` starts, unless it is missing.
    #[inline]
    pub fn value(&self, raw: &[u8]) -> Option<Number> {
        let meant = self.meant.decode(raw);
        let stored = if self.stored == self.meant {
            meant
        } else {
            self.stored.decode(raw)
        };
        let is_nan = |number: Number| matches!(number, Number::Float(value) if value.is_nan());
        let matches =
            |&fill: &Number| fill == stored || fill == meant || is_nan(fill) && is_nan(meant);
        if self.fills.iter().any(matches) {
            return None;
        } else if !self.is_packed() {
            return Some(meant);
        }
        // A product or a sum of two `f32`s, worked out in `f64`, rounds as it would in `f32`.
        let round = |value: f64| {
            if self.is_single {
                (value as f32).into()
            } else {
                value
            }
        };
        let scaled = round(meant.to_f64() * self.scale.unwrap_or(1.0));
        Some(Number::Float(
            self.offset.map_or(scaled, |offset| round(scaled + offset)),
        ))
    }
}
