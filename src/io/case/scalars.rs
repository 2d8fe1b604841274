//! The scalars of a case, and the file `scalars.json` of a folder.

use std::{fs::File, path::Path};

use halocline_core::{
    array::Array,
    diagnostic::{Diagnostic, Result},
    signature::Parameter,
    source::{cannot_read, read_text},
};
use serde_json::{Map, Value};

use super::number::Number;

/// What Python writes, though JSON has no such numbers.
const NOT_FINITE: [&str; 3] = ["NaN", "Infinity", "-Infinity"];

/// The values by name; none if there is no such file.
pub fn read(path: &Path) -> Result<Map<String, Value>> {
    if !path.exists() {
        return Ok(Map::new());
    }
    let (name, bytes) = (path.display(), File::open(path).and_then(read_text));
    let text = String::from_utf8(bytes.map_err(|why| cannot_read(&name, &why))?)
        .map_err(|_| Diagnostic::new(format!("{name} is not in UTF-8")))?;
    serde_json::from_str(&quote_not_finite(text.trim_start_matches('\u{feff}')))
        .map_err(|why| Diagnostic::new(format!("{name} is no JSON object of numbers: {why}")))
}

/// The number that a value stands for. Only one that is not finite may be a string.
pub fn number(value: &Value) -> Option<Number> {
    match value {
        Value::Bool(truth) => Some(Number::Integer((*truth).into())),
        Value::Number(number) => {
            let integer = number.as_i128().map(Number::Integer);
            integer.or(number.as_f64().map(Number::Float))
        }
        Value::String(text) => {
            let float = text.parse().ok().filter(|float: &f64| !float.is_finite());
            float.map(Number::Float)
        }
        _ => None,
    }
}

/// The argument for a scalar to which `file` gives `value`, which may be a `number`.
pub fn array(
    parameter: &Parameter,
    number: Option<Number>,
    file: &str,
    value: &str,
) -> Result<Array> {
    let (name, element) = (&parameter.name, parameter.element);
    let mut array = Array::zeros(element, &[])?;
    // A number that someone typed is seldom exactly a float, so floats round.
    match number.map(|number| number.store_exactly(element, array.bytes_mut())) {
        Some(exact) if exact || element.is_float() => Ok(array),
        _ => Err(Diagnostic::new(format!(
            "{file} gives `{name}` the value {value}, but a number of type {} is needed",
            element.plain_name()
        ))),
    }
}

fn quote_not_finite(text: &str) -> String {
    let quote = |piece: &str| {
        let word = piece.trim_end_matches([',', '}', ']']).trim();
        match NOT_FINITE.contains(&word) {
            true => piece.replace(word, &format!("\"{word}\"")),
            false => piece.to_owned(),
        }
    };
    text.split_inclusive([':', ',', '}', '[', ']'])
        .map(quote)
        .collect()
}
