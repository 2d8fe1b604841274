//! A safe wrapper around an open netCDF-C file.

use std::{
    ffi::{CStr, CString, c_char, c_int},
    mem,
    ops::Range,
    os::unix::ffi::OsStringExt,
    path::Path,
    ptr::null_mut,
};

use halocline_core::{
    array::Array,
    diagnostic::{Diagnostic, Result},
    element::Scalar,
};
use indexmap::IndexMap;
use itertools::Itertools;

use super::{
    classic,
    library::call,
    schema::{Attributes, Dimension, Schema, Type, Variable},
};
use crate::io::case::{
    window,
    window::{PIECE, Window},
};

/// `NC_GLOBAL`: the variable id that selects a file's global attributes.
const GLOBAL: c_int = -1;
const WRITE: c_int = 0x1;
const NO_FILL: c_int = 0x100;
const CHUNKED: c_int = 0;

/// The size of a buffer for a name: `NC_MAX_NAME` plus the terminating NUL.
const NAME_BYTES: usize = 257;

/// The I/O buffer size requested for a classic file. netCDF-C's default is only a page or two.
const BUFFER_BYTES: usize = 128 << 10;

/// The formats that Halocline writes. Each discriminant is the mode flag for `nc_create`.
#[derive(Clone, Copy)]
pub enum Format {
    /// CDF-2 (64-bit offsets), which practically all NetCDF software reads.
    Offset64 = 0x200,
    /// CDF-5, which adds larger variables, and unsigned and 64-bit integers.
    Data64 = 0x20,
    Netcdf4 = 0x1000,
}

pub struct File {
    id: c_int,
    /// The prefix of error messages about this file, such as `cannot read in.nc`.
    context: String,
    pub schema: Schema,
    /// The group id and the variable id of each variable, in the order of `schema.variables`.
    ids: Vec<[c_int; 2]>,
    /// The dimensions that all reads and writes index backwards, from the last point.
    pub reversed: Vec<String>,
}

/// A NetCDF-4 group, or the root group of any file.
struct Group<'f> {
    id: c_int,
    context: &'f str,
    /// The group's path, which prefixes the names in it: `ocean/`, or empty for the root.
    prefix: String,
}

/// The schema and the ids collected so far while walking a file's groups.
#[derive(Default)]
struct Inventory {
    schema: Schema,
    ids: Vec<[c_int; 2]>,
    /// Maps each dimension id to its name.
    dimensions: IndexMap<c_int, String>,
}

/// Calls a netCDF-C function with the id of `$file` as its first argument, and checks the status.
/// Each use needs its own `unsafe` block, which says why its pointers are valid.
macro_rules! on {
    ($file:expr, $function:ident($($argument:expr),*)) => {
        call(&$file.context, |library| (library.$function)($file.id, $($argument),*))
    };
}

impl File {
    pub fn open(path: &Path) -> Result<Self> {
        classic::check(path)?;
        let context = format!("cannot read {}", path.display());
        Self::open_as(path, 0, context).map_err(|error| {
            match error.message.ends_with("HDF error") {
                true => error
                    .note("it may be cut short, damaged, or open for writing in another program"),
                false => error,
            }
        })
    }

    /// Opens an existing file for appending records.
    pub fn extend(path: &Path) -> Result<Self> {
        let file = Self::open_as(path, WRITE, format!("cannot write {}", path.display()))?;
        file.skip_filling().map(|()| file)
    }

    /// Creates a file with `schema` at the temporary path `draft`. Error messages use the final
    /// path, `shown`.
    pub fn create(draft: &Path, shown: &Path, format: Format, schema: &Schema) -> Result<Self> {
        let context = format!("cannot write {}", shown.display());
        let (path, mut id, mut buffer) = (local(draft, &context)?, 0, BUFFER_BYTES);
        // SAFETY: the path is a C string, and the other pointers each refer to one value.
        call(&context, |library| unsafe {
            (library.nc__create)(path.as_ptr(), format as c_int, 0, &mut buffer, &mut id)
        })?;
        let mut file = Self::from_id(id, context);
        file.skip_filling()?;
        file.define(schema)?;
        file.inquire().map(|()| file)
    }

    /// Reads a hyperslab of a numeric or character variable, as raw bytes.
    pub fn read(&self, name: &str, slab: &Window) -> Result<Array> {
        let ([group, id], start, count, length) = self.address(name, slab);
        let mut values = Array::zeros(Scalar::I8, &[length])?;
        let context = format!("{}, at `{name}`", self.context);
        // SAFETY: there is a start and a count for each dimension, and `values` has room for the
        // whole hyperslab.
        call(&context, |library| unsafe {
            let values = values.bytes_mut().as_mut_ptr().cast();
            (library.nc_get_vara)(group, id, start.as_ptr(), count.as_ptr(), values)
        })?;
        self.reverse(name, &count, values.bytes_mut());
        Ok(values)
    }

    /// Writes a hyperslab of a variable in the root group.
    pub fn write(&self, name: &str, slab: &Window, bytes: &[u8]) -> Result<()> {
        let ([_, id], start, count, length) = self.address(name, slab);
        assert_eq!(bytes.len(), length);
        // Copy into `u64`s, so that the buffer is aligned for any element type.
        let mut words: Vec<u64> = bytemuck::pod_collect_to_vec(bytes);
        self.reverse(
            name,
            &count,
            &mut bytemuck::cast_slice_mut(&mut words)[..length],
        );
        // SAFETY: there is a start and a count for each dimension, and `words` holds the whole
        // hyperslab.
        unsafe {
            on!(
                self,
                nc_put_vara(id, start.as_ptr(), count.as_ptr(), words.as_ptr().cast())
            )
        }
    }

    /// Splits a hyperslab into pieces to read. No NetCDF-4 chunk is split between pieces, so each
    /// is decompressed only once.
    pub fn pieces(&self, name: &str, slab: &Window) -> Result<Vec<Window>> {
        let ([group, id], ..) = self.address(name, slab);
        let (mut storage, mut chunk) = (0, vec![1; slab.len()]);
        // SAFETY: the call writes one integer, and at most one size for each dimension.
        call(&self.context, |library| unsafe {
            (library.nc_inq_var_chunking)(group, id, &mut storage, chunk.as_mut_ptr())
        })?;
        if storage != CHUNKED || chunk.contains(&0) {
            chunk.fill(1);
        }
        let pieces = window::blocks(&self.mirrored(name, slab), &chunk, PIECE);
        Ok(pieces
            .iter()
            .map(|piece| self.mirrored(name, piece))
            .collect())
    }

    /// Flushes the data and the record count to the operating system, so that they survive if the
    /// process is killed.
    pub fn commit(&self) -> Result<()> {
        // SAFETY: the file is open.
        unsafe { on!(self, nc_sync()) }
    }

    fn open_as(path: &Path, mode: c_int, context: String) -> Result<Self> {
        let (path, mut id, mut buffer) = (local(path, &context)?, 0, BUFFER_BYTES);
        // SAFETY: the path is a C string, and the other pointers each refer to one value.
        call(&context, |library| unsafe {
            (library.nc__open)(path.as_ptr(), mode, &mut buffer, &mut id)
        })?;
        let mut file = Self::from_id(id, context);
        file.inquire().map(|()| file)
    }

    /// Takes ownership of the open file `id`. Its schema is empty until it is inquired.
    fn from_id(id: c_int, context: String) -> Self {
        Self {
            id,
            context,
            schema: Schema::default(),
            ids: Vec::new(),
            reversed: Vec::new(),
        }
    }

    /// Turns off prefilling with fill values. Every element is written anyway, so it would only
    /// double the I/O.
    fn skip_filling(&self) -> Result<()> {
        // SAFETY: the call writes one integer.
        unsafe { on!(self, nc_set_fill(NO_FILL, &mut 0)) }
    }

    /// The arguments for reading or writing a hyperslab: the group and variable ids, the start and
    /// the count along each dimension, and the total size in bytes.
    fn address(&self, name: &str, slab: &Window) -> ([c_int; 2], Vec<usize>, Vec<usize>, usize) {
        let (number, _, variable) = self
            .schema
            .variables
            .get_full(name)
            .expect("it is declared");
        assert_eq!(slab.len(), variable.dimensions.len());
        let width = variable.ty.bytes().expect("it holds no pointers");
        let start = self
            .mirrored(name, slab)
            .iter()
            .map(|range| range.start)
            .collect();
        (
            self.ids[number],
            start,
            window::sizes(slab),
            window::count(slab) * width,
        )
    }

    /// Mirrors a hyperslab along each reversed dimension. This converts the program's indices to
    /// the file's, and back.
    fn mirrored(&self, name: &str, slab: &Window) -> Window {
        let mirror = |(dimension, range): (&String, &Range<usize>)| {
            let size = self.schema.dimensions[dimension].size;
            match self.reversed.contains(dimension) {
                true => size - range.end..size - range.start,
                false => range.clone(),
            }
        };
        self.schema.variables[name]
            .dimensions
            .iter()
            .zip(slab)
            .map(mirror)
            .collect()
    }

    /// Reverses the values of a hyperslab of shape `sizes` along each reversed dimension, in place.
    fn reverse(&self, name: &str, sizes: &[usize], bytes: &mut [u8]) {
        let Variable { ty, dimensions, .. } = &self.schema.variables[name];
        for position in dimensions
            .iter()
            .positions(|each| self.reversed.contains(each))
        {
            window::reverse(
                bytes,
                sizes,
                position,
                ty.bytes().expect("it holds no pointers"),
            );
        }
    }

    fn inquire(&mut self) -> Result<()> {
        let root = Group {
            id: self.id,
            context: &self.context,
            prefix: String::new(),
        };
        let mut found = Inventory::default();
        found.schema.attributes = root.attributes(GLOBAL)?;
        root.inquire(&mut found)?;
        (self.schema, self.ids) = (found.schema, found.ids);
        Ok(())
    }

    /// Declares `schema` in a new file. Dimension ids count from 0 in order of definition, so they
    /// equal the positions in the schema.
    fn define(&self, schema: &Schema) -> Result<()> {
        let at = |name: &str| {
            let place = format!("at the name `{name}`");
            move |error: Diagnostic| error.note(place)
        };
        for (name, dimension) in &schema.dimensions {
            let (text, size) = (
                c_string(name),
                if dimension.is_unlimited {
                    0
                } else {
                    dimension.size
                },
            );
            // SAFETY: the name is a C string, and the call writes one id.
            unsafe { on!(self, nc_def_dim(text.as_ptr(), size, &mut 0)) }.map_err(at(name))?;
        }
        for (name, variable) in &schema.variables {
            let positions = variable
                .dimensions
                .iter()
                .filter_map(|name| schema.dimensions.get_index_of(name));
            let ids = positions.map(|position| position as c_int).collect_vec();
            let (text, rank, mut id) = (c_string(name), ids.len() as c_int, 0);
            // SAFETY: the name is a C string, `ids` has `rank` entries, and the call writes one id.
            unsafe {
                on!(
                    self,
                    nc_def_var(text.as_ptr(), variable.ty.0, rank, ids.as_ptr(), &mut id)
                )
            }
            .and_then(|()| self.annotate(id, &variable.attributes))
            .map_err(at(name))?;
        }
        self.annotate(GLOBAL, &schema.attributes)?;
        // SAFETY: the file is open.
        unsafe { on!(self, nc_enddef()) }
    }

    fn annotate(&self, variable: c_int, attributes: &Attributes) -> Result<()> {
        for (name, values) in &attributes.0 {
            let length = values.bytes.len() / values.ty.bytes().expect("it holds no pointers");
            let (name, words) = (
                c_string(name),
                bytemuck::pod_collect_to_vec::<u8, u64>(&values.bytes),
            );
            // SAFETY: the name is a C string, and there are `length` values of this type.
            unsafe {
                on!(
                    self,
                    nc_put_att(
                        variable,
                        name.as_ptr(),
                        values.ty.0,
                        length,
                        words.as_ptr().cast()
                    )
                )
            }?;
        }
        Ok(())
    }

    /// Leaks the file without closing it, because closing would add a half-written record to the
    /// record count.
    pub fn abandon(self) {
        mem::forget(self);
    }
}

impl Group<'_> {
    /// Adds this group's dimensions and variables to `found`, and then those of its subgroups,
    /// which may use its dimensions.
    fn inquire(&self, found: &mut Inventory) -> Result<()> {
        let path = |name: CString| self.prefix.clone() + &lossy(&name);
        let damaged = || Diagnostic::new(format!("{}: its header is damaged", self.context));
        // SAFETY: each call writes a count and, unless the pointer is null, that many ids.
        let (all, unlimited, groups) = unsafe {
            (
                ids(|count, ids| on!(self, nc_inq_dimids(count, ids, 0)))?,
                ids(|count, ids| on!(self, nc_inq_unlimdims(count, ids)))?,
                ids(|count, ids| on!(self, nc_inq_grps(count, ids)))?,
            )
        };
        for id in all {
            let (mut size, is_unlimited) = (0, unlimited.contains(&id));
            // SAFETY: the call writes a name of at most `NAME_BYTES`, and one size.
            let name = path(name(|name| unsafe {
                on!(self, nc_inq_dim(id, name, &mut size))
            })?);
            found
                .schema
                .dimensions
                .insert(name.clone(), Dimension { size, is_unlimited });
            found.dimensions.insert(id, name);
        }
        let mut count = 0;
        // SAFETY: the call writes one integer.
        unsafe { on!(self, nc_inq_nvars(&mut count)) }?;
        for id in 0..count {
            let (mut ty, none) = (0, null_mut());
            // SAFETY: the first call writes a name of at most `NAME_BYTES`, and one type. The
            // second writes a count and, unless the pointer is null, that many ids.
            let (name, own) = unsafe {
                (
                    name(|name| on!(self, nc_inq_var(id, name, &mut ty, none, none, none)))?,
                    ids(|count, ids| {
                        on!(self, nc_inq_var(id, null_mut(), none, count, ids, none))
                    })?,
                )
            };
            let dimensions: Option<_> = own
                .iter()
                .map(|id| found.dimensions.get(id).cloned())
                .collect();
            let variable = Variable {
                ty: Type(ty),
                dimensions: dimensions.ok_or_else(damaged)?,
                attributes: self.attributes(id)?,
            };
            found.schema.variables.insert(path(name), variable);
            found.ids.push([self.id, id]);
        }
        // A duplicate name would put the name maps out of step with the id lists.
        let Schema {
            dimensions,
            variables,
            ..
        } = &found.schema;
        if (dimensions.len(), variables.len()) != (found.dimensions.len(), found.ids.len()) {
            return Err(damaged());
        }
        for id in groups {
            let mut group = Group {
                id,
                context: self.context,
                prefix: String::new(),
            };
            // SAFETY: the call writes a name of at most `NAME_BYTES`.
            let name = path(name(|name| unsafe { on!(group, nc_inq_grpname(name)) })?);
            group.prefix = format!("{name}/");
            found.schema.groups.push(name);
            group.inquire(found)?;
        }
        Ok(())
    }

    /// Reads the attributes of a variable, or the global ones for `GLOBAL`. `NC_STRING` attributes
    /// are converted to text, and those of user-defined types are skipped.
    fn attributes(&self, variable: c_int) -> Result<Attributes> {
        let (mut attributes, mut count) = (Attributes::default(), 0);
        // SAFETY: the call writes one integer.
        unsafe { on!(self, nc_inq_varnatts(variable, &mut count)) }?;
        for number in 0..count {
            // SAFETY: the call writes a name of at most `NAME_BYTES`.
            let name = name(|name| unsafe { on!(self, nc_inq_attname(variable, number, name)) })?;
            let (mut ty, mut length) = (Type(0), 0);
            // SAFETY: the name is a C string, and the other pointers each refer to one value.
            unsafe {
                on!(
                    self,
                    nc_inq_att(variable, name.as_ptr(), &mut ty.0, &mut length)
                )
            }?;
            if let Some(width) = ty.bytes() {
                let mut words = vec![0u64; (length * width).div_ceil(8)];
                // SAFETY: `words` has room for all the attribute's values.
                unsafe {
                    on!(
                        self,
                        nc_get_att(variable, name.as_ptr(), words.as_mut_ptr().cast())
                    )
                }?;
                attributes.set(
                    &lossy(&name),
                    ty,
                    &bytemuck::cast_slice(&words)[..length * width],
                );
            } else if ty == Type::STRING {
                attributes.set_text(&lossy(&name), &self.strings(variable, &name, length)?);
            }
        }
        Ok(attributes)
    }

    /// Reads an `NC_STRING` attribute of `length` strings, and joins them with spaces.
    fn strings(&self, variable: c_int, name: &CStr, length: usize) -> Result<String> {
        let mut strings = vec![null_mut::<c_char>(); length];
        // SAFETY: there is room for all pointers. Each is null or a C string, until it is freed.
        unsafe {
            on!(
                self,
                nc_get_att(variable, name.as_ptr(), strings.as_mut_ptr().cast())
            )?;
            let present = strings.iter().filter(|string| !string.is_null());
            let text = present
                .map(|&string| lossy(CStr::from_ptr(string)))
                .join(" ");
            call(self.context, |library| {
                (library.nc_free_string)(length, strings.as_mut_ptr())
            })?;
            Ok(text)
        }
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // SAFETY: the file is open, and is not used again. The status can be ignored, as writers
        // have already called `commit`.
        let _ = unsafe { on!(self, nc_close()) };
    }
}

/// Makes `path` absolute and normalised, so that netCDF-C cannot mistake it for the URL of a remote
/// dataset.
fn local(path: &Path, context: &str) -> Result<CString> {
    let path = std::path::absolute(path).and_then(|path| {
        let plain: std::path::PathBuf = path.components().collect();
        Ok(CString::new(plain.into_os_string().into_vec())?)
    });
    path.map_err(|why| Diagnostic::new(format!("{context}: {why}")))
}

/// Gets a list of ids by calling `ask` twice: with a null buffer for the count, and then for the
/// ids.
fn ids(ask: impl Fn(*mut c_int, *mut c_int) -> Result<()>) -> Result<Vec<c_int>> {
    let mut count = 0;
    ask(&mut count, null_mut())?;
    let mut ids = vec![0; count as usize];
    ask(&mut count, ids.as_mut_ptr()).map(|()| ids)
}

fn name(ask: impl FnOnce(*mut c_char) -> Result<()>) -> Result<CString> {
    let mut bytes = [0u8; NAME_BYTES];
    ask(bytes.as_mut_ptr().cast())?;
    Ok(CStr::from_bytes_until_nul(&bytes)
        .unwrap_or_default()
        .to_owned())
}

fn lossy(text: &CStr) -> String {
    text.to_string_lossy().into_owned()
}

/// Converts a name for netCDF-C. One that contains a NUL becomes empty, which the library then
/// rejects.
fn c_string(name: &str) -> CString {
    CString::new(name).unwrap_or_default()
}
