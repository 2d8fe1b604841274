//! Reads a case: a folder or an `.npz` archive, with `NAME.npy` for each argument.

use std::{fs::File, io::BufReader, path::Path};

use halocline_dialects::diagnostic::{Diagnostic, Result};
use halocline_passes::analysis::{Parameter, Signature};
use serde_json::{Map, Value};
use zip::{ZipArchive, result::ZipError};

use super::{file_name, npy::Npy, scalars};
use crate::{array::Array, source::cannot_read};

/// Where a folder may keep its scalars instead.
const SCALARS: &str = "scalars.json";

pub struct Inputs<'p> {
    path: &'p Path,
    /// A folder has none.
    archive: Option<ZipArchive<BufReader<File>>>,
}

impl<'p> Inputs<'p> {
    pub fn open(path: &'p Path) -> Result<Self> {
        let name = path.display();
        let failure = |why| cannot_read(&name, &why);
        let neither = |why: &str| {
            Diagnostic::new(format!(
                "{name} is neither a folder nor an .npz file: {why}"
            ))
        };
        let archive = match path.metadata().map_err(failure)? {
            found if found.is_dir() => path.read_dir().map(|_| None).map_err(failure)?,
            found if found.is_file() => {
                let file = BufReader::new(File::open(path).map_err(failure)?);
                Some(ZipArchive::new(file).map_err(|why| neither(&why.to_string()))?)
            }
            _ => return Err(neither("it is a pipe or a device")),
        };
        Ok(Self { path, archive })
    }

    /// The shape of a field's array, if there is one.
    pub fn shape(&mut self, name: &str) -> Result<Option<Vec<usize>>> {
        Ok(self.array(name)?.map(|file| file.shape()))
    }

    /// One array for each parameter. A field that is not read, or is among `outputs`, may be
    /// missing, and is then zeros.
    pub fn read(
        mut self,
        signature: &Signature,
        outputs: &[String],
        may_round: bool,
    ) -> Result<Vec<Array>> {
        let mut parameters = signature.parameters.iter();
        let listed = match parameters.any(|parameter| parameter.field.is_none()) {
            true => scalars::read(&self.path.join(SCALARS))?,
            false => Map::new(),
        };
        let read = |parameter: &Parameter| {
            let Some(field) = &parameter.field else {
                return self.scalar(parameter, &listed);
            };
            let name = &parameter.name;
            if let Some(file) = self.array(name)? {
                return file.read(parameter.element, &parameter.shape(), may_round);
            }
            match field.read && !outputs.contains(name) {
                true => Err(self.missing(name)),
                false => Array::zeros(parameter.element, &parameter.shape()),
            }
        };
        signature.parameters.iter().map(read).collect()
    }

    fn missing(&self, name: &str) -> Diagnostic {
        let error = Diagnostic::new(format!(
            "the input `{name}` is missing: there is no {name}.npy in {}",
            self.path.display()
        ));
        match scalars::read(&self.path.join(SCALARS)) {
            Ok(listed) if listed.contains_key(name) => error.note(format!(
                "{SCALARS} has `{name}`, but the program takes a field; a scalar is declared without `in`"
            )),
            _ => error,
        }
    }

    fn array(&mut self, name: &str) -> Result<Option<Npy<'_>>> {
        let file = file_name(name);
        let path = self.path.join(&file);
        let shown = path.display().to_string();
        match self.archive.as_mut().map(|archive| archive.by_name(&file)) {
            Some(Ok(entry)) => Npy::open(shown, entry).map(Some),
            Some(Err(ZipError::FileNotFound)) => Ok(None),
            Some(Err(why)) => Err(cannot_read(shown, &why)),
            None if !path.exists() => Ok(None),
            None => {
                let file = File::open(&path).map_err(|why| cannot_read(&shown, &why))?;
                Npy::open(shown, BufReader::new(file)).map(Some)
            }
        }
    }

    fn scalar(&mut self, parameter: &Parameter, listed: &Map<String, Value>) -> Result<Array> {
        let (name, element) = (&parameter.name, parameter.element);
        let home = match self.archive {
            Some(_) => self.path.display().to_string(),
            None => self.path.join(SCALARS).display().to_string(),
        };
        let (file, value, number) = if let Some(value) = listed.get(name) {
            (home, value.to_string(), scalars::number(value))
        } else if let Some(mut file) = self.array(name)? {
            let number = file.number()?;
            (file.name().to_owned(), number.to_string(), Some(number))
        } else {
            let message = format!("the scalar `{name}` is missing from {home}");
            return Err(Diagnostic::new(message));
        };
        let mut array = Array::zeros(element, &[])?;
        // A number that someone typed is seldom exactly a float, so floats round.
        match number.map(|number| number.store_exactly(element, array.bytes_mut())) {
            Some(exact) if exact || element.is_float() => Ok(array),
            _ => Err(Diagnostic::new(format!(
                "{file} gives `{name}` the value {value}, but a number of type {element} is needed"
            ))),
        }
    }
}
