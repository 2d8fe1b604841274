//! Case folders: `NAME.npy` for each field, and `scalars.json`.

use std::{
    fs,
    path::{Path, PathBuf},
};

use halocline_dialects::diagnostic::{Diagnostic, Result};
use halocline_passes::analysis::{Parameter, Signature};
use serde_json::{Map, Value};

use super::{
    npy::{self, Npy, cannot_read},
    number::Number,
};
use crate::{array::Array, output};

const SCALARS: &str = "scalars.json";

/// The file of a field. Names come from the program, which may not point outside the folder.
fn field_file(folder: &Path, name: &str) -> Result<PathBuf> {
    match name.contains(['/', '\\', '\0']) {
        true => Err(Diagnostic::new(format!("`{name}` cannot name a file"))),
        false => Ok(folder.join(format!("{name}.npy"))),
    }
}

fn require_folder(folder: &Path) -> Result<()> {
    let listing = fs::read_dir(folder);
    listing.map(drop).map_err(|why| cannot_read(folder, &why))
}

/// The shape of a field's array, if the folder has one.
pub fn shape(folder: &Path, name: &str) -> Result<Option<Vec<usize>>> {
    require_folder(folder)?;
    let path = field_file(folder, name)?;
    let file = path.exists().then(|| Npy::open(&path)).transpose()?;
    Ok(file.map(|file| file.shape()))
}

/// One array for each parameter. A field that is not read, or is among `outputs`, may be missing,
/// and is then zeros.
pub fn read(
    folder: &Path,
    signature: &Signature,
    outputs: &[String],
    may_round: bool,
) -> Result<Vec<Array>> {
    require_folder(folder)?;
    let mut parameters = signature.parameters.iter();
    let scalars = match parameters.any(|parameter| parameter.field.is_none()) {
        true => read_scalars(&folder.join(SCALARS))?,
        false => Map::new(),
    };
    let read = |parameter: &Parameter| {
        let Some(field) = &parameter.field else {
            return scalar(&folder.join(SCALARS), &scalars, parameter);
        };
        let (path, name) = (field_file(folder, &parameter.name)?, &parameter.name);
        match (path.exists(), field.read && !outputs.contains(name)) {
            (true, _) => Npy::open(&path)?.read(parameter.element, &parameter.shape(), may_round),
            (false, false) => Array::zeros(parameter.element, &parameter.shape()),
            (false, true) => Err(Diagnostic::new(format!(
                "the input `{name}` is missing: there is no {}",
                path.display()
            ))),
        }
    };
    signature.parameters.iter().map(read).collect()
}

fn read_scalars(path: &Path) -> Result<Map<String, Value>> {
    if !path.exists() {
        return Ok(Map::new());
    }
    let text = fs::read_to_string(path).map_err(|why| cannot_read(path, &why))?;
    serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|why| {
        Diagnostic::new(format!(
            "{} is no JSON object of numbers: {why}",
            path.display()
        ))
    })
}

fn scalar(path: &Path, scalars: &Map<String, Value>, parameter: &Parameter) -> Result<Array> {
    let (path, name, element) = (path.display(), &parameter.name, parameter.element);
    let missing = || Diagnostic::new(format!("the scalar `{name}` is missing from {path}"));
    let value = scalars.get(name).ok_or_else(missing)?;
    let number = match value {
        Value::Bool(truth) => Some(Number::Integer((*truth).into())),
        Value::Number(number) => number
            .as_i128()
            .map(Number::Integer)
            .or(number.as_f64().map(Number::Float)),
        _ => None,
    };
    let mut array = Array::zeros(element, &[])?;
    // Decimal text is seldom exactly a float, so floats round.
    let fits =
        |number: Number| number.store_exactly(element, array.bytes_mut()) || element.is_float();
    match number.is_some_and(fits) {
        true => Ok(array),
        false => Err(Diagnostic::new(format!(
            "{path} gives `{name}` the value {value}, but a number of type {element} is needed"
        ))),
    }
}

/// Writes every field that the program stores to. Nothing appears until all are complete.
pub fn write(folder: &Path, signature: &Signature, arrays: &[Array]) -> Result<()> {
    let failure = |why| output::cannot_write(folder, &why);
    let mut existing = folder.ancestors().filter(|path| path.exists());
    let workplace = existing.next().unwrap_or(Path::new("."));
    let mut drafts = Vec::new();
    for (parameter, array) in signature.parameters.iter().zip(arrays) {
        if parameter.field.as_ref().is_some_and(|field| field.written) {
            let path = field_file(folder, &parameter.name)?;
            if path.is_dir() {
                return Err(output::cannot_write(
                    &path,
                    &std::io::ErrorKind::IsADirectory.into(),
                ));
            }
            let draft = output::draft_in(workplace).map_err(failure)?;
            npy::write(draft.as_file(), array).map_err(failure)?;
            drafts.push((draft, path));
        }
    }
    fs::create_dir_all(folder).map_err(failure)?;
    for (draft, path) in drafts {
        let kept = draft.persist(&path);
        kept.map_err(|why| output::cannot_write(&path, &why.error))?;
    }
    Ok(())
}
