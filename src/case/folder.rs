//! Reads a case folder or an `.npz` archive, with `NAME.npy` for each argument.

use std::{fs::File, io::BufReader, path::Path};

use halocline_dialects::diagnostic::{Diagnostic, Result};
use halocline_passes::analysis::Parameter;
use serde_json::{Map, Value};
use zip::{ZipArchive, result::ZipError};

use super::{file_name, npy::Npy, scalars, window::Window};
use crate::{array::Array, source::cannot_read};

/// Where a folder may keep its scalars instead.
const SCALARS: &str = "scalars.json";

pub struct Folder<'p> {
    path: &'p Path,
    /// A folder has none.
    archive: Option<ZipArchive<BufReader<File>>>,
    /// What `scalars.json` holds, once a scalar has been asked for.
    listed: Option<Map<String, Value>>,
}

impl<'p> Folder<'p> {
    pub fn open(path: &'p Path) -> Result<Self> {
        let name = path.display();
        let failure = |why| cannot_read(&name, &why);
        let neither = |why: &str| {
            Diagnostic::new(format!(
                "{name} is neither a folder nor an .npz or NetCDF file: {why}"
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
        Ok(Self {
            path,
            archive,
            listed: None,
        })
    }

    /// The shape of a field's array, if there is one.
    pub fn shape(&mut self, name: &str) -> Result<Option<Vec<usize>>> {
        Ok(self.array(name)?.map(|file| file.shape()))
    }

    /// A window of a field, if there is an array for it.
    pub fn field(
        &mut self,
        parameter: &Parameter,
        window: &Window,
        may_round: bool,
    ) -> Result<Option<Array>> {
        let file = self.array(&parameter.name)?;
        file.map(|file| file.read(parameter, window, may_round))
            .transpose()
    }

    /// The error for a field that has no array.
    pub fn missing(&self, name: &str) -> Diagnostic {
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
            Some(Ok(entry)) => Npy::stream(shown, entry).map(Some),
            Some(Err(ZipError::FileNotFound)) => Ok(None),
            Some(Err(why)) => Err(cannot_read(shown, &why)),
            None if !path.exists() => Ok(None),
            None => {
                let file = File::open(&path).map_err(|why| cannot_read(&shown, &why))?;
                Npy::open(shown, file).map(Some)
            }
        }
    }

    pub fn scalar(&mut self, parameter: &Parameter) -> Result<Array> {
        let listed = match &self.listed {
            Some(listed) => listed,
            None => self.listed.insert(scalars::read(&self.path.join(SCALARS))?),
        };
        let name = &parameter.name;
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
        scalars::array(parameter, number, &file, &value)
    }
}
